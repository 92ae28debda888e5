"""What a step leaves for the next: its contacts and impulses for warm starting, and its friction anchors."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from steel_jax.compiler.padding import inert
from steel_jax.data.record import present
from steel_jax.data.state import Memory, State
from steel_jax.dynamics.effort import UNBOUNDED
from steel_jax.math.indexing import add_at, choose, with_zero
from steel_jax.math.vectors import matvec_transposed, reject
from steel_jax.pipeline.clock import Clock
from steel_jax.pipeline.retries import Verdict
from steel_jax.pipeline.schedule import Solved
from steel_jax.pipeline.stages import Inputs
from steel_jax.rows import anchors, closures, scale, softness
from steel_jax.rows.context import StepContext
from steel_jax.rows.families import CONTACTS


def idle_fields(inputs: Inputs) -> list[str]:
    """The fields of `Memory` that such a step has no use for. They go around its kernel, which would copy them."""
    options = inputs.options
    has_patches = options.uses("friction_anchor_beta") and not options.steady_friction
    used = {"identity": inputs.contacts is not None, "slide": options.contact_matching == "sticky"}
    return [name for name, is_used in (used | dict.fromkeys(("anchor", "twist"), has_patches)).items() if not is_used]


def forgotten_if_moved(inputs: Inputs, state: State) -> State:
    """`state` with no contacts and no active set, if its coordinates are not those that the last step left.

    Whatever overlap it then has is the start's.
    """
    model, memory = inputs.model, state.memory
    if not inputs.options.converges:
        return state
    is_moved = jnp.any(
        jnp.abs(state.joint_q - memory.joint_q) > inputs.options.contact_tolerance * scale.of_coords(model)
    )
    is_moved, blank = is_moved | (memory.dt == 0), model.state().memory.replace(start_error=UNBOUNDED)
    names = "shapes", "active", "rounding", "start_error"
    return state.replace(
        memory=memory.replace(**{x: jnp.where(is_moved, getattr(blank, x), getattr(memory, x)) for x in names})
    )


@jax.named_scope("memory")
def remember(
    context: StepContext, solved: Solved, verdict: Verdict, clock: Clock, elapsed: Array, weight: Array
) -> Memory:
    """The memory after a pass in which the bodies move for `elapsed` [s], and `weight` of the impulses acts."""
    before, now = context.state.memory, _of_solve(context, solved, elapsed)
    span = lax.stop_gradient(clock.span)
    now = now.replace(
        dt=now.dt / span,
        impulse=now.impulse / span,
        settled=verdict.is_settled.astype(now.dt.dtype),
        active=verdict.active,
        start_error=jnp.minimum(before.start_error, now.error),
        **{name: None for name, x in vars(before).items() if x is None},
    )
    # An impact leaves the contacts' memory as it was, and no constraint drifts in it.
    return choose(clock.is_impact > 0, before, now).replace(
        body_impulse=before.body_impulse + weight * now.body_impulse,
        sweeps=before.sweeps + solved.sweeps,
        passes=before.passes + 1,
        time=before.time + elapsed,
        capacity=before.capacity,
    )


def _of_solve(context: StepContext, solved: Solved, elapsed: Array) -> Memory:
    """This solve's contacts, in the leading slots."""
    blank = context.model.state().memory.replace(dt=context.dt, body_q=context.frames.body.pack()[:-1])
    blank = blank if context.closures is None else blank.replace(error=closures.largest_error(context.closures))
    if (contacts := context.contacts) is None:
        return blank
    impulse = solved.impulses[CONTACTS]
    points, dtype = contacts.points, impulse.dtype
    impulse = choose(points.valid, impulse, 0.0)
    friction = matvec_transposed(contacts.directions[:, 1:], impulse[:, 1:3])
    fields = {
        "shapes": choose(points.valid, points.shapes, -1).astype(dtype),
        "point": points.center,
        "normal": points.normal,
        "gap": points.gap,
        "impulse": impulse[:, :1] * points.normal + friction,
    }
    if contacts.slide is not None:
        fields["slide"] = contacts.slide
    if points.identity is not None:
        fields["identity"] = points.identity.astype(dtype)
    if not softness.is_soft(context.options):
        depth = choose(contacts.is_soft, 0.0, -points.gap / contacts.scale)
        blank = blank.replace(error=jnp.maximum(blank.error, jnp.max(depth)))
    if context.options.uses("friction_anchor_beta"):
        fields |= _friction_anchors(context, solved, impulse, friction, elapsed)

    on_bodies = with_zero(blank.body_impulse)
    for side in contacts.sides.bodies:
        on_bodies = add_at(on_bodies, points.bodies[:, side], (2 * side - 1) * fields["impulse"])
    padded = {
        name: jnp.concatenate([x, getattr(blank, name)[len(x) :]]) for name, x in inert(points.valid, fields).items()
    }
    return blank.replace(body_impulse=on_bodies[:-1], **padded)


def _friction_anchors(
    context: StepContext, solved: Solved, impulse: Array, friction: Array, elapsed: Array
) -> dict[str, Array]:
    """The anchors' fields of `Memory`. `friction` [slot, 3] is the tangential `impulse` [slot, row] in the world."""
    contacts = present(context.contacts)
    points, patches = contacts.points, contacts.patches
    load, slip = contacts.pooled(impulse[:, 0]), contacts.sides.slip(solved.motion, points, contacts.anchor)
    # The next step adds how the bodies moved. It cannot see how their surfaces did, or what came before a landing.
    approach = matvec_transposed(contacts.directions[:, 1:], contacts.approach[:, 1:3])
    unseen = (0 if points.drift is None else reject(points.drift, points.normal)) - approach
    creep, slip = contacts.displacement + elapsed * unseen, slip - approach
    radius = scale.UNIT_RADIUS * contacts.scale if patches is None else patches.radius
    held = (load > 0) & anchors.sticks(contacts.friction * load, friction, slip, radius, context.dt)
    if patches is None:
        return {"held": held.astype(impulse.dtype), "displacement": choose(held, creep, 0.0)}
    displacement, twist = anchors.rigid_creep(points.normal, patches.anchor, creep, held, patches.partner)
    return {"held": held.astype(impulse.dtype), "anchor": patches.anchor, "displacement": displacement, "twist": twist}
