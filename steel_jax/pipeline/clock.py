"""Where a world is within its step, which takes one pass or several; see `impact`, `retries` and `substeps`."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Clock(NamedTuple):
    """What one pass tells the next. Floats, like all that a kernel carries."""

    span: Array
    """The fraction of the step that a substep takes: 1, or less after a cut; see `substeps`."""
    rest: Array
    """The fraction of the step that comes after this substep."""
    left: Array
    """The fraction of this substep that is still to go."""
    is_impact: Array
    """1 if the next pass is an impact."""
    impacts: Array
    """How many the step has had."""
    retries: Array
    """How many of its passes were solved again."""
    resumes: Array
    """1 if the next pass goes on from the last one's impulses."""
    is_jammed: Array
    """1 once friction has wedged a bounce; see `impact.JAMMED`."""
    lag: Array
    """[dof]: what was added to the velocity for the impact, and is taken off after it; see `impact`."""

    @classmethod
    def start(cls, qd: Array) -> "Clock":
        """The clock at the start of a step, for velocities like `qd`."""
        zero = jnp.zeros((), qd.dtype)
        return cls(zero + 1, zero, zero + 1, zero, zero, zero, zero, zero, jnp.zeros_like(qd))

    def after(self, fraction: Array, lag: Array, jams: Array, again: Array, parts: Array | int) -> "Clock":
        """The clock after a pass that took this `fraction` of the substep. One that stops short meets an impact.

        A pass that is solved `again` took none. Its substep is then cut into so many `parts`. Where a substep
        ends, the next comes out of the `rest`.
        """
        left, span, rest = self.left - fraction, self.span / parts, self.rest
        impact_next = (self.is_impact == 0) & (left > 0) & ~again
        if not isinstance(parts, int):
            whole = jnp.where(left > 0, jnp.ceil(left * parts) - 1, jnp.where(rest > 0, -1, 0))
            left, rest = left * parts - whole, rest + whole * span
        is_impact, resumes = impact_next.astype(left.dtype), (again & (parts == 1)).astype(left.dtype)
        counts = self.impacts + self.is_impact, self.retries + resumes
        is_jammed = jnp.where(jams, 1, self.is_jammed)
        return Clock(span, rest, left, is_impact, *counts, resumes, is_jammed, jnp.where(impact_next, lag, 0))
