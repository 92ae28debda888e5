"""How time, memory and compile time grow with boxes and with links, beside SolverSteel, and with a terrain's size."""

import argparse
import gc
import itertools
import os
import timeit
from pathlib import Path
from typing import Any

import jax
import newton
import numpy as np
import warp as wp

from benchmarks import scenes
from benchmarks.cases import Case
from benchmarks.engines import ours, steel
from steel_jax.adapters import example_path, model_from_newton

WORLDS, STEPS = 64, 24


def boxes(count: int) -> Any:
    """Towers of eight."""
    scene = newton.ModelBuilder()
    scene.add_ground_plane()
    for tower, level in np.ndindex(count // 8, 8):
        body = scene.add_body(xform=wp.transform((0.5 * tower, 0, 0.05 + 0.1002 * level), wp.quat_identity()))
        scene.add_shape_box(body, hx=0.05, hy=0.05, hz=0.05)
    return scene


def chain(count: int) -> Any:
    """Capsules on limited hinges, lying on the ground."""
    scene, along_x = newton.ModelBuilder(), wp.quat_rpy(0.0, np.pi / 2, 0.0)
    scene.add_ground_plane()
    links = [scene.add_link(xform=wp.transform((0.1 * i, 0, 0.02), wp.quat_identity())) for i in range(count)]
    for link in links:
        material = newton.ModelBuilder.ShapeConfig(collision_group=-2)
        scene.add_shape_capsule(
            link, xform=wp.transform((0, 0, 0), along_x), radius=0.02, half_height=0.03, cfg=material
        )
    scene.shape_collision_group[0] = 1
    ends = {
        f"{side}_xform": wp.transform((x, 0, 0), wp.quat_identity()) for side, x in (("parent", 0.05), ("child", -0.05))
    }
    joints = [scene.add_joint_free(links[0])]
    for i, (parent, child) in enumerate(itertools.pairwise(links)):
        axis = (0.0, 1.0, 0.0) if i % 2 else (0.0, 0.0, 1.0)
        joints.append(
            scene.add_joint_revolute(parent, child, axis=axis, limit_lower=-1, limit_upper=1, armature=1e-3, **ends)
        )
    scene.add_articulation(joints)
    return scene


def humanoids(count: int) -> Any:
    """In a row, lying on the ground. Each can touch the others, and not itself."""
    scene, robot = newton.ModelBuilder(), newton.ModelBuilder()
    robot.add_mjcf(str(example_path("nv_humanoid.xml")), ignore_names=["floor"], enable_self_collisions=False)
    scene.add_ground_plane()
    for i in range(count):
        robot.joint_q[:7] = [0, 1.5 * i, 0.15, 0, -(0.5**0.5), 0, 0.5**0.5]
        scene.add_builder(robot)
    return scene


def terrain(kind: str, cells: int) -> Any:
    """A box on a square of 10 cm cells."""
    scene, half = newton.ModelBuilder(), 0.05 * cells
    x, y = np.meshgrid(*[np.linspace(-half, half, cells + 1)] * 2)
    heights = 0.02 * np.sin(7 * x) * np.cos(5 * y)
    if kind == "height field":
        scene.add_shape_heightfield(heightfield=newton.Heightfield(heights, cells + 1, cells + 1, half, half))
    else:
        first = np.arange(x.size).reshape(x.shape)[:-1, :-1].reshape(-1, 1)
        triangles = first + np.array([0, 1, cells + 2, 0, cells + 2, cells + 1])
        vertices = np.stack([x, y, heights], -1).reshape(-1, 3)
        scene.add_shape_mesh(-1, mesh=newton.Mesh(vertices, triangles.ravel(), compute_inertia=False))
    scene.add_shape_box(scene.add_body(xform=wp.transform((0, 0, 0.07), wp.quat_identity())), hx=0.1, hy=0.1, hz=0.05)
    return scene


def _warp_bytes() -> int:
    gc.collect()
    return sum({x.ptr: x.capacity for x in gc.get_objects() if type(x) is wp.array and x.deleter}.values())


def row(template: Any, *, with_steel: bool = True) -> np.ndarray:
    """Our time, memory and compile time, then SolverSteel's time and memory."""
    model = model_from_newton(template.finalize(device="cpu"))
    case = Case("", model, np.asarray(model.joint_q)[None], np.zeros(model.topology.dof_count), Path())
    trials, before = [ours.prepare(case, WORLDS, STEPS)], _warp_bytes()
    trials += [steel.prepare(case, WORLDS, STEPS, build=scenes.replicated(template, model))] if with_steel else []
    held, sizes = _warp_bytes() - before, trials[0].compiled.memory_analysis()
    rounds = [[timeit.timeit(trial.run, number=1) for trial in trials] for _ in range(3)]
    micros = 1e6 * np.median(rounds, 0) / (WORLDS * STEPS)
    memory = sizes.temp_size_in_bytes + sizes.argument_size_in_bytes + sizes.output_size_in_bytes
    figures = [micros[0], memory / WORLDS / 1e3, trials[0].compile_seconds, micros[-1], held / WORLDS / 1e3]
    return np.array(figures[: 5 if with_steel else 3])


def show(labels: list[str], rows: list[np.ndarray]) -> None:
    for label, figures in zip(labels, rows):
        print(f"| {label} | {' | '.join(f'{x:,.0f}' for x in figures)} |")
    print(f"| growth | {' | '.join(f'{x:.1f}' for x in rows[1] / rows[0])} |", flush=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    wp.config.log_level = wp.LOG_WARNING
    os.environ["STEEL_JAX_CACHE"] = os.devnull  # so that compile times are those of a first run
    print(f"JAX {jax.__version__}, {WORLDS} worlds\n")
    print("| | µs per world-step | kB per world | compile [s] | Steel's µs | Steel's kB |\n|---|---|---|---|---|---|")
    for make, name, sizes in ((boxes, "boxes", (8, 80)), (chain, "links", (10, 100))):
        show([f"{size} {name}" for size in sizes], [row(make(size)) for size in sizes])
    for kind in ("height field", "mesh"):
        sizes = 32, 512
        show([f"{kind}, {n}² cells" for n in sizes], [row(terrain(kind, n), with_steel=False) for n in sizes])


if __name__ == "__main__":
    main()
