"""Each engine's way of advancing a batch under given actions, at its fastest setting."""

import copy
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import mujoco.rollout
import newton
import numpy as np
import warp as wp
from mujoco import mjx

import steel_jax as sj
from benchmarks.scenes import DT, Scene
from steel_jax.dynamics.tree import tree_of
from steel_jax.record import Record

WARM_UP_ROLLOUTS = 2
"""Run before timing, so that the robots are on the ground."""


class Entry(NamedTuple):
    name: str
    run: Callable[[], Any]
    """One rollout from the same start. Returns something of each world to check for NaN."""
    compile_seconds: float | None = None
    memory: int | None = None
    """Bytes of arrays on one device."""


def _compiled(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    return jax.jit(function).lower(*args).compile(), time.perf_counter() - began


def _jax_entries(
    name: str,
    rollout: Callable[..., Any],
    spread: Callable[..., Any],
    state: Any,
    actions: np.ndarray,
    position: str,
    gradient: bool,
) -> list[Entry]:
    """`rollout(state, actions)` is for one world, and `spread` maps a function over the batch."""
    forward, seconds = _compiled(spread(rollout), state, actions)
    for _ in range(WARM_UP_ROLLOUTS):
        state = forward(state, actions)
    sizes = forward.memory_analysis()
    memory = sizes.temp_size_in_bytes + sizes.argument_size_in_bytes + sizes.output_size_in_bytes
    entries = [Entry(name, lambda: np.asarray(getattr(forward(state, actions), position)), seconds, memory)]
    if gradient:

        def loss(coordinates: jax.Array, actions: jax.Array, state: Any) -> jax.Array:
            return jnp.sum(getattr(rollout(state.replace(**{position: coordinates}), actions), position) ** 2)

        varied = (0, 1) if actions.size else (0,)
        backward, seconds = _compiled(
            spread(lambda state, actions: jax.value_and_grad(loss, varied)(getattr(state, position), actions, state)),
            state,
            actions,
        )
        entries.append(
            Entry(
                f"{name}, gradient",
                lambda: np.asarray(jax.block_until_ready(backward(state, actions))[1][0]),
                seconds,
            )
        )
    return entries


def steel_jax(scene: Scene, actions: np.ndarray, name: str, options: sj.Options, *, gradient: bool) -> list[Entry]:
    def rollout(state: sj.State, actions: jax.Array) -> sj.State:
        return sj.rollout(
            scene.model,
            state,
            scene.model.control().replace(ctrl=actions),
            DT,
            options,
            record=lambda _: None,
        )[0]

    return _jax_entries(
        name,
        rollout,
        sj.vmap_worlds,
        sj.replicate(scene.model.state(), len(actions)),
        actions,
        "joint_q",
        gradient,
    )


def mjx_entries(scene: Scene, actions: np.ndarray, tile: int, *, gradient: bool) -> list[Entry]:
    """MJX over all devices in tiles, at one solver iteration: its cheapest, and the one it can differentiate."""
    source = copy.copy(scene.mujoco_model)
    source.opt.iterations, source.opt.ls_iterations = 1, 4
    source.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_EULERDAMP * bool(np.all(source.dof_damping < 1))
    # MJX pins its arrays to one device, and the batch is to be spread over all.
    model, blank = jax.tree.map(
        lambda x: jnp.asarray(np.asarray(x)), (mjx.put_model(source, impl="jax"), mjx.make_data(source, impl="jax"))
    )

    def rollout(state: Coordinates, actions: jax.Array) -> Coordinates:
        @jax.checkpoint
        def step(state: Coordinates, ctrl: jax.Array) -> tuple[Coordinates, None]:
            data = mjx.step(
                model, blank.replace(qpos=state.qpos, qvel=state.qvel, qacc_warmstart=state.warm, ctrl=ctrl)
            )
            return Coordinates(data.qpos, data.qvel, data.qacc_warmstart), None

        return jax.lax.scan(step, state, actions)[0]

    def spread(function: Callable[..., Any]) -> Callable[..., Any]:
        def tiled(*args: Any) -> Any:
            devices = min(jax.device_count(), len(actions))
            shares = jax.tree.map(lambda x: x.reshape(devices, len(x) // devices, *x.shape[1:]), args)
            results = sj.vmap_worlds(lambda share: jax.lax.map(lambda world: function(*world), share, batch_size=tile))(
                shares
            )
            return jax.tree.map(lambda x: x.reshape(len(actions), *x.shape[2:]), results)

        return tiled

    start = Coordinates(jnp.asarray(scene.qpos, jnp.float32), blank.qvel, blank.qacc_warmstart)
    return _jax_entries(
        f"MJX, tiles of {tile}", rollout, spread, sj.replicate(start, len(actions)), actions, "qpos", gradient
    )


class Coordinates(Record):
    """All that MJX needs from step to step. Carrying its whole Data is slower."""

    qpos: jax.Array
    qvel: jax.Array
    warm: jax.Array


def mujoco_c(scene: Scene, actions: np.ndarray) -> Entry:
    model, threads = scene.mujoco_model, jax.device_count("cpu")
    pool, data = mujoco.rollout.Rollout(nthread=threads), [mujoco.MjData(model) for _ in range(threads)]
    state = np.tile(np.r_[0.0, scene.qpos, np.zeros(model.nv)], (len(actions), 1))

    def run() -> np.ndarray:
        return pool.rollout(model, data, state, actions.astype(float))[0][:, -1]

    for _ in range(WARM_UP_ROLLOUTS):
        state = run()
    return Entry("MuJoCo C", run)


def solver_steel(scene: Scene, actions: np.ndarray) -> Entry:
    """With its pipeline, as a captured graph. Warp runs CPU kernels on one thread."""
    model, topology = scene.newton_model(len(actions)), scene.model.topology
    # Steel keeps rows for every contact within the gap, which is three or four times those that touch.
    pipeline, rows = newton.CollisionPipeline(model), 12 * topology.contact_capacity + 2 * topology.dof_count
    tree = tree_of(topology)
    solver = newton.solvers.SolverSteel(
        model,
        enable_joint_limits=True,
        articulation_constraint_max=rows + 3 * len(topology.shape_pairs) if len(tree.dofs) else None,
        free_body_constraint_max=rows if len(tree.lone_bodies) else 32,
    )
    contacts, control, states, start = (
        pipeline.contacts(),
        model.control(),
        (model.state(), model.state()),
        model.state(),
    )
    newton.eval_fk(model, start.joint_q, start.joint_qd, start)
    torques = np.zeros((actions.shape[1], len(actions), topology.dof_count), np.float32)
    torques[..., topology.actuator_dof] = actions.swapaxes(0, 1) * np.asarray(scene.model.actuator_gear)

    def two_steps() -> None:
        for before, after in (states, states[::-1]):
            pipeline.collide(before, contacts)
            solver.step(before, after, control, contacts, DT)

    two_steps()
    with wp.ScopedCapture(device="cpu") as capture:
        two_steps()

    def run() -> np.ndarray:
        states[0].assign(start)
        solver.reset(states[0])
        for torque in torques[::2]:
            control.joint_f.assign(torque.ravel())
            wp.capture_launch(capture.graph)
        return states[0].joint_q.numpy().reshape(len(actions), -1)

    for _ in range(WARM_UP_ROLLOUTS):
        run()
        start.assign(states[0])
    return Entry("SolverSteel" + (", out of rows" if solver.constraint_overflow.numpy().any() else ""), run)
