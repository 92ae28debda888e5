"""Soft rows by MuJoCo's law: a reference acceleration from `solref`, which acts with the impedance of `solimp`.

See "Solver parameters" in MuJoCo's manual. Its numbers may be NumPy's, so that a loader can judge them without JAX.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.model import Model
from steel_jax.data.topology import Topology
from steel_jax.dynamics.effort import UNBOUNDED
from steel_jax.rows.context import StepContext

LEAST_IMPEDANCE = 1e-4
"""MuJoCo keeps impedances, and the midpoint, this far from 0 and 1."""
USUAL_DEPTH, USUAL_LOAD = 3.67e-4, 9.81
"""[m, m/s²]: with MuJoCo's default numbers, a body sinks so far under this acceleration."""
NEARLY = 0.95
"""Numbers that carry a smaller fraction of that load there, or of critical damping squared, are meant to be soft."""
MOST_STIFFNESS, MOST_DAMPING = 1.1, 1.4
"""In units of the step. The explicit spring is stable while the first plus twice the second is below 4."""


class Softness(NamedTuple):
    """The numbers of m rows."""

    solref: Any
    """[m, 2]: a time constant and a damping ratio, or minus a stiffness and minus a damping."""
    solimp: Any
    """[m, 5]: the impedance at no error and at `width`, then `width`, and the curve's midpoint and power."""

    def gains(self, shortest: Any = 0.0) -> tuple[Any, Any]:
        """The stiffness [1/s²] and damping [1/s], with no time constant below `shortest` [s]."""
        xp, first, second = self.solref.__array_namespace__(), self.solref[..., 0], self.solref[..., 1]
        is_standard = (first > 0) & (second > 0)
        time, ratio = xp.where(is_standard, xp.maximum(first, shortest), 1), xp.where(is_standard, second, 1)
        return xp.where(is_standard, 1 / (time * ratio) ** 2, -first), xp.where(is_standard, 2 / time, -second)

    def impedance(self, error: Any) -> tuple[Any, Any]:
        """That at an `error` of this size, and that from the width on."""
        xp, width, power = self.solimp.__array_namespace__(), self.solimp[..., 2], self.solimp[..., 4]
        near, far, middle = (xp.clip(self.solimp[..., i], LEAST_IMPEDANCE, 1 - LEAST_IMPEDANCE) for i in (0, 1, 3))
        x = xp.minimum(error / xp.where(width > 0, width, 1), 1)
        part, span = xp.where(x <= middle, x, 1 - x), xp.where(x <= middle, middle, 1 - middle)
        curve = xp.where(part > 0, span * xp.where(part > 0, part / span, 1) ** xp.where(power < 1, 1, power), 0)
        return near + (far - near) * xp.where(width > 0, xp.where(x <= middle, curve, 1 - curve), 0.5), far

    def is_meant(self) -> Any:
        """Whether a row is softer or bouncier than MuJoCo's default. Stiffer numbers only imitate a rigid one."""
        (stiffness, damping), (impedance, far) = self.gains(), self.impedance(USUAL_DEPTH)
        load = stiffness * (impedance / far) ** 2 / (1 - impedance) * USUAL_DEPTH
        return (load < NEARLY * USUAL_LOAD) | (damping * damping < 4 * NEARLY * stiffness)

    def is_soft(self, topology: Topology) -> Any:
        """Whether each row follows its numbers. The others are rigid."""
        return np.ones(self.solref.shape[:-1], bool) if topology.is_all_soft else self.is_meant()


class Spring(NamedTuple):
    """m rows, of which the soft ones hold `speed + compliance * impulse = target`."""

    is_soft: Array
    target: Array
    compliance: Array
    """0 in a rigid row."""
    retention: Array
    """The fraction of the speed at the step's start that is in the `target`."""


def softness_of(model: Model, part: str, kind: str) -> tuple[Softness, Array] | None:
    """The numbers and inverse weights of a `part` "joint" or "tendon", for the `kind` "limit" or "friction".

    None if all such rows are rigid.
    """
    numbers = Softness(*(getattr(model, f"{part}_{kind}_{name}") for name in Softness._fields))
    return None if numbers.solref is None else (numbers, getattr(model, f"{part}_invweight"))


def spring(
    context: StepContext,
    numbers: Softness,
    error: Array,
    speed: Array,
    inverse_weight: Array,
    *,
    size: Array | None = None,
    always: np.ndarray | bool = False,
) -> Spring:
    """For rows with this `error` and `speed` at the step's start. A soft row gives way freely in an impact.

    The impedance is that of the error's `size`, where several rows share one. Those `always` are soft at any numbers.
    """
    dt, (impedance, far) = context.dt, numbers.impedance(jnp.abs(error) if size is None else size)
    stiffness, damping = numbers.gains(2 * dt)
    stiffness, damping = jnp.minimum(dt * dt * stiffness, MOST_STIFFNESS), jnp.minimum(dt * damping, MOST_DAMPING)
    retention = 1 - damping / far
    target = retention * speed - stiffness * impedance / (far * far) * error / dt
    compliance = jnp.where(context.force_dt > 0, (1 - impedance) / impedance * inverse_weight, UNBOUNDED)
    is_soft = jnp.asarray(numbers.is_soft(context.model.topology) | always)
    return Spring(is_soft, target, jnp.where(is_soft, compliance, 0), retention)
