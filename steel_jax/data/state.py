"""What changes from step to step: the state, the controls and given contacts."""

from jax import Array

from steel_jax.data import summary
from steel_jax.data.record import Record, leaf


class Memory(Record):
    """What the solver keeps of the last step, per contact slot, in world axes at that step's start."""

    dt: Array = leaf()
    """The last step's length, or 0 before the first. Infinite once `Status.nonfinite` is set."""
    body_q: Array = leaf("body", 7)
    body_impulse: Array = leaf("body", 3)
    """From all contacts in the step [N s]."""
    shapes: Array = leaf("slot", 2)
    """The two shapes, or -1 in an empty slot."""
    identity: Array = leaf("slot")
    """See `Contacts.identity`."""
    point: Array = leaf("slot", 3)
    normal: Array = leaf("slot", 3)
    gap: Array = leaf("slot")
    slide: Array = leaf("slot", 3)
    """The sideways offset between the two witnesses of a contact that has been kept as it was."""
    impulse: Array = leaf("slot", 3)
    """On the second shape [N s]."""
    held: Array = leaf("slot")
    """1 where a friction anchor carried load without sliding."""
    anchor: Array = leaf("slot", 3)
    displacement: Array = leaf("slot", 3)
    """How far the second shape has crept at the anchor [m]."""
    twist: Array = leaf("slot")
    """How far it has crept about the normal [rad]."""
    asleep: Array = leaf("body")
    """1 where `Options.enable_sleeping` holds a body still."""
    quiet: Array = leaf("body")
    """For how long it could have slept [s]."""
    gravity: Array = leaf(3)
    opening: Array = leaf()
    """The largest error of a loop closure [m or rad]."""
    rounding: Array = leaf("coord")
    """What `joint_q` was too coarse to take of the last steps' motion."""


class Status(Record):
    """A world's trouble flags, 0 or 1. A flag stays set until the world is reset. See `check`."""

    overflow: Array = leaf()
    nonfinite: Array = leaf()
    buried: Array = leaf()
    invalid: Array = leaf()
    unheld: Array = leaf()


class State(Record):
    """Joint coordinates in Newton's layout, the solver's memory, and flags.

    A free joint has position and xyzw quaternion in `joint_q`, and in `joint_qd` the linear velocity of the
    centre of mass and the angular velocity, both in the parent's frame.
    """

    joint_q: Array = leaf("coord")
    joint_qd: Array = leaf("dof")
    memory: Memory
    status: Status
    act: Array | None = leaf("activation", default=None)
    """The states of actuators that filter or integrate their control."""
    mocap_q: Array | None = leaf("mocap", 7, default=None)
    """Where the last step's control put the mocap bodies."""

    def __repr__(self) -> str:
        return summary.of_state(self)


class Control(Record):
    """The inputs of one step. They add up."""

    ctrl: Array = leaf("actuator")
    """Inputs of an MJCF's actuators, in the file's order."""
    joint_f: Array = leaf("dof")
    """Generalised forces [N, N m]."""
    joint_target_q: Array = leaf("coord")
    """Drive targets, in the layout of `joint_q`."""
    joint_target_qd: Array = leaf("dof")
    body_f: Array = leaf("body", 6)
    """Force and torque at each centre of mass, in world axes."""
    mocap_q: Array | None = leaf("mocap", 7, default=None)
    """The position and xyzw quaternion of each mocap body during the step."""


class Contacts(Record):
    """Contacts from outside, as Newton's `rigid_contact_*` arrays, of any fixed length."""

    shape0: Array
    """[contact]. -1 marks padding."""
    shape1: Array
    point0: Array
    """[contact, 3], in the frame of the shape's body."""
    point1: Array
    normal: Array
    """[contact, 3], in world axes, from shape 0 to shape 1."""
    margin0: Array
    """[contact]: the distance from `point0` to the surface, along the normal."""
    margin1: Array
    surface_velocity: Array | None = None
    """[contact, 3], in world axes: how shape 1's surface moves over its body, less the same of shape 0."""
    identity: Array | None = None
    """[contact]: a number for each contact, by default its place in these arrays."""
    match: Array | None = None
    """[contact]: the `identity` that the same contact had in the last step, or -1. Only warm starts read
    it; without it they match by position."""
    stiffness: Array | None = None
    """[contact] in N/m, or 0 for a rigid one. Only `Options.contact_compliance` reads it and the next two."""
    damping: Array | None = None
    friction: Array | None = None
    """[contact]: a factor on a compliant contact's friction, where it is above 0."""
