"""The accuracy benchmark's closed forms, and a short run of the random search."""

import re
from pathlib import Path

import pytest

from benchmarks import accuracy, search

pytestmark = pytest.mark.slow
MANUAL = (Path(__file__).parents[2] / "docs" / "accuracy.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("scene", accuracy.SCENES, ids=lambda scene: next(iter(scene.errors)))
def test_error_against_the_closed_form_is_no_more_than_the_manual_says(scene):
    for name, error in accuracy.errors(scene, accuracy.ours).items():
        claimed = float(re.search(rf"^\| {re.escape(name)} \| ([\d.]+) ", MANUAL, re.MULTILINE)[1])
        assert error < 1.05 * claimed + 0.01, name


@pytest.mark.parametrize("seed", [2])
def test_random_scene_has_no_wrong_result_without_a_flag(seed):
    found = search.search(seed, 128)
    assert not len(found.faults()) and found.flagged.mean() < 0.03


@pytest.mark.parametrize("seed", [9, 19], ids=["bounce that friction wedges", "pendulum of half a millimetre"])
def test_random_scene_gains_no_energy(seed):
    found = search.search(seed, 128, gradients=False)
    assert found.gain.max() < 0.02 and not found.flagged.any()


def test_link_that_whips_at_radians_a_step_and_throws_its_tree_is_flagged():
    found = search.search(16, 128, gradients=False)
    assert found.gain[~found.flagged].max() < 0.05 and found.flagged.mean() < 0.1
