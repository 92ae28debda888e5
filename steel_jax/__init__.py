"""Steel, Newton's rigid-body solver, rebuilt in JAX and made differentiable."""

from steel_jax.batch import exporting  # noqa: F401
from steel_jax.batch.gradient_check import GradientReport, check_gradient
from steel_jax.batch.rollout import rollout
from steel_jax.batch.tangent import Linearization, difference, linearize, perturb
from steel_jax.batch.worlds import replicate, reset, use_all_cores, vmap_worlds
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Contacts, Control, State
from steel_jax.data.storage import load, save
from steel_jax.pipeline import extensions
from steel_jax.pipeline.status import SimulationError, check, flagged
from steel_jax.pipeline.step import step
from steel_jax.sensing import sensors
from steel_jax.sensing.observe import Observation, observe
from steel_jax.sensing.poses import Bodies, contact_forces, forward_kinematics
from steel_jax.sensing.rays import Hits, raycast
from steel_jax.viewing import Animation, Renderer, show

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
    "Renderer",
    "SimulationError",
    "State",
    "check",
    "check_gradient",
    "contact_forces",
    "difference",
    "extensions",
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
    "sensors",
    "show",
    "step",
    "use_all_cores",
    "vmap_worlds",
]
