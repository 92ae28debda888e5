"""MJX at one solver iteration: its cheapest setting, and the one that it can differentiate in reverse."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjx

from benchmarks import twins
from benchmarks.cases import DT, Actions, Case, Outcome, Trial
from benchmarks.engines.ours import Rollout, compile_timed, differentiated, first_leaf

_compiled: dict[tuple[Any, ...], tuple[Any, float]] = {}


def cheapest(twin: Any) -> tuple[Any, Any]:
    """MJX's model for `twin`, whose solver settings are changed, and its blank data."""
    twin.opt.iterations, twin.opt.ls_iterations = 1, 4
    twin.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_EULERDAMP * bool(np.all(DT * twin.dof_damping < twin.dof_M0))
    # MJX pins its arrays to one device, and the batch is to be spread over all.
    return jax.tree.map(
        lambda x: jnp.asarray(np.asarray(x)), (mjx.put_model(twin, impl="jax"), mjx.make_data(twin, impl="jax"))
    )


def _rollout(case: Case, twin: Any) -> Rollout:
    model, blank = cheapest(twin)
    drive = twins.constant_force(case.model, twin)

    @jax.checkpoint
    def step(state: tuple[jax.Array, ...], action: Actions) -> tuple[tuple[jax.Array, ...], None]:
        # Carrying the whole Data is slower.
        inputs = dict(zip(("qpos", "qvel", "qacc_warmstart"), state))
        data = mjx.step(
            model, blank.replace(**inputs, ctrl=action.ctrl, qfrc_applied=action.joint_f[: twin.nv] + drive)
        )
        return (data.qpos, data.qvel, data.qacc_warmstart), None

    return lambda qpos, actions: jax.lax.scan(step, (qpos, blank.qvel, blank.qacc_warmstart), actions)[0][0]


def prepare(case: Case, worlds: int, steps: int, *, tile: int | None = None, gradient: bool = False) -> Trial:
    """Whole rollouts of `tile` worlds on each device in turn, which suits the cache. With no tile, plain `vmap`."""
    twin = mujoco.MjModel.from_binary_path(case.mujoco_file)
    size = min(tile * jax.device_count(), worlds) if tile else worlds
    inputs = twins.to_qpos(case.model, twin, case.start(worlds)).astype(np.float32), case.actions(worlds, steps)
    shares = [jax.tree.map(lambda x, at=at: x[at : at + size], inputs) for at in range(0, worlds, size)]
    key = case.name, size, steps, gradient, tile
    if key not in _compiled:
        rollout = _rollout(case, twin)
        batched = jax.vmap(differentiated(rollout) if gradient else rollout)
        if tile and size > 1:
            mesh, split = jax.sharding.Mesh(np.array(jax.devices()[:size]), ("worlds",)), jax.P("worlds")
            batched = jax.shard_map(batched, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
        _compiled[key] = compile_timed(batched, *shares[0])
    compiled, seconds = _compiled[key]
    shares = [jax.device_put(share, compiled.input_shardings[0]) for share in shares]

    def run() -> Outcome:
        results = [compiled(*share) for share in shares]
        return Outcome(np.concatenate([first_leaf(result) for result in results]))

    return Trial(run, compiled, seconds)
