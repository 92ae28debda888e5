"""How long a user waits for a first result, and for the next after a change. Tracing and the work itself count."""

import argparse
import concurrent.futures
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import steel_jax as sj
from benchmarks.cases import DT, Case
from steel_jax import envs

WORLDS, STEPS = 32, 8


def _seconds(function: Callable[..., Any], *args: Any) -> float:
    began = time.perf_counter()
    jax.block_until_ready(function(*args))
    return time.perf_counter() - began


def _wait(case: Case, loss: Callable[[sj.State], jax.Array], worlds: int, steps: int, *, gradient: bool) -> float:
    model = case.model

    def simulate(ctrl: jax.Array) -> jax.Array:
        return loss(sj.rollout(model, model.state(), model.control().replace(ctrl=ctrl), DT)[1])

    function = jax.jit(jax.vmap(jax.value_and_grad(simulate) if gradient else simulate))
    return _seconds(function, case.actions(worlds, steps).ctrl)


def first_and_others(folder: Path, name: str, gradient: bool) -> list[float]:
    """The first result, then the longest wait for another loss, horizon or number of worlds."""
    case = Case.load(folder, name)

    def distance(states: sj.State) -> jax.Array:
        return states.joint_q[-1, 0]

    def effort(states: sj.State) -> jax.Array:
        return jnp.sum(states.joint_qd**2) + jnp.sum(states.memory.body_impulse)

    changes = [(distance, WORLDS, STEPS), (effort, WORLDS, STEPS), (distance, WORLDS, 300), (distance, 101, STEPS)]
    # The long horizon has few worlds, so that its work is not taken for waiting.
    first, *others = (
        _wait(case, loss, worlds if steps < 100 else 4, steps, gradient=gradient) for loss, worlds, steps in changes
    )
    return [first, max(others)]


def without_jit(folder: Path, name: str) -> list[float]:
    """What a second call of `rollout`, and of `vmap_worlds` around it, takes beyond the same call under `jit`."""
    case = Case.load(folder, name)

    def simulate(ctrl: jax.Array) -> sj.State:
        return sj.rollout(case.model, case.model.state(), case.model.control().replace(ctrl=ctrl), DT)[0]

    batch, extra = case.actions(WORLDS, STEPS).ctrl, []
    for make, ctrl in ((lambda: simulate, batch[0]), (lambda: sj.vmap_worlds(simulate), batch)):
        compiled = jax.jit(make())
        times = [_seconds(function, ctrl) for function in (compiled, compiled, make(), make())]
        extra.append(times[3] - times[1])
    return extra


def rebuilt_env() -> list[float]:
    """A policy's gradient through the ant's task, and again with another reward weight."""

    def wait(weight: float) -> float:
        class Weighted(type(envs.make("ant").task)):  # type: ignore[misc]
            def reward(self, now: envs.TaskContext) -> dict[str, jax.Array]:
                return {name: weight * term for name, term in super().reward(now).items()}

        env = envs.Env(Weighted())

        def earned(policy: jax.Array, key: jax.Array) -> jax.Array:
            def step(state: envs.EnvState, _: None) -> tuple[envs.EnvState, jax.Array]:
                return (state := env.step(state, jnp.tanh(state.obs @ policy))), state.reward

            return jax.lax.scan(step, env.reset(key), length=STEPS)[1].sum()

        policy, keys = jnp.zeros((env.observation_size, env.action_size)), jax.random.split(jax.random.key(0), WORLDS)
        return jax.jit(jax.vmap(jax.grad(earned), (None, 0)))(policy, keys)

    return [_seconds(wait, weight) for weight in (1.0, 0.5)]


def _in_new_process(cache: Path, function: Callable[..., list[float]], *args: Any) -> list[float]:
    os.environ["STEEL_JAX_CACHE"] = str(cache)
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="written by python -m benchmarks.scenes FOLDER")
    parser.add_argument("--scenes", nargs="+", default=["ant", "humanoid", "go2", "g1", "hand"])
    arguments = parser.parse_args()
    print("| Step / gradient [s] | Empty cache | Another loss, horizon or batch | Second process |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        for name in arguments.scenes:
            rows = []
            for gradient in (False, True):
                job = Path(temporary, f"{name}{gradient}"), first_and_others, arguments.folder, name, gradient
                rows.append([*_in_new_process(*job), _in_new_process(*job)[0]])
            print(f"| {name} | {' | '.join(f'{a:.1f} / {b:.1f}' for a, b in zip(*rows))} |", flush=True)
        extra = _in_new_process(Path(temporary), without_jit, arguments.folder, arguments.scenes[0])
        print("\nWithout jit, rollout takes {:.3f} s more, and vmap_worlds {:.3f} s.".format(*extra))
        waits = _in_new_process(Path(temporary, "env"), rebuilt_env)
        print("An Env's gradient takes {:.1f} s, and {:.1f} s with another reward weight.".format(*waits))


if __name__ == "__main__":
    main()
