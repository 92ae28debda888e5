"""Search random passive scenes for wrong results that raise no flag: energy gain, penetration and gradients."""

import argparse
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

import steel_jax as sj
from benchmarks.cases import DT
from benchmarks.mechanics import mechanics
from steel_jax.adapters import model_from_mujoco
from steel_jax.adapters.mjcf.coordinates import to_qpos
from steel_jax.data.tree import tree_of
from steel_jax.dynamics.effort import UNBOUNDED

STEPS, GRADIENT_STEPS = 480, 12
MOST_GAIN = 0.02
"""Of the energy that a scene starts with, above its lowest pose."""
DEEPEST = 0.012
"""[m], at a size of 1. Most of such a depth comes of a link that turns fast within a step."""
GRADIENT_ERROR = 1e-3


def _numbers(values: Any) -> str:
    return " ".join(f"{x:.4f}" for x in np.ravel(values))


def _geom(rng: np.random.Generator, place: Any = (0, 0, 0)) -> str:
    kind = rng.choice(["sphere", "capsule", "box", "cylinder", "ellipsoid"], p=[0.2, 0.3, 0.3, 0.1, 0.1])
    size, turn = _numbers(rng.uniform(0.03, 0.11, 3)), _numbers(rng.normal(size=4))
    return f'<geom type="{kind}" size="{size}" pos="{_numbers(place)}" quat="{turn}"/>'


def _chain(rng: np.random.Generator, links: int) -> str:
    if not links:
        return ""
    kind, reach = rng.choice(["hinge", "ball", "slide"], p=[0.7, 0.2, 0.1]), rng.normal(size=3)
    reach *= 0.17 / np.linalg.norm(reach)
    ends = {"hinge": "-1 1.3", "ball": "0 1.1", "slide": "-.05 .08"}[kind]
    limit = f'range="{ends}"' if kind == "slide" or rng.random() < 0.5 else ""
    joint = f'<joint type="{kind}" axis="{_numbers(rng.normal(size=3))}" {limit}/>'
    return f'<body pos="{_numbers(reach)}">{joint}{_geom(rng, reach)}{_chain(rng, links - 1)}</body>'


def _with_joint_rows(spec: Any, rng: np.random.Generator) -> None:
    """Dry friction, dampers with a force limit, and couplings, on some hinges. None of them gives energy."""
    hinges = [joint for joint in spec.joints if joint.type == mujoco.mjtJoint.mjJNT_HINGE]
    for number, joint in enumerate(hinges):
        joint.name, joint.frictionloss = str(number), (rng.random() < 0.4) * 10 ** rng.uniform(-2, 1)
        if rng.random() < 0.4:
            damper = spec.add_actuator(trntype=mujoco.mjtTrn.mjTRN_JOINT, target=joint.name)
            damper.set_to_velocity(10 ** rng.uniform(-1, 2))
            damper.forcerange = np.array([-1, 1]) * 10 ** rng.uniform(-1, 1)
    if len(hinges) > 1 and rng.random() < 0.4:
        ratio = np.eye(mujoco.mjNEQDATA)[1] * rng.uniform(-1, 1)
        spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1="0", name2="1", data=ratio)


def _with_seams(spec: Any) -> None:
    """Four tiles that meet under the bodies, flush with the floor."""
    for x, y in itertools.product((-0.5, 0.5), repeat=2):
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=(0.5, 0.5, 0.05), pos=(x, y, -0.05))


