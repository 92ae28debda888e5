"""A function of one world's model and state, as one kernel."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from steel_jax.compiler.backend import Backend
from steel_jax.compiler.call import call_kernel, jit_current
from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.state import State

T = TypeVar("T")


def query(function: Callable[..., T]) -> Callable[..., T]:
    """Compiles `function(model, joint_q, joint_qd, *arrays, **static)`, to be called with a state for the two.

    Arrays and results are floats, in the world's precision. Keywords must be hashable.
    """
    name = function.__name__.strip("_")

    @functools.partial(jit_current, static_argnums=[0])
    def compiled(static: tuple[tuple[str, Any], ...], *args: Any) -> T:
        def one_world(args: tuple[Any, ...]) -> T:
            return function(*args, **dict(static))

        return call_kernel(
            name, one_world, validate.in_precision(args[0], args[1:3], args), Backend(), drops_nonfinite=True
        )

    def call(model: Model, state: State, *arrays: Any, **static: Any) -> T:
        validate.check_state(model, state)
        return compiled(tuple(static.items()), model.posed(state.mocap_q), state.joint_q, state.joint_qd, *arrays)

    return call
