"""Give each tree the momentum and energy that a step's forces account for.

Explicit Coriolis forces add energy to a spinning tree at every step. So the step ends with a projection
(Hairer, Lubich and Wanner, Geometric Numerical Integration, IV.4). A floating tree first gets its linear and
angular momentum back through its base. Then all motion but its translation and its steady spin about the
angular momentum is scaled to the right kinetic energy, which disturbs neither.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.tables import derived, narrowed
from steel_jax.data.topology import Topology
from steel_jax.data.tree import tree_of
from steel_jax.dynamics import kinematics
from steel_jax.dynamics.articulated import inertial_wrenches
from steel_jax.dynamics.kinematics import Frames, world_inertia
from steel_jax.dynamics.prediction import transport
from steel_jax.math.factor import solve3
from steel_jax.math.indexing import add_at, put, take, with_zero
from steel_jax.math.spatial import point_inertia, spatial
from steel_jax.math.vectors import clamp, cross, diagonal, dot, matvec, matvec_transposed, positive, safe_divide, vector

LEAST_SHARE = 1e-4
"""Motion with less of a tree's energy than this is hardly scaled: its energy is lost in rounding."""
SLOW = 1e-6
"""A squared speed, in SI units at a scale of 1, that is added to divisors. It keeps every derivative finite at rest."""
MOST_DEFICIT = 0.1
"""[J/kg], at a scale of 1: the energy that a tree may lack for its momentum unflagged. It is a fall of a centimetre."""
LEAST_INERTIA = 1e-5
"""The least that is added to the diagonal of a tree's locked inertia, as a fraction of its trace."""
LEAST_SCALE, MOST_SCALE = 0.25, 2
"""Bounds on the factor by which one step scales a tree's motion."""


class Branches(NamedTuple):
    """The subtrees attached to the world, except those whose mass matrix is constant. Floating ones come first."""

    number: int
    bodies: np.ndarray
    of_body: np.ndarray
    """[len(bodies)]: the branch of each of `bodies`."""
    of_dof: np.ndarray
    """[dof], or `number` for none."""
    base_dofs: np.ndarray
    """[floating branch, 6]"""


@derived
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
    return narrowed(Branches(len(spans), bodies, of_dof[tree.body_dof[bodies]], of_dof[:-1], bases))


class BodyStates(NamedTuple):
    """[body, ...]: centres of mass from the root's, their velocities, spins and inertias, in world axes."""

    position: Array
    velocity: Array
    spin: Array
    inertia: Array

    @classmethod
    def at(cls, model: Model, frames: Frames, qd: Array, bodies: np.ndarray) -> "BodyStates":
        """The states of `bodies` at the velocity `qd` [dof]."""
        motion, com = take((kinematics.body_motion(model, frames, qd), frames.com), bodies)
        inertia = world_inertia(*take((model.body_inertia, frames.body.rotation), bodies))
        return cls(com - motion.point, motion.at(com), motion.angular, inertia)


class Momenta(NamedTuple):
    """[branch, ...]. The angular momentum is about the root's centre of mass."""

    energy: Array
    momentum: Array
    angular: Array
    moment: Array
    """The sum of mass times position."""

    def about_centre(self, mass: Array) -> tuple[Array, Array, Array]:
        """The centre of mass's velocity, and the energy and angular momentum of the motion about it."""
        com_velocity = self.momentum / mass
        return (
            com_velocity,
            self.energy - 0.5 * dot(self.momentum, com_velocity),
            self.angular - cross(self.moment, com_velocity),
        )


