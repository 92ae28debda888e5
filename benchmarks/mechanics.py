"""The energy and momentum of a state, from its bodies' motion."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

import steel_jax as sj
from steel_jax.math import rotations


class Mechanics(NamedTuple):
    kinetic: Array
    potential: Array
    """Of gravity, from the origin."""
    momentum: Array
    angular_momentum: Array
    """About the centre of mass."""

    def energy(self, model: sj.Model, dt: float | Array) -> Array:
        """What symplectic Euler conserves. Its velocities are half a step behind its positions."""
        return self.kinetic + self.potential + 0.5 * dt * self.momentum @ model.gravity


def mechanics(model: sj.Model, state: sj.State) -> Mechanics:
    bodies, mass = sj.forward_kinematics(model, state), model.body_mass[:, None]
    turn, velocity = bodies.body_q[:, 3:], bodies.body_qd[:, :3]
    centre = bodies.body_q[:, :3] + rotations.rotate(turn, model.body_com)
    spin = rotations.rotate(rotations.conjugate(turn), bodies.body_qd[:, 3:])
    own = jnp.einsum("bij,bj->bi", model.body_inertia, spin)
    twice = jnp.sum(mass * velocity**2) + jnp.sum(spin * own) + jnp.sum(model.joint_armature * state.joint_qd**2)
    lever = centre - jnp.sum(mass * centre, 0) / mass.sum()
    angular = jnp.sum(rotations.rotate(turn, own) + mass * jnp.cross(lever, velocity), 0)
    return Mechanics(0.5 * twice, -jnp.sum(mass * centre * model.gravity), jnp.sum(mass * velocity, 0), angular)
