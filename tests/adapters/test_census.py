"""Whole files against MuJoCo: those that people use, and random ones."""

import importlib.util
from pathlib import Path

import mujoco
import pytest

from steel_jax.adapters import census, model_from_mujoco
from steel_jax.adapters.mjcf import agreement
from tests.adapters.random_mjcf import random_mjcf
from tests.adapters.texts import FLOOR, link, mjcf
from tests.running import data_file, slow_but

FOLDERS = {
    "gymnasium": "envs/mujoco/assets",
    "dm_control": "suite",
    "mujoco.mjx": "test_data",
    "newton": "examples/assets",
}
FILES = {
    f"{name}/{path.relative_to(folder)}": path
    for name, inside in FOLDERS.items()
    if (package := importlib.util.find_spec(name))
    for folder in [Path(package.origin).parent / inside]
    for path in census.mjcf_files([folder])
    if not path.match("0?_humanoids.xml")  # the one with ten stands for those with fewer
}
EXCEPTIONS = {
    "mujoco.mjx/actuator/general_dyntype.xml": ("warned", "singular"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_file_agrees_with_mujoco_or_says_why_not(name):
    outcome, detail, figures = census.examine(FILES[name])
    expected, reason = EXCEPTIONS.get(name, ("no robot", "nothing moves") if outcome == "no robot" else ("agrees", ""))
    assert outcome == expected and reason in detail, (detail, figures)


@pytest.mark.slow
def test_menagerie_and_unitree_robots_agree(capsys):
    assert census.main([str(data_file(""))]) == 0
    assert "\nagrees: 4\n" in capsys.readouterr().out


@pytest.mark.parametrize("seed", slow_but([*range(4), 29, 31, 38, 46], 2))
def test_random_file_agrees(seed, tmp_path):
    (tmp_path / "random.xml").write_text(random_mjcf(seed))
    entry = census.examine(tmp_path / "random.xml")
    assert entry.outcome == "agrees", entry


SHORTCUTS = {
    "servos that turn the short way": """<position joint="ball" gear="0 2 1" ctrlrange="-30 30"/>
        <position site="tip" refsite="base" gear="0 0 0 1 .5 0" kp="2" ctrlrange="-30 30"/>
        <position joint="ball" gear=".1 0 0" timeconst=".1"/><intvelocity joint="ball" gear="0 .1 0"/>""",
    "shortcuts": """<position joint="a" kp="9" dampratio=".7" inheritrange="1"/><cylinder joint="a" area=".3"/>
        <damper joint="a" kv="2" ctrlrange="0 1"/><velocity joint="a" kv=".3"/><motor joint="a" nsample="3"/>""",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SHORTCUTS)
def test_actuators_agree(name, tmp_path):
    hand = link('type="ball"', inside='<site name="tip" euler="10 20 30"/>', name="ball")
    world = link('range="-50 40"', inside='<site name="base" euler="50 0 20"/>' + hand)
    (tmp_path / "arm.xml").write_text(mjcf(world, f"<actuator>{SHORTCUTS[name]}</actuator>"))
    entry = census.examine(tmp_path / "arm.xml")
    assert entry.outcome == "agrees", entry


@pytest.mark.slow
def test_census_notices_each_kind_of_difference():
    spec = mujoco.MjSpec.from_string(mjcf(FLOOR + link('type="slide" damping="3" range="-.001 .001"')))
    model, m = model_from_mujoco(spec), agreement.reference(spec)
    topology = model.topology
    for wrong, noticed in (
        (model, []),
        (model.replace(body_inertia=1.001 * model.body_inertia), ["bodies"]),
        (model.replace(topology=topology.replace(body_label=["b"])), ["names"]),
        (model.replace(topology=topology.replace(shape_pairs=topology.shape_pairs[:0])), ["pairs"]),
        (model.replace(shape_material_mu=0.99 * model.shape_material_mu), ["friction"]),
        (model.replace(joint_damping=1.01 * model.joint_damping), ["acceleration"]),
        (model.replace(joint_limit_lower=2 * model.joint_limit_lower), ["rollout"]),
    ):
        assert agreement.exceeded(agreement.compare(wrong, m)) == noticed
