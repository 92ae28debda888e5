"""The misfit near a point, as normal equations from which the windows' starts are eliminated."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from steel_jax.sysid.problem import Misfit, Point, Problem
from steel_jax.sysid.weights import Weights


class Reduced(NamedTuple):
    """The data's cost to second order in a change of the unknowns, when the starts follow that change."""

    information: np.ndarray
    """[unknown, unknown]"""
    gradient: np.ndarray
    """[unknown]"""
    following: np.ndarray
    """[window, start, unknown + 1]: times a change with 1 appended, it gives the starts' change."""


def reduce(
    problem: Problem,
    point: Point,
    misfit: Misfit,
    needed: np.ndarray,
    weights: Weights,
    grams: np.ndarray,
    damping: float = 0.0,
) -> Reduced:
    """Add continuity to the `grams`, and take the Schur complement.

    `needed` is that of `Slopes`. `damping` holds the starts back.
    """
    (count, size), shared = point.starts.shape, len(point.raw)
    if not size:
        return Reduced(grams[..., :-1].sum(0), grams[..., -1].sum(0), np.zeros((count, 0, shared + 1)))
    stiffness = problem.linked[:, None] * problem.stiffness / weights.slack
    gaps = misfit.needed - np.roll(point.starts, -1, 0)
    links = stiffness[..., None] * np.concatenate([needed, gaps[..., None]], -1)
    grams = grams + links[..., :-1].mT @ links

    # Each start has its own block, and is tied to the start before it by a link.
    outer = np.r_[:shared, -1]
    earlier = np.roll(-stiffness[..., None] * links, 1, 0)
    border = grams[:, shared:, outer] + earlier[..., outer]
    border[..., -1] += problem.prior_gradient(point, weights).starts
    diagonal = np.roll(stiffness**2, 1, 0) + weights.redundancy / problem.start_widths**2 + damping
    own, below = grams[:, shared:, shared:-1] + diagonal[..., None] * np.eye(size), earlier[1:, :, shared:-1]
    shape = (count * size,) * 2
    lower = sparse.bsr_array((below, np.arange(count - 1), np.r_[0, :count]), shape)
    matrix = sparse.bsr_array((own, np.arange(count), np.arange(count + 1)), shape) + lower + lower.T
    border = border.reshape(count * size, -1)
    following = -splu(sparse.csc_array(matrix), "NATURAL").solve(border)
    complement = grams[:, :shared, outer].sum(0) + border[:, :-1].T @ following
    return Reduced(complement[:, :-1], complement[:, -1], following.reshape(count, size, -1))
