"""How much each error counts: the losses, and the size and correlation of what a model leaves unexplained."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import signal

Errors = Mapping[str, Any]
"""By sensor, [window, sample, channel], in units of its noise. 0 where nothing was measured."""

KNEE = 2.0
"""Robust losses discount errors beyond this many standard deviations."""
LEAST_REDUNDANCY = 1e-6
"""With no errors at all, the priors must still settle what the data do not."""
MEDIAN_OF_NORMAL = 0.6745
"""The median size of a normal variable, in standard deviations."""


class Loss(NamedTuple):
    """Functions of a squared error, for arrays of NumPy or JAX. Near 0 the cost is that square."""

    cost: Callable[[Any], Any]
    weight: Callable[[Any], Any]
    """The cost's derivative, which is the weight in iteratively reweighted least squares."""
    curvature: Callable[[Any], Any]
    """Half its second derivative with respect to the error itself, or 0 where that is negative."""


def _soft(square: Any) -> Any:
    return (1 + square / KNEE**2) ** -0.5


_SOFT_L1 = Loss(lambda x: 2 * x / (1 + 1 / _soft(x)), _soft, lambda x: _soft(x) ** 3)
LOSSES = {
    "auto": _SOFT_L1,
    "squared": Loss(lambda x: x, np.ones_like, np.ones_like),
    "soft_l1": _SOFT_L1,
    "cauchy": Loss(
        lambda x: KNEE**2 * x.__array_namespace__().log1p(x / KNEE**2),
        lambda x: _soft(x) ** 2,
        lambda x: np.maximum(1 - x / KNEE**2, 0) * _soft(x) ** 4,
    ),
}


class Weights(NamedTuple):
    """What the errors at one point say about the noise."""

    scales: dict[str, Any]
    """By sensor, [channel]: each error is divided by this."""
    slack: Any
    """Their geometric mean, by which continuity is loosened to match."""
    redundancy: Any
    """The scaled errors' variance times their correlation time in samples. Against the prior, the data's cost counts
    as if divided by it: a hundred samples with one error among them are worth one."""


def weigh(errors: Errors, known: Errors, loss: str) -> Weights:
    """`known` is the mask of what was measured."""
    scales, variances, counts = {}, [], []
    for name, values in errors.items():
        scales[name] = np.ones(values.shape[-1])
        for channel in np.flatnonzero(known[name].any((0, 1))):
            series = values[..., channel][known[name][..., channel]]
            if loss == "auto":
                scales[name][channel] = max(np.median(np.abs(series)) / MEDIAN_OF_NORMAL, 1)
            series = series / scales[name][channel]
            variances.append(_long_run_variance(series * LOSSES[loss].weight(series**2)))
            counts.append(len(series))
    slack = np.exp(np.mean(np.log(np.concatenate(list(scales.values())))))
    return Weights(scales, slack, max(float(np.average(variances, weights=counts)), LEAST_REDUNDANCY))


def _long_run_variance(series: np.ndarray) -> float:
    """The sum of the autocovariances over all lags, out to the first that is not positive."""
    covariances = signal.correlate(series, series, method="fft")[len(series) - 1 :] / len(series)
    return float(covariances[0] + 2 * covariances[1 : np.argmax(np.r_[covariances, 0] <= 0)].sum())
