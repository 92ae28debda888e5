"""One blue ball on a floor, which the tests share so that its kinematics compile once."""

import functools

import jax
import numpy as np

from tests.adapters.texts import FLOOR, converted

RADIUS = 0.1
FOCAL = 50 / np.tan(np.radians(20))
"""In pixels, for a picture that is 100 high."""


@functools.cache
def ball():
    body = f'<body name="&lt;/script>ball" pos="0 0 .1"><freejoint/><geom size="{RADIUS}" rgba="0 0 1 1"/></body>'
    return converted(FLOOR + body)


def at(x, z=RADIUS):
    return np.stack(np.broadcast_arrays(x, 0, z, 0, 0, 0, 1.0), -1)


def blue(image):
    """The rows and columns of the pixels that are mostly the ball's."""
    return np.nonzero(image[..., 2] > 1.6 * image[..., 0])


def pushed(force, point, shapes=(1, 0)):
    """A state with one contact, which puts `force` on the second of `shapes`. The ball is shape 0."""
    state = jax.tree.map(np.array, ball().state())
    memory = state.memory.replace(dt=np.float32(0.01))
    memory.shapes[0], memory.point[0], memory.impulse[0] = shapes, point, np.multiply(force, 0.01)
    return state.replace(memory=memory)
