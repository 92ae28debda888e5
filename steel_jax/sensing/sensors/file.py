"""The sensors that an MJCF declares."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.extras import Extras
from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.math import rotations
from steel_jax.math.vectors import clamp, safe_divide, sign, unit
from steel_jax.sensing.distances import distances
from steel_jax.sensing.rays import solid_shapes
from steel_jax.sensing.sensors import contacts, force_torque, frames, imu, joints, poses, subtrees, transmissions
from steel_jax.sensing.sensors.rangefinder import along_ray
from steel_jax.sensing.sensors.sensor import Sensor, Snapshot
from steel_jax.sensing.sensors.touch import touch


def _range_or_minus_one(site: frames.Frame) -> Sensor:
    def measure(now: Snapshot) -> Array:
        distance = along_ray(site, jnp.inf, lambda model: solid_shapes(model.topology), exits=True).measure(now)
        return jnp.where(distance < jnp.inf, distance, -1)

    return Sensor(measure)


def _ball_spin(joint: str) -> Sensor:
    """In the child's axes."""
    turn, spin = joints.joint_position(joint).measure, joints.joint_velocity(joint).measure
    return Sensor(lambda now: rotations.rotate(rotations.conjugate(unit(turn(now))), spin(now)))


def _of_subtree(sensor: Callable[[str | None], Sensor]) -> Callable[[str], Sensor]:
    return lambda body: sensor(None if body.endswith("/worldbody") else body)


BY_NAME: dict[str, Callable[[str], Sensor]] = {
    "jointpos": joints.joint_position,
    "jointvel": joints.joint_velocity,
    "jointactfrc": joints.joint_torque,
    "ballquat": joints.joint_position,
    "ballangvel": _ball_spin,
    "tendonpos": transmissions.tendon_length,
    "tendonvel": transmissions.tendon_velocity,
    "tendonactfrc": transmissions.tendon_actuator_force,
    "actuatorpos": transmissions.actuator_length,
    "actuatorvel": transmissions.actuator_velocity,
    "actuatorfrc": transmissions.actuator_force,
    "subtreecom": _of_subtree(subtrees.subtree_com),
    "subtreelinvel": _of_subtree(subtrees.subtree_velocity),
    "subtreeangmom": _of_subtree(subtrees.subtree_angular_momentum),
    "touch": lambda site: touch(sites=[site]),
    "clock": lambda _: Sensor(lambda now: now.state.memory.time[None]),
}
"""By MuJoCo's type: the sensors that take the name of their object."""
BY_FRAME: dict[str, Callable[..., Sensor]] = {
    "accelerometer": imu.accelerometer,
    "gyro": imu.gyro,
    "velocimeter": imu.velocimeter,
    "force": force_torque.force,
    "torque": force_torque.torque,
    "rangefinder": _range_or_minus_one,
    "framepos": poses.position,
    "framequat": poses.orientation,
    "framelinvel": poses.linear_velocity,
    "frameangvel": poses.angular_velocity,
    "framelinacc": imu.linear_acceleration,
    "frameangacc": imu.angular_acceleration,
    **{f"frame{name}axis": functools.partial(poses.axis, index=index) for index, name in enumerate("xyz")},
}
"""Those that take its frame, and that of any reference."""


def _frame(extras: Extras, index: int, side: int) -> frames.Frame:
    catalog = extras.catalog
    kind, _, label = (catalog.sensor_object, catalog.sensor_reference)[side][index].partition(" ")
    if kind == "site":
        return frames.site(label)
    body, pose = int(catalog.sensor_body[index, side]), present(extras.sensor_frame)[index, side]
    if kind == "body" and body >= 0:  # MuJoCo's inertial frame, which follows a changed centre of mass
        return frames.Frame(lambda model: (body, jnp.concatenate([model.body_com[body], pose[3:]])))
    return frames.Frame(lambda _: (body, pose))


def _shapes(model: Model, extras: Extras, index: int, side: int) -> np.ndarray:
    """[shape]: those of a geom, a site, a body or a subtree, which MuJoCo calls an "xbody". All, if none is named."""
    topology, catalog = model.topology, extras.catalog
    kind, _, label = (catalog.sensor_object, catalog.sensor_reference)[side][index].partition(" ")
    is_site, body = np.isin(np.arange(topology.shape_count), topology.site_shape), catalog.sensor_body[index, side]
    if kind in ("geom", "site"):
        return np.equal(topology.shape_label, label) & (is_site == (kind == "site"))
    bodies = subtrees.carried(topology, body if kind else -1)[topology.shape_body]
    return ~is_site & (topology.shape_body == body if kind == "body" else bodies)


