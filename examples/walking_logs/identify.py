"""Find a trotting Go2's payload, motor strengths, joint friction and latency from a log that MuJoCo C made.

A real foot sinks into the ground in its own way, and so does MuJoCo's. The fit therefore uses short windows in which no
foot lands or leaves. In those, the swinging legs show their motors, and the IMU shows the mass that the others push.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.signal import savgol_filter
from scipy.spatial.transform import Rotation

import steel_jax as sj
from examples.walking_logs import robot
from examples.walking_logs.robot import DT, NOISE, Log, Truth
from steel_jax import adapters, sysid
from steel_jax.math.rotations import Pose

WINDOW = 30
"""In samples."""
SLIP = 0.8
"""[m/s²]: the most that the standing feet may accelerate."""
DOUBT = 3
"""The IMU counts as so many times noisier than it is, which leaves the motors to the swinging legs."""
DOWN, UP = 0.005, 0.012
"""[m] above the lowest foot."""
OPTIONS = sj.Options(baumgarte=0, contact_tolerance=np.inf, friction_anchor_beta=0, time_of_impact=False)
"""Windows start with the standing feet a little under the floor, and these options leave them there."""


def odometry(model: sj.Model, log: Log) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`joint_q` and `joint_qd` [sample, ...] if the lowest feet stand still, and each foot's height over the lowest."""
    feet, zero = (
        np.intersect1d(model.topology.shape_pairs, np.flatnonzero(model.topology.shape_body >= 0)),
        np.zeros((len(log.angles), 3)),
    )
    q = np.c_[zero, log.orientation, savgol_filter(log.angles, 11, 3, axis=0)]
    spin = Rotation.from_quat(log.orientation).apply(savgol_filter(log.gyro, 7, 2, axis=0))
    qd = np.c_[zero, spin, savgol_filter(log.speeds, 7, 2, axis=0)]

    def soles(q: jax.Array, qd: jax.Array) -> tuple[jax.Array, jax.Array]:
        bodies, own = (
            sj.forward_kinematics(model, model.state().replace(joint_q=q, joint_qd=qd)),
            model.topology.shape_body[feet],
        )
        points = bodies.shape_q[feet, :3].at[:, 2].add(-model.shape_scale[feet, 0])
        centres = jax.vmap(lambda pose, com: Pose.unpack(pose).point(com))(bodies.body_q[own], model.body_com[own])
        return points[:, 2], bodies.body_qd[own, :3] + jnp.cross(bodies.body_qd[own, 3:], points - centres)

    heights, velocities = jax.device_get(jax.jit(jax.vmap(soles))(q, qd))
    lifts = heights - heights.min(1, keepdims=True)
    q[:, 2], qd[:, :3] = -heights.min(1) - DOWN, -np.mean(velocities, 1, where=(lifts < DOWN)[..., None])
    return q, qd, lifts


def trajectory(model: sj.Model, log: Log) -> sysid.Trajectory:
    """With NaN for what the fit should not use."""
    q, qd, lifts = odometry(model, log)
    at_imu = jax.vmap(lambda q, qd: sj.sensors.velocimeter("imu")(model, model.state().replace(joint_q=q, joint_qd=qd)))
    imu_velocity = Rotation.from_quat(log.orientation).apply(np.array(jax.jit(at_imu)(q, qd)))

    def throughout(mask: np.ndarray) -> np.ndarray:
        return np.repeat(np.logical_and.reduceat(mask, np.arange(0, len(mask), WINDOW)), WINDOW, 0)[: len(mask)]

    standing, swinging, times = throughout(lifts < DOWN), throughout(lifts > UP), DT * np.arange(len(q))
    steady = (standing | swinging).all(1, keepdims=True) & swinging.any(1, keepdims=True)
    # Where the legs and the IMU disagree about the base's acceleration, the feet are sinking or slipping.
    measured_change = DT * np.cumsum(Rotation.from_quat(log.orientation).apply(log.accelerometer) + model.gravity, 0)
    drift = (imu_velocity - measured_change)[: len(q) // WINDOW * WINDOW].reshape(-1, WINDOW, 3)
    slopes = np.polyfit(times[:WINDOW], drift.transpose(1, 0, 2).reshape(WINDOW, -1), 1)[0].reshape(-1, 3)
    steady &= np.resize(np.repeat(np.linalg.norm(slopes, axis=1) < SLIP, WINDOW), len(q))[:, None]
    masks = dict.fromkeys(["angles", "speeds"], steady & np.repeat(swinging, 3, 1))
    masks |= dict.fromkeys(["gyro", "accelerometer"], steady)
    measured = {name: (times, np.where(mask, getattr(log, name), np.nan)) for name, mask in masks.items()}
    commands = robot.COMMAND_TIME * np.arange(len(log.targets)), log.targets
    return sysid.Trajectory(measured, q, qd, times, inputs={"ctrl": commands})


def identify(spec: Any, log: Log) -> sysid.Fit:
    model, joints = adapters.model_from_mujoco(spec), robot.joint_names(spec)
    # Our servos see the angle at a step's end, and these the one at its start. That differs by some damping.
    model = model.replace(actuator_bias=model.actuator_bias.at[:, 2].add(robot.STIFFNESS * DT))
    parameters = [
        sysid.payload("base_link"),
        sysid.motor_gain(*joints),
        sysid.parameter("joint_friction", *joints),
        sysid.motor_delay(bounds=(0, 0.05)),
    ]
    sensors = {
        "angles": sysid.joint_positions(*joints, noise=NOISE["angles"]),
        "speeds": sysid.joint_velocities(*joints, noise=NOISE["speeds"]),
        "gyro": sysid.Sensor(sj.sensors.gyro("imu"), DOUBT * NOISE["gyro"]),
        "accelerometer": sysid.Sensor(sj.sensors.accelerometer("imu"), DOUBT * NOISE["accelerometer"]),
    }
    runs = [trajectory(model, log)]
    return sysid.fit(sysid.Problem(model, parameters, sensors, runs, DT, OPTIONS, window=WINDOW * DT, fit_starts=False))


def worst_errors(found: Any, truth: Truth) -> dict[str, float]:
    """In %, for the 29 numbers in the order of `Truth`."""
    parts = np.split(100 * np.abs(found / np.hstack(truth) - 1), [1, 4, 16, 28])
    return dict(zip(["payload's mass", "its place", "strengths", "friction", "latency"], (x.max() for x in parts)))


def parsed(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("robot", type=Path, help="go2.xml of unitree_mujoco")
    parser.add_argument("--seconds", type=float, default=120.0, help="the log's length")
    parser.add_argument("--seed", type=int, default=0, help="of the hidden numbers, the gait and the noise")
    parser.add_argument("--file-friction", action="store_true", help="keep the file's friction models in MuJoCo")
    return parser.parse_args()


def main() -> None:
    arguments = parsed(__doc__)
    spec, truth = robot.nominal(arguments.robot, not arguments.file_friction), robot.hidden_truth(arguments.seed)
    print(fit := identify(spec, robot.walk(spec, truth, arguments.seconds, arguments.seed)))
    for name, error in worst_errors([x.value for x in fit.estimates.values()], truth).items():
        print(f"The worst error of {name}: {error:.1f}%")


if __name__ == "__main__":
    main()
