"""What the row families are built from."""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Control, State
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.kinematics import Frames
from steel_jax.dynamics.loads import Loads
from steel_jax.dynamics.mass_factor import MassFactor

if TYPE_CHECKING:
    from steel_jax.rows.active_set import ActiveSet
    from steel_jax.rows.contact_set import ContactSet
    from steel_jax.rows.equalities import Equalities
    from steel_jax.rows.preelimination import Elimination


class StepContext(NamedTuple):
    """All that a step knows before its solve. The stages fill in the fields that have defaults."""

    model: Model
    options: Options
    state: State
    """At the step's start."""
    control: Control
    dt: Array
    """[s]: the time in which gaps may close and errors of position are corrected."""
    force_dt: Array
    """[s]: the time for which forces act. It is `dt`, or 0 in an instantaneous impact."""
    qd: Array
    """[dof]: the state's velocity, within the joints' velocity limits."""
    frames: Frames
    mass_factor: MassFactor
    loads: Loads
    predicted: Array
    """[dof]: the velocity without constraints. Rows solve for the change from it."""
    active: "ActiveSet | None" = None
    resumes: Array | bool = False
    """Whether this solve goes on from one that had not converged, at the same state."""
    closures: "Equalities | None" = None
    elimination: "Elimination | None" = None
    contacts: "ContactSet | None" = None
    open_limits: Array | None = None
    """[2, hinge or slide]: the lower and upper limits that are left out, since they wait for their time of impact."""

    @property
    def q(self) -> Array:
        """[coord]: the state's position."""
        return self.state.joint_q

    def cfm(self, inverse_mass: Array) -> Array | float:
        """`Options.cfm` for rows on bodies of this `inverse_mass`. Steel's is absolute, and stalls on heavy bodies."""
        return self.options.cfm * jnp.minimum(inverse_mass, 1) if self.options.converges else self.options.cfm

    @property
    def is_windowed(self) -> bool:
        """See `Tree.is_windowed`. Pre-elimination can spread an impulse over any articulations."""
        return tree_of(self.model.topology).is_windowed and self.elimination is None