def _contact(extras: Extras, index: int) -> Sensor:
    def members(model: Model) -> tuple[np.ndarray, np.ndarray, int]:
        first, second = (_shapes(model, extras, index, side) for side in (0, 1))
        if extras.catalog.sensor_object[index].startswith("site "):
            return np.ones_like(first), second, int(first.argmax())
        return first, second, -1

    bits, reduce, count = extras.catalog.sensor_settings[index, :3].tolist()
    data = [name for bit, name in enumerate(contacts.FIELDS) if bits >> bit & 1]
    return contacts.between(members, data, contacts.REDUCTIONS[reduce], count)


def _distance(extras: Extras, index: int) -> Sensor:
    kind, cutoff = extras.catalog.sensor_type[index], extras.sensor_cutoff[index]

    def measure(now: Snapshot) -> Array:
        first, second = (tuple(np.flatnonzero(_shapes(now.model, extras, index, x)).tolist()) for x in (0, 1))
        distance, normal, points = distances(now.model, now.state, [(first, second)], cutoff)
        return {"geomdist": distance, "geomnormal": sign(distance) * normal[0], "geomfromto": points.ravel()}[kind]

    return Sensor(measure)


def _projection(extras: Extras, index: int) -> Sensor:
    seen = poses.position(_frame(extras, index, 0), _frame(extras, index, 1))
    focal, middle = jnp.split(present(extras.sensor_camera)[index], 2)

    def measure(now: Snapshot) -> Array:
        x, y, z = seen.measure(now)
        return middle + focal * safe_divide(jnp.stack([-x, y]), z)

    return Sensor(measure)


BY_INDEX: dict[str, Callable[[Extras, int], Sensor]] = {
    "contact": _contact,
    "camprojection": _projection,
    "magnetometer": lambda extras, index: imu.magnetometer(_frame(extras, index, 0), present(extras.magnetic)),
    **dict.fromkeys(("geomdist", "geomnormal", "geomfromto"), _distance),
}
"""Those that have settings of their own."""
UNCLIPPED = ("contact", "geomnormal", "geomfromto")


def from_file(model: Model, *names: str) -> dict[str, Sensor]:
    """The `<sensor>`s of the MJCF that `model` came from.

    They read as in MuJoCo, with their `cutoff` and without noise, but a quaternion is xyzw.

    Args:
        model: From `load_model` or `model_from_mujoco`.
        *names: Those that are wanted. By default all. One with no name is called by its type and index, as "gyro_3".

    Returns:
        The sensors by name, for `read`.
    """
    if model.extras is None or model.extras.sensor_frame is None:
        raise ValueError("this model has no sensors of a file; load its MJCF with load_model")
    extras, catalog = model.extras, model.extras.catalog
    known = {x or f"{kind}_{i}": i for i, (x, kind) in enumerate(zip(catalog.sensor_label, catalog.sensor_type))}
    if unknown := [name for name in names if name not in known]:
        raise KeyError(f"the file has no sensors {unknown}; it has {list(known)}")
    chosen = {name: known[name] for name in names or known}
    if refused := [f"{name} ({reason})" for name, index in chosen.items() if (reason := _obstacle(extras, index))]:
        raise NotImplementedError(f"cannot read the sensors {', '.join(refused)}; name the others that you need")
    return {name: _sensor(extras, index) for name, index in chosen.items()}


def _obstacle(extras: Extras, index: int) -> str | None:
    catalog = extras.catalog
    kind = catalog.sensor_type[index]
    if kind not in BY_NAME | BY_FRAME | BY_INDEX:
        return f"of type {kind}"
    if kind in BY_INDEX and extras.magnetic is None:
        return "which a model that version 0.2 saved lacks the numbers for; load its MJCF again"
    if kind == "rangefinder" and (catalog.sensor_settings[index, 0] != 1 or catalog.sensor_size[index] != 1):
        return "with other data than one distance"
    return "with a delay or an interval" if index in catalog.late_sensors else None


def _sensor(extras: Extras, index: int) -> Sensor:
    catalog = extras.catalog
    kind, offset, cutoff = catalog.sensor_type[index], present(extras.sensor_offset)[index], extras.sensor_cutoff[index]
    if kind in BY_NAME:
        plain = BY_NAME[kind](catalog.sensor_object[index].partition(" ")[2])
    elif kind in BY_FRAME:
        sides = (0, 1) if catalog.sensor_reference[index] else (0,)
        plain = BY_FRAME[kind](*(_frame(extras, index, side) for side in sides))
    else:
        plain = BY_INDEX[kind](extras, index)
    most = jnp.where((cutoff > 0) & (kind not in UNCLIPPED), cutoff, jnp.inf)
    return Sensor(lambda now: clamp(plain.measure(now) + offset, -most, most))
