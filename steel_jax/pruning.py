"""Switch off the options that a model's numbers leave idle, so that their code is neither compiled nor run."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from steel_jax.dynamics.effort import UNBOUNDED, is_speed_limit
from steel_jax.model import Model
from steel_jax.options import Options
from steel_jax.topology import JointType


def _holds(test: Callable[..., np.ndarray], *leaves: Array) -> bool:
    """Whether `test` is true throughout. A traced leaf could be anything, and may need a derivative."""
    return not any(isinstance(x, jax.core.Tracer) for x in leaves) and bool(np.all(test(*map(np.asarray, leaves))))


def pruned(model: Model, options: Options) -> Options:
    """Options that give this model the same results as `options`."""
    topology = model.topology
    other, tethered = ~topology.dof_is_scalar, JointType.DISTANCE in topology.joint_type
    idle = {
        "enable_drive_bounds": not topology.motors_bound_drives
        or _holds(lambda ke, kd: (ke <= 0) & (kd <= 0), model.joint_target_ke, model.joint_target_kd),
        "enable_restitution": _holds(lambda e: e <= 0, model.shape_material_restitution),
        "enable_joint_friction": _holds(
            lambda dry, load: (dry <= 0) & (load <= 0), model.joint_friction, model.joint_friction_load_coefficient
        )
        and (model.tendon_friction is None or _holds(lambda dry: dry <= 0, model.tendon_friction)),
        "enable_joint_velocity_limits": _holds(
            lambda limit: other | ~is_speed_limit(limit), model.joint_velocity_limit
        ),
        "enable_joint_limits": not (tethered or topology.limited_ball_count)
        and (model.tendon_range is None or _holds(lambda ends: ends * [-1, 1] >= UNBOUNDED, model.tendon_range))
        and _holds(
            lambda low, high: other | ((low <= -UNBOUNDED) & (high >= UNBOUNDED)),
            model.joint_limit_lower,
            model.joint_limit_upper,
        ),
    }
    return options.replace(**{name: False for name, is_idle in idle.items() if is_idle})
