"""Errors against closed forms at 240 steps a second, for steel_jax, MuJoCo C and SolverSteel."""

import itertools
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import newton
import numpy as np
import warp as wp

import steel_jax as sj
from benchmarks.cases import DT
from benchmarks.mechanics import Mechanics, mechanics
from steel_jax import adapters
from steel_jax.adapters.common import poses
from steel_jax.adapters.newton.files import newton_builder

G = 9.81
FLOOR = '<geom type="plane" size="0 0 1"/>'
GHOST = 'contype="0" conaffinity="0"'


class Run(NamedTuple):
    """[step + 1, ...], from the start."""

    q: np.ndarray
    qd: np.ndarray
    mechanics: Mechanics


class Scene(NamedTuple):
    bodies: str
    seconds: float
    errors: dict[str, Callable[[Run], float]]
    """Each name ends with its unit."""
    velocity: tuple[float, ...] = ()
    """The leading entries of `joint_qd`."""
    gravity: tuple[float, float, float] = (0.0, 0.0, -G)
    restitution: float = 0.0
    servo: tuple[float, float, float, float] | None = None
    """The stiffness, damping, effort limit and target on the only joint."""

    def xml(self) -> str:
        # An undamped contact, as stiff as the step allows, is MuJoCo's elastic one.
        solref = 'solref="-10000 0"' if self.restitution else ""
        servo = self.servo and '<position joint="j" kp="{}" kv="{}" forcerange="-{} {}"/>'.format(
            *self.servo[:3], self.servo[2]
        )
        return f"""<mujoco><compiler angle="radian"/>
          <option timestep="{DT}" gravity="{" ".join(map(str, self.gravity))}"/>
          <default><geom friction="0.5" {solref}/></default>
          <worldbody>{self.bodies}</worldbody><actuator>{servo or ""}</actuator></mujoco>"""


def _loose(height: float, geom: str, turn: str = "0 0 0") -> str:
    return f'<body pos="0 0 {height}" euler="{turn}"><freejoint/><geom {geom}/></body>'


def _cubes(*masses: float) -> str:
    cube = 'type="box" size=".05 .05 .05" mass="{}"'
    return FLOOR + "".join(_loose(0.05 + 0.1 * i, cube.format(mass)) for i, mass in enumerate(masses))


def _links(root: str, *turns: str) -> str:
    link = f'<joint axis="0 1 0"/><geom type="capsule" fromto="0 0 0 .25 0 0" size=".03" {GHOST}/>'
    chain = "".join(f'<body pos=".25 0 0" euler="{turn}">{link}' for turn in turns) + "</body>" * len(turns)
    return f'<body pos="0 0 1">{root}<geom type="box" size=".1 .07 .03" {GHOST}/>{chain}</body>'


def _percent(found: Any, right: float) -> float:
    return 100 * abs(float(found) / right - 1)


def _drift(values: Any) -> float:
    """[%]: the largest change from the start."""
    values = np.reshape(values, (len(values), -1))
    return float(100 * np.linalg.norm(values - values[0], axis=1).max() / np.linalg.norm(values[0]))


def _deepest_corner(run: Run) -> float:
    corners = 0.05 * np.array(list(itertools.product((-1, 1), repeat=3)))
    heights = run.q[:, None, 2] + poses.rotate(run.q[:, None], corners)[..., 2]
    return 1e3 * max(0.0, -float(heights.min()))


def _sag(cubes: int) -> Callable[[Run], float]:
    return lambda run: 1e3 * (0.1 * cubes - 0.05 - float(run.q[-240:, -5].min()))


SLOPE = 0.3
SCENES = [
    Scene(
        FLOOR + _loose(1.1, 'size=".1"'),
        10,
        {"Elastic ball from 1 m: its height after 10 s [%]": lambda run: _percent(run.q[-240:, 2].max() - 0.1, 1)},
        restitution=1.0,
    ),
    Scene(
        _links("<freejoint/>", "0 0 .2", ".9 0 .2", "0 0 .2"),
        2,
        {
            "Four links spun at 10 rad/s for 2 s: energy [%]": lambda run: _drift(run.mechanics.kinetic),
            "The same: momentum [%]": lambda run: _drift(run.mechanics.momentum),
            "The same: angular momentum [%]": lambda run: _drift(run.mechanics.angular_momentum),
        },
        velocity=(1, 0, 0, 4.8, 8, 3.6),
        gravity=(0, 0, 0),
    ),
    Scene(
        _loose(1, 'type="box" size=".1 .07 .03"'),
        10,
        {
            "Box spun at 25 rad/s for 10 s: energy [%]": lambda run: _drift(run.mechanics.kinetic),
            "The same: its angular momentum [%]": lambda run: _drift(run.mechanics.angular_momentum),
        },
        velocity=(0, 0, 0, 12, 20, 9),
        gravity=(0, 0, 0),
    ),
    Scene(
        _links("", "0 0 0", "0 0 0"),
        10,
        {"Double pendulum for 10 s: energy [%]": lambda run: _swing_error(run.mechanics)},
    ),
    Scene(
        FLOOR + _loose(0.02, 'type="box" size=".1 .08 .02"'),
        1,
        {"Box from 2 m/s: stopping distance [%]": lambda run: _percent(run.q[-1, 0], 2**2 / (2 * 0.5 * G))},
        velocity=(2,),
    ),
    Scene(
        FLOOR + _loose(0.1, 'size=".1"'),
        1,
        {"Ball down a slope: speed [%]": lambda run: _percent(run.qd[-1, 0], 5 / 7 * G * math.sin(SLOPE))},
        gravity=(G * math.sin(SLOPE), 0, -G * math.cos(SLOPE)),
    ),
    Scene(
        '<body><joint name="j"/><inertial pos="0 0 0" mass="1" diaginertia=".01 .01 .01"/></body>',
        0.1,
        {"Saturated servo: speed [%]": lambda run: _percent(run.qd[-1, 0], 10)},
        servo=(200, 10, 1, 10),
    ),
    Scene(_cubes(*[1] * 8), 3, {"Eight cubes: sag [mm]": _sag(8)}),
    Scene(_cubes(1, 100), 3, {"Cube on one of 1% its mass: sag [mm]": _sag(2)}),
    Scene(
        FLOOR + _loose(1, 'type="box" size=".05 .05 .05"', ".9 .3 .1"),
        2,
        {"Cube dropped 1 m on a corner: penetration [mm]": _deepest_corner},
    ),
]


