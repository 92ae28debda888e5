"""What the row families are built from."""

from typing import NamedTuple

from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Control
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.kinematics import Frames
from steel_jax.dynamics.loads import Loads
from steel_jax.dynamics.mass_factor import MassFactor
from steel_jax.math.vectors import matvec, matvec_transposed


class Elimination(NamedTuple):
    """Pre-eliminated bilateral rows `Z` [b, tree DOF], and `inverse(Z @ Z.T + R) @ Z`."""

    rows: Array
    solved: Array

    def project(self, scaled: Array) -> Array:
        """Scaled rows [..., tree DOF] without the part that the bilateral rows would cancel."""
        return scaled - matvec_transposed(self.solved, matvec(self.rows, scaled))


class StepContext(NamedTuple):
    model: Model
    options: Options
    control: Control
    dt: Array
    force_dt: Array
    """How long forces act: `dt`, or 0 in an impact."""
    q: Array
    qd: Array
    frames: Frames
    mass_factor: MassFactor
    loads: Loads
    predicted: Array
    """[dof]: the velocity without constraints. Rows solve for the change from it."""
    elimination: Elimination | None = None

    @property
    def is_windowed(self) -> bool:
        """See `Tree.is_windowed`. Pre-elimination can spread an impulse over any articulations."""
        return tree_of(self.model.topology).is_windowed and self.elimination is None
