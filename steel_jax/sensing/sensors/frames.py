"""The frames at which sensors are mounted."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.data.model import Model
from steel_jax.math import rotations
from steel_jax.math.indexing import with_zero
from steel_jax.math.rotations import Pose, with_identity
from steel_jax.math.vectors import cross
from steel_jax.sensing.sensors.sensor import Snapshot


class Frame(NamedTuple):
    """A frame that is fixed to a body.

    Attributes:
        mount: For a model, gives the body's index (-1 for the world) and the frame's pose [7] in that body.
    """

    mount: Callable[[Model], tuple[int, Array]]


def site(name: str) -> Frame:
    """The frame of a site."""

    def mount(model: Model) -> tuple[int, Array]:
        shape = model.topology.site_shape[model.site_id(name)]
        return int(model.topology.shape_body[shape]), model.shape_transform[shape]

    return Frame(mount)


def body(name: str) -> Frame:
    """A body's own frame."""
    return Frame(lambda model: (model.body_id(name), _unturned(jnp.zeros_like(model.gravity))))


def center_of_mass(name: str) -> Frame:
    """A body's axes, at its centre of mass."""
    return Frame(lambda model: (model.body_id(name), _unturned(model.body_com[model.body_id(name)])))


def _unturned(position: Array) -> Array:
    return jnp.concatenate([position, jnp.array([0, 0, 0, 1], position.dtype)])


class FrameState(NamedTuple):
    """Where a frame is and how it moves, in world axes."""

    body: int
    pose: Pose
    lever: Array
    """[3]: from the body's centre of mass to the frame."""
    velocity: Array
    spin: Array

    def local(self, vector: Array) -> Array:
        """A `vector` [3] of the world's axes in the frame's."""
        return rotations.rotate(rotations.conjugate(self.pose.rotation), vector)


def locate(frame: Frame | str, now: Snapshot) -> FrameState:
    """The state of a `frame`, or of the site with that name."""
    index, mount = (site(frame) if isinstance(frame, str) else frame).mount(now.model)
    carrier = Pose(*(x[index] for x in with_identity(Pose.unpack(now.bodies.body_q))))
    com, twist = (x[index] for x in with_zero((now.model.body_com, now.bodies.body_qd)))
    lever = rotations.rotate(carrier.rotation, mount[:3] - com)
    return FrameState(index, carrier.compose(Pose.unpack(mount)), lever, twist[:3] + cross(twist[3:], lever), twist[3:])