def _swing_error(found: Mechanics) -> float:
    """[%] of the energy that the swing has, averaged over the last second."""
    energy = found.kinetic + found.potential
    return float(100 * abs(energy[-240:].mean() - energy[0]) / (energy[0] - found.potential.min()))


def _start(scene: Scene) -> tuple[Any, sj.Model, sj.State]:
    source = mujoco.MjModel.from_xml_string(scene.xml())
    model = adapters.model_from_mujoco(source)
    model = model.replace(shape_material_restitution=jnp.full_like(model.shape_material_mu, scene.restitution))
    qd = model.joint_qd.at[: len(scene.velocity)].set(jnp.array(scene.velocity))
    return source, model, model.state().replace(joint_qd=qd)


def _run(model: sj.Model, q: Any, qd: Any) -> Run:
    found = jax.jit(jax.vmap(lambda q, qd: mechanics(model, model.state().replace(joint_q=q, joint_qd=qd))))(q, qd)
    return Run(np.asarray(q), np.asarray(qd), jax.tree.map(np.asarray, found))


def ours(scene: Scene) -> list[Run]:
    _, model, start = _start(scene)
    control = model.control().replace(ctrl=jnp.array(scene.servo[3:] if scene.servo else [], float))
    last, states = sj.rollout(model, start, control, DT, steps=round(scene.seconds / DT))
    sj.check(last)
    return [_run(model, np.vstack([start.joint_q, states.joint_q]), np.vstack([start.joint_qd, states.joint_qd]))]


def mujoco_c(scene: Scene) -> list[Run]:
    """With each first-order integrator and friction cone. The best counts."""
    source, model, start = _start(scene)
    kinds, runs = mujoco.mjtIntegrator, []
    integrators = kinds.mjINT_EULER, kinds.mjINT_IMPLICITFAST, kinds.mjINT_IMPLICIT
    for source.opt.integrator, source.opt.cone in itertools.product(integrators, (0, 1)):
        data, states = mujoco.MjData(source), [start]
        adapters.state_to_mujoco(model, start, data)
        data.ctrl = scene.servo[3:] if scene.servo else ()
        for _ in range(round(scene.seconds / DT)):
            mujoco.mj_step(source, data)
            states.append(adapters.state_from_mujoco(model, data))
        runs.append(_run(model, np.array([x.joint_q for x in states]), np.array([x.joint_qd for x in states])))
    return runs


def steel(scene: Scene) -> list[Run]:
    """With drives in either mode, and without Newton's damping of free bodies."""
    _, model, start = _start(scene)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "scene.xml").write_text(scene._replace(servo=None).xml())
        source = newton_builder(path).finalize(device="cpu")
    source.set_gravity(scene.gravity)
    source.steel.rigid_body_angular_damping.zero_()
    source.shape_material_restitution.fill_(scene.restitution)
    source.joint_qd.assign(np.asarray(start.joint_qd))
    for name, value in zip(("target_ke", "target_kd", "effort_limit", "target_q"), scene.servo or ()):
        getattr(source, f"joint_{name}").fill_(value)
    modes = ("augmented", "rows") if scene.servo else ("augmented",)
    solvers = [newton.solvers.SolverSteel(source, drive_mode=mode) for mode in modes]
    recordings = [adapters.record(source, solver, round(scene.seconds / DT), DT) for solver in solvers]
    return [_run(model, x.joint_q, x.joint_qd) for x in recordings]


def errors(scene: Scene, engine: Callable[[Scene], list[Run]]) -> dict[str, float]:
    """A run that is not finite has an infinite error."""
    runs = [run for run in engine(scene) if np.isfinite(run.q).all()]
    return {name: min(map(error, runs), default=math.inf) for name, error in scene.errors.items()}


def main() -> None:
    wp.config.log_level = wp.LOG_WARNING
    print("| Error in | steel_jax | MuJoCo C | SolverSteel |\n|---|---|---|---|")
    for scene in SCENES:
        found = [errors(scene, engine) for engine in (ours, mujoco_c, steel)]
        for name in scene.errors:
            print(f"| {name} | {' | '.join(f'{x[name]:.2f}' for x in found)} |", flush=True)


if __name__ == "__main__":
    main()
