"""A Go2 that trots in MuJoCo C, and the noisy log of it. This stands in for the real robot."""

from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

DT, COMMAND_TIME = 0.002, 0.01
STIFFNESS, DAMPING = 60.0, 1.5
LEG = 0.426
"""[m]: thigh and calf together."""
FRONT, LEFT = np.array([[1, 1, -1, -1], [1, -1, 1, -1]])
LEVELLING = 0.08
"""[m/rad]"""
NOISE = {"angles": 1e-3, "speeds": 0.03, "gyro": 0.01, "accelerometer": 0.1, "orientation": 2e-3}


class Truth(NamedTuple):
    """What the file does not say. The joints are in the file's order."""

    payload: np.ndarray
    """Its mass [kg], and its place on the base [m]."""
    strengths: np.ndarray
    frictions: np.ndarray
    latency: float


class Log(NamedTuple):
    """Rows are `DT` apart, and those of the targets `COMMAND_TIME`."""

    targets: np.ndarray
    angles: np.ndarray
    speeds: np.ndarray
    gyro: np.ndarray
    accelerometer: np.ndarray
    orientation: np.ndarray
    """xyzw"""
    states: np.ndarray
    """MuJoCo's exact `qpos` and `qvel`, which no real log has. Only the peer in the benchmark is given them."""


def hidden_truth(seed: int) -> Truth:
    random = np.random.default_rng(seed)
    payload = np.array([5.0, 0.08, -0.05, 0.1]) * random.uniform(0.9, 1.1, 4)
    return Truth(payload, random.uniform(0.8, 1.2, 12), random.uniform(0.2, 0.6, 12), DT * random.integers(5, 11))


def joint_names(spec: Any) -> list[str]:
    return [joint.name for joint in spec.joints if joint.name]


def nominal(path: Path, plain_friction: bool = True) -> Any:
    """The file's `MjSpec` with servos in the order of the joints, and a floor that only the feet touch.

    With `plain_friction`, the feet have sliding friction of 0.8 alone, and the joints' friction is stiff. Otherwise
    MuJoCo lets a rolling foot slip, and turns a joint's friction round 10 ms before the joint.
    """
    spec = mujoco.MjSpec.from_file(str(path))
    spec.option.timestep, spec.option.integrator = DT, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    for geom in spec.geoms:
        geom.contype, geom.conaffinity = int(geom.priority > 0), 0
        if geom.priority and plain_friction:
            geom.condim, geom.friction[0] = 3, 0.8
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], contype=0, conaffinity=1)
    limits = {motor.target: motor.ctrlrange.copy() for motor in spec.actuators}
    for element in (*spec.sensors, *spec.actuators):
        spec.delete(element)
    for name in joint_names(spec):
        servo = spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT, forcerange=limits[name])
        servo.set_to_position(STIFFNESS, kv=DAMPING)
        servo.ctrllimited = False
        if plain_friction:
            spec.joint(name).solref_friction, spec.joint(name).solimp_friction[:2] = [2 * DT, 1], [0.95, 0.99]
    for kind in ("GYRO", "ACCELEROMETER"):
        sensor = getattr(mujoco.mjtSensor, f"mjSENS_{kind}")
        spec.add_sensor(name=kind.lower(), type=sensor, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="imu")
    return spec


def give(spec: Any, truth: Truth) -> None:
    """Write all but the latency into a `nominal` spec."""
    load = spec.body("payload") or spec.body("base_link").add_body(name="payload", inertia=[1e-6] * 3, ipos=[0, 0, 0])
    load.explicitinertial, load.mass, load.pos = True, truth.payload[0], truth.payload[1:]
    for name, strength, friction in zip(joint_names(spec), truth.strengths, truth.frictions):
        spec.actuator(name).set_to_position(strength * STIFFNESS, kv=strength * DAMPING)
        spec.joint(name).frictionloss = friction


def trot(seconds: float, random: np.random.Generator) -> np.ndarray:
    """[command, 3, leg]: each foot's place ahead of, beside and below its hip. Rate, stride and lean all drift."""
    times = np.arange(0, seconds, COMMAND_TIME)

    def drifting(low: float, high: float) -> np.ndarray:
        knots = np.arange(0, seconds + 2, 1.5)
        return np.interp(times, knots, random.uniform(low, high, len(knots)))[:, None]

    ramp = np.minimum(times, 1)[:, None]
    phase = 2 * np.pi * (np.cumsum(drifting(1.4, 2.2), 0) * COMMAND_TIME + (FRONT != LEFT) / 2)
    ahead = -0.045 - ramp * drifting(-0.03, 0.05) * np.cos(phase)
    aside = 0.04 * LEFT - ramp * (drifting(-0.04, 0.04) + FRONT * drifting(-0.03, 0.03)) * np.cos(phase)
    lift = drifting(0.09, 0.13) * np.maximum(np.sin(phase), 0) ** 2
    below = drifting(0.28, 0.31) + ramp * (FRONT * drifting(-0.02, 0.02) + LEFT * drifting(-0.01, 0.01) - lift)
    return np.stack([ahead, aside, below], 1)


def command(places: np.ndarray, wxyz: np.ndarray) -> np.ndarray:
    """[joint]: the targets for one row of `trot`. Legs on the lower side reach further, to keep the robot up."""
    down = Rotation.from_quat(wxyz, scalar_first=True).apply([0, 0, -1], inverse=True)
    ahead, aside, below = places
    below = below + LEVELLING * (down[0] * FRONT + down[1] * LEFT)
    reach = np.sqrt(ahead**2 + aside**2 + below**2)
    bend = np.arccos(reach / LEG)
    return np.stack([np.arctan2(aside, below), bend - np.arcsin(ahead / reach), -2 * bend], -1).ravel()


def standing(model: Any, targets: np.ndarray) -> Any:
    """The `MjData` of a robot that has come to rest."""
    data = mujoco.MjData(model)
    data.qpos[2], data.qpos[7:], data.ctrl = 0.36, targets, targets
    mujoco.mj_step(model, data, 1000)
    return data


def walk(spec: Any, truth: Truth, seconds: float, seed: int) -> Log:
    give(spec := spec.copy(), truth)
    model, random = spec.compile(), np.random.default_rng(seed)
    places, targets, rows, each = trot(seconds, random), [], [], round(COMMAND_TIME / DT)
    data = standing(model, command(places[0], model.qpos0[3:7]))
    for step in range(each * len(places)):
        if step % each == 0:
            targets.append(command(places[step // each], data.qpos[3:7]))
        before = np.r_[data.qpos, data.qvel]
        data.ctrl = targets[max(step - round(truth.latency / DT), 0) // each]
        mujoco.mj_step(model, data)
        rows.append(np.r_[before, data.sensordata])
    states, gyro, accelerometer = np.split(np.array(rows), [-6, -3], 1)
    wxyz, exact = states[:, 3:7], (states[:, 7:19], states[:, -12:], gyro, accelerometer)
    noisy = [x + random.normal(0, size, x.shape) for x, size in zip(exact, NOISE.values())]
    wobble = Rotation.from_rotvec(random.normal(0, NOISE["orientation"], (len(rows), 3)))
    return Log(np.array(targets), *noisy, (wobble * Rotation.from_quat(wxyz, scalar_first=True)).as_quat(), states)  # type: ignore[call-arg]
