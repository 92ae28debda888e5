"""What a height field and a triangle mesh both offer. Points are in the shape's frame at scale 1."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

CHUNK = 8
"""Triangles are listed this many at a time."""


class Chunk(NamedTuple):
    """A batch of triangles, with their neighbours."""

    vertices: Array
    """[triangle, 6]: the three corners, then the far corner of the neighbour over each edge, or -1."""
    usable: Array
    """[triangle]: False for padding."""


class Listing(NamedTuple):
    """The triangles that a query may meet. A cursor is a one-entry integer array, negative at the end."""

    start: Array
    advance: Callable[[Array], tuple[Array, Chunk]]
