"""Patch friction, as in Steel: coplanar contacts of one body pair sum their normal impulses on up to two anchors.

A patch's figures are gathered at its first slot, and read back from there by the others.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision import extent, materials
from steel_jax.collision.neighbours import neighbours
from steel_jax.collision.points import ContactPoints
from steel_jax.compiler.busy import updated_if
from steel_jax.compiler.padding import inert
from steel_jax.data.model import Model
from steel_jax.data.topology import FrictionMix, Topology
from steel_jax.math.indexing import Index, add_at, choose, counter, first_true, min_at, take
from steel_jax.math.vectors import cross, dot, norm, tangents, unit, vector

# Steel's tolerances. Lengths are fractions of the smaller body's radius.
SAME_DIRECTION = 0.995
"""The least cosine between the normals of one patch."""
SAME_PLANE = 0.02
"""How far a contact may be from its patch's plane."""
TOUCHING = 0.01
"""A contact is part of the footprint if its gap is within this of the patch's least, or of 0."""
LEAST_SPAN = 1e-4
"""A shorter footprint has one anchor."""
END_FRACTION = 0.05
"""Contacts within this fraction of the footprint's length from an end are at that end."""
ROUND_FOOTPRINT = 1e-6
"""A footprint whose second moments differ by less than this fraction has no principal axis."""
ROUNDING = 1e-5
"""The relative error that a comparison of lengths allows for."""
CORNER_WEIGHTS = 1, 1e-3, 1e-6
"""Weights on x, y and z that approximate their lexicographic order."""


class Patches(NamedTuple):
    """The friction patch of each contact. All fields are [slot]."""

    patch: Array
    """The first slot of the same patch. The empty slots make one patch."""
    radius: Array
    """[m]: that of the smaller body, which scales the tolerances."""
    is_anchor: Array
    partner: Array
    """The slot of the patch's other anchor, or the slot itself."""
    is_second: Array
    """Whether it is the second of two anchors."""
    anchor: Array
    """[slot, 3]: where an anchor's friction acts, in the world."""

    @property
    def share(self) -> Array:
        """[slot]: the fraction of the patch's normal impulse that bounds each slot's friction."""
        alone = self.partner == counter(len(self.partner))
        return jnp.where(self.is_anchor, jnp.where(alone, 1, 0.5), 0).astype(self.anchor.dtype)


def pair_key(model: Model, shapes: Index) -> Array:
    """[...]: one number per pair of bodies. Each shape fixed in the world counts as a body of its own."""
    topology = model.topology
    owner = jnp.where(topology.shape_body < 0, topology.body_count + counter(topology.shape_count), topology.shape_body)
    owners = take(owner, shapes)
    return owners[..., 0] * topology.body_count + owners[..., 1]


def shape_bounds(model: Model, shapes: Index) -> tuple[Array, Array]:
    """The bounding spheres of `shapes`: their centres in their bodies' frames, and their radii."""
    return take((lax.stop_gradient(model.shape_transform[:, :3]), extent.outer_radius(model)), shapes)


def adjoin(first: tuple[Array, Array], second: tuple[Array, Array]) -> Array:
    """Whether two contacts' shapes, as `shape_bounds` [..., side], touch within each body."""
    apart, reach = first[0] - second[0], first[1] + second[1]
    return jnp.all(dot(apart, apart) <= (1 + ROUNDING) * reach * reach, -1)


def pooled(patch: Array, values: Array) -> Array:
    """[slot, ...]: the sum of `values` over each slot's patch."""
    return take(add_at(jnp.zeros_like(values), patch, values), patch)


def least(patch: Array, values: Array) -> Array:
    """[slot, ...]: the least of `values` in each slot's patch. It has no derivative."""
    return take(min_at(values, patch, values), patch)


def _own_slots(points: ContactPoints) -> Array:
    """[slot]: each one's number, but the same for all that are empty, which can then be skipped."""
    return jnp.where(points.valid, counter(len(points.valid)), first_true(~points.valid))


def _least_member(points: ContactPoints, patch: Array, members: Array, score: Array) -> tuple[Array, Array]:
    """[slot, column]: the least `score` among the `members` of each slot's patch, and the first slot that has it."""
    score = choose(members, lax.stop_gradient(score), jnp.inf)
    best = least(patch, score)
    return best, least(patch, jnp.where(score > best, len(patch) - 1, _own_slots(points)[:, None]))


def _one_shape_each(topology: Topology) -> bool:
    """Whether no body collides with more than one shape or hull."""
    owners = topology.shape_body[np.concatenate([np.unique(topology.shape_pairs), topology.hull_shape])]
    return bool(np.bincount(owners[owners >= 0]).max(initial=0) <= 1)


