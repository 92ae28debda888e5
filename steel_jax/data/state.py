"""What changes from step to step: the state, the controls and given contacts."""

from jax import Array

from steel_jax.data import summary
from steel_jax.data.record import Record, leaf


class Memory(Record):
    """What the solver carries from one step to the next. Vectors and poses are in the world at the last step's start.

    A slot holds one contact; there are `Topology.contact_capacity` of them.

    Attributes:
        dt: A scalar in s. The last step's length: 0 before the first, and infinite once `Status.nonfinite` is set.
        body_q: [body, 7]. Each body's position in m and xyzw quaternion.
        body_impulse: [body, 3] in N s. The net impulse of all contacts in the step.
        shapes: [slot, 2]. The contact's two shapes, or -1 in an empty slot.
        identity: [slot]. See `Contacts.identity`.
        point: [slot, 3] in m. Midway between the two surfaces.
        normal: [slot, 3]. The unit normal, from the first shape to the second.
        gap: [slot] in m. It is negative in penetration.
        slide: [slot, 3] in m. The tangential offset between the witness points of a contact that was kept as it was.
        impulse: [slot, 3] in N s. The normal and friction impulse on the second shape.
        held: [slot]. 1 where a friction anchor carried load without sliding.
        anchor: [slot, 3] in m. The friction anchor's position.
        displacement: [slot, 3] in m. How far the second shape has crept at the anchor.
        twist: [slot] in rad. How far it has crept about the normal.
        asleep: [body]. 1 where `Options.enable_sleeping` holds a body still.
        quiet: [body] in s. For how long it has been slow enough to sleep.
        gravity: [3] in m/s². It is kept only with sleeping, so that a change wakes the sleepers.
        error: A scalar. The largest penetration or error of a loop closure, in units of its tolerance.
        start_error: A scalar. What is left of the `error` that the state started with, or was set to.
        capacity: A scalar. If `Status.overflow` is set, a contact capacity that would have had room.
        time: A scalar in s. How long the state has been stepped for.
        active: [dof, 4]. 1 where the next step takes a joint's drive, servo, limit or friction into the mass factor. A
            fraction counts the steps towards that. An upper limit's is negative.
        settled: A scalar. 1 if the last solve converged, so that its impulses are a start for the next.
        sweeps: A scalar. How many sweeps the last step took.
        passes: A scalar. How many solves it took: more than one for an impact, or to converge.
        joint_q: [coord]. Where the last step ended. A state that has been moved from there starts with no impulses.
        rounding: [coord] in m or rad. The motion that was too small for `joint_q` to take (Kahan summation).
    """

    dt: Array = leaf()
    body_q: Array = leaf("body", 7)
    body_impulse: Array = leaf("body", 3)
    shapes: Array = leaf("slot", 2)
    identity: Array = leaf("slot")
    point: Array = leaf("slot", 3)
    normal: Array = leaf("slot", 3)
    gap: Array = leaf("slot")
    slide: Array = leaf("slot", 3)
    impulse: Array = leaf("slot", 3)
    held: Array = leaf("slot")
    anchor: Array = leaf("slot", 3)
    displacement: Array = leaf("slot", 3)
    twist: Array = leaf("slot")
    asleep: Array = leaf("body")
    quiet: Array = leaf("body")
    gravity: Array = leaf(3)
    error: Array = leaf()
    start_error: Array = leaf()
    capacity: Array = leaf()
    time: Array = leaf()
    active: Array = leaf("dof", 4)
    settled: Array = leaf()
    sweeps: Array = leaf()
    passes: Array = leaf()
    joint_q: Array = leaf("coord")
    rounding: Array = leaf("coord")


class Status(Record):
    """A world's trouble flags. Each is a scalar, 0 or 1, and stays set until the world is reset.

    `check` raises an error that gives the cause and the fix, and `flagged` tests them under `jit`.

    Attributes:
        overflow: A contact that would have acted, or a pair of shapes that may touch, was dropped for lack of room.
        nonfinite: A step would have put NaN, infinity or a number above 1e15 in the state. The world stopped before it.
        buried: Shapes started in each other, and are wedged so that they cannot move apart.
        invalid: `dt` was not positive, a mass was negative, a tree joint was disabled, or a given contact named a
            shape that does not exist.
        unheld: A contact or loop closure gave way by several times `Options.contact_tolerance`, or a link moved too
            fast for its contact.
    """

    overflow: Array = leaf()
    nonfinite: Array = leaf()
    buried: Array = leaf()
    invalid: Array = leaf()
    unheld: Array = leaf()


