"""Compare the gradient of a user's loss with finite differences, and find the contact switches in the way."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from steel_jax.data.state import Memory, State

LEAST_ENTRY = 1e-2
"""Each entry moves in proportion to its size, or to this if that is more, so that one at 0 moves too."""
ROUNDING, LEAST_LOSS = 1e-13, 1e-3
"""The relative rounding error allowed in a float64 loss, which a difference divides by its step. A smaller loss counts
as `LEAST_LOSS`, so that one of 0 is still allowed some."""


@dataclasses.dataclass(frozen=True)
class LeafCheck:
    """The slope of the loss along one random direction within one leaf, found in two ways.

    Attributes:
        leaf: The leaf's path in the argument.
        gradient: The slope from `jax.grad`.
        difference: The slope from a central difference.
        verdict: "ok" if they agree. Otherwise "switch" if a contact changes or the two one-sided differences
            disagree, and "mismatch" if not.
        switch: The first change of a contact within the difference. None if there is none, or if the loss returned no
            states.
    """

    leaf: str
    gradient: float
    difference: float
    verdict: Literal["ok", "switch", "mismatch"]
    switch: str | None


@dataclasses.dataclass(frozen=True)
class GradientReport:
    """What `check_gradient` found. It prints as a table.

    Attributes:
        leaves: A check for each array of the argument that is not empty.
    """

    leaves: tuple[LeafCheck, ...]

    @property
    def ok(self) -> bool:
        """Whether all leaves agree. At a switch, differences can neither confirm a gradient nor refute it."""
        return all(leaf.verdict == "ok" for leaf in self.leaves)

    def __str__(self) -> str:
        width = max((len(leaf.leaf) for leaf in self.leaves), default=4)
        lines = [f"{'leaf':<{width}}  {'gradient':>13}  {'difference':>13}"]
        for leaf in self.leaves:
            place = f": {leaf.switch}" if leaf.switch and leaf.verdict != "ok" else ""
            lines.append(f"{leaf.leaf:<{width}}  {leaf.gradient:13.6g}  {leaf.difference:13.6g}  {leaf.verdict}{place}")
        return "\n".join(lines)


def check_gradient(
    loss: Callable[[Any], Any], argument: Any, *, step: float = 1e-7, tolerance: float = 1e-4, seed: int = 0
) -> GradientReport:
    """Check `jax.grad(loss)` at `argument` against central differences in float64, leaf by leaf.

    Args:
        loss: Returns a scalar, or `(scalar, states)` with the states of a rollout. With those, the report
            names the step and the shapes of a contact that changes within the difference.
        argument: Any pytree of floats. If it is the model or the state, the simulation follows it into float64. For
            any other argument, give `loss` a float64 model or state.
        step: The size of the difference, relative to each entry or to 0.01 if that is more.
        tolerance: The relative error allowed.
        seed: For the random directions.

    Returns:
        Both slopes and a verdict for each leaf.
    """

    def with_states(argument: Any) -> tuple[Any, State | None]:
        result = loss(argument)
        return result if isinstance(result, tuple) else (result, None)

    with jax.enable_x64():
        named, structure = jax.tree.flatten_with_path(argument)
        leaves = [jnp.asarray(leaf, jnp.float64) for _, leaf in named]
        evaluate = jax.jit(
            jax.value_and_grad(lambda leaves: with_states(jax.tree.unflatten(structure, leaves)), has_aux=True)
        )
        (middle, states), gradients = evaluate(leaves)
        if middle.dtype != jnp.float64 or (states is not None and states.joint_q.dtype != jnp.float64):
            raise ValueError("the loss simulates in float32; use model.astype(jnp.float64) inside it")
        rng, checks = np.random.default_rng(seed), []
        for i, leaf in enumerate(leaves):
            if not leaf.size:
                continue
            sizes = np.maximum(np.abs(leaf), LEAST_ENTRY)
            direction = np.where(np.isfinite(leaf), rng.normal(size=leaf.shape) * sizes, 0)
            (low, before), (high, after) = (
                evaluate([*leaves[:i], leaf + side * step * direction, *leaves[i + 1 :]])[0] for side in (-1, 1)
            )
            slope, left, right = (
                float(np.sum(gradients[i] * direction)),
                float(middle - low) / step,
                float(high - middle) / step,
            )
            allowed = tolerance * abs(slope) + ROUNDING * max(abs(float(middle)), LEAST_LOSS) / step
            switch = None if states is None else _first_switch(before.memory, after.memory)
            verdict: Literal["ok", "switch", "mismatch"] = "ok"
            if not abs(slope - 0.5 * (left + right)) <= allowed:
                verdict = "switch" if switch or abs(left - right) > allowed else "mismatch"
            checks.append(
                LeafCheck(
                    jax.tree_util.keystr(named[i][0]) or "argument",
                    slope,
                    0.5 * (left + right),
                    verdict,
                    switch,
                )
            )
    return GradientReport(tuple(checks))


def _first_switch(before: Memory, after: Memory) -> str | None:
    """The first place along the leading axes where a pair of shapes has other contacts in the two runs."""
    events = {
        "touch or part": [np.any(np.asarray(run.impulse) != 0, -1) for run in (before, after)],
        "stick or slip": [np.asarray(run.held) > 0 for run in (before, after)],
    }
    shapes = [np.asarray(run.shapes).astype(int) for run in (before, after)]
    for place in np.ndindex(before.dt.shape):
        for event, masks in events.items():
            first, second = (
                Counter(map(tuple, pairs[place][mask[place]].tolist())) for pairs, mask in zip(shapes, masks)
            )
            if changed := (first - second) + (second - first):
                a, b = min(changed)
                return f"shapes {a} and {b} {event} at step {', '.join(map(str, place)) or 'last'}"
    return None
