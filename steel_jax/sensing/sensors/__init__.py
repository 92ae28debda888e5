"""Differentiable sensors, which tasks, identification and an MJCF's `<sensor>` share.

Each function here makes a `Sensor`. A frame is a `Frame`, or the name of a site.
"""

from steel_jax.sensing.sensors.file import from_file
from steel_jax.sensing.sensors.force_torque import force, torque
from steel_jax.sensing.sensors.frames import Frame, body, center_of_mass, site
from steel_jax.sensing.sensors.imu import accelerometer, gravity_direction, gyro, velocimeter
from steel_jax.sensing.sensors.joints import joint_position, joint_torque, joint_velocity
from steel_jax.sensing.sensors.poses import angular_velocity, axis, linear_velocity, orientation, position
from steel_jax.sensing.sensors.rangefinder import rangefinder
from steel_jax.sensing.sensors.sensor import Sensor, Snapshot, read
from steel_jax.sensing.sensors.touch import contact_force, touch

__all__ = [
    "Frame",
    "Sensor",
    "Snapshot",
    "accelerometer",
    "angular_velocity",
    "axis",
    "body",
    "center_of_mass",
    "contact_force",
    "force",
    "from_file",
    "gravity_direction",
    "gyro",
    "joint_position",
    "joint_torque",
    "joint_velocity",
    "linear_velocity",
    "orientation",
    "position",
    "rangefinder",
    "read",
    "site",
    "torque",
    "touch",
    "velocimeter",
]
