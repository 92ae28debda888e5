"""A fixed number of the contacts between chosen shapes, as MuJoCo's `contact` sensor reports them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision import materials
from steel_jax.collision.geom import Geom
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Control, Memory, State
from steel_jax.dynamics.kinematics import body_motion
from steel_jax.math.indexing import argmin, choose, counter
from steel_jax.math.rotations import to_matrix
from steel_jax.math.vectors import cross, dot, matvec, matvec_transposed, norm, safe_divide, transpose
from steel_jax.pipeline.schedule import Solved
from steel_jax.pipeline.stages import Moved, Progress
from steel_jax.pipeline.step import advance, checked
from steel_jax.rows import pyramids
from steel_jax.rows.adhesion import is_made
from steel_jax.rows.context import StepContext
from steel_jax.rows.families import CONTACTS
from steel_jax.sensing.intersections import FORMULAS
from steel_jax.sensing.sensors.sensor import Sensor, Snapshot

FIELDS = ("found", "force", "torque", "dist", "pos", "normal", "tangent", "linvel", "angvel")
REDUCTIONS = ("none", "mindist", "maxforce", "netforce")
"""Both in MuJoCo's order."""
REMEMBERED = ("dt", "shapes", "point", "normal", "gap", "impulse")
"""The fields of `Memory` that describe the last contacts."""


class Touching(NamedTuple):
    """A `Tally` that keeps the contacts [slot] of the first solve that acts. Vectors are in world axes."""

    is_taken: Array
    found: Array
    shapes: Array
    force: Array
    """On the second shape, like `torque`."""
    torque: Array
    dist: Array
    pos: Array
    normal: Array
    linvel: Array | None
    """Of the second body against the first, like `angvel`."""
    angvel: Array | None

    @classmethod
    def zero(cls, model: Model, *, velocities: bool = True) -> "Touching":
        """Before any solve. Without `velocities`, the last two are None."""
        none, shapes = jnp.zeros_like(model.gravity[0]), ((), (2,), (3,), (3,), (), (3,), (3,), (3,), (3,))
        blank = cls(none, *(jnp.zeros((model.topology.slot_count, *x), none.dtype) for x in shapes))
        return blank if velocities else blank._replace(linvel=None, angvel=None)

    @classmethod
    def remembered(cls, model: Model, memory: Memory) -> "Touching":
        """From the `REMEMBERED` fields, for a step with no impact or substep, and soft contacts with no torque."""
        shapes, force = jnp.maximum(memory.shapes, 0).astype(jnp.int32), safe_divide(memory.impulse, memory.dt)
        found = (memory.shapes[:, 0] >= 0) & (is_made(model, shapes, memory.gap, 0.0) | (dot(force, memory.normal) > 0))
        place = memory.gap + materials.margin(model, shapes), memory.point, memory.normal
        fields = choose(found, (found.astype(force.dtype), memory.shapes, force, 0 * force, *place), (0.0,) * 7)
        return cls(jnp.ones_like(memory.dt), *fields, None, None)  # type: ignore[call-arg]

    def plus(self, context: StepContext, solved: Solved, moved: Moved, weight: Array | float) -> "Touching":
        """See `Tally`."""
        if (contacts := context.contacts) is None:
            return self
        model, points, sides, force = (
            context.model,
            contacts.points,
            contacts.sides,
            solved.impulses[CONTACTS] / context.dt,
        )
        is_closed = points.valid & is_made(model, points.shapes, points.gap, 0.1 * contacts.skin(context.options))
        found, motion = is_closed | (force[:, 0] > 0), body_motion(model, context.frames, context.qd)
        force, torque = (
            matvec_transposed(contacts.directions, x)
            for x in jnp.split(jnp.pad(force, ((0, 0), (0, 6 - force.shape[1]))), 2, 1)
        )
        place = points.gap + materials.margin(model, points.shapes), points.center, points.normal
        velocity = sides.relative(motion, points, points.center), sides.relative_spin(motion, points)
        fields = [
            choose(found, x.astype(force.dtype), 0.0) for x in (found, points.shapes, force, torque, *place, *velocity)
        ]
        padded = [None if old is None else jnp.concatenate([x, old[len(x) :]]) for x, old in zip(fields, self[1:])]
        now = Touching(self.is_taken + 1, *padded)  # type: ignore[arg-type]
        return choose((self.is_taken == 0) & (weight > 0), now, self)


def touching(model: Model, state: State, control: Control, dt: Array, options: Options | None) -> Touching:
    """The contacts of a step."""
    return advance(checked(model, state, control, dt, options, None), Progress(state, Touching.zero(model))).tally


def _inside(now: Snapshot, site: int, points: Array) -> Array:
    kind, pose = now.model.topology.shape_type[site], lax.stop_gradient(now.bodies.shape_q[site])
    zone = Geom(pose[:3], transpose(to_matrix(pose[3:])), now.model.shape_scale[site])
    # A point is inside if the lines that leave it both ways have already entered.
    entries = [jax.vmap(FORMULAS[kind], (None, 0, None))(zone, points, x * zone.axes[0]) for x in (1, -1)]
    return jnp.all(jnp.stack([meets & (entry <= 0) for meets, entry, _ in entries]), 0)


