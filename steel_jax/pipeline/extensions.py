"""Your own physics inside a step: force laws, constraints and collision formulas. Pass them as `Options.extensions`."""

from steel_jax.collision.geom import Geom, Manifold
from steel_jax.data.extensions import ForceLaw, RowFamily, ShapePair
from steel_jax.data.topology import ShapeType
from steel_jax.dynamics.force_laws import Forces, Instant
from steel_jax.rows.custom import SpeedRows

__all__ = ["ForceLaw", "Forces", "Geom", "Instant", "Manifold", "RowFamily", "ShapePair", "ShapeType", "SpeedRows"]
