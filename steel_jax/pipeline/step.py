"""One step of one world. `one_pass` is its table of contents."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.backend import Backend
from steel_jax.compiler.call import call_kernel, jit_current
from steel_jax.compiler.repeat import repeat
from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Contacts, Control, State
from steel_jax.dynamics import delays
from steel_jax.pipeline import impact, memory, retries, substeps
from steel_jax.pipeline.clock import Clock
from steel_jax.pipeline.flags import capacity_wanted, raised_flags
from steel_jax.pipeline.pruning import pruned
from steel_jax.pipeline.schedule import Resumed, solve
from steel_jax.pipeline.stages import Inputs, Progress, collide, integrate, next_state, predict, with_contacts


class Passes(NamedTuple):
    """What one pass hands to the next."""

    progress: Progress
    clock: Clock
    resumed: Resumed | None


def one_pass(inputs: Inputs, passes: Passes) -> Passes:
    """The stages of a step. Most steps are one pass; an impact or a hard solve takes more."""
    (state, tally), clock, resumed = passes
    if not impact.can_occur(inputs):
        clock = clock._replace(is_impact=jnp.zeros_like(clock.is_impact), lag=jnp.zeros_like(clock.lag))
    is_impact, inputs = clock.is_impact > 0, inputs._replace(dt=lax.stop_gradient(clock.span) * inputs.dt)
    state = memory.forgotten_if_moved(inputs, state)
    context = predict(impact.frozen_if(is_impact, inputs), state, jnp.where(is_impact, 0, inputs.dt))
    found = collide(context, inputs.contacts, resumed, _unfinished(passes))
    context, waiting = impact.deferred(with_contacts(context._replace(resumes=clock.resumes > 0), found), clock)
    solved = solve(context, resumed)
    verdict = retries.judge(context, found, solved, clock)
    cut = impact.cut(context, waiting, solved, clock, verdict.again)
    later = clock.after(cut.fraction, cut.lag, is_impact & (cut.weight < impact.JAMMED), verdict.again, verdict.parts)
    moved = integrate(context, cut.moving, cut.kept, cut.fraction * inputs.dt)
    moved = moved._replace(qd=moved.qd + (later.lag - clock.lag))
    kept = memory.remember(context, solved, verdict, clock, moved.elapsed, cut.weight)
    flags = raised_flags(context, inputs.contacts, found, verdict, moved, kept, is_impact)
    kept = kept.replace(capacity=capacity_wanted(context, found, flags.overflow))
    progress = Progress(
        next_state(context, moved, kept, flags), tally and tally.plus(context, solved, moved, cut.weight)
    )
    return Passes(progress, later, resumed and resumed.after(solved, later.resumes > 0, verdict.misses))


def first_pass(inputs: Inputs, progress: Progress) -> Passes:
    """The start of a step. Its passes add up their impulses and their counts, from zero."""
    state = progress.state
    sums = {name: jnp.zeros_like(getattr(state.memory, name)) for name in ("body_impulse", "sweeps", "passes")}
    resumed = Resumed.start(inputs.model.topology, state.joint_qd) if retries.most_retries(inputs.options) else None
    return Passes(_with_memory(progress, sums), Clock.start(state.joint_qd), resumed)


def step(
    model: Model,
    state: State,
    control: Control,
    dt: float | Array,
    options: Options | None = None,
    contacts: Contacts | None = None,
) -> State:
    """Advance one world: detect collisions, solve the constraints, and integrate.

    The call is compiled, and works under `jit`, `vmap` and every derivative.

    Args:
        model: The world's physical numbers.
        state: Where it is at the step's start.
        control: The inputs, which are held during the step.
        dt: The step's length [s].
        options: The solver's settings. By default `Options()`.
        contacts: If given, they replace collision detection.

    Returns:
        The state at the step's end. Trouble that shows only at run time sets its `status`; see `check`.
    """
    return advance(checked(model, state, control, dt, options, contacts), Progress(state, None)).state


def checked(
    model: Model,
    state: State,
    control: Control,
    dt: float | Array,
    options: Options | None,
    contacts: Contacts | None,
) -> Inputs:
    """The arguments of `step`, validated, and with the options that the model leaves idle switched off."""
    options = Options() if options is None else options
    validate.check_dt(dt)
    validate.check_step(model, state, control, options, contacts)
    return Inputs(model.posed(None), control, dt, pruned(model, options), contacts)  # type: ignore[arg-type]


@jit_current
def advance(inputs: Inputs, start: Progress) -> Progress:
    """A step as one kernel, which repeats `one_pass` until its time is used up."""
    inputs, start = validate.in_precision(inputs.model, start.state, (inputs, start))
    idle = {name: getattr(start.state.memory, name) for name in memory.idle_fields(inputs)}
    given = inputs.model, start.state, inputs.control.ctrl, inputs.dt
    inputs = inputs._replace(control=inputs.control.replace(ctrl=delays.delayed(*given)))
    start = _with_memory(start._replace(state=start.state.replace(history=None, history_age=None)), dict.fromkeys(idle))
    end = _with_memory(_in_passes(inputs, start), idle)
    return end._replace(state=end.state.replace(**delays.recorded(*given)))


def _with_memory(progress: Progress, fields: dict[str, Any]) -> Progress:
    return progress._replace(state=progress.state.replace(memory=progress.state.memory.replace(**fields)))


def _in_passes(inputs: Inputs, start: Progress) -> Progress:
    backend = backend_of(inputs.options)
    most = 1 + 2 * impact.MOST_IMPACTS * impact.can_occur(inputs) + retries.most_retries(inputs.options)
    most += 2 * substeps.MOST_SUBSTEPS * substeps.are_used(inputs.options)
    if most == 1:
        return call_kernel("step", _only_pass, (inputs, start), backend, drops_nonfinite=True, carries=True)
    return repeat("step", one_pass, _unfinished, most, inputs, start, backend, enter=first_pass, leave=_progress)


def _only_pass(args: tuple[Inputs, Progress]) -> Progress:
    return one_pass(args[0], first_pass(*args)).progress


def _unfinished(passes: Passes) -> Array:
    return passes.clock.left > 0


def _progress(passes: Passes) -> Progress:
    return passes.progress


def backend_of(options: Options) -> Backend:
    """Where the options want compiled kernels."""
    return Backend(options.cpu_kernels, options.gpu_kernels)