def _net(all_: Touching, matched: Array, way: Array) -> dict[str, Array]:
    """One contact with the wrench of all, at their centroid by force, whose frame is the world's."""
    force, torque = (choose(matched, way[:, None] * x, 0.0) for x in (all_.force, all_.torque))
    place = safe_divide(matvec_transposed(all_.pos, norm(force)), norm(force).sum())
    torque = jnp.sum(torque + cross(all_.pos - place, force), 0)
    axes = jnp.eye(3, dtype=place.dtype)
    fields = {
        "force": force.sum(0),
        "torque": torque,
        "dist": 0 * place[0],
        "pos": place,
        "normal": axes[0],
        "tangent": axes[1],
    }
    return {name: x[None] for name, x in fields.items()}


def _each(all_: Touching, way: Array, turn: Array) -> dict[str, Array]:
    """Contacts in their own frames. The normal is multiplied by `way`, and MuJoCo's own tangent by `turn`."""
    normal = way[:, None] * all_.normal
    tangent = turn[:, None] * pyramids.tangents(normal)[0]
    frame = jnp.stack([normal, tangent, cross(normal, tangent)], 1)
    vectors = {name: getattr(all_, name) for name in ("force", "torque", "linvel", "angvel")}
    fields = jax.tree.map(lambda x: matvec(frame, way[:, None] * x), vectors)
    return fields | {"dist": all_.dist, "pos": all_.pos, "normal": normal, "tangent": tangent}


def _lowest_first(scores: Array, count: int) -> Array:
    """[count]: the start of a stable `argsort`, for which the compiler has no rule."""

    def next_lowest(left: Array, _: None) -> tuple[Array, Array]:
        place = argmin(left)
        return jnp.where(counter(len(left)) == place, jnp.inf, left), place

    return lax.scan(next_lowest, lax.stop_gradient(scores), length=count)[1]


def between(
    members: Callable[[Model], tuple[np.ndarray, np.ndarray, int]], data: Sequence[str], reduce: str, count: int
) -> Sensor:
    """`count` slots of these `FIELDS`. `members` gives masks [shape] of the two sides, and a zone's shape or -1."""

    def measure(now: Snapshot) -> Array:
        all_, (first, second, zone) = now.ahead(touching), members(now.model)
        shapes = all_.shapes.astype(jnp.int32)
        (a, b), (c, d), (low, high) = (jnp.asarray(x)[shapes].T for x in (first, second, now.model.topology.shape_type))
        forward, backward = a & d, b & c
        matched = (all_.found > 0) & (forward | backward) & (zone < 0 or _inside(now, zone, all_.pos))
        # MuJoCo's own normal leaves the shape of the simpler kind.
        native = jnp.where(low <= high, 1, -1).astype(all_.pos.dtype)
        way, number = jnp.where(forward == backward, native, jnp.where(forward, 1, -1)), matched.sum(dtype=native.dtype)
        if reduce == "netforce":
            fields, filled = _net(all_, matched, way), (np.arange(count) == 0) & (number > 0)
            order = jnp.zeros(count, int)
        else:
            score = {"none": 0 * all_.dist, "mindist": all_.dist, "maxforce": -norm(all_.force)}[reduce]
            order = _lowest_first(jnp.where(matched, score, jnp.inf), count)
            fields, filled = _each(all_, way, way * native), np.arange(count) < number
        columns = [jnp.full(count, number) if name == "found" else fields[name][order] for name in data]
        return choose(filled, jnp.concatenate([x.reshape(count, -1) for x in columns], 1), 0.0).ravel()

    return Sensor(measure)


def contact(
    first: Sequence[str],
    second: Sequence[str] = (),
    *,
    data: Sequence[str] = ("found",),
    reduce: str = "mindist",
    count: int = 1,
) -> Sensor:
    """The contacts between two sets of shapes in the next step, as MuJoCo's `contact` sensor gives them.

    Args:
        first: Names of shapes.
        second: Those of the other side, which the normals point to and the forces act on. By default all shapes.
        data: What each slot holds: "found" (how many contacts there are), "force", "torque", "dist", "pos", "normal",
            "tangent", "linvel" or "angvel". Forces and velocities are along the normal and the two tangents.
        reduce: Which contacts fill the slots: "mindist", "maxforce" or "none". "netforce" sums all, in world axes.
        count: The number of slots. One that is not filled has zeros.
    """
    if any(isinstance(names, str) for names in (first, second, data)):
        raise TypeError('contact takes lists of names, such as first=["left_foot"]')
    known = FIELDS[:-2] if reduce == "netforce" else FIELDS
    if not data or set(data) - set(known) or reduce not in REDUCTIONS or count < 1:
        raise ValueError(f"data must be some of {known}, reduce one of {REDUCTIONS}, and count from 1")

    def members(model: Model) -> tuple[np.ndarray, np.ndarray, int]:
        shapes = np.arange(model.topology.shape_count)
        one, other = (np.isin(shapes, [model.shape_id(x) for x in names] or shapes) for names in (first, second))
        return one, other, -1

    return between(members, data, reduce, count)
