"""How good the gradients are: a bouncing ball and a tossed cube beside MJX, and a hopper against sampling."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from matplotlib.figure import Figure
from mujoco import mjx

import steel_jax as sj
from steel_jax.adapters import load_model
from steel_jax.envs.tasks.hopper import Hopper
from steel_jax.math import rotations

Flight = Callable[[jax.Array, jax.Array, float, int], jax.Array]
"""(pose with xyzw quaternion, velocity, dt, steps) -> the last position"""

FALLING = """<mujoco><default><geom friction="0.3" {solref}/></default><worldbody>
  <geom type="plane" size="0 0 1"/><body pos="0 0 1"><freejoint/><geom {geom}/></body></worldbody></mujoco>"""


def _load(xml: str, **keywords: Any) -> sj.Model:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "scene.xml").write_text(xml)
        return load_model(path, **keywords).astype(jnp.float64)


def ours(xml: str, restitution: float, options: sj.Options) -> Flight:
    model = _load(xml)
    model = model.replace(shape_material_restitution=jnp.full(2, restitution), body_angular_damping=jnp.zeros(1))

    def flight(q: jax.Array, qd: jax.Array, dt: float, steps: int) -> jax.Array:
        start = model.state().replace(joint_q=q, joint_qd=qd)
        return jax.lax.fori_loop(
            0, steps, lambda _, state: sj.step(model, state, model.control(), dt, options), start
        ).joint_q[:3]

    return flight


def theirs(xml: str) -> Flight:
    """MJX in forward mode, where it can run its solver to convergence."""
    source = mujoco.MjModel.from_xml_string(xml)
    model, blank = mjx.put_model(source, impl="jax"), mjx.make_data(source, impl="jax")

    def flight(q: jax.Array, qd: jax.Array, dt: float, steps: int) -> jax.Array:
        timed = model.replace(opt=model.opt.replace(timestep=jnp.asarray(dt)))

        def step(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            data = mjx.step(timed, blank.replace(qpos=state[0], qvel=state[1]))
            return data.qpos, data.qvel

        spin = rotations.rotate(rotations.conjugate(q[3:]), qd[3:])
        return jax.lax.fori_loop(0, steps, step, (jnp.r_[q[:3], jnp.roll(q[3:], 1)], jnp.r_[qd[:3], spin]))[0][:3]

    return flight


def bounce(path: Path) -> None:
    """A ball thrown down at 2 m/s with restitution 0.8: its height at 0.6 s against its start height."""
    xml, heights = (
        FALLING.format(solref='solref="-20000 -20"', geom='size="0.1"'),
        jnp.linspace(1.0, 1.06, 241),
    )

    def exact(q: jax.Array, qd: jax.Array, dt: float, steps: int) -> jax.Array:
        arrival = jnp.sqrt(qd[2] ** 2 + 2 * 9.81 * (q[2] - 0.1))
        rest = dt * steps - (arrival + qd[2]) / 9.81
        return jnp.full(3, 0.1 + 0.8 * arrival * rest - 4.905 * rest**2)

    flights = {
        "closed form": exact,
        "steel_jax": ours(xml, 0.8, sj.Options()),
        "Steel's rule": ours(xml, 0.8, sj.Options.steel()),
        "MJX, soft contact": theirs(xml),
    }
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name, flight in flights.items():

        def last(height: jax.Array, flight: Flight = flight) -> jax.Array:
            return flight(jnp.r_[0, 0, height, 0, 0, 0, 1], jnp.array([0, 0, -2.0, 0, 0, 0]), 1 / 240, 144)[2]

        value, slope = jax.jit(lambda last=last: jax.lax.map(lambda x: jax.jvp(last, (x,), (1.0,)), heights))()
        style: dict[str, Any] = {"color": "0.8", "linewidth": 5} if flight is exact else {"linewidth": 1.2}
        left.plot(heights, value, label=name, **style)
        right.plot(heights, slope, **style)
        print(f"bounce, {name}: slope from {slope.min():.3f} to {slope.max():.3f}")
    left.set(xlabel="start height [m]", ylabel="height at 0.6 s [m]", title="Loss")
    right.set(xlabel="start height [m]", title="Its gradient")
    figure.legend(loc="outside lower center", ncols=4)
    figure.savefig(path)


def toss() -> None:
    """d(x at 0.35 s) / d(start velocity) of a cube that lands on a corner, over 16 nearby tosses."""
    xml, rng = FALLING.format(solref="", geom='type="box" size="0.05 0.05 0.05"'), np.random.default_rng(0)
    turn = np.array([0.3, 0.2, 0.1, 0.9]) / np.linalg.norm([0.3, 0.2, 0.1, 0.9])
    poses = np.c_[np.zeros((16, 2)), rng.uniform(0.3, 0.31, 16), np.tile(turn, (16, 1))]
    velocity, rates = jnp.array([1.0, 0, 0, 2, 4, 1]), (120, 240, 480, 960, 1920, 15360)
    print(f"\n| steps per second | {' | '.join(map(str, rates[:-1]))} |\n|{'---|' * len(rates)}")
    flights = {
        "steel_jax": ours(xml, 0.4, sj.Options()),
        "Steel's rule": ours(xml, 0.4, sj.Options.steel()),
        "MJX": theirs(xml),
    }
    for name, flight in flights.items():
        slopes = jax.jit(jax.jacfwd(flight, 1))
        found = np.array(
            [[slopes(pose, velocity, 1 / rate, round(0.35 * rate))[0] for pose in poses] for rate in rates]
        )
        error = np.linalg.norm(found[:-1] - found[-1], axis=-1) / np.linalg.norm(found[-1], axis=-1)
        print(f"| {name} | {' | '.join(f'{x:.1%}' for x in np.median(error, 1))} |", flush=True)


def hopper() -> None:
    """The cosine between a mean gradient over 64 noisy starts and an estimate from 8,192 pairs of rollouts.

    It is the median of 32 such batches, since one world can turn a batch's mean.
    """
    model, rng, spread = (
        Hopper().model.astype(jnp.float32),
        np.random.default_rng(0),
        0.02,
    )
    horizons, time = np.array([8, 32, 128]), np.arange(128, dtype=np.float32) / 60
    basis = np.stack([1 + 0 * time, np.sin(4 * np.pi * time), np.cos(4 * np.pi * time)], 1)

    def returns(weights: jax.Array, noise: jax.Array) -> jax.Array:
        start, control = (
            sj.perturb(model, model.state(), noise),
            model.control().replace(ctrl=basis @ weights.reshape(3, 3)),
        )
        _, rewards = sj.rollout(
            model,
            start,
            control,
            1 / 240,
            substeps=4,
            record=lambda s: s.joint_qd[0] + s.joint_q[1] - s.joint_q[2] ** 2,
        )
        return jnp.cumsum(rewards)[horizons - 1] / horizons

    def normal(scale: float, *shape: int) -> np.ndarray:
        return rng.normal(0, scale, shape).astype(np.float32)

    weights, nudges, starts = normal(0.2, 9), normal(spread, 8192, 9), normal(0.01, 8192, 12)
    sample = jax.jit(sj.vmap_worlds(returns))
    change = np.asarray(sample(weights + nudges, starts) - sample(weights - nudges, starts))
    sampled, half = (np.linalg.lstsq(nudges[part], change[part])[0].T for part in (slice(None), slice(4096)))
    exact = np.asarray(jax.jit(sj.vmap_worlds(jax.jacrev(returns)))(weights + nudges[:2048], starts[:2048]))
    exact = exact.reshape(64, 32, *exact.shape[1:])
    lengths = np.linalg.norm(exact, axis=-1, keepdims=True)
    clipped = exact * np.minimum(1, np.median(lengths, 0) / lengths)
    print(f"\n| horizon | {' | '.join(map(str, horizons))} |\n|---|---|---|---|")
    for name, estimate in {
        "mean gradient": exact.mean(0),
        "each world cut to the median length": clipped.mean(0),
        "half of the samples": half,
    }.items():
        cosine = np.sum(estimate * sampled, -1) / np.linalg.norm(estimate, axis=-1) / np.linalg.norm(sampled, axis=-1)
        cosine = np.median(np.atleast_2d(cosine), 0)
        print(f"| {name} | {' | '.join(f'{x:.3f}' for x in cosine)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("out/bounce.png"))
    plot = parser.parse_args().plot
    plot.parent.mkdir(parents=True, exist_ok=True)
    jax.config.update("jax_enable_x64", True)
    bounce(plot)
    toss()
    hopper()


if __name__ == "__main__":
    main()