def resized(model: sj.Model, size: float) -> tuple[sj.Model, np.ndarray]:
    """A model of primitives with `size` times its lengths and gravity, which moves alike; its coordinates' units."""
    topology, is_linear = model.topology, tree_of(model.topology).dof_is_linear
    units = np.ones(topology.coord_count, np.float32)
    units[topology.dof_coord[is_linear]] = size
    length, pose = np.where(is_linear, size, 1).astype(np.float32), np.array([size] * 3 + [1] * 4, np.float32)
    factors = {
        **dict.fromkeys(("gravity", "body_com", "shape_scale"), size),
        **dict.fromkeys(("joint_X_p", "joint_X_c", "shape_transform"), pose),
        **dict.fromkeys(("joint_qd", "joint_limit_lower", "joint_limit_upper"), length),
        **dict.fromkeys(("body_inertia", "joint_friction", "actuator_bias", "actuator_forcerange"), size**5),
        "body_mass": size**3,
        "joint_q": units,
    }
    changed = {name: (np.asarray(getattr(model, name)), factor) for name, factor in factors.items()}
    return model.replace(**{x: jnp.where(np.abs(y) < UNBOUNDED, y * f, y) for x, (y, f) in changed.items()}), units


def random_scene(rng: np.random.Generator) -> str:
    """Up to three loose shapes, floating chains and hanging chains, above each other over a floor."""
    bodies = []
    for level in range(rng.integers(1, 4)):
        kind, place = rng.choice(["loose", "floating", "hanging"], p=[0.5, 0.35, 0.15]), rng.normal(0, 0.03, 3)
        root = "" if kind == "hanging" else "<freejoint/>" + _geom(rng)
        chain = _chain(rng, 0 if kind == "loose" else int(rng.integers(1, 4)))
        bodies.append(f'<body pos="{_numbers(np.add(place, (0, 0, 0.5 + 0.45 * level)))}">{root}{chain}</body>')
    floor = '<geom type="plane" size="0 0 1"/>'
    return f'<mujoco><compiler angle="radian"/><worldbody>{floor}{"".join(bodies)}</worldbody></mujoco>'


class World(NamedTuple):
    density: Any
    """[body]: a factor."""
    friction: Any
    restitution: Any
    velocity: Any

    @classmethod
    def random(cls, rng: np.random.Generator, model: sj.Model, count: int) -> "World":
        topology, shapes = model.topology, (count, model.topology.shape_count)
        offset = np.arange(topology.dof_count) - topology.joint_qd_start[topology.dof_joint]
        speed = np.where(offset < topology.joint_dof_dim[topology.dof_joint, 0], 1.0, 6.0)
        return cls(
            10 ** rng.uniform(-0.75, 0.75, (count, topology.body_count)),
            rng.uniform(0, 1.5, (count, 1)) * rng.uniform(0.5, 1, shapes),
            (rng.random((count, 1)) < 0.4) * rng.uniform(0.3, 1, shapes),
            rng.random((count, 1)) * speed * rng.normal(size=(count, topology.dof_count)),
        )

    def model(self, model: sj.Model) -> sj.Model:
        return model.replace(
            body_mass=self.density * model.body_mass,
            body_inertia=self.density[:, None, None] * model.body_inertia,
            shape_material_mu=self.friction,
            shape_material_restitution=self.restitution,
            joint_qd=self.velocity,
        )


def _depths(source: Any, joint_q: np.ndarray) -> Iterator[float]:
    """By MuJoCo's collision."""
    data = mujoco.MjData(source)
    for q in joint_q:
        data.qpos = to_qpos(source, q)
        mujoco.mj_kinematics(source, data)
        mujoco.mj_collision(source, data)
        yield -data.contact.dist.min(initial=0)


