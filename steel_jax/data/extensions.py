"""What users can add to a step through `Options.extensions`: force laws, families of rows, and pairs of shapes."""

from collections.abc import Callable
from typing import Any

from steel_jax.data.record import Record, static
from steel_jax.data.topology import ShapeType

MOST_POINTS = 16
"""An upper bound on the contacts of one pair of shapes."""
_SOLIDS = ("SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX", "CONE")


class Extension(Record, eq=True):
    """A function of the user's, which becomes a part of the step's kernel."""

    function: Callable[..., Any] = static()

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"{type(self).__name__} takes a function first, not {self.function!r}")


class ForceLaw(Extension, eq=True):
    """Forces that depend on the state. They are evaluated at the start of each step.

    Attributes:
        function: From an `Instant` and the `parameters` to `Forces`.
        parameters: Any pytree of floats. Like a model's numbers, they can be batched and differentiated.
    """

    parameters: Any = None


class RowFamily(Extension, eq=True):
    """Constraints on the velocity, which are solved together with the contacts and limits.

    Attributes:
        function: From an `Instant` and the `parameters` to `SpeedRows`.
        parameters: Any pytree of floats. Like a model's numbers, they can be batched and differentiated.
    """

    parameters: Any = None


class ShapePair(Extension, eq=True):
    """A formula for the contacts between two kinds of shape. It takes the place of ours.

    Attributes:
        function: From a `Geom` of the `first` kind and one of the `second` to a `Manifold`.
        first: A `ShapeType`: a plane, or a solid that is no mesh.
        second: Such a solid.
        points: How many contacts the manifold has, with its padding. At most 16.
    """

    first: ShapeType = static()
    second: ShapeType = static()
    points: int = static(default=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        for kind, names in ((self.first, ("PLANE", *_SOLIDS)), (self.second, _SOLIDS)):
            if kind not in [ShapeType[name] for name in names]:
                raise ValueError(f"ShapePair takes one of ShapeType's {', '.join(names)} there, not {kind!r}")
        if not 1 <= self.points <= MOST_POINTS:
            raise ValueError(f"a ShapePair has from 1 to {MOST_POINTS} points, not {self.points}")
