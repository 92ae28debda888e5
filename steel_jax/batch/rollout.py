"""Many steps of one world."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.primitive import made_varying, varying_axes
from steel_jax.compiler.staging import staged
from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.record import field_shapes
from steel_jax.data.state import Control, State
from steel_jax.math.indexing import choose, row
from steel_jax.pipeline.step import step

Policy = Callable[[State, Array], Control]

KEPT_STATES = 256
"""Up to this many substeps, the backward pass keeps the state before each. Beyond, it recomputes them."""
_LEAST_SCALE = 1e-30
"""A gradient is divided by its largest entry, or by this, so that a zero gradient gives no 0 / 0."""


def rollout(
    model: Model,
    state: State,
    controls: Control | Policy,
    dt: float | Array,
    options: Options | None = None,
    *,
    steps: int | None = None,
    substeps: int = 1,
    record: Callable[[State], Any] | None = None,
    truncate: int | None = None,
    clip_gradient: float | None = None,
) -> tuple[State, Any]:
    """Advance one world by many steps, in one compiled loop.

    Args:
        model: The world's model.
        state: Where it starts.
        controls: A `Control` whose fields each have a leading time axis or are held throughout, or a
            policy `(state, step number) -> Control`.
        dt: The length of one substep [s].
        options: The solver's settings. By default `Options()`.
        steps: How many steps to take, where no control has a time axis to tell.
        substeps: Calls of `step` per control. A step of the rollout lasts `substeps * dt`.
        record: A function from the state after a step to what is kept of it. By default the whole state is kept.
        truncate: Cut the gradient through the state every this many steps.
        clip_gradient: Limit the norm of this world's gradient with respect to its state at each step,
            and drop one that is not finite. It needs reverse mode.

    Returns:
        The last state, and the records with a leading axis [step]. The start is not among them.
    """
    validate.check_state(model, state)
    validate.check_dt(dt)
    timed = {} if callable(controls) else _timed_fields(model, controls)
    lengths = {len(values) for values in timed.values()} | ({steps} if steps is not None else set())
    if len(lengths) != 1:
        found = {name: len(values) for name, values in timed.items()} | {"steps": steps}
        raise ValueError(f"give the number of steps once, by steps= or by the controls' time axis; found {found}")
    for name, value in {"substeps": substeps, "truncate": truncate, "clip_gradient": clip_gradient}.items():
        if value is not None and not value > 0:
            raise ValueError(f"{name} must be above 0, not {value}")

    def advance(state: State, now: tuple[Array, dict[str, Array]]) -> tuple[State, Any]:
        number, values = now
        if truncate:
            state = choose((number % truncate == 0) & (number > 0), lax.stop_gradient(state), state)
        if clip_gradient:
            state = _clipped_once_traced(state, clip_gradient)
        control = controls(_finite(state), number) if callable(controls) else controls.replace(**values)
        state = made_varying(state, varying_axes(jax.tree.leaves((model, state, control, dt, options))))

        def substep(state: State, _: None) -> tuple[State, None]:
            return step(model, state, control, dt, options), None

        state, _ = substep(state, None) if substeps == 1 else _scan(substep, state, None, substeps, 1)
        return state, state if record is None else record(state)

    (count,) = lengths

    def run() -> tuple[State, Any]:
        start, inputs = validate.in_precision(model, state, state), (jnp.arange(count), timed)
        mesh = jax.sharding.get_abstract_mesh()
        if mesh.explicit_axes:
            # JAX cannot batch a loop along a mesh's axis if its start, as a model's own does, belongs to no mesh.
            start = jax.reshard(start, jax.P())
        if count and mesh.manual_axes:
            # Within `jax.shard_map`, a loop's start must be typed as differing among devices just as its end does.
            after = jax.make_jaxpr(lambda: advance(start, row(inputs, jnp.int32(0)))[0])().out_avals
            start = made_varying(start, frozenset().union(*(x.manual_axis_type.varying for x in after)))
        return _scan(advance, start, inputs, count, substeps)

    return staged(run)


def _timed_fields(model: Model, controls: Control) -> dict[str, Array]:
    """The fields of `controls` that have a leading time axis, by name."""
    validate.check_type("controls", controls, Control)
    shapes = field_shapes(controls, model.topology)
    return {
        name: getattr(controls, name)
        for name, shape in shapes.items()
        if jnp.ndim(getattr(controls, name)) > len(shape)
    }


def _finite(state: State) -> State:
    """What a policy sees. One world's NaN would otherwise reach the gradient of weights that all share."""
    return jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, 0), state)


def _scan(
    body: Callable[[State, Any], tuple[State, Any]], state: State, inputs: Any, count: int, cost: int
) -> tuple[State, Any]:
    """`lax.scan` of `count` turns, each of which keeps `cost` states for reverse mode.

    Beyond `KEPT_STATES` it uses square-root checkpointing: only the start of each block of turns is kept, and reverse
    mode runs the block again.
    """
    if count * cost <= KEPT_STATES or count == 1:
        return lax.scan(body, state, inputs, length=count)
    ideal = max(math.sqrt(count / cost), 1)
    size = min(range(math.ceil(ideal / 2), math.ceil(2 * ideal)), key=lambda size: (-count % size, abs(size - ideal)))
    blocks = -(-count // size)

    def turn(state: State, now: tuple[Array, Any]) -> tuple[State, Any]:
        after, result = body(state, now[1])
        return after if count % size == 0 else choose(now[0] < count, after, state), result

    def in_blocks(x: Array) -> Array:
        return jnp.concatenate([x, jnp.repeat(x[-1:], blocks * size - count, 0)]).reshape(blocks, size, *x.shape[1:])

    block = jax.checkpoint(functools.partial(lax.scan, turn), prevent_cse=False)
    last, results = lax.scan(
        block, state, (jnp.arange(blocks * size).reshape(blocks, size), jax.tree.map(in_blocks, inputs))
    )
    return last, jax.tree.map(lambda x: x.reshape(blocks * size, *x.shape[2:])[:count], results)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _clipped(state: State, limit: float) -> State:
    """The identity. Its cotangent is clipped to the norm `limit`, or is zero if it is not finite."""
    return state


def _clip(limit: float, _: None, bar: State) -> tuple[State]:
    leaves = jax.tree.leaves(bar)
    # Scaling by the largest entry first keeps the squares from overflowing.
    largest = jnp.max(jnp.concatenate([jnp.abs(x).ravel() for x in leaves]), initial=_LEAST_SCALE)
    length = largest * jnp.sqrt(sum(jnp.sum((x / largest) ** 2) for x in leaves))
    return (jax.tree.map(lambda x: jnp.where(jnp.isfinite(length), x * (limit / jnp.maximum(length, limit)), 0), bar),)


_clipped.defvjp(lambda state, _: (state, None), _clip)
_clipped_once_traced = jax.jit(_clipped, static_argnums=1)
"""Each trace of a custom rule is new to `staged`, which would then compile again."""
