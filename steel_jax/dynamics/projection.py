"""Give each tree the momentum and energy that a step's forces account for.

Explicit Coriolis forces add energy to a spinning tree at every step. So the step ends with a projection
(Hairer, Lubich and Wanner, Geometric Numerical Integration, IV.4). A floating tree first gets its linear and
angular momentum back through its base. Then all motion but its translation and its steady spin about the
angular momentum is scaled to the right kinetic energy, which disturbs neither.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.dynamics import kinematics
from steel_jax.dynamics.articulated import inertial_wrenches
from steel_jax.dynamics.kinematics import Frames, world_inertia
from steel_jax.dynamics.prediction import transport
from steel_jax.dynamics.tree import tree_of
from steel_jax.math.factor import solve3
from steel_jax.math.indexing import add_at, put, take, with_zero
from steel_jax.math.spatial import point_inertia
from steel_jax.math.vectors import apply, apply_transpose, clamp, cross, diagonal, dot, positive, ratio
from steel_jax.model import Model
from steel_jax.topology import Topology

LEAST_SHARE = 1e-4
"""Motion with less of a tree's energy than this is hardly scaled: its energy is lost in rounding."""
SLOW = 1e-6
"""A squared speed, in SI units, that is added to divisors. It keeps every derivative finite at rest."""


class Branches(NamedTuple):
    """The subtrees that hang on the world, but for those whose mass matrix is constant. Floating ones come first."""

    count: int
    bodies: np.ndarray
    of_body: np.ndarray
    """[len(bodies)]"""
    of_dof: np.ndarray
    """[dof], or `count` for none."""
    base_dofs: np.ndarray
    """[floating branch, 6]"""


@functools.lru_cache(maxsize=64)
def _branches(topology: Topology) -> Branches:
    tree = tree_of(topology)
    spans = [tree.dofs[place : tree.place_end[place]] for place in np.flatnonzero(tree.place_parent == len(tree.dofs))]
    spans = [x for x in spans if len(x) > 1 and not (tree.dof_is_linear[x].all() or topology.dof_is_kinematic[x].any())]
    spans.sort(key=lambda dofs: not tree.dof_is_free[dofs[0]])
    of_dof = np.full(topology.dof_count + 1, len(spans))
    for branch, dofs in enumerate(spans):
        of_dof[dofs] = branch
    bodies = np.flatnonzero(of_dof[tree.body_dof] < len(spans))
    bases = np.array([dofs[:6] for dofs in spans if tree.dof_is_free[dofs[0]]], int).reshape(-1, 6)
    return Branches(len(spans), bodies, of_dof[tree.body_dof[bodies]], of_dof[:-1], bases)


class Bodies(NamedTuple):
    """In world axes, with positions from the root's centre of mass."""

    position: Array
    velocity: Array
    spin: Array
    inertia: Array

    @classmethod
    def at(cls, model: Model, frames: Frames, qd: Array, bodies: np.ndarray) -> "Bodies":
        motion, com = take((kinematics.body_motion(model, frames, qd), frames.com), bodies)
        inertia = world_inertia(*take((model.body_inertia, frames.body.rotation), bodies))
        return cls(com - motion.point, motion.at(com), motion.angular, inertia)


