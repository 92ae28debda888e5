"""A height field as triangles. Each cell is cut from its corner of least x and y, as in Newton."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision.terrain.surface import CHUNK, Chunk, Listing
from steel_jax.data.model import Model
from steel_jax.math.indexing import counter, take
from steel_jax.math.vectors import safe_divide, vector

SOLID_BELOW = True
"""Whether everything under the surface is inside."""

_AROUND = np.array(
    [
        [(0, 0), (1, 0), (1, 1), (0, -1), (2, 1), (0, 1)],
        [(0, 0), (1, 1), (0, 1), (1, 0), (1, 2), (-1, 0)],
    ],
    np.int32,
)
"""[half of a cell, 6, 2]: the column and row of each of `Chunk.vertices`, from the cell's own."""
_MOST_CELLS = 1e9
"""A cell's coordinate is clipped to this, to fit in int32."""


def _grid(model: Model, shape: Array) -> tuple[Array, Array, Array, Array]:
    """The number of the first vertex, the cells along x and y, their size, and the corner of least x and y."""
    topology = model.topology
    field = take(np.maximum(topology.shape_terrain, 0) % topology.hfield_count, shape)
    cells = take(topology.hfield_size[:, ::-1] - 1, field)
    half = take(topology.shape_mesh_extent[:, :2].astype(model.gravity.dtype), shape)
    return (
        field * (topology.hfield_row_count * topology.hfield_column_count),
        cells,
        2 * half / cells,
        -jnp.asarray(half),
    )


def points(model: Model, shape: Array, vertices: Array) -> Array:
    """[..., 3]: the positions of the numbered `vertices` at scale 1, in the frame of `shape`, which broadcasts."""
    first, _, spacing, corner = _grid(model, shape)
    vertices, columns = (
        jnp.clip(vertices, 0, model.hfield_heights.size - 1),
        np.int32(model.topology.hfield_column_count),
    )
    row = lax.div(vertices - first, columns)
    place = corner + spacing * vector(vertices - first - row * columns, row)
    return jnp.concatenate([place, take(model.hfield_heights.ravel(), vertices)[..., None]], -1)


def height_at(model: Model, shape: Array, place: Array) -> Array:
    """At scale 1: bilinear at `place` [2], which is the surface's own height along the edges of a cell."""
    first, cells, spacing, corner = _grid(model, shape)
    cell = _cell_at((place - corner) / spacing, cells)
    (x, y), columns = (place - corner) / spacing - cell, model.topology.hfield_column_count
    vertices = first + cell[1] * columns + cell[0] + np.array([0, 1, columns, columns + 1], np.int32)
    return jnp.sum(
        take(model.hfield_heights.ravel(), vertices) * vector((1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y)
    )


def _cell_at(place: Array, cells: Array) -> Array:
    return jnp.clip(jnp.floor(jnp.clip(place, -1, _MOST_CELLS)).astype(jnp.int32), 0, cells - 1)


def _chunk(model: Model, first: Array, cells: Array, chosen: Array, usable: Array) -> Chunk:
    """Both halves of the `chosen` cells [n, 2]."""
    around = (chosen[:, None, None] + _AROUND).reshape(-1, 6, 2)
    vertices = first + around[..., 1] * model.topology.hfield_column_count + around[..., 0]
    return Chunk(jnp.where(jnp.all((around >= 0) & (around <= cells), -1), vertices, -1), jnp.repeat(usable, 2))


def in_box(model: Model, shape: Array, low: Array, high: Array) -> Listing:
    """The triangles of the cells under the box from `low` to `high` [3], which is in the shape's frame at scale 1."""
    first, cells, spacing, corner = _grid(model, shape)
    begin, end = ((x[:2] - corner) / spacing for x in (low, high))
    least = _cell_at(begin, cells)
    span = jnp.maximum(_cell_at(end, cells) - least + 1, 1)

    def advance(cursor: Array) -> tuple[Array, Chunk]:
        number = cursor + counter(CHUNK // 2)
        row = lax.div(number, jnp.broadcast_to(span[0], number.shape))
        chunk = _chunk(model, first, cells, least + vector(number - row * span[0], row), row < span[1])
        return jnp.where(cursor + CHUNK // 2 < span[0] * span[1], cursor + CHUNK // 2, -1), chunk

    return Listing(jnp.where(jnp.all((end >= 0) & (begin <= cells)), 0, -1).astype(jnp.int32)[None], advance)


def on_ray(model: Model, shape: Array, origin: Array, direction: Array, length: Array) -> tuple[Listing, bool]:
    """The triangles of the cells under a ray, and True since they come nearest first.

    This is the grid traversal of Amanatides and Woo, 1987. The ray is in the shape's frame at scale 1.
    """
    first, cells, spacing, corner = _grid(model, shape)
    origin, direction = (origin[:2] - corner) / spacing, direction[:2] / spacing
    moves = jnp.abs(direction) > 1e-12
    ends = safe_divide(jnp.stack([-origin, cells - origin]), direction)
    enter = jnp.max(jnp.where(moves, ends.min(0), 0), initial=0)
    leave = jnp.minimum(jnp.min(jnp.where(moves, ends.max(0), jnp.inf)), length)
    over = (enter <= leave) & jnp.all(moves | ((origin >= 0) & (origin <= cells)))
    forward = jnp.where(direction > 0, 1, -1).astype(jnp.int32)

    def advance(cursor: Array) -> tuple[Array, Chunk]:
        cell = jnp.concatenate([cursor % cells[0], cursor // cells[0]])
        crossing = jnp.where(moves, safe_divide(cell + (direction > 0) - origin, direction), jnp.inf)
        following = cell + forward * (counter(2) == (crossing[1] < crossing[0]))
        goes_on = (crossing.min() < leave) & jnp.all((following >= 0) & (following < cells))
        chunk = _chunk(model, first, cells, cell[None], jnp.ones(1, bool))
        return jnp.where(goes_on, following[1] * cells[0] + following[0], -1)[None], chunk

    cell = _cell_at(origin + enter * direction, cells)
    return Listing(jnp.where(over, cell[1] * cells[0] + cell[0], -1)[None], advance), True
