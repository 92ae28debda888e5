"""What users call besides `step`, each beside a plain step, on a robot that the other benchmarks do not have."""

import argparse
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import newton
import numpy as np
import torch
import warp as wp

import steel_jax as sj
from benchmarks import scenes, twins
from steel_jax import envs
from steel_jax.adapters import SolverSteelJax, example_path, load_model
from steel_jax.adapters.newton.files import newton_builder
from steel_jax.envs.gym import GymVectorEnv
from steel_jax.envs.tasks.quadruped import Quadruped
from steel_jax.torch_bridge import to_torch

Calls = Iterator[tuple[str, Callable[[], Any]]]
"""Each with its name."""
URDF = example_path("quadruped.urdf")
SCAN = np.stack(np.meshgrid(np.linspace(-0.8, 0.8, 17), np.linspace(-0.5, 0.5, 11), [1.0]), -1).reshape(-1, 3)
DOWN = np.array([0, 0, -1.0])
HEIGHTS = np.random.default_rng(0).uniform(size=(61, 61)).astype(np.float32)


def randomize(model: sj.Model, key: jax.Array) -> dict[str, jax.Array]:
    mass, friction = jax.random.uniform(key, (2,), minval=0.8, maxval=1.2)
    scaled = model.scale_bodies(mass=mass)
    return {
        "body_mass": scaled.body_mass,
        "body_inertia": scaled.body_inertia,
        "shape_material_mu": friction * model.shape_material_mu,
    }


def over(function: Callable[[sj.State], Any], states: sj.State) -> Callable[[], Any]:
    """One world runs without `vmap`, as a user would call it."""
    if len(states.joint_q) == 1:
        return functools.partial(jax.jit(function), jax.tree.map(lambda x: x[0], states))
    return functools.partial(jax.jit(sj.vmap_worlds(function)), states)


def stepper(task: Quadruped) -> Callable[[sj.State], sj.State]:
    return lambda state: sj.step(task.model, state, task.model.control(), task.dt, task.options)


def standing(task: Quadruped, worlds: int) -> sj.State:
    states = jax.jit(jax.vmap(functools.partial(task.start, task.model)))(jax.random.split(jax.random.key(0), worlds))
    advance = jax.jit(sj.vmap_worlds(stepper(task)))
    return functools.reduce(lambda states, _: advance(states), range(40), states)


def steps(task: Quadruped, states: sj.State) -> Calls:
    model, rest = task.model, (task.model.control(), task.dt, task.options)
    yield "observe", over(lambda state: sj.observe(model, state, *rest), states)
    yield "forward_kinematics", over(lambda state: sj.forward_kinematics(model, state), states)
    yield "linearize", over(lambda state: sj.linearize(model, state, *rest), states)
    if len(states.joint_q) == 1:
        twin = twins.spec_of(model.replace(extras=None)).compile()
        data, size = mujoco.MjData(twin), 2 * twin.nv
        data.qpos = twins.to_qpos(model, twin, np.asarray(states.joint_q))[0]
        a = np.zeros((size, size))
        yield "MuJoCo's mjd_transitionFD, A only", lambda: mujoco.mjd_transitionFD(twin, data, 1e-6, 0, a, *[None] * 3)


