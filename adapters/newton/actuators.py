"""An MJCF's actuators, from the `mujoco` attributes that Newton's importer fills."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from steel_jax.adapters.newton.layout import Layout, host
from steel_jax.data.model import Model
from steel_jax.data.tree import tree_of
from steel_jax.dynamics import kinematics
from steel_jax.dynamics.effort import Effort
from steel_jax.dynamics.prediction import predict

# MuJoCo's numbers for transmissions, gains, biases and "limited", and Newton's for Control.mujoco.ctrl.
_JOINT_TRANSMISSIONS = (0, 1)
_FIXED_GAIN, _NO_BIAS, _AFFINE_BIAS = 0, 0, 1
_LIMITED, _AUTOMATIC = 1, 2
_CTRL_DIRECT = 1


def direct_actuators(model: Any, layout: Layout, *, skip_unsupported: bool) -> np.ndarray:
    """[world, actuator]: those that `Control.ctrl` drives. Newton has made joint drives of the others."""
    if not layout.actuator.size:
        return layout.actuator
    mujoco, first = model.mujoco, layout.actuator[0]

    def field(name: str) -> np.ndarray:
        return host(mujoco, f"actuator_{name}")[first]

    dof_joint = np.repeat(np.arange(model.joint_count), np.diff(host(model, "joint_qd_start")))
    on_joint = np.isin(field("trntype"), _JOINT_TRANSMISSIONS)
    scalar = (np.diff(host(model, "joint_q_start")) == np.diff(host(model, "joint_qd_start")))[dof_joint]
    faults = {
        "does not act on a hinge or slide": ~on_joint | ~scalar[np.where(on_joint, field("trnid")[:, 0], 0)],
        "has activation dynamics": field("dyntype") != 0,
        "has a gain that is not fixed": field("gaintype") != _FIXED_GAIN,
        "has a bias that is not affine": ~np.isin(field("biastype"), (_NO_BIAS, _AFFINE_BIAS)),
        "has damping or armature of its own": (field("damping") != 0) | (field("armature") != 0),
    }
    direct = host(mujoco, "ctrl_source")[first] == _CTRL_DIRECT
    for fault, mask in faults.items():
        if np.any(mask & direct) and not skip_unsupported:
            name = mujoco.actuator_label[first[np.argmax(mask & direct)]]
            raise NotImplementedError(
                f"actuator {name!r} {fault}. Use motors and position or velocity servos on hinges and "
                "slides; ignore=['actuators'] leaves the others out of Control.ctrl."
            )
        direct &= ~mask
    return layout.actuator[:, direct]


def actuator_leaves(model: Any, chosen: np.ndarray, dofs: np.ndarray) -> dict[str, np.ndarray]:
    """The `actuator_*` leaves [world, actuator, ...] of `chosen`, which act on Newton's `dofs`."""

    def field(name: str, *shape: int) -> np.ndarray:
        return host(getattr(model, "mujoco", None), name, np.zeros((0, *shape)))[chosen]

    def limits(kind: str) -> np.ndarray:
        span, limited = field(f"actuator_{kind}range", 2), field(f"actuator_{kind}limited")
        applies = (limited == _LIMITED) | ((limited == _AUTOMATIC) & (span[..., 0] < span[..., 1]))
        return np.where(applies[..., None], span, (-np.inf, np.inf))

    affine = field("actuator_biastype") == _AFFINE_BIAS
    return {
        "actuator_gear": field("actuator_gear", 1)[..., 0],
        "actuator_gain": field("actuator_gainprm", 1)[..., 0],
        "actuator_bias": np.where(affine[..., None], field("actuator_biasprm", 3)[..., :3], 0),
        "actuator_ref": host(getattr(model, "mujoco", None), "dof_ref", np.zeros(model.joint_dof_count))[dofs],
        "actuator_ctrlrange": limits("ctrl"),
        "actuator_forcerange": limits("force"),
    }


def actuator_writes(
    model: Any, chosen: np.ndarray, dofs: np.ndarray, leaves: dict[str, np.ndarray]
) -> list[tuple[Any, np.ndarray, np.ndarray]]:
    """`actuator_leaves` backwards, as (Warp array, index, values)."""
    mujoco, fields = model.mujoco, {}
    for name, leaf, width in (("gear", "gear", 1), ("gainprm", "gain", 1), ("biasprm", "bias", 3)):
        fields[name] = host(mujoco, f"actuator_{name}")[chosen]
        fields[name][..., :width] = leaves[f"actuator_{leaf}"].reshape(*chosen.shape, width)
    fields["biastype"] = np.where(leaves["actuator_bias"].any(-1), _AFFINE_BIAS, _NO_BIAS)
    for kind in ("ctrl", "force"):
        span = leaves[f"actuator_{kind}range"]
        fields[f"{kind}limited"] = fields[f"has_{kind}range"] = np.isfinite(span).any(-1)
        fields[f"{kind}range"] = np.where(fields[f"{kind}limited"][..., None], span, 0)
    writes = [(getattr(mujoco, f"actuator_{name}"), chosen, values) for name, values in fields.items()]
    return [*writes, (mujoco.dof_ref, dofs, leaves["actuator_ref"])]


def has_damping_ratio(gain: Any, bias: Any) -> Any:
    """MuJoCo marks a position servo's `dampratio` by a positive speed coefficient."""
    return (bias[..., 2] > 0) & (gain == -bias[..., 1])


@jax.jit
def resolve_damping_ratios(model: Model) -> jax.Array:
    """`actuator_bias` with each damping ratio turned into a gain, for the joint's apparent inertia at the start."""
    topology, gain, bias = model.topology, model.actuator_gain, model.actuator_bias
    still, frames = jnp.zeros_like(model.joint_qd), kinematics.frames(model, model.joint_q)
    mass_factor, _ = predict(model, frames, still, Effort(still, still), model.control().body_f, still[0])
    mass = 1 / jnp.sum(mass_factor.tree[tree_of(topology).dof_place[topology.actuator_dof]] ** 2, 1)
    damping = 2 * bias[:, 2] * jnp.sqrt(gain * mass) / jnp.abs(model.actuator_gear)
    return bias.at[:, 2].set(jnp.where(has_damping_ratio(gain, bias), -damping, bias[:, 2]))
