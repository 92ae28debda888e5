"""Parameters for what lies between a logged command and the force on a joint."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from steel_jax import Model
from steel_jax.sysid.parameters import Bounds, Parameter, System, Unknowns, bounded, entries, labelled


def _dofs(model: Model, what: str, joints: tuple[str, ...], shared: bool) -> tuple[list[str], np.ndarray]:
    """The labels and DOFs of the named joints, or of all hinges and slides."""
    topology = model.topology
    if joints:
        return labelled(what, entries(model, "dof", (topology.dof_count,), joints), shared)
    if not len(dofs := np.flatnonzero(topology.dof_is_scalar)):
        raise ValueError(f"the model has no hinge or slide for {what}")
    return [what] if shared else [f"{what}[{topology.dof_label[dof].split('/')[-1]}]" for dof in dofs], dofs


def motor_gain(
    *joints: str,
    bounds: Bounds = (0, math.inf),
    guess: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    shared: bool = False,
) -> Parameter:
    """Fit motors' strengths: a factor on the force of each named joint's actuators, its drive and its `joint_f`.

    By default all hinges and slides have one, which starts at 1. Limits on forces stay.
    See `parameter` for the keywords.
    """

    def look_up(system: System) -> Unknowns:
        labels, dofs = _dofs(system.model, "motor_gain", joints, shared)

        def apply(system: System, values: Array) -> System:
            model, factor = system.model, jnp.ones(len(system.gains) + 1, values.dtype).at[dofs].set(values)
            own = factor[model.topology.actuator_dof]
            new = {name: factor[:-1] * getattr(model, name) for name in ("joint_target_ke", "joint_target_kd")}
            for name in ("actuator_gain", "actuator_bias", "actuator_gain_slope"):
                if (leaf := getattr(model, name)) is not None:
                    new[name] = (leaf.T * own).T
            return system._replace(model=model.replace(**new), gains=system.gains * factor[:-1])

        claims = {("motor_gain", int(i)) for i in dofs}
        return Unknowns(*bounded(labels, 1, bounds, guess, prior), apply, claims, derived=True)

    return look_up


def motor_offset(
    *joints: str,
    bounds: Bounds = (-math.inf, math.inf),
    guess: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    shared: bool = False,
) -> Parameter:
    """Fit a constant force [N or N m] on each named joint, or on all hinges and slides.

    See `parameter` for the keywords.
    """

    def look_up(system: System) -> Unknowns:
        labels, dofs = _dofs(system.model, "motor_offset", joints, shared)
        return Unknowns(
            *bounded(labels, 0, bounds, guess, prior),
            lambda system, values: system._replace(offsets=jnp.asarray(system.offsets).at[dofs].set(values)),
            {("motor_offset", int(i)) for i in dofs},
            outside=True,
        )

    return look_up


def motor_delay(
    *joints: str, bounds: Bounds, guess: ArrayLike | None = None, prior: ArrayLike | None = None, shared: bool = True
) -> Parameter:
    """Fit how long after their time stamps the motors' inputs act.

    Args:
        *joints: Whose `joint_f`, targets and actuators' `ctrl` are late. By default all of these are.
        bounds: The least and greatest delay [s], from 0 and finite.
        guess: Where the fit starts. By default in the middle.
        prior: See `parameter`.
        shared: Fit one delay, or else one for each joint.
    """
    if not 0 <= bounds[0] < bounds[1] < math.inf:
        raise ValueError(f"a motor's delay needs finite bounds from 0, the lower first, not {bounds}")

    def look_up(system: System) -> Unknowns:
        topology = system.model.topology
        labels, dofs = _dofs(system.model, "motor_delay", joints, shared)
        owner = np.full(topology.dof_count + 1, -1)
        owner[dofs] = np.arange(len(dofs)) % len(labels)
        # The last entry stands for actuators that have no joint of their own.
        owner[-1] = 0 if shared and not joints else -1
        of_coords = np.full(len(system.model.joint_q), -1)
        of_coords[topology.dof_coord[topology.dof_is_scalar]] = owner[:-1][topology.dof_is_scalar]
        owners = {"joint_f": owner[:-1], "joint_target_qd": owner[:-1], "joint_target_q": of_coords}
        owners["ctrl"] = owner[topology.actuator_dof]

        def apply(system: System, values: Array) -> System:
            lags = {name: jnp.where(x < 0, system.lags.get(name, 0), values[x]) for name, x in owners.items()}
            return system._replace(lags=lags)

        numbers = bounded(labels, np.mean(bounds), bounds, guess, prior)
        return Unknowns(*numbers, apply, {("motor_delay", int(i)) for i in dofs}, (None, *bounds), outside=True)

    return look_up
