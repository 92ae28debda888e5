"""Newton in and out. Importing this loads Newton and Warp; the core never does."""

from steel_jax.adapters.loading import example_path, load_model
from steel_jax.adapters.models import batch_from_newton, model_from_newton
from steel_jax.adapters.states import contacts_from_newton, control_from_newton, control_to_newton, state_from_newton, state_to_newton