def _group(model: Model, points: ContactPoints, sides: tuple[int, ...], radius: Array) -> Array:
    """[slot]: the first slot of each one's patch."""
    mu = take(model.shape_material_mu, points.shapes)
    if model.topology.friction_mix != FrictionMix.STEEL:
        coefficients, acts = materials.friction(model, points.shapes)
        mu = jnp.where(acts, coefficients, 0)[:, :1]
    center, normal, mu = lax.stop_gradient((points.center, points.normal, mu))
    slot, key = _own_slots(points), jnp.where(points.valid, pair_key(model, points.shapes), -1)
    shapes = None
    if points.identity is not None or not _one_shape_each(model.topology):
        shapes = mu, shape_bounds(model, points.shapes[:, sides[0] :])

    def compare(seed: Array, its: Any) -> tuple[Array, Array]:
        """Whether each slot lies in the plane of an earlier `seed`, and whether their shapes touch."""
        (origin, facing, reach), its_shapes = its
        offset = center - origin
        agree = (
            (seed < slot)
            & (dot(normal, facing) >= SAME_DIRECTION)
            & (jnp.abs(dot(offset, facing)) <= SAME_PLANE * reach)
            & (dot(offset, offset) <= 4 * reach * reach)
        )
        if shapes is None:
            return agree, jnp.array(True)
        touch = adjoin(shapes[1], its_shapes[1])
        return agree & jnp.all(mu == its_shapes[0], -1), touch

    def leads(seed: Array, its: Any) -> Array:
        return jnp.logical_and(*compare(seed, its)) | (seed == slot)

    seeds, before = ((center, normal, radius), shapes), jnp.maximum(slot - 1, 0)
    # The later points of one manifold lead nothing that its first does not, and would only lengthen the search.
    its, (its_key, its_shapes) = take((seeds, (key, points.shapes)), before)
    follows = compare(before, its)[0] & (its_key == key) & jnp.all(its_shapes == points.shapes, 1)
    leader = neighbours(key, jnp.where(follows, -1, key)).first(leads, seeds, slot)[0]
    is_seed = leader == slot

    def gathers(seed: Array, its: Any) -> Array:
        """A contact joins the first seed that its shape touches, itself or through its leader's."""
        agree, touch = compare(seed, its)
        return agree & (touch | (take(leader, leader) == seed))

    orphaned = ~take(is_seed, leader)

    def regrouped() -> Array:
        return neighbours(jnp.where(orphaned, key, -1), jnp.where(is_seed, key, -1)).first(gathers, seeds, slot)[0]

    return jnp.where(points.valid, updated_if(orphaned, regrouped, leader), slot)


def _first_corner(points: ContactPoints, patch: Array, members: Array, offset: Array) -> Array:
    """[slot]: the member with the least x, then y, then z."""
    # The weights keep rounding from deciding, which would put a jump at every box that lies along an axis.
    scores = [dot(offset, jnp.array(CORNER_WEIGHTS, offset.dtype))]
    if points.identity is not None:
        # Given contacts are Steel's own numbers, so its exact comparison can be followed.
        scores = list(jnp.unstack(points.center, axis=-1))
    for score in scores:
        best, first = _least_member(points, patch, members, score[:, None])
        members &= score <= best[:, 0]
    return first[:, 0]


def build(model: Model, points: ContactPoints, sides: tuple[int, ...], has_friction: Array | None) -> Patches:
    """Group contacts into patches, with anchors at the ends of each footprint's principal axis.

    `sides` is `Sides.bodies`. Contacts outside the mask `has_friction` add their load, but are no part of the
    footprint.
    """
    radius = jnp.min(take(extent.body_radius(model), points.bodies), 1)
    patch, gap = _group(model, points, sides, radius), lax.stop_gradient(points.gap)
    slot, has_friction = _own_slots(points), points.valid if has_friction is None else has_friction
    members = has_friction & (gap <= jnp.maximum(least(patch, gap), 0) + TOUCHING * radius)

    def means(group: Array, values: Array) -> Array:
        """The mean over the members whose `group` is each slot."""
        counted = choose(members, jnp.pad(values, ((0, 0), (1, 0)), constant_values=1), 0.0)
        sums = add_at(jnp.zeros_like(counted), group, counted)
        return sums[:, 1:] / jnp.maximum(lax.stop_gradient(sums[:, :1]), 1)

    seed, normal = take(inert(points.valid, (points.center, points.normal)), patch)
    offset = points.center - seed
    offset = offset - take(means(patch, offset), patch)
    # Steel's axis has the sign that its normal gives, and that decides which anchor is matched first.
    u, v = tangents(choose(points.bodies[:, 0] == model.topology.body_count, normal, -normal))
    x, y = dot(offset, u) / radius, dot(offset, v) / radius
    xx, xy, yy = jnp.unstack(take(means(patch, vector(x * x, x * y, y * y)), patch), axis=-1)
    difference = vector(xx - yy, 2 * xy) / lax.stop_gradient(xx + yy + 1e-12)[:, None]
    anisotropy = norm(difference)
    major = choose(
        xx >= yy,
        vector(anisotropy + difference[:, 0], difference[:, 1]),
        vector(difference[:, 1], anisotropy - difference[:, 0]),
    )
    # A round or square footprint has no axis of its own, and takes the one through its first corner.
    corner = take(inert(points.valid, vector(x, y)), _first_corner(points, patch, members, offset))
    major = unit(choose(anisotropy > ROUND_FOOTPRINT, major, -corner))
    axis = major[:, :1] * u + major[:, 1:] * v

    along = dot(offset, axis)
    extremes, ends = _least_member(points, patch, members, vector(along, -along))
    low, high, first, second = extremes[:, 0], -extremes[:, 1], ends[:, 0], ends[:, 1]
    two = high - low > LEAST_SPAN * radius
    # An anchor sits at its end of the axis, in the middle of the members near that end.
    band = jnp.maximum(ROUNDING * radius, END_FRACTION * (high - low))
    across = vector(dot(offset, cross(normal, axis)), dot(offset, normal))
    end = jnp.where(along - low <= band, first, jnp.where(high - along <= band, second, slot))
    shift = choose(points.valid, means(end, across), 0.0) - across
    shift = shift[:, :1] * cross(normal, axis) + shift[:, 1:] * normal
    is_second = two & (slot == second)
    is_anchor = has_friction & ((slot == first) | is_second)
    return Patches(
        patch=patch,
        radius=radius,
        is_anchor=is_anchor,
        partner=jnp.where(two, jnp.where(is_second, first, second), slot),
        is_second=is_second,
        anchor=points.center + choose(two & is_anchor, shift, 0.0),
    )