def conserved(model: Model, frames: Frames, qd: Array, next_q: Array, next_qd: Array, elapsed: Array) -> Array:
    """`next_qd`, projected. The trees were at `frames` with the velocity `qd`, the time `elapsed` before."""
    count, bodies, of_body, of_dof, base_dofs = _branches(model.topology)
    if not count:
        return next_qd
    floating, mass = len(base_dofs), take(model.body_mass, bodies)[:, None]

    def total(values: Array) -> Array:
        return add_at(jnp.zeros((count, *values.shape[1:]), values.dtype), of_body, values)

    def of_bases(linear: Array) -> Array:
        """[body, 3]: the linear part of each one's floating base in `linear` [dof], in world axes."""
        vectors = apply_transpose(take(frames.axes, base_dofs[:, :3])[..., :3], take(linear, base_dofs[:, :3]))
        return take(with_zero(vectors), np.minimum(of_body, floating))

    # Velocities are taken from the base's, so that rounding does not grow with its speed.
    relative = put(next_qd, base_dofs[:, :3].ravel(), jnp.zeros(3 * floating, qd.dtype))
    start, old = (Bodies.at(model, frames, x, bodies) for x in (qd, relative))
    new = Bodies.at(model, kinematics.frames(model, next_q), relative, bodies)
    force, torque = inertial_wrenches(model, frames, qd, bodies)
    push, twist = elapsed * (force - mass * of_bases(transport(model, qd))), elapsed * torque

    # A body's net impulse is what changed its momentum at the old pose, plus what the inertial forces took.
    old_spin_momentum, new_spin_momentum = apply(old.inertia, old.spin), apply(new.inertia, new.spin)
    work = dot(push, start.velocity - of_bases(next_qd) + old.velocity) + dot(twist, start.spin + old.spin)
    wanted = 0.5 * total(dot(mass * old.velocity, old.velocity) + dot(old_spin_momentum, old.spin) + work)
    energy = 0.5 * total(dot(mass * new.velocity, new.velocity) + dot(new_spin_momentum, new.spin))
    is_joint = ~tree_of(model.topology).dof_is_free
    rotors = add_at(jnp.zeros(count + 1, qd.dtype), of_dof, 0.5 * is_joint * model.joint_armature * next_qd**2)[:-1]
    if not floating:
        return next_qd * _per_dof(_scale(energy - wanted, energy + rotors, energy, total(mass[:, 0])), of_dof)

    def over_floating(values: Array) -> Array:
        return total(values)[:floating]

    weight, momentum = over_floating(mass), mass * old.velocity + push
    centre, drift = over_floating(mass * new.position) / weight, over_floating(mass * new.velocity) / weight
    old_centre, wanted_drift = over_floating(mass * old.position) / weight, over_floating(momentum) / weight
    angular = over_floating(new_spin_momentum + cross(new.position, mass * new.velocity))
    angular -= weight * cross(centre, drift)
    wanted_angular = over_floating(old_spin_momentum + twist + cross(old.position, momentum))
    wanted_angular -= weight * cross(old_centre, wanted_drift)
    locked = over_floating(new.inertia + point_inertia(mass[:, 0], new.position)) - point_inertia(weight[:, 0], centre)

    # A slender tree would answer an error of pose with a fast spin about its length, so that axis gets some inertia.
    size = jnp.trace(locked, axis1=1, axis2=2)[:, None]
    turn = elapsed**2 * over_floating(dot(old_spin_momentum, old.spin) + dot(mass * old.velocity, old.velocity))
    padded = locked / size[..., None] + diagonal((1e-5 + turn[:, None] / size) * jnp.ones(3, qd.dtype))
    added = solve3(padded, (wanted_angular - angular) / size)
    gained = apply(locked, added)
    angular += gained
    direction = angular / size
    steady = dot(direction, direction) / (dot(direction, apply(locked, direction) / size) + SLOW)
    steady = steady[:, None] * direction

    def widened(values: Array) -> Array:
        return jnp.pad(values, (0, count - floating))

    energy += widened(dot(added, angular - 0.5 * gained) - 0.5 * dot(weight * drift, drift))
    wanted -= widened(0.5 * dot(weight * wanted_drift, wanted_drift))
    excess, scalable = energy - wanted, energy + rotors - widened(0.5 * dot(steady, angular))
    scale = _scale(excess, scalable, energy, total(mass[:, 0]))
    # Where that is not enough, energy comes before angular momentum.
    removed = (1 - scale * scale) * scalable
    overall = _scale(positive(excess - removed), energy + rotors - removed, energy, total(mass[:, 0]))
    scale *= overall

    kept = scale[:floating, None]
    spin = kept * added + (overall[:floating, None] - kept) * steady
    velocity = wanted_drift - kept * drift - cross(spin, centre)
    axes = take(frames.axes, base_dofs)
    linear = take(next_qd, base_dofs[:, :3]) + apply(axes[:, :3, :3], velocity)
    base = jnp.concatenate([linear, kept * take(next_qd, base_dofs[:, 3:]) + apply(axes[:, 3:, 3:], spin)], 1)
    return put(next_qd * _per_dof(scale, of_dof), base_dofs.ravel(), base.ravel())


def _scale(excess: Array, scalable: Array, energy: Array, mass: Array) -> Array:
    """The factor, from 1/4 to 2, on a motion of the energy `scalable` that removes `excess`."""
    part = ratio(excess, mass) / (ratio(scalable + LEAST_SHARE * energy, mass) + SLOW)
    return jnp.sqrt(clamp(1 - part, 1 / 16, 4))


def _per_dof(scale: Array, of_dof: np.ndarray) -> Array:
    return take(jnp.append(scale, 1), of_dof)
