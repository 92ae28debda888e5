"""The time per sample of the joystick task with our PPO, on our step and on MJX's."""

import argparse
import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from mujoco import mjx

import steel_jax as sj
from benchmarks.engines.mjx import cheapest
from steel_jax import adapters, envs, rl
from steel_jax.math.rotations import conjugate, rotate

UPDATES = 3
"""Between two trials. The first interval compiles, and the second is timed."""


def mjx_simulator(task: envs.Joystick, tile: int | None) -> Any:
    """MJX at its cheapest: one iteration, sliding friction alone, one model for all worlds, and no contact forces."""
    spec = adapters.model_to_mujoco(task.model)
    spec.option.timestep, spec.option.integrator = task.dt, mujoco.mjtIntegrator.mjINT_EULER
    spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_PYRAMIDAL, 1
    for pair in spec.pairs:
        pair.condim = 3
    model, blank = cheapest(spec.compile())

    def step(q: Array, qd: Array, ctrl: Array, body_f: Array) -> tuple[Array, Array]:
        def drift(turn: Array, spin: Array) -> Array:
            return jnp.cross(spin, rotate(turn, task.model.body_com[0]))

        qvel = jnp.r_[qd[:3] - drift(q[3:7], qd[3:6]), rotate(conjugate(q[3:7]), qd[3:6]), qd[6:]]
        inputs = {"qpos": q.at[3:7].set(jnp.roll(q[3:7], 1)), "xfrc_applied": blank.xfrc_applied.at[1:].set(body_f)}
        data = mjx.step(model, blank.replace(qvel=qvel, ctrl=ctrl, **inputs))
        turn = jnp.roll(data.qpos[3:7], -1)
        spin = rotate(turn, data.qvel[3:6])
        return data.qpos.at[3:7].set(turn), jnp.r_[data.qvel[:3] + drift(turn, spin), spin, data.qvel[6:]]

    batched: Any = step
    if tile:
        batched, mesh = jax.custom_batching.custom_vmap(step), jax.sharding.Mesh(np.array(jax.devices()), ("worlds",))

        @batched.def_vmap
        def in_tiles(size: int, is_batched: list[bool], *given: Array) -> Any:
            args = [x if has_axis else sj.replicate(x, size) for x, has_axis in zip(given, is_batched)]
            share = functools.partial(jax.lax.map, lambda x: step(*x), batch_size=min(tile, size // mesh.size))
            split = jax.P("worlds")
            return jax.shard_map(share, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)(args), (True, True)

    def simulator(model: sj.Model, state: sj.State, control: sj.Control) -> sj.State:
        ctrl = task.model.joint_target_ke[6:] * control.joint_target_q[7:]
        q, qd = batched(state.joint_q, state.joint_qd, ctrl, control.body_f)
        return state.replace(joint_q=q, joint_qd=qd)

    return simulator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robot", type=Path)
    sj.use_all_cores()
    task = envs.Joystick(parser.parse_args().robot)
    simulators = {
        "steel_jax": None,
        "MJX, tiles of 32": mjx_simulator(task, 32),
        "MJX, vmap": mjx_simulator(task, None),
    }
    for name, simulator in simulators.items():
        trainer = rl.Trainer(envs.Env(task, simulator=simulator))
        batch = trainer.method.worlds * trainer.method.horizon
        _, curve = trainer.train(2 * UPDATES * batch, every=UPDATES, progress=False)
        samples, seconds, _ = curve[1] - curve[0]
        print(f"{name}: {1e6 * seconds / samples:.0f} µs per sample, return {curve[1, 2]:.0f}", flush=True)


if __name__ == "__main__":
    main()
