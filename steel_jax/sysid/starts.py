"""Guesses of the state at any time, from a trajectory's own guesses and its sensors."""

from collections.abc import Mapping

import jax
import numpy as np
from scipy.ndimage import uniform_filter1d

from steel_jax import Model, difference
from steel_jax.data.topology import JointType
from steel_jax.sysid.data import Samples, Trajectory, in_order, interval
from steel_jax.sysid.sensors import Sensor

REACH = 3
"""A speed is the central difference of the positions this many samples before and after."""
DETRENDINGS = 6
"""Each takes out what is slower than the period that the one before found."""

Tracks = dict[int, Samples]
"""By coordinate or DOF, its values [sample] over time."""


def tracks_of(trajectory: Trajectory, field: str, model: Model, sensors: Mapping[str, Sensor]) -> Tracks:
    """What is known of "joint_q" or "joint_qd". The trajectory's guesses go before its sensors."""
    size, given = len(getattr(model, field)), getattr(trajectory, field)
    series = []
    for name, sensor in sensors.items():
        if name in trajectory.measured and sensor.shows and (shown := sensor.shows(model))[0] == field:
            times, values = in_order(name, trajectory.measured[name])
            plain = sensor.encode is np.asarray
            series.append((shown[1], times - sensor.delay, values - (np.asarray(sensor.bias) if plain else 0)))
    if given is not None and (np.ndim(given) > 2 or np.shape(given)[-1:] != (size,)):
        raise ValueError(f"{field} has shape {np.shape(given)}, and needs {size} numbers on its last axis")
    if np.ndim(given) == 2:
        times = np.asarray(() if trajectory.times is None else trajectory.times, float)
        if times.shape != (len(given),) or np.any(np.diff(times) <= 0):
            raise ValueError(f"{field} has {len(given)} rows, so `times` needs as many rising times")
        series.append((np.arange(size), *in_order(field, (times, given))))

    tracks = {}
    for cells, times, values in series:
        for quaternion in _quaternions(model) if field == "joint_q" else ():
            if (own := np.isin(cells, quaternion)).sum() == 4:
                values[:, own] = _unflipped(values[:, own])
        for cell, column in zip(cells, values.T):
            if (known := ~np.isnan(column)).any():
                tracks[int(cell)] = Samples(times[known], column[known])
    return tracks


def _quaternions(model: Model) -> np.ndarray:
    """[joint, 4]: their coordinates."""
    topology = model.topology
    turning = np.isin(topology.joint_type, (JointType.FREE, JointType.BALL))
    return topology.joint_q_start[1:][turning, None] + np.arange(-4, 0)


def _unflipped(quaternions: np.ndarray) -> np.ndarray:
    known = ~np.isnan(quaternions).any(1)
    rows = quaternions[known]
    quaternions[known] *= np.cumprod(np.r_[1, np.where(np.sum(rows[1:] * rows[:-1], 1) < 0, -1, 1)])[: len(rows), None]
    return quaternions


def _at(tracks: Tracks, default: np.ndarray, times: np.ndarray) -> np.ndarray:
    values = np.broadcast_to(default, (len(times), default.shape[-1])).astype(float)
    for cell, track in tracks.items():
        values[:, cell] = np.interp(times, *track)
    return values


def starts_at(
    trajectory: Trajectory, model: Model, tracks: tuple[Tracks, Tracks], times: np.ndarray, dt: float, measure: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`joint_q` and `joint_qd` [time, ...]. At time 0 the sensors count only if `measure` says so."""
    positions, speeds = tracks
    if np.any(times > 0) and len(positions) < len(model.joint_q) and np.ndim(trajectory.joint_q) < 2:  # type: ignore[arg-type]
        raise ValueError(
            "windows start in the middle of a trajectory, and its sensors do not show every position. So joint_q needs"
            " a guess over `times`"
        )

    def poses(times: np.ndarray) -> np.ndarray:
        q, turns = _at(positions, np.asarray(model.joint_q), times), _quaternions(model)
        q[:, turns] /= np.linalg.norm(q[:, turns], axis=-1, keepdims=True)
        return q

    q, qd = poses(times), np.asarray(model.joint_qd)
    if reach := REACH * max((interval(x.times) for x in positions.values()), default=0):
        first, last = min(x.times[0] for x in positions.values()), max(x.times[-1] for x in positions.values())
        # A step's velocity is the mean over the step before.
        middle = np.clip(times - dt / 2, first, last)
        before, after = np.maximum(middle - reach, first), np.minimum(middle + reach, last)
        change = np.asarray(_changes(model, poses(before), poses(after)))[:, : len(qd)]
        moving = np.isin(model.topology.dof_coord, list(positions))
        qd = np.where(moving, change / (after - before)[:, None], qd)
    guesses = q, _at(speeds, qd, times)
    for field, values in zip(("joint_q", "joint_qd"), guesses):
        given = getattr(trajectory, field)
        if not measure and np.ndim(given) < 2 and np.ndim(trajectory.joint_q) < 2:  # type: ignore[arg-type]
            values[times == 0] = getattr(model, field)
        if np.ndim(given) == 1:
            values[times == 0] = np.where(np.isfinite(given), given, values[times == 0])
    return guesses


@jax.jit
def _changes(model: Model, before: np.ndarray, after: np.ndarray) -> jax.Array:
    state = model.state()
    return jax.vmap(lambda a, b: difference(model, state.replace(joint_q=b), state.replace(joint_q=a)))(before, after)


def period_of(tracks: list[Samples]) -> float | None:
    """2π times the positions' spread over their speed [s], which is the period of a sine. None if nothing swings."""
    even = [
        (step, np.interp(np.arange(x.times[0], x.times[-1], step), *x))
        for x in tracks
        if len(x.times) > 4 and (step := interval(x.times))
    ]
    period = max((step * len(x) for step, x in even), default=0)
    for _ in range(DETRENDINGS):
        spread = speed = 0.0
        for step, values in even:
            # Travel, as of a wheel or a walker, would pass for a slow swing. A sine's mean over its period is 0.
            values = values - np.linspace(values[0], values[-1], len(values))
            values = values - uniform_filter1d(values, max(round(period / step), 2))
            # Products of changes that share no sample leave the noise out.
            speed += np.sum(np.diff(values)[2:] * np.diff(values)[:-2]) / step**2
            spread += np.sum(values**2)
        if speed <= 0:
            return None
        period = 2 * np.pi * (spread / speed) ** 0.5
    return float(period)
