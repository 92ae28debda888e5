"""Compiled once per topology and options, and shared by all tests in a process."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from tests.scenes import DT

QUICKLY = {"xla_backend_optimization_level": 0} | (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
)
"""XLA compiles in a quarter of the time with these. Only for references and lone stages, not for a user's call."""


@jax.jit
def run(model, state, steps, control=None, options=None, dt=DT):
    """`steps` is not static, so every length shares one program. Forward mode only."""
    control = model.control() if control is None else control
    return jax.lax.fori_loop(0, steps, lambda _, state: sj.step(model, state, control, dt, options), state)


@jax.jit
def _pull(model, state, control, dt, options, seed):
    return jax.vjp(lambda *args: sj.step(*args, dt, options), model, state, control)[1](seed)


def gradient(loss, model, state, controls, dt=DT, options=None):
    """The loss of the last state, and its gradient for the model, the start and each control.

    The backward pass is a Python loop, so that every loss and horizon shares one compiled step.
    """
    states = [state]
    for control in controls:
        states.append(sj.step(model, states[-1], control, dt, options))
    value, seed = jax.value_and_grad(loss)(states.pop())
    total, per_control = jax.tree.map(np.zeros_like, model), []
    for before, control in zip(states[::-1], controls[::-1]):
        of_model, seed, of_control = _pull(model, before, control, dt, options, seed)
        total = jax.tree.map(np.add, total, of_model)
        per_control.append(of_control)
    return value, total, seed, per_control[::-1]


def start(model, q=None, qd=None):
    """The model's start state with some entries, given as {index: value}, changed."""
    state = model.state()

    def changed(values, entries):
        values = np.array(values)
        for index, value in (entries or {}).items():
            values[index : index + np.size(value)] = value
        return jnp.asarray(values)

    return state.replace(joint_q=changed(state.joint_q, q), joint_qd=changed(state.joint_qd, qd))


def data_file(name):
    if "STEEL_JAX_DATA" not in os.environ:
        pytest.skip(f"set STEEL_JAX_DATA to a folder with {name}; see docs/code.md")
    return Path(os.environ["STEEL_JAX_DATA"]) / name


def all_finite(tree):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def approx(expected, **tolerances):
    """`pytest.approx`, which cannot take JAX's arrays."""
    return pytest.approx(np.asarray(expected).tolist(), **tolerances)


def slow_but(values, *quick):
    """Parameters of which only some are in `make test`. CI runs all."""
    return [pytest.param(value, marks=() if value in quick else pytest.mark.slow) for value in values]
