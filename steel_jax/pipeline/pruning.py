"""Switch off the options that a model's numbers leave idle, so that their code is neither compiled nor run."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.topology import JointType
from steel_jax.dynamics.drives import NO_EFFORT_LIMIT
from steel_jax.dynamics.effort import UNBOUNDED, is_speed_limit
from steel_jax.rows import pyramids


def _holds(test: Callable[..., np.ndarray], *leaves: Array) -> bool:
    """Whether `test` is true throughout. A traced leaf could be anything, and may need a derivative."""
    return not any(isinstance(x, jax.core.Tracer) for x in leaves) and bool(np.all(test(*map(np.asarray, leaves))))


def _no_bounded_servo(model: Model) -> bool:
    """Whether each hinge and slide either has no limit on its force, or no force that depends on its motion."""
    topology, slope = model.topology, model.actuator_gain_slope
    direct = np.setdiff1d(np.arange(topology.actuator_count), topology.actuator_rows[:, 0])
    unlimited = model.joint_effort_range is None and not topology.actuator_count
    return (
        unlimited and _holds(lambda limit: (limit <= 0) | (limit >= NO_EFFORT_LIMIT), model.joint_effort_limit)
    ) or (
        _holds(lambda ke, kd: (ke <= 0) & (kd <= 0), model.joint_target_ke, model.joint_target_kd)
        and _holds(lambda bias: bias[..., direct, 1:] == 0, model.actuator_bias)
        and (slope is None or _holds(lambda slope: slope[..., direct, :] == 0, slope))
    )


def pruned(model: Model, options: Options) -> Options:
    """Options that give this model the same results as `options`."""
    topology = model.topology
    other, tethered = ~topology.dof_is_scalar, JointType.DISTANCE in topology.joint_type
    idle = {
        "enable_drive_bounds": _no_bounded_servo(model),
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
    if pyramids.are_used(model, options):
        options = options.replace(friction_anchor_beta=0.0, contact_friction_shared_anchor=True)
    return options.replace(**{name: False for name, is_idle in idle.items() if is_idle})
