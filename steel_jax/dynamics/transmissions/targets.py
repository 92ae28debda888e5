"""What a transmission is given."""

from typing import NamedTuple

import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.record import present
from steel_jax.dynamics.kinematics import Frames
from steel_jax.dynamics.lengths import Lengths


class Targets(NamedTuple):
    """The m actuators of one `Transmission`, in one configuration."""

    model: Model
    q: Array
    frames: Frames
    tendons: Lengths | None
    actuator: np.ndarray
    """[m]: each one's index."""
    target: np.ndarray
    """[m]: what it acts on: a DOF, a tendon, a site's shape or a joint."""
    reference: np.ndarray
    """[m]: the shape of a reference site, or -1."""

    @property
    def wrench(self) -> Array:
        """[m, 6]: see `Model.actuator_wrench`."""
        return present(self.model.actuator_wrench)[self.actuator]
