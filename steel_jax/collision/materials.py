"""What a contact takes from its two shapes, or from the explicit pair that they form."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.collision.points import ContactPoints
from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.data.tables import derived
from steel_jax.data.topology import FrictionMix, FrictionMode, Topology
from steel_jax.dynamics.kinematics import Frames, shape_poses
from steel_jax.math import rotations
from steel_jax.math.indexing import Index, choose, take, with_zero
from steel_jax.math.spatial import Motion
from steel_jax.math.vectors import positive, safe_sqrt, vector


@derived
def _pair_table(topology: Topology) -> tuple[np.ndarray, np.ndarray]:
    """Each shape's place among those of explicit pairs, and the pair of any two places. Last means none."""
    members, places = np.unique(topology.pair_shapes, return_inverse=True)
    place = np.full(topology.shape_count, len(members), np.int32)
    place[members] = np.arange(len(members))
    table = np.full((len(members) + 1,) * 2, topology.pair_count, np.int32)
    first, second = places.reshape(-1, 2).T
    table[first, second] = table[second, first] = np.arange(topology.pair_count)
    return place, table


def overridden(topology: Topology, shapes: Index, mixed: Array, of_pairs: Array | np.ndarray | None) -> Array:
    """`mixed` [point, ...], with the value `of_pairs` where the `shapes` form an explicit pair."""
    if not topology.pair_count:
        return mixed
    place, table = _pair_table(topology)
    ends = take(place, shapes)
    pair = take(table.ravel(), ends[:, 0] * len(table) + ends[:, 1])
    return choose(pair < topology.pair_count, take(with_zero(present(of_pairs)), pair), mixed)


def by_priority(priority: np.ndarray, shapes: Index, values: Array, mixed: Array) -> Array:
    """`values` [point, 2, ...] of the shape with the higher priority, and `mixed` at a tie."""
    if len(np.unique(priority)) < 2:
        return mixed
    rank = take(priority, shapes)
    return choose(rank[:, 0] > rank[:, 1], values[:, 0], choose(rank[:, 1] > rank[:, 0], values[:, 1], mixed))


def friction(model: Model, shapes: Index) -> tuple[Array, Array]:
    """[point, 3]: the sliding, torsional and rolling coefficients, and whether the contact has each."""
    topology, bits = model.topology, np.array(list(FrictionMode))
    mu = take(
        vector(model.shape_material_mu, model.shape_material_mu_torsional, model.shape_material_mu_rolling), shapes
    )
    first, second = jnp.unstack(mu, axis=1)
    if topology.friction_mix == FrictionMix.STEEL:
        larger = jnp.where(second >= first, second, first)
        mixed = jnp.concatenate([jnp.mean(mu[..., :1], 1), larger[:, 1:]], 1)
    elif topology.friction_mix == FrictionMix.GEOMETRIC:
        mixed = safe_sqrt(first * second)
    else:
        mixed = (jnp.maximum if topology.friction_mix == FrictionMix.MAX else jnp.minimum)(first, second)
    mixed = by_priority(topology.shape_priority[:, 0], shapes, mu, mixed)
    modes = jnp.asarray(take(topology.shape_friction_mode[:, None] & bits != 0, shapes))
    acts = by_priority(topology.shape_priority[:, 1], shapes, modes, jnp.any(modes, 1))
    return (
        positive(overridden(topology, shapes, mixed, model.pair_friction)),
        overridden(topology, shapes, acts, topology.pair_friction_mode[:, None] & bits != 0),
    )


def margin(model: Model, shapes: Index) -> Array:
    """[point] in m: the distance at which the surfaces of `shapes` [point, 2] rest."""
    return overridden(model.topology, shapes, take(model.shape_margin, shapes).sum(1), model.pair_margin)


def widest_margin(model: Model) -> Array:
    """[shape]: for any two shapes, these add up to at least their `margin`."""
    if model.pair_margin is None:
        return model.shape_margin
    return jnp.maximum(model.shape_margin, 0.5 * jnp.max(model.pair_margin))


def with_surface_velocity(model: Model, frames: Frames, points: ContactPoints) -> ContactPoints:
    """`points`, with the shapes' surface velocities, as of a conveyor belt, added to their `drift`."""
    if model.shape_surface_velocity is None:
        return points
    poses, own = shape_poses(model, frames), model.shape_surface_velocity
    fields = Motion(poses.position, *(rotations.rotate(poses.rotation, x) for x in (own[:, :3], own[:, 3:])))
    first, second = (take(fields, points.shapes[:, side]).at(points.center) for side in (0, 1))
    return points._replace(drift=second - first + (0 if points.drift is None else points.drift))
