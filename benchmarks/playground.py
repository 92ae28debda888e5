"""MuJoCo Playground's environments, unchanged, on our step and on MJX's. It needs `playground` and `onnxruntime`.

MJX's larger robots can hang in XLA's thread pool. NPROC=16 in the environment prevents that, but slows small scenes.
"""

import argparse
import contextlib
import copy
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import mujoco
import numpy as np
from jax import Array
from mujoco import mjx as theirs
from mujoco_playground import registry, wrapper

import steel_jax as sj
from benchmarks.engines.mujoco_as_mjx import on_mujoco_c
from benchmarks.scenes import data_file
from steel_jax import rl
from steel_jax.adapters import mjx, options_from_mujoco
from steel_jax.adapters.mjx.instant import INPUTS
from steel_jax.envs.playground import PlaygroundEnv
from steel_jax.rl import trial

WORLDS, ACTION_SIZE, TILE, EPISODES = 1024, 0.3, 32, 256
POLICIES = {"Go1JoystickFlatTerrain": "go1", "G1JoystickFlatTerrain": "g1", "LeapCubeReorient": "leap_reorient"}
GOALS = {"CartpoleBalance": 0.95, "CartpoleSwingup": 0.5, "CheetahRun": 0.2}
"""Mean rewards in the first 300 actions of an episode."""
LEARNERS = (
    (rl.SHAC(worlds=32, horizon=32, discount=0.99), 4e5, 4),
    (rl.PPO(worlds=128, horizon=32, discount=0.99), 3e6, 4),
)
"""Each with its most samples, and its updates between trials."""
SEEDS = 3
FIELDS = """xpos xmat xipos ximat xanchor xaxis geom_xpos geom_xmat site_xpos site_xmat subtree_com cvel cdof
    actuator_force qfrc_actuator qfrc_bias qfrc_passive""".split()


@contextlib.contextmanager
def installed() -> Iterator[None]:
    mjx.install()
    try:
        yield
    finally:
        mjx.uninstall()


@contextlib.contextmanager
def loaded(name: str, engine: Callable[[], Any] = installed) -> Iterator[Any]:
    """The environment on the `engine` that stands for MJX meanwhile."""
    with engine():
        has_choice = "impl" in registry.get_default_config(name)
        yield registry.load(name, config_overrides={"impl": "jax"} if has_choice else None)


def keys(count: int) -> Array:
    return jax.random.split(jax.random.PRNGKey(0), count)


def actions(env: Any, *shape: int) -> Array:
    return ACTION_SIZE * jax.random.uniform(keys(1)[0], (*shape, env.action_size), minval=-1)


def runs(name: str) -> str:
    """50 steps of 32 worlds under Playground's wrappers, with its randomiser."""
    with loaded(name) as env:
        randomize = registry.get_domain_randomizer(name)
        env = wrapper.wrap_for_brax_training(
            env, randomization_fn=randomize and functools.partial(randomize, rng=keys(32))
        )
        state, step, flags = jax.jit(env.reset)(keys(32)), jax.jit(env.step), dict[str, Any]()
        for action in actions(env, 50, 32):
            # A reset's weak types would compile the step twice.
            state = step(jax.tree.map(np.asarray, state), action)
            flags = {x: np.maximum(flags.get(x, 0), now) for x, now in vars(state.data.status).items()}
    is_finite = all(np.isfinite(x).all() for x in jax.tree.leaves((state.obs, state.reward)))
    counts = {name: int(worlds.sum()) for name, worlds in flags.items() if worlds.any()}
    return f"finite {is_finite}, randomised {bool(randomize)}, flags {counts}"


def _microseconds(call: Callable[..., Any], *args: Any) -> float:
    times = []
    for _ in range(4):
        began = time.perf_counter()
        jax.block_until_ready(call(*args))
        times.append(time.perf_counter() - began)
    return min(times) / WORLDS * 1e6