def _gradient_errors(
    model: sj.Model, worlds: World, starts: sj.State, units: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """[world]: along a random direction, against float64 differences. 0 where a switch lies between those."""
    with jax.enable_x64():
        model = model.astype(float)
        worlds, starts = jax.tree.map(
            lambda x: np.asarray(x, float), (worlds._replace(velocity=starts.joint_qd), starts)
        )
        direction = jax.tree.map(lambda x: x * rng.normal(size=x.shape), worlds)
        weights = rng.normal(size=model.topology.coord_count) / units

        @jax.jit
        @jax.vmap
        @jax.value_and_grad
        def loss(shift: jax.Array, world: World, direction: World, start: sj.State) -> jax.Array:
            varied = jax.tree.map(lambda x, change: x + shift * change, world, direction).model(model)
            start = start.replace(joint_qd=varied.joint_qd)
            return (
                jnp.asarray(weights) @ sj.rollout(varied, start, model.control(), DT, steps=GRADIENT_STEPS)[0].joint_q
            )

        found = [loss(np.full(len(worlds.density), h, float), worlds, direction, starts) for h in (-1e-7, 0, 1e-7)]
        (low, _), (middle, slope), (high, _) = jax.tree.map(np.asarray, found)
    scale = np.abs(slope) + 1e-3
    smooth = np.abs(high - 2 * middle + low) / 1e-7 < GRADIENT_ERROR * scale
    return np.where(np.isfinite(slope), smooth * np.abs((high - low) / 2e-7 - slope) / scale, np.inf)


class Findings(NamedTuple):
    """[world], of those that start clear of each other."""

    flagged: np.ndarray
    gain: np.ndarray
    depth: np.ndarray
    gradient: np.ndarray

    def faults(self) -> np.ndarray:
        wrong = (self.gain > MOST_GAIN) | (self.depth > DEEPEST) | (self.gradient > GRADIENT_ERROR)
        return np.flatnonzero(wrong & ~self.flagged)


def clear_scene(rng: np.random.Generator, extras: np.random.Generator) -> tuple[Any, sj.Model]:
    """A random scene that starts with no overlap. `extras` draws its joint rows and seams."""
    while True:
        spec = mujoco.MjSpec.from_string(random_scene(rng))
        _with_joint_rows(spec, extras)
        if extras.random() < 0.4:
            _with_seams(spec)
        source = spec.compile()
        mujoco.mj_forward(source, data := mujoco.MjData(source))
        if not data.ncon:
            return source, model_from_mujoco(source)


def search(seed: int, count: int, *, gradients: bool = True) -> Findings:
    rng, extras = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    (source, model), size = clear_scene(rng, extras), float(extras.choice([1e-3, 1, 1, 100]))
    worlds, (model, units) = World.random(rng, model, count), resized(model, size)
    worlds = worlds._replace(velocity=worlds.velocity * np.where(tree_of(model.topology).dof_is_linear, size, 1))

    def motion(world: World) -> tuple[sj.State, jax.Array]:
        varied = world.model(model)
        _, states = sj.rollout(varied, varied.state(), model.control(), DT, steps=STEPS)
        found = jax.vmap(lambda state: mechanics(varied, state))(states)
        energy = found.energy(varied, DT)
        return states, jnp.max(energy - jax.lax.cummin(energy)) / (energy[0] - found.potential.min())

    states, gain = jax.tree.map(np.asarray, jax.jit(jax.vmap(motion))(worlds))
    flagged = np.asarray(sj.flagged(states))[:, -1]
    depth = [0.0 if bad else max(_depths(source, q[::2] / units)) for bad, q in zip(flagged, states.joint_q)]
    moments = np.arange(count), rng.integers(STEPS // 8, STEPS, count)
    starts = jax.tree.map(lambda x: x[moments], states)
    errors = _gradient_errors(model, worlds, starts, units, rng) if gradients else np.zeros(count)
    return Findings(flagged, gain, np.array(depth), errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 20), metavar=("FIRST", "END"))
    parser.add_argument("--worlds", type=int, default=128)
    parser.add_argument("--no-gradients", action="store_true")
    arguments = parser.parse_args()
    print("| Seed | Flagged | Energy gain [%] | Depth [mm] | Gradient error | Faulty worlds |\n" + "|---" * 6 + "|")
    for seed in range(*arguments.seeds):
        found = search(seed, arguments.worlds, gradients=not arguments.no_gradients)
        gain, depth, error = (x[~found.flagged].max(initial=0) for x in found[1:])
        row = seed, found.flagged.sum(), f"{100 * gain:.2f}", f"{1e3 * depth:.1f}", f"{error:.0e}", found.faults()
        print(f"| {' | '.join(map(str, row))} |", flush=True)
        jax.clear_caches()


if __name__ == "__main__":
    main()
