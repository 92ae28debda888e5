"""What observations and rewards are made from."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.state import State
from steel_jax.math import rotations
from steel_jax.math.vectors import norm, unit
from steel_jax.sensing.poses import Bodies, contact_forces, forward_kinematics


class Imu(NamedTuple):
    """Each [3], in the sensor's own axes."""

    gyro: Array
    accelerometer: Array
    """The mean over the last action, less gravity: at rest it reads 9.81 m/s² upwards."""
    down: Array
    """The direction of gravity."""
    velocity: Array


@dataclasses.dataclass
class TaskContext:
    """One world at the end of an action. At an episode's start, `before` is `state` and the actions are 0."""

    model: Model
    state: State
    before: State
    action: Array
    previous_action: Array
    goal: Any
    dt: float
    """The time since `before`."""

    @functools.cached_property
    def bodies(self) -> Bodies:
        return forward_kinematics(self.model, self.state)

    def imu(self, site: str | None = None, *, body: str | None = None) -> Imu:
        """At a site, or else at a body's centre of mass."""
        if (site is None) == (body is None):
            raise ValueError("an IMU needs a site or a body, and not both")
        kind, index = ("site", self.model.site_id(site)) if site else ("body", self.model.body_id(str(body)))
        now, then = (
            getattr(x, f"{kind}_qd")[index] for x in (self.bodies, forward_kinematics(self.model, self.before))
        )
        gravity, back = self.model.gravity, rotations.conjugate(getattr(self.bodies, f"{kind}_q")[index, 3:])
        world = jnp.stack([now[3:], (now[:3] - then[:3]) / self.dt - gravity, unit(gravity), now[:3]])
        return Imu(*rotations.rotate(back, world))

    def contact_forces(self, *bodies: str) -> Array:
        """[body, 3] in N and world axes, in the last substep."""
        return contact_forces(self.model, self.state)[np.array([self.model.body_id(name) for name in bodies])]

    def touching(self, *bodies: str, above: float = 0.1) -> Array:
        """[body]: 1 where the contact force is `above` this many N, and 0 elsewhere."""
        return (norm(self.contact_forces(*bodies)) > above).astype(self.state.joint_q.dtype)