def on_mjx(name: str) -> tuple[Any, Any]:
    """MJX's compiled `env.step`, in tiles on each core, which is its best layout. And a blank state for it."""
    with loaded(name, contextlib.nullcontext) as env:
        blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(jax.vmap(env.reset), keys(WORLDS)))
        blank = blank.replace(data=sj.replicate(theirs.make_data(env.mjx_model), WORLDS))

        def share(*worlds: Any) -> Any:
            tiles = jax.tree.map(lambda x: x.reshape(len(x) // TILE, TILE, *x.shape[1:]), worlds)
            return jax.lax.map(lambda tile: jax.vmap(env.step)(*tile), tiles)

        mesh, split = jax.sharding.Mesh(np.array(jax.devices()), ("worlds",)), jax.P("worlds")
        step = jax.jit(jax.shard_map(share, mesh=mesh, in_specs=split, out_specs=split, check_vma=False))
        start = jax.device_put((blank, actions(env, WORLDS)), jax.NamedSharding(mesh, split))
        return step.lower(*start).compile(), blank


def speed(name: str) -> str:
    """`env.step` after 20 random actions."""
    with loaded(name) as env:
        state, step, model = jax.jit(jax.vmap(env.reset))(keys(WORLDS)), jax.jit(jax.vmap(env.step)), env.mjx_model
        for action in actions(env, 20, WORLDS):
            state = step(jax.tree.map(np.asarray, state), action)
        state, native = jax.device_put(jax.tree.map(np.asarray, state)), model.native

        options = options_from_mujoco(env.mj_model)

        def repeated(step: Callable[..., Any]) -> Any:
            return jax.jit(
                jax.vmap(lambda x, *args: jax.lax.fori_loop(0, env.n_substeps, lambda _, x: step(x, *args), x))
            )

        def native_step(now: sj.State, ctrl: Array) -> sj.State:
            return sj.step(native, now, native.control().replace(ctrl=ctrl, mocap_q=now.mocap_q), env.sim_dt, options)

        ours = _microseconds(step, state, action)
        layer = _microseconds(repeated(lambda x: mjx.step(model, x)), state.data)
        bare = _microseconds(repeated(native_step), jax.jit(jax.vmap(lambda x: x.native))(state.data), state.data.ctrl)
    step, blank = on_mjx(name)
    inputs = {x: getattr(state.data, x) for x in ("qpos", "qvel", "ctrl", "mocap_pos", "mocap_quat")}
    start = blank.replace(data=blank.data.replace(qacc_warmstart=state.data.qacc, **inputs), info=state.info)
    start = jax.tree.map(lambda x, like: np.asarray(x, like.dtype), start, blank)
    peer = _microseconds(step, *jax.device_put((start, action), step.input_shardings[0]))
    return f"env.step {ours:.1f} µs, MJX {peer:.1f} ({peer / ours:.1f} times); substeps {layer:.1f}, native {bare:.1f}"


def _largest_difference(ours: dict[str, Any], peer: dict[str, Any]) -> str:
    errors = {x: np.abs(ours[x] - value).max(initial=0) / np.abs(value).max(initial=1) for x, value in peer.items()}
    worst = max(errors, key=errors.__getitem__)
    return f"{errors[worst]:.1e} in {worst}"


def fields(name: str) -> str:
    """The largest differences after `forward`, in units of 1 or of the field's size, after 10 random actions.

    MJX stops its solver early, so accelerations and forces are compared with MuJoCo C's converged solution.
    """
    with loaded(name) as env:
        state, step, m = jax.jit(env.reset)(keys(1)[0]), jax.jit(env.step), copy.copy(env.mj_model)
        for action in actions(env, 10):
            state = step(jax.tree.map(np.asarray, state), action)
        inputs = {x: getattr(state.data, x) for x in INPUTS}
        early = np.repeat(m.sensor_needstage < 3, m.sensor_dim)

        def read(data: Any) -> dict[str, Any]:
            return {x: getattr(data, x) for x in FIELDS} | {"sensordata": data.sensordata[early]}

        data = mjx.forward(env.mjx_model, state.data)
        ours = jax.jit(read)(data) | {"qacc": data.qacc, "late sensors": data.sensordata[~early]}
    with loaded(name, contextlib.nullcontext) as env:
        peer = jax.jit(lambda x: read(theirs.forward(env.mjx_model, theirs.make_data(env.mjx_model).replace(**x))))(
            inputs
        )
    m.opt.iterations, m.opt.ls_iterations, d = 100, 50, mujoco.MjData(m)
    for field, value in inputs.items():
        setattr(d, field, value)
    mujoco.mj_forward(m, d)
    solved = {"qacc": d.qacc, "late sensors": d.sensordata[~early]}
    return f"MJX {_largest_difference(ours, peer)}; MuJoCo C {_largest_difference(ours, solved)}, {d.ncon} contacts"


def gradient(name: str) -> str:
    """Of a 32-step return in 32 worlds, for the actions, and the median ratio to it of differences along it."""
    with loaded(name) as env:

        def total(start: Any, plan: Array) -> Array:
            def step(state: Any, action: Array) -> tuple[Any, Array]:
                after = env.step(state, action)
                return jax.tree.map(lambda x, y: x.astype(y.dtype), after, start), after.reward

            return jax.lax.scan(step, start, plan)[1].sum()

        starts, plans = jax.jit(jax.vmap(env.reset))(keys(32)), actions(env, 32, 32)
        starts = jax.tree.map(
            lambda x, y: x.astype(y.dtype), starts, jax.eval_shape(jax.vmap(env.step), starts, plans[:, 0])
        )
        both = jax.jit(jax.vmap(jax.value_and_grad(total, 1)))
        slopes = np.asarray(both(starts, plans)[1])
        length = np.linalg.norm(slopes, axis=(1, 2))
        way, ratios = slopes / np.maximum(length, 1e-30)[:, None, None], []
        for size in (1e-4, 1e-1):
            measured = (both(starts, plans + size * way)[0] - both(starts, plans - size * way)[0]) / (2 * size)
            ratios.append(f"{np.median(measured / np.maximum(length, 1e-30)):.3f} at {size}")
    return f"finite {np.isfinite(slopes).all()}, norm {np.median(length):.2g}; differences are {', '.join(ratios)}"


def policy(name: str) -> str:
    """The mean return of Playground's pretrained policy in up to 250 actions, with its standard error."""
    import onnxruntime

    if name not in POLICIES:
        return "has none"
    network, returns = onnxruntime.InferenceSession(data_file(f"playground/{POLICIES[name]}_policy.onnx")), []
    for engine in (installed, on_mujoco_c):
        with loaded(name, engine) as env:
            state, step = jax.jit(jax.vmap(env.reset))(keys(EPISODES)), jax.jit(jax.vmap(env.step))
            alive, total = np.ones(EPISODES), np.zeros(EPISODES)
            for _ in range(250):
                state = jax.tree.map(np.asarray, state)
                action = np.concatenate([network.run(None, {"obs": x[None]})[0] for x in state.obs["state"]])
                state = step(state, action)
                total, alive = total + np.where(alive, state.reward, 0), alive * (1 - np.asarray(state.done))
            returns.append(f"{total.mean():.2f} ± {total.std() / EPISODES**0.5:.2f} ({np.sum(1 - alive):.0f} fail)")
    return "ours {}, MuJoCo C {}".format(*returns)


def learning(name: str) -> str:
    """The samples until a trial reaches the goal, from three seeds, and the best mean reward of those that do not."""
    if name not in GOALS:
        return "has no goal"
    found = []
    with loaded(name) as env:
        for method, budget, every in LEARNERS:
            trainer, goal = rl.Trainer(PlaygroundEnv(env), method), GOALS[name] * trial.STEPS
            for seed in range(SEEDS):
                until = functools.partial(lambda goal, x: x.returns.mean() >= goal, goal)
                samples, seconds, returns = trainer.train(budget, seed, every=every, until=until, progress=False)[1].T
                missed = f" (only {returns.max() / trial.STEPS:.2f})" * int(returns[-1] < goal)
                found.append(f"{type(method).__name__} {samples[-1] / 1e3:.0f}k in {seconds[-1]:.0f} s{missed}")
    return ", ".join(found)


CHECKS = {check.__name__: check for check in (runs, fields, speed, gradient, policy, learning)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=registry.ALL_ENVS)
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    arguments = parser.parse_args()
    sj.use_all_cores()
    for name in arguments.envs:
        for check in arguments.checks:
            try:
                result = CHECKS[check](name)
            except Exception as error:  # one scene that does not load must not end the others
                result = f"{type(error).__name__}: {str(error)[:200]!r}"
            print(f"{name}, {check}: {result}", flush=True)
        jax.clear_caches()


if __name__ == "__main__":
    main()