def conserved(
    model: Model, frames: Frames, qd: Array, next_q: Array, next_qd: Array, elapsed: Array, sizes: Array
) -> tuple[Array, Array]:
    """`next_qd` [dof] projected, and whether a tree has more momentum than its energy allows for.

    The trees were at `frames` with the velocity `qd`, the time `elapsed` before. A link that turns by radians in that
    time gets false inertial forces. A contact that reacts to them gives the tree such a momentum. The
    tolerances follow the bodies' `sizes`; see `rows.scale`.
    """
    count, bodies, of_body, of_dof, base_dofs = _branches(model.topology)
    if not count:
        return next_qd, jnp.array(False)
    floating, mass, subspace = (
        len(base_dofs),
        model.body_mass[bodies][:, None],
        frames.motion_subspace[base_dofs],
    )

    def total(values: Array) -> Array:
        return add_at(jnp.zeros((count, *values.shape[1:]), values.dtype), of_body, values)

    def momenta(
        at: BodyStates, impulse: Array | float = 0.0, angular_impulse: Array | float = 0.0, work: Array | float = 0.0
    ) -> Momenta:
        linear, own = mass * at.velocity, matvec(at.inertia, at.spin)
        energy = 0.5 * (dot(linear, at.velocity) + dot(own, at.spin)) + work
        return Momenta(
            *map(
                total,
                (
                    energy,
                    linear + impulse,
                    own + angular_impulse + cross(at.position, linear + impulse),
                    mass * at.position,
                ),
            )
        )

    def of_bases(values: Array) -> Array:
        """[body, 3]: the linear part of each one's floating base in `values` [dof], in world axes."""
        vectors = matvec_transposed(subspace[:, :3, :3], values[base_dofs[:, :3]])
        return with_zero(vectors)[np.minimum(of_body, floating)]

    # Velocities are taken from the base's, so that rounding does not grow with its speed.
    relative = put(next_qd, base_dofs[:, :3].ravel(), jnp.zeros(3 * floating, qd.dtype))
    start, old = (BodyStates.at(model, frames, x, bodies) for x in (qd, relative))
    new = BodyStates.at(model, kinematics.frames(model, next_q), relative, bodies)
    # A body's net impulse is what changed its momentum at the old pose, plus what the inertial forces took.
    force, torque = inertial_wrenches(model, frames, qd, bodies)
    impulse, angular_impulse = elapsed * (force - mass * of_bases(transport(model, qd))), elapsed * torque
    work = 0.5 * (
        dot(impulse, start.velocity - of_bases(next_qd) + old.velocity) + dot(angular_impulse, start.spin + old.spin)
    )
    wanted, found, total_mass = momenta(old, impulse, angular_impulse, work), momenta(new), total(mass[:, 0])
    is_joint = ~tree_of(model.topology).dof_is_free
    rotor_energy = add_at(jnp.zeros(count + 1, qd.dtype), of_dof, 0.5 * model.joint_armature * next_qd**2 * is_joint)[
        :-1
    ]

    fixed, area = np.arange(floating, count), sizes[bodies[np.unique(of_body, return_index=True)[1]]] ** 2
    scale = _scale(
        *take((found.energy - wanted.energy, found.energy + rotor_energy, found.energy, total_mass, area), fixed)
    )
    if not floating:
        return next_qd * jnp.append(scale, 1)[of_dof], jnp.array(False)
    inertia = total(new.inertia + point_inertia(mass[:, 0], new.position))
    kept, linear, spin = _floating(
        *take((wanted, found, total_mass, area, inertia, rotor_energy), np.arange(floating)), elapsed
    )
    scaled = next_qd * jnp.concatenate([kept, scale, jnp.ones(1, qd.dtype)])[of_dof]
    linear = next_qd[base_dofs[:, :3]] + matvec(subspace[:, :3, :3], linear)
    spin = scaled[base_dofs[:, 3:]] + matvec(subspace[:, 3:, 3:], spin)
    deficit = -(wanted.about_centre(total_mass[:, None])[1] + rotor_energy)[:floating]
    return put(scaled, base_dofs.ravel(), spatial(linear, spin).ravel()), jnp.any(
        deficit > MOST_DEFICIT * (area * total_mass)[:floating]
    )


def _floating(
    wanted: Momenta, found: Momenta, mass: Array, area: Array, inertia: Array, rotor_energy: Array, elapsed: Array
) -> tuple[Array, Array, Array]:
    """The factor on a floating branch's joints and spin, and what its base then gains in velocity and in spin."""
    centre = found.moment / mass[:, None]
    wanted_velocity, wanted_energy, wanted_angular = wanted.about_centre(mass[:, None])
    com_velocity, energy, angular = found.about_centre(mass[:, None])
    size = jnp.trace(inertia - point_inertia(mass, centre), axis1=1, axis2=2)
    locked = (inertia - point_inertia(mass, centre)) / size[:, None, None]

    # A slender tree would turn an error of pose into a fast spin about its length, so its inertia is regularised.
    regularisation = LEAST_INERTIA + 2 * elapsed**2 * energy / size
    regularised, missing = (
        locked + diagonal(vector(regularisation, regularisation, regularisation)),
        (wanted_angular - angular) / size[:, None],
    )
    added = solve3(regularised, missing + regularisation[:, None] * solve3(regularised, missing))
    angular = angular / size[:, None] + matvec(locked, added)
    energy += size * dot(added, angular - 0.5 * matvec(locked, added))
    steady = angular * (dot(angular, angular) / (dot(angular, matvec(locked, angular)) + SLOW))[:, None]
    excess, rest = energy - wanted_energy, energy + rotor_energy - 0.5 * size * dot(steady, angular)
    scale = _scale(excess, rest, energy, mass, area)
    # Where that is not enough, energy comes before angular momentum.
    removed = (1 - scale * scale) * rest
    overall = _scale(positive(excess - removed), energy + rotor_energy - removed, energy, mass, area)
    scale *= overall
    spin = scale[:, None] * added + (overall - scale)[:, None] * steady
    return scale, wanted_velocity - scale[:, None] * com_velocity - cross(spin, centre), spin


def _scale(excess: Array, scalable: Array, energy: Array, mass: Array, area: Array) -> Array:
    """The factor on a motion of the energy `scalable` that removes the energy `excess`."""
    part = safe_divide(excess, mass) / (safe_divide(scalable + LEAST_SHARE * energy, mass) + SLOW * area)
    return jnp.sqrt(clamp(1 - part, LEAST_SCALE**2, MOST_SCALE**2))
