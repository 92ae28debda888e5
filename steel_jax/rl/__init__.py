"""Trainers for an `Env`: PPO, and SHAC, which follows the simulator's gradient. They need the `rl` extra."""

from steel_jax.rl.agent import Learner
from steel_jax.rl.networks import MLP, Network
from steel_jax.rl.policy import Policy, load_onnx
from steel_jax.rl.ppo import PPO
from steel_jax.rl.shac import SHAC
from steel_jax.rl.trainer import Trainer, plot
from steel_jax.rl.trial import Trial, evaluate

__all__ = ["MLP", "PPO", "SHAC", "Learner", "Network", "Policy", "Trainer", "Trial", "evaluate", "load_onnx", "plot"]
