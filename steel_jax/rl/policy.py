"""A trained actor on its own, in JAX and as an ONNX file."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.data.files import replacing
from steel_jax.rl.agent import ACTOR_VIEW, Scaling, view
from steel_jax.rl.networks import Network, applied

OPSET, IR_VERSION = 20, 9
"""ONNX's operator set and file format: the newest that ONNX Runtime 1.17 reads. Robots often have old runtimes."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """The function from observations to actions, without noise. `Trainer.policy` makes one.

    Attributes:
        network: The actor's.
        parameters: Those of that network.
        scaling: The normalisation of observations.
    """

    network: Network
    parameters: Any
    scaling: Scaling

    def __call__(self, obs: Any) -> Array:
        """The actions [..., action] within [-1, 1], for an `EnvState.obs` or for its "state" [..., observation]."""
        return jnp.tanh(applied(self.network, self.parameters, self.scaling.of(obs, ACTOR_VIEW)))

    def save_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the policy, with its normalisation, as ONNX. It needs the `onnx` extra.

        The file's input "obs" is [batch, observation], and its output "actions" is [batch, action], both in float32.
        It loads in ONNX Runtime 1.17 and later. An existing file is replaced only by a complete one.
        """
        if Path(path).suffix.lower() != ".onnx":
            raise ValueError(f"end the file's name in .onnx, in place of {Path(path).name!r}")
        try:
            from jax2onnx import to_onnx
            from onnx.checker import check_model
        except ImportError as error:
            raise ImportError('save_onnx needs steel_jax installed with its extra, ".[onnx]"') from error
        single = jax.tree.map(lambda x: np.asarray(x, np.float32), (self.parameters, self.scaling))
        policy, inputs = Policy(self.network, *single), [("batch", len(view(self.scaling.mean, ACTOR_VIEW)))]
        names: dict[str, Any] = {"model_name": "policy", "input_names": ["obs"], "output_names": ["actions"]}
        graph = to_onnx(policy.__call__, inputs, opset=OPSET, **names)
        graph.ir_version = IR_VERSION
        check_model(graph)  # an operator of a later set must fail here, and not on the robot
        with replacing(path) as file:
            file.write(graph.SerializeToString())


def load_onnx(path: str | os.PathLike[str]) -> Callable[[Any], Array]:
    """A file of `Policy.save_onnx` as a policy for `evaluate`. ONNX Runtime runs it, from the `onnx` extra."""
    import onnxruntime

    session = onnxruntime.InferenceSession(Path(path).read_bytes())
    size = session.get_outputs()[0].shape[-1]

    def run(seen: Any) -> np.ndarray:
        (actions,) = session.run(None, {"obs": np.asarray(seen, np.float32).reshape(-1, seen.shape[-1])})
        return actions.reshape(*seen.shape[:-1], size)

    def policy(obs: Any) -> Array:
        seen = view(obs, ACTOR_VIEW)
        result = jax.ShapeDtypeStruct((*seen.shape[:-1], size), np.float32)
        return jax.pure_callback(run, result, seen, vmap_method="expand_dims")

    return policy
