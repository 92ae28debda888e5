"""Steel, Newton's rigid-body solver, rebuilt in JAX and made differentiable."""

from steel_jax import exporting  # noqa: F401
from steel_jax.gradient_check import GradientReport, check_gradient
from steel_jax.model import Model
from steel_jax.observe import Observation, observe
from steel_jax.options import Options
from steel_jax.outputs import Bodies, contact_forces, forward_kinematics
from steel_jax.rays import Hits, raycast
from steel_jax.rollout import rollout
from steel_jax.state import Contacts, Control, State
from steel_jax.status import SimulationError, check, flagged
from steel_jax.step import step
from steel_jax.storage import load, save
from steel_jax.tangent import Linearization, difference, linearize, perturb
from steel_jax.viewing import Animation, show
from steel_jax.worlds import replicate, reset, use_all_cores, vmap_worlds

__all__ = [
    "Animation",
    "Bodies",
    "Contacts",
    "Control",
    "GradientReport",
    "Hits",
    "Linearization",
    "Model",
    "Observation",
    "Options",
    "SimulationError",
    "State",
    "check",
    "check_gradient",
    "contact_forces",
    "difference",
    "flagged",
    "forward_kinematics",
    "linearize",
    "load",
    "observe",
    "perturb",
    "raycast",
    "replicate",
    "reset",
    "rollout",
    "save",
    "show",
    "step",
    "use_all_cores",
    "vmap_worlds",
]
