"""What can be read off a state."""

from jax import Array

from steel_jax.collision.points import shape_bodies
from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.record import Record
from steel_jax.data.state import State
from steel_jax.dynamics import kinematics
from steel_jax.math.indexing import take
from steel_jax.math.spatial import Motion, spatial
from steel_jax.math.vectors import safe_divide
from steel_jax.sensing.query import query


class Bodies(Record):
    """Where one world's bodies, sites and shapes are, and how they move.

    A pose is a position in m and an xyzw quaternion, in the world. A velocity is linear in m/s and then angular in
    rad/s, in world axes.

    Attributes:
        body_q: [body, 7]. The pose of each body's frame.
        body_qd: [body, 6]. Its velocity. The linear part is that of the centre of mass.
        site_q: [site, 7]. The pose of each site.
        site_qd: [site, 6]. Its velocity. The linear part is that of the site's origin.
        shape_q: [shape, 7]. The pose of each shape.
    """

    body_q: Array
    body_qd: Array
    site_q: Array
    site_qd: Array
    shape_q: Array


def forward_kinematics(model: Model, state: State) -> Bodies:
    """The poses and velocities of one world's bodies, sites and shapes, from its joint coordinates."""
    return _kinematics(model, state)


def bodies_at(model: Model, q: Array, qd: Array) -> Bodies:
    """`forward_kinematics` inside a kernel, for `q` [coord] and `qd` [dof]."""
    sites = model.topology.site_shape
    frames = kinematics.frames(model, q)
    motion, shapes = kinematics.body_motion(model, frames, qd), kinematics.shape_poses(model, frames).pack()

    def velocity(motion: Motion, point: Array) -> Array:
        return spatial(motion.at(point), motion.angular)

    site_q = take(shapes, sites)
    site_qd = velocity(take(motion, shape_bodies(model.topology)[sites]), site_q[:, :3])
    return Bodies(frames.body.pack()[:-1], velocity(motion, frames.com)[:-1], site_q, site_qd, shapes)


_kinematics = query(bodies_at)


def contact_forces(model: Model, state: State) -> Array:
    """[body, 3]: the net contact force [N] on each body in the step that led to `state`, in world axes."""
    validate.check_state(model, state)
    return safe_divide(state.memory.body_impulse, state.memory.dt)
