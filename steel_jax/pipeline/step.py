"""One step of one world. `whole_step` is its table of contents."""

from jax import Array

from steel_jax.compiler.backend import Backend
from steel_jax.compiler.call import call_kernel, jit_current
from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Contacts, Control, State
from steel_jax.pipeline import impact
from steel_jax.pipeline.flags import raised_flags
from steel_jax.pipeline.memory import remember
from steel_jax.pipeline.pruning import pruned
from steel_jax.pipeline.schedule import solve
from steel_jax.pipeline.stages import Inputs, Progress, collide, integrate, next_state, predict, with_contacts


def whole_step(inputs: Inputs, progress: Progress) -> Progress:
    """A step with no impact in it. `impact` takes these same stages in several passes."""
    context = predict(inputs, progress.state, inputs.dt)
    found = collide(context, inputs.contacts)
    context = with_contacts(context, found)
    solved = solve(context)
    moved = integrate(context, solved.moving, solved.damped, inputs.dt)
    memory = remember(context, solved, moved.elapsed)
    flags = raised_flags(context, inputs.contacts, found, solved, moved, memory)
    tally = progress.tally and progress.tally.plus(context, solved, moved, 1.0)
    return Progress(next_state(context, moved, memory, flags), tally)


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
    """A step as one kernel: `whole_step`, or passes from impact to impact if the model can have any."""
    inputs, start = validate.in_precision(inputs.model, start.state, (inputs, start))
    topology, backend = inputs.model.topology, backend_of(inputs.options)
    may_touch = inputs.contacts is not None or len(topology.shape_pairs) > 0
    if may_touch and impact.needs_passes(topology, inputs.options):
        return impact.in_passes(inputs, start, backend)
    return call_kernel("step", _whole_step, (inputs, start), backend, drops_nonfinite=True, carries=True)


def _whole_step(args: tuple[Inputs, Progress]) -> Progress:
    return whole_step(*args)


def backend_of(options: Options) -> Backend:
    """Where the options want compiled kernels."""
    return Backend(options.cpu_kernels, options.gpu_kernels)
