"""Step a batch of ants, then improve one control sequence by gradient descent through contact."""

import argparse
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
from matplotlib.figure import Figure
from tqdm import trange

import steel_jax as sj
from steel_jax.adapters import example_path, load_model

DT, SUBSTEPS, STEPS = 1 / 240, 8, 30


def walk(model: sj.Model, start: sj.State, actions: jax.Array) -> tuple[sj.State, jax.Array]:
    """The last state, and the torso's position after each action."""
    control = model.control().replace(ctrl=actions)
    return sj.rollout(model, start, control, DT, substeps=SUBSTEPS, record=lambda state: state.joint_q[:3])


def throughput(model: sj.Model, worlds: int) -> None:
    actions = jax.random.uniform(jax.random.key(0), (worlds, STEPS, model.topology.actuator_count), minval=-1)
    print(f"Compiling for {worlds} ants on {jax.device_count()} {jax.default_backend()} devices ...")
    simulate = jax.jit(sj.vmap_worlds(walk, (None, None, 0))).lower(model, model.state(), actions).compile()
    began = time.perf_counter()
    last, _ = jax.block_until_ready(simulate(model, model.state(), actions))
    print(f"{worlds * STEPS * SUBSTEPS / (time.perf_counter() - began):,.0f} world-steps per second")
    sj.check(last)


def learn(model: sj.Model, updates: int, path: Path) -> None:
    start, optimizer = model.state(), optax.adam(optax.cosine_decay_schedule(0.02, updates))

    def loss(actions: jax.Array) -> tuple[jax.Array, jax.Array]:
        _, torso = walk(model, start, actions)
        return -torso[-1, 0] + jnp.mean(actions**2), torso

    @jax.jit
    def update(actions: jax.Array, moments: optax.OptState) -> tuple[jax.Array, optax.OptState, jax.Array]:
        slope, torso = jax.grad(loss, has_aux=True)(actions)
        # Impacts make a few gradients huge; their direction is still of use.
        change, moments = optimizer.update(slope / (optax.tree.norm(slope) + 1e-9), moments)
        return actions + change, moments, torso

    actions = 0.02 * jax.random.normal(jax.random.key(1), (STEPS, model.topology.actuator_count))
    moments, paths = optimizer.init(actions), []
    print("Compiling the gradient ...")
    for _ in (bar := trange(updates, desc="gradient descent")):
        actions, moments, torso = update(actions, moments)
        paths.append(torso)
        bar.set_postfix_str(f"{torso[-1, 0]:.2f} m")
    distances = jnp.stack(paths)[:, -1, 0]
    print(f"In one second the ant went {distances[0]:.2f} m at first, and {distances.max():.2f} m at best")

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(distances)
    left.set(xlabel="update", ylabel="distance in 1 s [m]", title="Gradient descent through contact")
    for label, torso in (("first", paths[0]), ("best", paths[int(distances.argmax())])):
        right.plot(torso[:, 0], torso[:, 2], ".-", label=label)
    right.set(xlabel="x [m]", ylabel="z [m]", title="The torso's path")
    right.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"Wrote {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=1024)
    parser.add_argument("--updates", type=int, default=200)
    parser.add_argument("--plot", type=Path, default=Path("out/demo.png"))
    arguments = parser.parse_args()
    model = load_model(example_path("nv_ant.xml"), ground=True, self_collisions=False)
    throughput(model, arguments.worlds)
    learn(model, arguments.updates, arguments.plot)


if __name__ == "__main__":
    main()