def rays(task: Quadruped, states: sj.State) -> Calls:
    def scan(model: sj.Model, shapes: Any = None) -> Callable[[], Any]:
        def cast(state: sj.State) -> jax.Array:
            state = model.state().replace(joint_q=state.joint_q)
            return sj.raycast(model, state, state.joint_q[:3] + SCAN, DOWN, 5.0, shapes=shapes).distance

        return over(cast, states)

    field = newton.Heightfield(HEIGHTS, 61, 61, hx=3.0, hy=3.0, min_z=0.0, max_z=0.04)
    yield "raycast, 187 rays at a plane", scan(task.model)
    yield "raycast, at a height field", scan(load_model(URDF, ground=field, floating=True, self_collisions=False))
    yield "raycast, at the robot too", scan(task.model, np.unique(task.model.topology.shape_pairs).tolist())
    if len(states.joint_q) == 1:
        spec = mujoco.MjSpec()
        spec.add_hfield(name="bumps", nrow=61, ncol=61, size=(3, 3, 0.04, 0.1), userdata=HEIGHTS.ravel())
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_HFIELD, hfieldname="bumps")
        twin = spec.compile()
        data = mujoco.MjData(twin)
        mujoco.mj_forward(twin, data)
        yield (
            "MuJoCo's mj_ray from Python, at the field",
            lambda: [mujoco.mj_ray(twin, data, origin, DOWN, None, 1, -1, None) for origin in SCAN],
        )


def environments(task: Quadruped, states: sj.State) -> Calls:
    worlds = len(states.joint_q)
    actions, keys = np.zeros((worlds, task.action_size), np.float32), jax.random.split(jax.random.key(0), worlds)
    for name, env in {"": envs.Env(task), ", randomised": envs.Env(task, randomize=randomize)}.items():
        start = jax.jit(jax.vmap(env.reset))(keys).replace(data=states)
        advance = jax.jit(sj.vmap_worlds(env.step))
        yield f"Env.step, {task.substeps} substeps{name}", functools.partial(advance, start, jnp.asarray(actions))
    gym = GymVectorEnv(env, worlds)

    def in_gym() -> Any:
        gym.state = start
        return gym.step(actions)

    yield "GymVectorEnv.step of that", in_gym
    bridged, tensor = to_torch(sj.vmap_worlds(env.step)), torch.from_numpy(actions)
    yield "to_torch of that", functools.partial(bridged, to_torch(lambda x: x)(start), tensor)


def solvers(task: Quadruped, states: sj.State) -> Calls:
    builder = newton_builder(URDF, floating=True, self_collisions=False)
    builder.add_ground_plane()
    model = scenes.replicated(builder, task.model)(len(states.joint_q))
    before, after, control, pipeline = model.state(), model.state(), model.control(), newton.CollisionPipeline(model)
    before.joint_q.assign(np.ravel(states.joint_q))
    newton.eval_fk(model, before.joint_q, before.joint_qd, before)
    contacts = pipeline.contacts()
    pipeline.collide(before, contacts)
    for kind in (SolverSteelJax, newton.solvers.SolverSteel):
        yield f"{kind.__name__}.step", functools.partial(kind(model).step, before, after, control, contacts, task.dt)


GROUPS = {group.__name__: group for group in (steps, rays, environments, solvers)}


def timed(call: Callable[[], Any]) -> tuple[float, float]:
    """Processor seconds, over all threads: of a call, and of the first, which compiles."""

    def seconds(count: int) -> float:
        start = time.process_time()
        for _ in range(count):
            jax.block_until_ready(call())
        return (time.process_time() - start) / count

    first, second = seconds(1), seconds(1)
    count = max(int(0.05 / second), 1)
    return second if second > 0.5 else min(seconds(count) for _ in range(4)), first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, nargs="+", default=[1, 1024])
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    arguments = parser.parse_args()
    wp.config.log_level = wp.LOG_WARNING
    task = Quadruped()
    print("| Call | Worlds | Processor µs per world | In steps | First call, s |\n|---|---|---|---|---|")
    for worlds in arguments.worlds:
        start, states = time.process_time(), standing(task, worlds)
        plain = timed(over(stepper(task), states))[0]
        print(f"| step | {worlds:,} | {1e6 * plain / worlds:,.1f} | 1 | {time.process_time() - start:.1f} |")
        for group in arguments.groups:
            for name, call in GROUPS[group](task, states):
                each, first = timed(call)
                figures = f"{1e6 * each / worlds:,.1f} | {each / plain:.2f} | {first:.1f}"
                print(f"| {name} | {worlds:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
