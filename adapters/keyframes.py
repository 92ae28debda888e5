"""An MJCF's keyframes, which Newton's importer does not read, in Newton's coordinates."""

import xml.etree.ElementTree as ElementTree
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from steel_jax.adapters.mjcf import name_of
from steel_jax.math import rotations
from steel_jax.math.rotations import Pose
from steel_jax.model import Model
from steel_jax.topology import JointType, Topology


class Slot(NamedTuple):
    """Where one of the file's joints is in Newton's arrays."""

    joint: int
    name: str
    coords: np.ndarray
    dofs: np.ndarray


def _slots(topology: Topology, elements: list[ElementTree.Element]) -> list[Slot]:
    """The joints in the file's order. Newton puts a body's slides first, and bodies in frames last."""
    slots = []
    for joint in np.flatnonzero(topology.joint_closes_loop == 0).tolist():
        dofs = np.array(topology.dofs(joint), int)
        if topology.dof_is_scalar[dofs].all():
            slots += [Slot(joint, topology.dof_label[dof], topology.dof_coord[[dof]], dof[None]) for dof in dofs]
        else:
            coords = np.arange(*topology.joint_q_start[joint : joint + 2])
            slots.append(Slot(joint, topology.joint_label[joint].rpartition("/")[2], coords, dofs))
    names = [name_of(e) for e in elements if e.tag in ("joint", "freejoint")]
    named = [i for i, slot in enumerate(slots) if slot.name in names]
    if len(slots) - len(named) > 1 and any(e.tag == "frame" and e.find("body") is not None for e in elements):
        raise NotImplementedError("to read keyframes of a file with bodies in <frame>s, name its joints")
    for i, slot in zip(named, sorted((slots[i] for i in named), key=lambda slot: names.index(slot.name))):
        slots[i] = slot
    return slots


def _entries(
    key: ElementTree.Element, name: str, slots: list[Slot], floating: bool | None
) -> list[tuple[Slot, np.ndarray]]:
    """A keyframe's `qpos` or `qvel` by joint. `floating` may have added a free joint, or removed one."""
    values = np.array(key.get(name, "").split(), np.float32)
    sizes = [len(slot.coords if name == "qpos" else slot.dofs) for slot in slots]
    free = 7 if name == "qpos" else 6
    if not len(values):
        return []
    if floating and len(values) == sum(sizes) - free:
        slots, sizes = slots[1:], sizes[1:]
    if floating is False and len(values) == sum(sizes) + free:
        values = values[free:]
    _check_count(key, name, len(values), sum(sizes))
    return list(zip(slots, np.split(values, np.cumsum(sizes))))


def _check_count(key: ElementTree.Element, name: str, found: int, needed: int) -> None:
    if found != needed:
        raise ValueError(
            f"keyframe {key.get('name', '')!r} has {found} numbers in {name}, and the model needs {needed}"
        )


def with_keyframes(
    model: Model, elements: list[ElementTree.Element], dof_ref: np.ndarray, placement: Pose, floating: bool | None
) -> Model:
    """`model` with the keyframes of the file that it came from.

    `dof_ref` is MuJoCo's coordinate at Newton's zero, and `placement` where the file's world was put.
    """
    keys = [element for element in elements if element.tag == "key"]
    if not keys:
        return model
    topology, frames = model.topology, []
    slots = _slots(topology, elements)
    for key in keys:
        q, qd = np.array(model.joint_q), np.zeros_like(model.joint_qd)
        for slot, values in _entries(key, "qpos", slots, floating):
            q[slot.coords] = _position(model, slot.joint, values, dof_ref[slot.dofs], placement)
        for slot, values in _entries(key, "qvel", slots, floating):
            qd[slot.dofs] = _velocity(model, slot.joint, q[slot.coords], values, placement)
        ctrl = np.array(key.get("ctrl", "0 " * topology.actuator_count).split(), np.float32)
        _check_count(key, "ctrl", len(ctrl), topology.actuator_count)
        frames.append((q, qd, ctrl))
    key_q, key_qd, key_ctrl = (jnp.asarray(np.stack(part)) for part in zip(*frames))
    labels = tuple(key.get("name", str(i)) for i, key in enumerate(keys))
    return model.replace(topology=topology.replace(key_label=labels), key_q=key_q, key_qd=key_qd, key_ctrl=key_ctrl)


def _xyzw(wxyz: np.ndarray) -> jnp.ndarray:
    return jnp.asarray(np.roll(wxyz, -1) / np.linalg.norm(wxyz))


def _position(model: Model, joint: int, qpos: np.ndarray, ref: np.ndarray, placement: Pose) -> np.ndarray:
    kind = model.topology.joint_type[joint]
    if kind == JointType.BALL:
        return np.asarray(_xyzw(qpos))
    if kind == JointType.FREE:
        body = placement.compose(Pose(jnp.asarray(qpos[:3]), _xyzw(qpos[3:])))
        anchor = Pose.unpack(model.joint_X_p[joint]).inverse()
        return np.asarray(anchor.compose(body).compose(Pose.unpack(model.joint_X_c[joint])).pack())
    return qpos - ref


def _velocity(model: Model, joint: int, q: np.ndarray, qvel: np.ndarray, placement: Pose) -> np.ndarray:
    """MuJoCo gives spin in the body's axes, and a free body's linear velocity at its origin."""
    kind = model.topology.joint_type[joint]
    if kind not in (JointType.BALL, JointType.FREE):
        return qvel
    rotation = jnp.asarray(q[-4:])
    spin = rotations.rotate(rotation, jnp.asarray(qvel[-3:]))
    if kind == JointType.BALL:
        return np.asarray(spin)
    to_joint = rotations.multiply(rotations.conjugate(model.joint_X_p[joint, 3:]), placement.rotation)
    lever = rotations.rotate(rotation, model.body_com[model.topology.joint_child[joint]])
    return np.concatenate([rotations.rotate(to_joint, jnp.asarray(qvel[:3])) + np.cross(spin, lever), spin])
