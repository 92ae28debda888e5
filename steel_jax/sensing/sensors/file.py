"""The sensors that an MJCF declares."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from steel_jax.data.extras import Extras
from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.math.vectors import clamp
from steel_jax.sensing.sensors import force_torque, frames, imu, joints, poses
from steel_jax.sensing.sensors.rangefinder import rangefinder
from steel_jax.sensing.sensors.sensor import Sensor, Snapshot
from steel_jax.sensing.sensors.touch import touch


def _range_or_minus_one(site: frames.Frame) -> Sensor:
    def measure(now: Snapshot) -> Array:
        distance = rangefinder(site).measure(now)
        return jnp.where(distance < jnp.inf, distance, -1)

    return Sensor(measure)


BY_NAME: dict[str, Callable[[str], Sensor]] = {
    "jointpos": joints.joint_position,
    "jointvel": joints.joint_velocity,
    "jointactfrc": joints.joint_torque,
    "touch": lambda site: touch(sites=[site]),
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
    **{f"frame{name}axis": functools.partial(poses.axis, index=index) for index, name in enumerate("xyz")},
}
"""Those that take its frame, and that of any reference."""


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
    if kind not in BY_NAME | BY_FRAME:
        return f"of type {kind}"
    if kind == "rangefinder" and (catalog.sensor_settings[index, 0] != 1 or catalog.sensor_size[index] != 1):
        return "with other data than one distance"
    return "with a delay or an interval" if extras.sensor_delay[index] or extras.sensor_interval[index, 0] else None


def _frame(extras: Extras, index: int, side: int) -> frames.Frame:
    catalog = extras.catalog
    kind, _, label = (catalog.sensor_object, catalog.sensor_reference)[side][index].partition(" ")
    if kind == "site":
        return frames.site(label)
    body, pose = int(catalog.sensor_body[index, side]), present(extras.sensor_frame)[index, side]
    if kind == "body" and body >= 0:  # MuJoCo's inertial frame, which follows a changed centre of mass
        return frames.Frame(lambda model: (body, jnp.concatenate([model.body_com[body], pose[3:]])))
    return frames.Frame(lambda _: (body, pose))


def _sensor(extras: Extras, index: int) -> Sensor:
    catalog = extras.catalog
    kind, offset, cutoff = catalog.sensor_type[index], present(extras.sensor_offset)[index], extras.sensor_cutoff[index]
    if kind in BY_NAME:
        plain = BY_NAME[kind](catalog.sensor_object[index].partition(" ")[2])
    else:
        sides = (0, 1) if catalog.sensor_reference[index] else (0,)
        plain = BY_FRAME[kind](*(_frame(extras, index, side) for side in sides))
    most = jnp.where(cutoff > 0, cutoff, jnp.inf)
    return Sensor(lambda now: clamp(plain.measure(now) + offset, -most, most))
