"""Steel, Newton's rigid-body solver, rebuilt in JAX and made differentiable."""

from steel_jax.batch import exporting  # noqa: F401
from steel_jax.batch.gradient_check import GradientReport, check_gradient
from steel_jax.batch.rollout import rollout
from steel_jax.batch.tangent import Linearization, difference, linearize, perturb
from steel_jax.batch.worlds import replicate, reset, use_all_cores, vmap_worlds
from steel_jax.collision.nearest import Nearest
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Contacts, Control, State
from steel_jax.data.storage import load, save
from steel_jax.math import quaternions
from steel_jax.mechanics.inertia import center_of_mass, centroidal_matrix, centroidal_momentum, mass_matrix
from steel_jax.mechanics.inverse_dynamics import inverse_dynamics
from steel_jax.mechanics.inverse_kinematics import Reach, inverse_kinematics
from steel_jax.mechanics.jacobians import jacobian
from steel_jax.pipeline import extensions
from steel_jax.pipeline.status import SimulationError, check, flagged
from steel_jax.pipeline.step import step
from steel_jax.sensing import sensors
from steel_jax.sensing.distances import distances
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
    "Nearest",
    "Observation",
    "Options",
    "Reach",
    "Renderer",
    "SimulationError",
    "State",
    "center_of_mass",
    "centroidal_matrix",
    "centroidal_momentum",
    "check",
    "check_gradient",
    "contact_forces",
    "difference",
    "distances",
    "extensions",
    "flagged",
    "forward_kinematics",
    "inverse_dynamics",
    "inverse_kinematics",
    "jacobian",
    "linearize",
    "load",
    "mass_matrix",
    "observe",
    "perturb",
    "quaternions",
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
