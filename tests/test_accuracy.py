"""The accuracy benchmark's closed forms, and a short run of the random search."""

import pytest

from benchmarks import accuracy, search

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("scene", accuracy.SCENES, ids=lambda scene: next(iter(scene.errors)))
def test_error_against_the_closed_form_is_small(scene):
    for name, error in accuracy.errors(scene, accuracy.ours).items():
        assert error < (10 if "angular" in name else 2), name


@pytest.mark.parametrize("seed", [2, 9])
def test_random_scene_has_no_wrong_result_without_a_flag(seed):
    found = search.search(seed, 128)
    assert not len(found.faults()) and found.flagged.mean() < 0.03
