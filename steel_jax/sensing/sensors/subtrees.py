"""The centre of mass and the momentum of a body with all that it carries. With no body named, of the whole world."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.topology import Topology
from steel_jax.dynamics.kinematics import world_inertia
from steel_jax.math.rotations import Pose
from steel_jax.math.vectors import cross, matvec, safe_divide
from steel_jax.sensing.sensors.sensor import Sensor, Snapshot


def carried(topology: Topology, body: int) -> np.ndarray:
    """[body + 1]: `body` and all that it carries. The world is last, and is body -1."""
    inside = np.arange(topology.body_count + 1) == body % (topology.body_count + 1)
    for joint in np.flatnonzero(topology.joint_closes_loop == 0):
        inside[topology.joint_child[joint]] |= inside[topology.joint_parent[joint]]
    return inside


def subtree_bodies(model: Model, body: str | None) -> tuple[int, ...]:
    """The indices of the named body and all that it carries, or of all bodies."""
    return tuple(np.flatnonzero(carried(model.topology, -1 if body is None else model.body_id(body))[:-1]).tolist())


def _motion(body: str | None, now: Snapshot) -> tuple[Array, Array, Array]:
    model = now.model
    own = np.array(subtree_bodies(model, body))
    return subtree_motion(model, own, Pose.unpack(now.bodies.body_q[own]), now.bodies.body_qd[own])


def subtree_motion(model: Model, own: np.ndarray, pose: Pose, twist: Array) -> tuple[Array, Array, Array]:
    """The centre of mass of the bodies `own`, its velocity, and their angular momentum about it."""
    mass = model.body_mass[own, None]
    # Bodies that have no mass are where the first of them is.
    share = jnp.where(mass.sum() > 0, safe_divide(mass, mass.sum(), 0.0), own[:, None] == own[0])
    place = pose.point(model.body_com[own])
    centre, velocity = jnp.sum(share * place, 0), jnp.sum(share * twist[:, :3], 0)
    spin = matvec(world_inertia(model.body_inertia[own], pose.rotation), twist[:, 3:])
    return centre, velocity, jnp.sum(spin + mass * cross(place - centre, twist[:, :3] - velocity), 0)


def subtree_com(body: str | None = None) -> Sensor:
    """[3] in m, in the world: the centre of mass of `body` and all that it carries, or of all bodies."""
    return Sensor(lambda now: _motion(body, now)[0])


def subtree_velocity(body: str | None = None) -> Sensor:
    """[3] in m/s: the rate of `subtree_com`."""
    return Sensor(lambda now: _motion(body, now)[1])


def subtree_angular_momentum(body: str | None = None) -> Sensor:
    """[3] in N m s and world axes: that of the same bodies, about `subtree_com`."""
    return Sensor(lambda now: _motion(body, now)[2])
