"""Per-world trouble flags: set inside a step, raised outside."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.collision import extent
from steel_jax.collision.candidates import Points, Sides
from steel_jax.math.indexing import take
from steel_jax.math.spatial import Motion
from steel_jax.math.vectors import dot
from steel_jax.model import Model
from steel_jax.rows.contacts import gap_bias
from steel_jax.rows.setting import Setting
from steel_jax.state import State

MISSED_SPEED = 2e-3
"""[m/s]: a dropped contact would have acted if the step ends with it closing this much too fast."""

_CAUSES = {
    "invalid": (
        "had invalid input: dt not above 0, a negative mass, a tree joint with joint_enabled 0, or a given "
        "contact on a shape that the model lacks. Correct the input"
    ),
    "buried": (
        "started deep inside another shape, and would be thrown out. Start clear of it: "
        "load_model(..., ground=True) lifts a robot, and self_collisions=False ignores its own overlaps"
    ),
    "nonfinite": (
        "reached a state that is not finite. Look for NaN in the model, state and controls; otherwise use "
        "a smaller dt, or weaker springs and forces"
    ),
    "overflow": (
        "dropped a contact that would have acted, for want of slots. Use "
        "model.with_contact_capacity(n) with n above {capacity}, and a state made by that model"
    ),
}


class SimulationError(RuntimeError):
    """Some world's result is not to be trusted."""


def flagged(state: State) -> Array:
    """Whether each world has any flag set. It works under `jit`, for example to end an episode."""
    return sum(jax.tree.leaves(state.status)) > 0


def check(state: State) -> None:
    """Raise `SimulationError` if any world of a state, a batch or a recording is flagged."""
    problems = []
    for name, cause in _CAUSES.items():
        flag = np.asarray(getattr(state.status, name)) != 0
        if flag.any():
            places = [index[0] if flag.ndim == 1 else tuple(index) for index in np.argwhere(flag)[:5].tolist()]
            which = f"{flag.sum()} of {flag.size} worlds (first: {places})" if flag.ndim else "The world"
            problems.append(f"{which} {cause.format(capacity=state.memory.held.shape[-1])}.")
    if problems:
        raise SimulationError("\n".join(problems))


def missed_contact(setting: Setting, candidates: Points, sides: Sides, dropped: Array, solved: Motion) -> Array:
    speed = dot(candidates.normal, sides.relative(solved, candidates))
    return jnp.any(dropped & (speed + gap_bias(setting, candidates.gap) < -MISSED_SPEED))


def is_buried(model: Model, points: Points) -> Array:
    """Whether a shape is sunk by half its inner radius, and by 5 mm."""
    depth = jnp.maximum(0.5 * jnp.min(take(extent.inner_radius(model), points.shapes), 1), 5e-3)
    return jnp.any(points.valid & (points.gap < -depth))


def is_invalid(model: Model, dt: Array) -> Array:
    disabled = (model.topology.joint_closes_loop == 0) & (model.joint_enabled <= 0)
    return ~(dt > 0) | jnp.any(model.body_mass < 0) | jnp.any(disabled)
