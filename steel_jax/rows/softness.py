"""Soft contacts: MuJoCo's, regularised ones and implicit spring-dampers; and limits on the speed of depenetration."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision import materials
from steel_jax.collision.points import ContactPoints
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.record import present
from steel_jax.dynamics.effort import UNBOUNDED, upper_bound
from steel_jax.math.indexing import Index, choose, take, with_zero
from steel_jax.math.vectors import clamp, dot, positive, safe_divide, safe_sqrt, vector
from steel_jax.rows import pyramids
from steel_jax.rows.context import StepContext
from steel_jax.rows.impedance import Softness, Spring, spring

PARTING_SPEED = 0.1
"""[m/s], at a scale of 1: how fast shapes move apart that overlap from the start."""
PARTING_GIVE = 0.03, 1e-3
"""Their compliance, in fractions of the row's and the lighter body's inverse mass. A wedge needs it."""


def numbers(model: Model, shapes: Index) -> Softness:
    """[point]: the `solref` and `solimp` of contacts between `shapes`, by MuJoCo's rules."""
    topology, own = model.topology, take(Softness(model.shape_solref, model.shape_solimp), shapes)
    is_standard = jnp.all(own.solref[..., 0] > 0, 1)
    mixed = Softness(choose(is_standard, own.solref.mean(1), own.solref.min(1)), own.solimp.mean(1))
    if topology.mixes_in_series:
        each, damping = own.gains()
        stiffness, ratios = _harmonic_mean(each), safe_divide(damping, 2 * safe_sqrt(each))
        ratio = safe_divide(dot(each[:, ::-1], ratios), each.sum(1))
        of_dampers = jnp.where(each.max(1) > 0, jnp.where(each > 0, 0, damping).sum(1), _harmonic_mean(damping))
        damping = jnp.where(stiffness > 0, 2 * safe_sqrt(stiffness) * ratio, of_dampers)
        solref = choose(is_standard, vector(safe_divide(2.0, damping), ratio), -vector(stiffness, damping))
        mixed = Softness(solref, jnp.concatenate([_harmonic_mean(own.solimp[..., :2]), mixed.solimp[:, 2:]], 1))
    parts = (materials.by_priority(topology.shape_priority[:, 0], shapes, *x) for x in zip(own, mixed))
    of_pairs = model.pair_solref, model.pair_solimp
    return Softness(*(materials.overridden(topology, shapes, *x) for x in zip(parts, of_pairs)))


def is_speculative(model: Model, options: Options, shapes: Index) -> Index:
    """[pair]: whether contacts between `shapes` can act while they are open. Soft ones cannot, unless they bounce."""
    if model.shape_solref is None:
        return np.ones(len(shapes), bool)
    is_rigid = ~numbers(lax.stop_gradient(model), shapes).is_soft(model.topology)
    if not options.enable_restitution:
        return is_rigid
    return is_rigid | jnp.any(take(model.shape_material_restitution, shapes) > 0, 1)


def _harmonic_mean(values: Array) -> Array:
    return safe_divide(2 * values[:, 0] * values[:, 1], values.sum(1))


def contact_spring(context: StepContext, points: ContactPoints, speed: Array) -> Spring | None:
    """[slot]: for normals that open at this `speed` before the step. None if the model has no such contacts."""
    model = context.model
    if model.shape_solref is None:
        return None
    weight = take(with_zero(present(model.body_invweight)[:, 0]), points.bodies).sum(1)
    if model.pyramid_impratio is not None:
        # Each edge of MuJoCo's pyramid is a soft row, and they share the load.
        mu, has = materials.friction(model, points.shapes)
        square, edges = jnp.maximum(mu[:, 0], 1e-5) ** 2, 2 * jnp.sum(pyramids.edge_pairs(has), 1, dtype=mu.dtype)
        weight *= jnp.where(has[:, 0], 2 * square * (1 + square) / (model.pyramid_impratio * edges), 1)
    found = spring(context, numbers(model, points.shapes), points.gap, speed, weight)
    return found._replace(is_soft=found.is_soft & points.valid)


def eased(context: StepContext, gap: Array, scale: Array) -> Array:
    """`gap` [m], less as much of the start's overlap as Baumgarte stabilisation would undo too fast."""
    if not context.options.converges:
        return gap
    inherited = jnp.minimum(-gap, context.state.memory.start_error * scale)
    return gap + positive(
        inherited - safe_divide(PARTING_SPEED * scale * context.dt, jnp.asarray(context.options.baumgarte))
    )


def parting_compliance(context: StepContext, gap: Array, scale: Array, diagonal: Array, inverse_mass: Array) -> Array:
    """[slot] in 1/kg: that of contacts in the start's overlap, and 0 for others."""
    depth = jnp.minimum(-gap / scale, context.state.memory.start_error)
    give = PARTING_GIVE[0] * diagonal + PARTING_GIVE[1] * inverse_mass
    return clamp(depth / context.options.contact_tolerance - 1, 0, 1) * give


def _spring(context: StepContext, points: ContactPoints) -> tuple[Array, Array]:
    """The stiffness, and the implicit step's force per unit of closing speed. A damper needs a closed gap."""
    material = points.material
    if material is None:
        model = context.model
        material = jnp.mean(take(vector(model.shape_material_ke, model.shape_material_kd), points.shapes), 1)
    stiffness, damping = material[:, 0], positive(material[:, 1])
    return stiffness, context.dt * stiffness + jnp.where(points.gap > 0, 0, damping)


def bias(context: StepContext, points: ContactPoints, rigid: Array) -> Array:
    """[slot] in m/s: the normal row's bias, given the one that `rigid` contacts would have."""
    limits = context.model.body_max_depenetration_velocity
    if limits is not None:
        fastest = jnp.min(take(jnp.append(upper_bound(limits), UNBOUNDED), points.bodies), 1)
        rigid = jnp.where(rigid < -fastest, -fastest, rigid)
    if not context.options.contact_compliance:
        return rigid
    stiffness, resistance = _spring(context, points)
    return jnp.where(stiffness > 0, safe_divide(stiffness, resistance) * points.gap, rigid)


def is_soft(options: Options) -> bool:
    """Whether contacts are meant to give way."""
    return options.contact_compliance or options.uses("contact_regularization")


def compliance(context: StepContext, points: ContactPoints, delassus: Array) -> Array | None:
    """[slot] in 1/kg: the error of normal speed that a contact allows per unit of impulse. None if all are rigid."""
    options = context.options
    if not is_soft(options):
        return None
    result = jnp.where(points.gap > 0, 0, options.contact_regularization * delassus)
    if options.contact_compliance:
        stiffness, resistance = _spring(context, points)
        result = jnp.where(stiffness > 0, safe_divide(1.0, context.dt * resistance), result)
    return result
