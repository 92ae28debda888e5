"""System identification: fit a model's parameters to measured trajectories. It needs the `sysid` extra."""

from steel_jax.sysid.bodies import gyration, inertia, mass, payload
from steel_jax.sysid.comparison import Comparison
from steel_jax.sysid.data import Trajectory
from steel_jax.sysid.logs import Log, read_log
from steel_jax.sysid.motors import motor_delay, motor_gain, motor_offset
from steel_jax.sysid.parameters import bias, delay, parameter, size
from steel_jax.sysid.prediction import Prediction
from steel_jax.sysid.problem import Problem
from steel_jax.sysid.result import Estimate, Fit
from steel_jax.sysid.search import cross_validate, fit
from steel_jax.sysid.sensors import Sensor, body_orientation, body_position, joint_positions, joint_velocities

__all__ = [
    "Comparison",
    "Estimate",
    "Fit",
    "Log",
    "Prediction",
    "Problem",
    "Sensor",
    "Trajectory",
    "bias",
    "body_orientation",
    "body_position",
    "cross_validate",
    "delay",
    "fit",
    "gyration",
    "inertia",
    "joint_positions",
    "joint_velocities",
    "mass",
    "motor_delay",
    "motor_gain",
    "motor_offset",
    "parameter",
    "payload",
    "read_log",
    "size",
]
