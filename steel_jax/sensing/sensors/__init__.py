"""Differentiable sensors, which tasks, identification and an MJCF's `<sensor>` share.

Each function here makes a `Sensor`. A frame is a `Frame`, or the name of a site.
"""

from steel_jax.sensing.sensors.contacts import contact
from steel_jax.sensing.sensors.file import from_file
from steel_jax.sensing.sensors.force_torque import force, torque
from steel_jax.sensing.sensors.frames import Frame, body, center_of_mass, site
from steel_jax.sensing.sensors.imu import (
    accelerometer,
    angular_acceleration,
    gravity_direction,
    gyro,
    linear_acceleration,
    magnetometer,
    velocimeter,
)
from steel_jax.sensing.sensors.joints import joint_position, joint_torque, joint_velocity
from steel_jax.sensing.sensors.poses import angular_velocity, axis, linear_velocity, orientation, position
from steel_jax.sensing.sensors.rangefinder import distance, rangefinder
from steel_jax.sensing.sensors.sensor import Sensor, Snapshot, read
from steel_jax.sensing.sensors.subtrees import subtree_angular_momentum, subtree_com, subtree_velocity
from steel_jax.sensing.sensors.touch import contact_force, touch
from steel_jax.sensing.sensors.transmissions import (
    actuator_force,
    actuator_length,
    actuator_velocity,
    tendon_actuator_force,
    tendon_length,
    tendon_velocity,
)

__all__ = [
    "Frame",
    "Sensor",
    "Snapshot",
    "accelerometer",
    "actuator_force",
    "actuator_length",
    "actuator_velocity",
    "angular_acceleration",
    "angular_velocity",
    "axis",
    "body",
    "center_of_mass",
    "contact",
    "contact_force",
    "distance",
    "force",
    "from_file",
    "gravity_direction",
    "gyro",
    "joint_position",
    "joint_torque",
    "joint_velocity",
    "linear_acceleration",
    "linear_velocity",
    "magnetometer",
    "orientation",
    "position",
    "rangefinder",
    "read",
    "site",
    "subtree_angular_momentum",
    "subtree_com",
    "subtree_velocity",
    "tendon_actuator_force",
    "tendon_length",
    "tendon_velocity",
    "torque",
    "touch",
    "velocimeter",
]