class State(Record):
    """All that changes in one world from step to step. `Model.state` makes one.

    Attributes:
        joint_q: [coord] in m or rad. Joint positions, in Newton's layout. A ball joint has an xyzw quaternion. A free
            joint has a position and then such a quaternion.
        joint_qd: [dof] in m/s or rad/s. Joint velocities. A free joint has the velocity of the centre of mass and
            then the angular velocity. Those, and a ball joint's angular velocity, are in the parent's frame.
        memory: What the solver carries from one step to the next.
        status: The flags that report trouble.
        act: [activation]. The states of actuators that filter or integrate their input, or None if there are none.
        mocap_q: [mocap, 7]. The last step's `Control.mocap_q`, or None if there are no mocap bodies.
        history: [sample, actuator]. The recent `Control.ctrl`, the latest first, or None if no actuator has a delay.
        history_age: [sample] in s. How long ago each was given.
    """

    joint_q: Array = leaf("coord")
    joint_qd: Array = leaf("dof")
    memory: Memory
    status: Status
    act: Array | None = leaf("activation", default=None)
    mocap_q: Array | None = leaf("mocap", 7, default=None)
    history: Array | None = leaf("sample", "actuator", default=None)
    history_age: Array | None = leaf("sample", default=None)

    def __repr__(self) -> str:
        return summary.of_state(self)


class Control(Record):
    """The inputs of one step, whose forces add up. `Model.control` makes one, and `replace` changes it.

    Attributes:
        ctrl: [actuator]. The inputs of an MJCF's actuators, in the file's order.
        joint_f: [dof] in N or N m. Generalised forces, in the layout of `State.joint_qd`.
        joint_target_q: [coord] in m or rad. The PD drives' target positions, in the layout of `State.joint_q`.
        joint_target_qd: [dof] in m/s or rad/s. Their target velocities.
        body_f: [body, 6] in N and N m. A force and then a torque at each centre of mass, in world axes.
        mocap_q: [mocap, 7]. Each mocap body's position in m and xyzw quaternion, in the world, during the step. None
            if there are no mocap bodies.
    """

    ctrl: Array = leaf("actuator")
    joint_f: Array = leaf("dof")
    joint_target_q: Array = leaf("coord")
    joint_target_qd: Array = leaf("dof")
    body_f: Array = leaf("body", 6)
    mocap_q: Array | None = leaf("mocap", 7, default=None)


class Contacts(Record):
    """Contacts for `step` to use in place of collision detection, laid out as Newton's `rigid_contact_*` arrays.

    The arrays may have any fixed length. The fields from `surface_velocity` on may be None.

    Attributes:
        shape0: [contact]. The first shape's index. -1 marks padding.
        shape1: [contact]. The second shape's index.
        point0: [contact, 3] in m. The point on shape 0, in the frame of that shape's body.
        point1: [contact, 3] in m. The point on shape 1, in the frame of that shape's body.
        normal: [contact, 3]. The unit normal in world axes, from shape 0 to shape 1.
        margin0: [contact] in m. The distance from `point0` to the surface, along the normal.
        margin1: [contact] in m. The distance from `point1` to the surface, against the normal.
        surface_velocity: [contact, 3] in m/s and world axes. How shape 1's surface moves over its body, less the same
            of shape 0.
        identity: [contact]. A number for each contact. By default it is its index in these arrays.
        match: [contact]. The `identity` that the same contact had in the last step, or -1. Only warm starts read it.
            Without it, they match by position.
        stiffness: [contact] in N/m, or 0 for a rigid contact. Only `Options.contact_compliance` reads it and the next
            two.
        damping: [contact] in N s/m.
        friction: [contact]. Where it is above 0, a factor on a compliant contact's friction.
    """

    shape0: Array
    shape1: Array
    point0: Array
    point1: Array
    normal: Array
    margin0: Array
    margin1: Array
    surface_velocity: Array | None = None
    identity: Array | None = None
    match: Array | None = None
    stiffness: Array | None = None
    damping: Array | None = None
    friction: Array | None = None
