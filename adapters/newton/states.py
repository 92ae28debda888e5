"""Newton's State, Control and Contacts in and out.

With a one-world `Model` these give and take one world; with `batch_from_newton`'s, a leading world axis.
For a batch of `groups_from_newton`, pass its `worlds`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from steel_jax.adapters.newton.actuators import direct_actuators
from steel_jax.adapters.newton.layout import Layout, host, write
from steel_jax.data.model import Model
from steel_jax.data.state import Contacts, Control, State
from steel_jax.sensing.poses import forward_kinematics

CONTACT_FIELDS = ("shape0", "shape1", "point0", "point1", "normal", "margin0", "margin1")
MATERIAL_FIELDS = ("stiffness", "damping", "friction")


def contact_slots(layout: Layout, contacts: Any) -> np.ndarray:
    """[world, most]: the rows of a Newton `Contacts` that each world has, in order, padded with -1."""
    count = min(int(contacts.rigid_contact_count.numpy()[0]), contacts.rigid_contact_max)
    shapes = [array.numpy()[:count] for array in (contacts.rigid_contact_shape0, contacts.rigid_contact_shape1)]
    world = layout.world_of(np.stack(shapes, 1))
    rows, world = np.flatnonzero(world >= 0), world[world >= 0]
    counts = np.bincount(world, minlength=layout.world_count)
    order = np.argsort(world, kind="stable")
    slots = np.full((layout.world_count, max(counts.max(), 1)), -1)
    slots[world[order], np.arange(len(rows)) - (np.cumsum(counts) - counts)[world[order]]] = rows[order]
    return slots


def padded(slots: np.ndarray, size: int) -> np.ndarray:
    """`slots` [world, most] padded with -1 to [world, size]."""
    if slots.shape[1] > size:
        raise ValueError(f"a world has {slots.shape[1]} contacts; give a size of at least that, not {size}")
    return np.pad(slots, ((0, 0), (0, size - slots.shape[1])), constant_values=-1)


def no_contacts(shape: tuple[int, ...]) -> Contacts:
    """Contacts of this leading `shape` that are all padding."""
    none: Any = np.full(shape, -1, np.float32)
    points: Any = np.zeros((*shape, 3), np.float32)
    return Contacts(none, none, points, points, points, none, none, identity=none, stiffness=0 * none)


def read_contacts(layout: Layout, contacts: Any, slots: np.ndarray) -> Contacts:
    """The rows `slots` as NumPy leaves [world, size, ...]. A contact's identity is its row, which Newton matches by."""
    rows = np.maximum(slots, 0)
    fields = {name: getattr(contacts, f"rigid_contact_{name}").numpy()[rows] for name in CONTACT_FIELDS}
    for name in ("shape0", "shape1"):
        fields[name] = layout.local("shape", np.where(slots < 0, -1, fields[name])).astype(np.float32)
    if contacts.rigid_contact_match_index is not None:
        fields["match"] = np.maximum(contacts.rigid_contact_match_index.numpy()[rows], -1).astype(np.float32)
    if contacts.rigid_contact_surface_velocity is not None:
        fields["surface_velocity"] = contacts.rigid_contact_surface_velocity.numpy()[rows]
    if contacts.rigid_contact_stiffness is not None:
        fields |= {name: getattr(contacts, f"rigid_contact_{name}").numpy()[rows] for name in MATERIAL_FIELDS}
    fields["identity"] = slots.astype(np.float32)
    return Contacts(**fields)


def _like(model: Model, tree: Any) -> Any:
    """NumPy leaves [world, ...] as arrays of the model's precision, without that axis if it has none."""
    return jax.tree.map(lambda x: jnp.asarray(x if model.gravity.ndim > 1 else x[0], model.gravity.dtype), tree)


def _each_world(model: Model, function: Any) -> Any:
    return jax.vmap(function) if model.gravity.ndim > 1 else function


def state_from_newton(model: Model, newton_model: Any, state: Any, *, worlds: Any = None) -> State:
    """Read a state from Newton.

    Args:
        model: One world or a batch, converted from `newton_model`.
        newton_model: The `newton.Model`.
        state: A `newton.State`. Its `body_f` is read by `control_from_newton`.
        worlds: For a batch from `groups_from_newton`, the group's `worlds`.

    Returns:
        Its `joint_q` and `joint_qd`, with an empty solver memory. For a batch, each leaf has a leading axis of worlds.
    """
    layout = Layout(newton_model, worlds)
    q, qd = _like(model, (host(state, "joint_q")[layout.coord], host(state, "joint_qd")[layout.dof]))
    return _each_world(model, Model.state)(model).replace(joint_q=q, joint_qd=qd)


def read_control(layout: Layout, control: Any, state: Any, ctrl: Any) -> Control:
    """Newton's control and the `body_f` of `state`, as NumPy leaves [world, ...]."""
    return Control(
        ctrl=ctrl,
        joint_f=host(control, "joint_f")[layout.dof],
        joint_target_q=host(control, "joint_target_q")[layout.coord],
        joint_target_qd=host(control, "joint_target_qd")[layout.dof],
        body_f=host(state, "body_f", np.zeros((layout.body.max() + 1, 6), np.float32))[layout.body],
    )


