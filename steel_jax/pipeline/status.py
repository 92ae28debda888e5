"""What becomes of a flagged world: it is reported outside `jit`, and stopped if it blew up."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.state import State
from steel_jax.math.indexing import choose

_CAUSES = {
    "invalid": (
        "had invalid input: dt not above 0, a negative mass, a tree joint with joint_enabled 0, or a given "
        "contact on a shape that the model lacks. Correct the input"
    ),
    "buried": (
        "started with shapes in each other that cannot move apart. Start them clear: "
        "load_model(..., ground=True) lifts a robot, and self_collisions=False ignores its own overlaps"
    ),
    "nonfinite": (
        "reached a state that is not finite, and stopped before it. Look for NaN in the model, state and "
        "controls; otherwise use a smaller dt, or weaker springs and forces"
    ),
    "unheld": (
        "had a contact or loop closure give way by millimetres, or a link whip too fast for its contact. Use a "
        "smaller dt. If a light part bears a heavy one, give it more mass or armature, or raise "
        "Options.extra_iterations. Parts that are forced into each other, as by a mocap body, cannot be held"
    ),
    "overflow": (
        "dropped a contact that would have acted, or a pair of shapes that may touch, for want of slots. Use "
        "model.with_contact_capacity({capacity}), which would have had room so far, and a state made by that model"
    ),
}


class SimulationError(RuntimeError):
    """Some world's result is not to be trusted."""


def flagged(state: State) -> Array:
    """Whether each world has any flag set. It works under `jit`, for example to end an episode."""
    return jnp.any(jnp.stack(jax.tree.leaves(state.status)) != 0, 0)


def describe(state: State, flags: Iterable[str] = _CAUSES) -> str:
    """A line for each of these flags that any world has set."""
    problems = []
    for name in flags:
        flag = np.asarray(getattr(state.status, name)) != 0
        if flag.any():
            places = [index[0] if flag.ndim == 1 else tuple(index) for index in np.argwhere(flag)[:5].tolist()]
            which = f"{flag.sum()} of {flag.size} worlds (first: {places})" if flag.ndim else "The world"
            capacity = max(int(np.max(state.memory.capacity)), state.memory.held.shape[-1] + 1)
            problems.append(f"{which} {_CAUSES[name].format(capacity=capacity)}.")
    return "\n".join(problems)


def check(state: State) -> None:
    """Raise `SimulationError` if any world of a state, a batch or a recording is flagged."""
    if problems := describe(state):
        raise SimulationError(problems)


def stopped_if_nonfinite(before: State, after: State) -> State:
    """A NaN in the state would reach the gradient of a policy that all worlds share, so a world stops short of one."""

    def shown(state: State) -> tuple[Array, Array, Array | None, Array]:
        return state.joint_q, state.joint_qd, state.act, state.memory.body_impulse

    stopped = after.status.nonfinite != 0
    q, qd, act, impulse = choose(stopped, shown(before), shown(after))
    # A kernel passes no gradient through a result that is not finite.
    memory = after.memory.replace(body_impulse=impulse, dt=jnp.where(stopped, jnp.inf, after.memory.dt))
    return after.replace(joint_q=q, joint_qd=qd, act=act, memory=memory)


def nan_if_stopped(state: State) -> State:
    """`state` with NaN in `joint_q` and `joint_qd` if it blew up, for callers that do not read the flags."""
    q, qd = (jnp.where(state.status.nonfinite != 0, jnp.nan, x) for x in (state.joint_q, state.joint_qd))
    return state.replace(joint_q=q, joint_qd=qd)
