"""Contact forces: the net one on a body, and the normal load on a shape, a body or a site's zone."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steel_jax.collision.geom import Geom
from steel_jax.collision.points import ContactPoints, shape_bodies
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Control, State
from steel_jax.data.topology import ShapeType
from steel_jax.dynamics.kinematics import shape_poses
from steel_jax.math.indexing import add_at, take
from steel_jax.math.rotations import to_matrix
from steel_jax.math.vectors import safe_divide, transpose
from steel_jax.pipeline.schedule import Solved
from steel_jax.pipeline.stages import Moved, Progress
from steel_jax.pipeline.step import advance, checked
from steel_jax.rows.context import StepContext
from steel_jax.rows.families import CONTACTS
from steel_jax.sensing.intersections import FORMULAS
from steel_jax.sensing.poses import contact_forces
from steel_jax.sensing.sensors.sensor import Sensor, Snapshot


def contact_force(*bodies: str, shapes: Sequence[str | int] = ()) -> Sensor:
    """[3 * (body + shape)] in N and world axes: the net contact force on each, in the step that led to the state.

    A shape is given by its name or its index. Its force leaves out what came before a bounce within that step.
    """
    if isinstance(shapes, str):
        raise TypeError(f"shapes takes a list of names, such as shapes=[{shapes!r}]")

    def measure(now: Snapshot) -> Array:
        model, memory = now.model, now.state.memory
        on_bodies = contact_forces(model, now.state)[np.array([model.body_id(x) for x in bodies], int)]
        index = np.array([model.shape_id(x) if isinstance(x, str) else x for x in shapes], np.int32)
        if np.any((index < 0) | (index >= model.topology.shape_count)):
            raise IndexError(f"the model has {model.topology.shape_count} shapes, and none of index {index.tolist()}")
        first, second = (
            jnp.where(memory.shapes[:, side, None] == index[:, None, None], memory.impulse, 0) for side in (0, 1)
        )
        return jnp.concatenate([on_bodies, safe_divide(jnp.sum(second - first, 1), memory.dt)]).ravel()

    return Sensor(measure)


def touch(*, shapes: Sequence[str] = (), bodies: Sequence[str] = (), sites: Sequence[str] = ()) -> Sensor:
    """[shape + body + site] in N: the sum of the normal forces on each of them in the next step.

    A site is a zone, as in MuJoCo. It feels the contacts of its body that lie in it, or whose normal passes through it
    on the way out of the body.
    """
    if any(isinstance(names, str) for names in (shapes, bodies, sites)) or not (shapes or bodies or sites):
        raise TypeError('touch takes lists of names, such as shapes=["left_foot"]')

    def measure(now: Snapshot) -> Array:
        model, topology = now.model, now.model.topology
        zones = topology.site_shape[[model.site_id(name) for name in sites]]
        if unknown := [name for name, zone in zip(sites, zones) if topology.shape_type[zone] not in FORMULAS]:
            raise NotImplementedError(f"the sites {unknown} have no primitive shape; make each a box or a sphere")
        index = np.arange(topology.shape_count)
        solid = ~np.isin(index, topology.site_shape)
        members = [
            *(index == model.shape_id(name) for name in shapes),
            *(solid & (topology.shape_body == model.body_id(name)) for name in bodies),
            *(index == zone for zone in zones),
        ]
        return jnp.sum(jnp.where(np.array(members), now.ahead(normal_forces), 0), 1)

    return Sensor(measure)


class NormalImpulses(NamedTuple):
    """A `Tally` of the contacts' normal impulses, so that those of impacts count too."""

    on_shapes: Array
    """[shape] in N s. A site has those of its zone."""

    def plus(self, context: StepContext, solved: Solved, moved: Moved, weight: Array | float) -> "NormalImpulses":
        """See `Tally`."""
        if context.contacts is None:
            return self
        topology, points, total = context.model.topology, context.contacts.points, self.on_shapes
        impulse = jnp.where(points.valid, weight * solved.impulses[CONTACTS][:, 0], 0)
        for side in (0, 1):
            total = add_at(total, points.shapes[:, side], impulse)
        for kind in FORMULAS:
            if len(zones := topology.site_shape[topology.shape_type[topology.site_shape] == kind]):
                total = add_at(total, zones, jnp.sum(jnp.where(_felt(context, kind, zones, points), impulse, 0), 1))
        return NormalImpulses(total)


def _felt(context: StepContext, kind: ShapeType, zones: np.ndarray, points: ContactPoints) -> Array:
    """[zone, slot]"""
    model = context.model
    poses, scale = lax.stop_gradient(take((shape_poses(model, context.frames), model.shape_scale), zones))
    sides = points.bodies == shape_bodies(model.topology)[zones, None, None]
    inward = jnp.where(sides[..., 1:], 1, -1) * lax.stop_gradient(points.normal)
    # The ray out of the body meets the zone if the opposite one has already entered it.
    meets, entry, _ = jax.vmap(jax.vmap(FORMULAS[kind], (None, 0, 0)), (0, None, 0))(
        Geom(poses.position, transpose(to_matrix(poses.rotation)), scale), lax.stop_gradient(points.center), inward
    )
    return jnp.any(sides, -1) & meets & (entry <= 0)


def normal_forces(model: Model, state: State, control: Control, dt: Array, options: Options | None) -> Array:
    """[shape] in N: the mean of the `NormalImpulses` over a step."""
    start = Progress(state, NormalImpulses(jnp.zeros_like(model.shape_margin)))
    return advance(checked(model, state, control, dt, options, None), start).tally.on_shapes / dt
