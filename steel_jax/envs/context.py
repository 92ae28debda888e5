"""What observations and rewards are made from."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jax import Array

from steel_jax import Bodies, Model, State, sensors
from steel_jax.math.rotations import conjugate, rotate
from steel_jax.math.vectors import norm


class Imu(NamedTuple):
    """The readings of an inertial measurement unit, each [3] in its own axes.

    Attributes:
        gyro: The angular velocity [rad/s].
        accelerometer: The mean acceleration over the last action, less gravity [m/s²]. At rest it points up.
        down: The direction of gravity.
        velocity: The linear velocity [m/s].
    """

    gyro: Array
    accelerometer: Array
    down: Array
    velocity: Array


@dataclasses.dataclass
class TaskContext:
    """One world at the end of an action: the `now` of a task's methods.

    Attributes:
        snapshot: What sensors read.
        before: The state at the start of the action. At an episode's start it is `state`.
        action: [action]: the one just taken, or 0 at an episode's start.
        previous_action: [action]: the one before.
        goal: What `Task.goal` gave for this episode.
        dt: The time since `before` [s].
        time: A scalar in s. The time since the episode's start.
        task_state: What `Task.update` last gave. `observe` sees the new one, and the other methods the one before.
        seed: The JAX random key that `key` draws from.
    """

    snapshot: sensors.Snapshot
    before: State
    action: Array
    previous_action: Array
    goal: Any
    dt: float
    time: Array
    task_state: Any
    seed: Array

    @property
    def model(self) -> Model:
        """That of this episode."""
        return self.snapshot.model

    @property
    def state(self) -> State:
        """That at the end of the action."""
        return self.snapshot.state

    @property
    def bodies(self) -> Bodies:
        """The poses and velocities of bodies, sites and shapes."""
        return self.snapshot.bodies

    @property
    def motor_torques(self) -> Array:
        """[dof] in N or N m: what drives and actuators apply, within their limits. It takes one more substep."""
        return self.snapshot.observation.joint_motor_f

    def key(self) -> Array:
        """A JAX random key. Each call gives another."""
        self.seed, key = jax.random.split(self.seed)
        return key

    @functools.cached_property
    def _earlier(self) -> sensors.Snapshot:
        return sensors.Snapshot(self.model, self.before)

    def read(self, sensor: sensors.Sensor) -> Array:
        """A sensor's reading [channel]. Those of forces and accelerations take one more substep under the action."""
        return sensor.measure(self.snapshot)

    def imu(self, site: str | None = None, *, body: str | None = None) -> Imu:
        """The readings at a `site`, or else at a `body`'s centre of mass."""
        if (site is None) == (body is None):
            raise ValueError("an IMU needs a site or a body, and not both")
        frame = site or sensors.center_of_mass(str(body))
        velocity, back = sensors.linear_velocity(frame), conjugate(self.read(sensors.orientation(frame)))
        mean = (self.read(velocity) - velocity.measure(self._earlier)) / self.dt - self.model.gravity
        gyro, down, own = (self.read(x(frame)) for x in (sensors.gyro, sensors.gravity_direction, sensors.velocimeter))
        return Imu(gyro, rotate(back, mean), down, own)

    def contact_forces(self, *bodies: str, shapes: Sequence[str | int] = ()) -> Array:
        """[body + shape, 3] in N and world axes: the net contact force on each, in the last substep."""
        return self.read(sensors.contact_force(*bodies, shapes=shapes)).reshape(-1, 3)

    def touching(self, *bodies: str, shapes: Sequence[str | int] = (), above: float = 0.1) -> Array:
        """[body + shape]: 1 where the contact force is `above` this many N, and 0 elsewhere."""
        return (norm(self.contact_forces(*bodies, shapes=shapes)) > above).astype(self.state.joint_q.dtype)
