"""Many steps of one world."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax import validate
from steel_jax.model import Model
from steel_jax.options import Options
from steel_jax.record import field_shapes
from steel_jax.state import Control, State
from steel_jax.step import step

Policy = Callable[[State, Array], Control]


def rollout(model: Model, state: State, controls: Control | Policy, dt: float | Array, options: Options | None = None, *, steps: int | None = None, substeps: int = 1, record: Callable[[State], Any] | None = None) -> tuple[State, Any]:
    """The last state, and what `record` makes of the state after each step, stacked along time.

    Args:
        controls: A `Control` whose fields each have a leading time axis or are held throughout, or a
            policy `(state, step number) -> Control`.
        dt: The length of one substep.
        steps: How many steps to take, where no control has a time axis to tell.
        substeps: Calls of `step` per control. A step of the rollout lasts `substeps * dt`.
        record: By default the whole state.
    """
    validate.check_state(model, state)
    validate.check_dt(dt)
    timed = {} if callable(controls) else _timed_fields(model, controls)
    lengths = {len(values) for values in timed.values()} | ({steps} if steps is not None else set())
    if len(lengths) != 1:
        found = {name: len(values) for name, values in timed.items()} | {"steps": steps}
        raise ValueError(f"give the number of steps once, by steps= or by the controls' time axis; found {found}")
    if substeps < 1:
        raise ValueError(f"substeps must be at least 1, not {substeps}")

    def advance(state: State, now: tuple[Array, dict[str, Array]]) -> tuple[State, Any]:
        control = controls(state, now[0]) if callable(controls) else controls.replace(**now[1])
        state = lax.fori_loop(0, substeps, lambda _, state: step(model, state, control, dt, options), state)
        return state, state if record is None else record(state)

    return lax.scan(advance, validate.in_precision(model, state, state), (jnp.arange(lengths.pop()), timed))


def _timed_fields(model: Model, controls: Control) -> dict[str, Array]:
    validate.check_type("controls", controls, Control)
    shapes = field_shapes(Control, model.topology)
    return {name: getattr(controls, name) for name, shape in shapes.items() if jnp.ndim(getattr(controls, name)) > len(shape)}
