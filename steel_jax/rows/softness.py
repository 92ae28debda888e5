"""Soft contacts: regularisation, implicit spring-dampers, and a limit on the speed of depenetration."""

import jax.numpy as jnp
from jax import Array

from steel_jax.collision.points import ContactPoints
from steel_jax.data.options import Options
from steel_jax.dynamics.effort import UNBOUNDED, upper_bound
from steel_jax.math.indexing import take
from steel_jax.math.vectors import positive, safe_divide, vector
from steel_jax.rows.context import StepContext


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
