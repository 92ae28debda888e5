"""How time, memory and compile time grow with bodies, robots, links, a terrain's size and spare contact slots."""

import argparse
import itertools
import os
import timeit
from pathlib import Path
from typing import Any

import newton
import numpy as np
import warp as wp

from benchmarks.cases import Case, saved_names
from benchmarks.engines import ours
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


def at_rest(template: Any) -> Case:
    model = model_from_newton(template.finalize(device="cpu"))
    return Case("", model, np.asarray(model.joint_q)[None], np.zeros(model.topology.dof_count), Path())


def with_capacity(case: Case, factor: int) -> Case:
    return case._replace(model=case.model.with_contact_capacity(factor * case.model.topology.contact_capacity))


def compare(cases: dict[str, Case], worlds: int = WORLDS, steps: int = STEPS) -> None:
    """Print a row for each case, with its growth over the one before. The rounds are interleaved."""
    trials = [ours.prepare(case, worlds, steps) for case in cases.values()]
    rounds = [[timeit.timeit(trial.run, number=1) for trial in trials] for _ in range(5)]
    before = None
    for label, trial, seconds in zip(cases, trials, np.median(rounds, 0)):
        sizes = trial.compiled.memory_analysis()
        memory = sizes.temp_size_in_bytes + sizes.argument_size_in_bytes + sizes.output_size_in_bytes
        costs = np.array([1e6 * seconds / steps, memory / 1e3]) / worlds
        growth = ["", ""] if before is None else [f" ({x:.2f} x)" for x in costs / before]
        print(f"| {label} | {costs[0]:,.1f}{growth[0]} | {costs[1]:,.0f}{growth[1]} | {trial.compile_seconds:.0f} |")
        before = costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="from python -m benchmarks.scenes")
    folder = parser.parse_args().folder
    wp.config.log_level = wp.LOG_WARNING
    os.environ["STEEL_JAX_CACHE"] = os.devnull  # so that compile times are those of a first run
    print("| | µs per world-step | kB per world | Compile [s] |\n|---|---|---|---|")
    for make, sizes in ((boxes, (8, 80, 800)), (humanoids, (1, 10)), (chain, (10, 100))):
        compare({f"{make.__name__}, {size}": at_rest(make(size)) for size in sizes})
    for kind in ("height field", "mesh"):
        compare({f"{kind}, {cells}² cells": at_rest(terrain(kind, cells)) for cells in (32, 512)})
    for name in sorted({"ant", "go2"}.intersection(saved_names(folder))):
        case = Case.load(folder, name)
        compare({f"{name}, {factor} x the capacity": with_capacity(case, factor) for factor in (1, 4)}, 1024, 16)


if __name__ == "__main__":
    main()
