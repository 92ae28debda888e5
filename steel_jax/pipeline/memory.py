"""What a step leaves for the next: its contacts and impulses for warm starting, and its friction anchors."""

import jax
import jax.numpy as jnp
from jax import Array

from steel_jax.compiler.padding import inert
from steel_jax.data.record import present
from steel_jax.data.state import Memory
from steel_jax.math.indexing import add_at, choose, with_zero
from steel_jax.math.vectors import matvec_transposed, reject
from steel_jax.pipeline.schedule import Solved
from steel_jax.rows import anchors, closures
from steel_jax.rows.context import StepContext
from steel_jax.rows.families import CONTACTS


@jax.named_scope("memory")
def remember(context: StepContext, solved: Solved, elapsed: Array) -> Memory:
    """The next state's memory, with this solve's contacts in its leading slots. The bodies move for `elapsed` [s]."""
    blank = context.model.state().memory.replace(dt=context.dt, body_q=context.frames.body.pack()[:-1])
    blank = blank if context.closures is None else blank.replace(opening=closures.opening(context.closures))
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
    if contacts.patches is not None:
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
    points, patches = contacts.points, present(contacts.patches)
    load, slip = contacts.pooled(impulse[:, 0]), contacts.sides.slip(solved.motion, points, patches.anchor)
    # The next step adds how the bodies moved. It cannot see how their surfaces did, or what came before a landing.
    approach = matvec_transposed(contacts.directions[:, 1:], contacts.approach[:, 1:3])
    unseen = (0 if points.drift is None else reject(points.drift, points.normal)) - approach
    creep, slip = contacts.displacement + elapsed * unseen, slip - approach
    held, displacement, twist = anchors.keep(
        points, patches, creep, load, contacts.friction * load, friction, slip, context.dt
    )
    return {"held": held.astype(impulse.dtype), "anchor": patches.anchor, "displacement": displacement, "twist": twist}