def control_from_newton(
    model: Model, newton_model: Any, control: Any, state: Any = None, *, worlds: Any = None
) -> Control:
    """Read a control from Newton.

    Args:
        model: One world or a batch, converted from `newton_model`.
        newton_model: The `newton.Model`.
        control: A `newton.Control`.
        state: The `newton.State` that holds `body_f`. Without it, `body_f` is zero.
        worlds: For a batch from `groups_from_newton`, the group's `worlds`.

    Returns:
        The control. For a batch, each leaf has a leading axis of worlds.
    """
    layout = Layout(newton_model, worlds)
    ctrl = host(getattr(control, "mujoco", None), "ctrl", np.zeros(layout.actuator.max(initial=-1) + 1))
    return _like(model, read_control(layout, control, state, ctrl[_actuators(newton_model, layout)]))


def _actuators(newton_model: Any, layout: Layout) -> np.ndarray:
    return direct_actuators(newton_model, layout, skip_unsupported=True)


def contacts_from_newton(
    model: Model, newton_model: Any, contacts: Any, size: int | None = None, *, worlds: Any = None
) -> Contacts:
    """Read the rigid contacts of Newton's collision pipeline, for `step(..., contacts=)`.

    Args:
        model: One world or a batch, converted from `newton_model`.
        newton_model: The `newton.Model`.
        contacts: A `newton.Contacts`.
        size: How many contacts each world is padded to. By default, the most that any world has. A fixed size
            avoids compiling again for each count.
        worlds: For a batch from `groups_from_newton`, the group's `worlds`.

    Returns:
        Contacts with leaves [size, ...], or [world, size, ...] for a batch. Each one's `identity` is its row in
        Newton's buffer.

    Raises:
        ValueError: A world has more than `size` contacts, or the pipeline found more than its buffer holds.
    """
    layout = Layout(newton_model, worlds)
    if (count := contacts.rigid_contact_count.numpy()[0]) > contacts.rigid_contact_max:
        raise ValueError(
            f"the pipeline found {count} contacts and kept {contacts.rigid_contact_max}; raise its rigid_contact_max"
        )
    slots = contact_slots(layout, contacts)
    return _like(model, read_contacts(layout, contacts, slots if size is None else padded(slots, size)))


def contacts_to_newton(newton_model: Any, contacts: Contacts, out: Any) -> Any:
    """Write contacts into Newton's buffer, in the order of their identities.

    Args:
        newton_model: The `newton.Model`.
        contacts: The contacts of its one world, or of all its worlds on a leading axis. Padding is left out.
        out: A `newton.Contacts` with room for them.

    Returns:
        `out`.
    """
    layout = Layout(newton_model)
    world, slot = np.nonzero(np.atleast_2d(contacts.shape0) >= 0)
    if len(world) > out.rigid_contact_max:
        raise ValueError(f"there are {len(world)} contacts, and the buffer holds {out.rigid_contact_max}")

    def used(values: Any) -> np.ndarray:
        return np.asarray(values)[(world, slot) if contacts.shape0.ndim > 1 else slot]

    order = np.arange(len(world)) if contacts.identity is None else np.argsort(used(contacts.identity), kind="stable")
    fields = {name: used(getattr(contacts, name)) for name in CONTACT_FIELDS}
    fields |= {name: layout.shape[world, fields[name].astype(int)] for name in ("shape0", "shape1")}
    if contacts.match is not None and out.rigid_contact_match_index is not None:
        fields["match_index"] = used(contacts.match)
    for name in ("surface_velocity", *MATERIAL_FIELDS):
        if getattr(contacts, name) is not None and getattr(out, f"rigid_contact_{name}") is not None:
            fields[name] = used(getattr(contacts, name))
    for name, values in fields.items():
        write(getattr(out, f"rigid_contact_{name}"), np.arange(len(world)), values[order])
    out.rigid_contact_count.fill_(len(world))
    return out


def state_to_newton(model: Model, newton_model: Any, state: State, out: Any = None, *, worlds: Any = None) -> Any:
    """Write a state into Newton, with the body poses and velocities that follow from it.

    Args:
        model: One world or a batch, converted from `newton_model`.
        newton_model: The `newton.Model`.
        state: The state of that world or batch.
        out: The `newton.State` to write into. By default, a new one.
        worlds: For a batch from `groups_from_newton`, the group's `worlds`.

    Returns:
        `out`, with `joint_q`, `joint_qd`, `body_q` and `body_qd` set.
    """
    layout, out = Layout(newton_model, worlds), newton_model.state() if out is None else out
    bodies = _each_world(model, forward_kinematics)(model, state)
    write(out.joint_q, layout.coord, state.joint_q)
    write(out.joint_qd, layout.dof, state.joint_qd)
    write(out.body_q, layout.body, bodies.body_q)
    write(out.body_qd, layout.body, bodies.body_qd)
    return out


def control_to_newton(
    newton_model: Any, control: Control, out: Any = None, state: Any = None, *, worlds: Any = None
) -> Any:
    """Write a control into Newton.

    Args:
        newton_model: The `newton.Model`.
        control: The control of one world or a batch.
        out: The `newton.Control` to write into. By default, a new one.
        state: The `newton.State` that receives `body_f`. It is needed unless `body_f` is zero.
        worlds: For a batch from `groups_from_newton`, the group's `worlds`.

    Returns:
        `out`.
    """
    layout, out = Layout(newton_model, worlds), newton_model.control() if out is None else out
    if state is not None:
        write(state.body_f, layout.body, control.body_f)
    elif np.any(control.body_f):
        raise ValueError("Newton keeps body_f in its State; pass state= to receive it")
    write(out.joint_f, layout.dof, control.joint_f)
    write(out.joint_target_q, layout.coord, control.joint_target_q)
    write(out.joint_target_qd, layout.dof, control.joint_target_qd)
    if control.ctrl.size:
        write(out.mujoco.ctrl, _actuators(newton_model, layout), control.ctrl)
    return out
