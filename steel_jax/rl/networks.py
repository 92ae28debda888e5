"""What a trainer needs of a network, and the default one."""

import dataclasses
import itertools
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array

LAST_SCALE = 0.1
"""The last layer starts small, so that the first actions are near 0."""


class Network(Protocol):
    """A pair of pure functions, as a Flax Linen module or a transformed Haiku function has."""

    def init(self, key: Array, inputs: Array, /) -> Any:
        """The parameters, for `inputs` [batch, input]."""

    def apply(self, parameters: Any, inputs: Array, /) -> Any:
        """The outputs [batch, output]."""


def applied(network: Network, parameters: Any, inputs: Array) -> Array:
    """The outputs [..., output] for `inputs` [..., input], with any leading axes."""
    return network.apply(parameters, inputs.reshape(-1, inputs.shape[-1])).reshape(*inputs.shape[:-1], -1)


@dataclasses.dataclass(frozen=True)
class MLP:
    """A multilayer perceptron. Each hidden layer has an ELU, and then layer normalisation.

    Attributes:
        sizes: The width of each layer. The last is the number of outputs.
    """

    sizes: tuple[int, ...]

    def init(self, key: Array, inputs: Array) -> list[tuple[Array, Array]]:
        """Each layer's weights and bias."""
        shapes = list(itertools.pairwise((inputs.shape[-1], *self.sizes)))
        scales = [2**0.5] * (len(shapes) - 1) + [LAST_SCALE]
        return [
            (scale * jax.random.normal(key, shape) / shape[0] ** 0.5, jnp.zeros(shape[1]))
            for key, shape, scale in zip(jax.random.split(key, len(shapes)), shapes, scales)
        ]

    def apply(self, layers: list[tuple[Array, Array]], x: Array) -> Array:
        """The outputs [batch, output]."""
        for weights, bias in layers[:-1]:
            x = jax.nn.standardize(jax.nn.elu(x @ weights + bias), epsilon=1e-5)
        return x @ layers[-1][0] + layers[-1][1]
