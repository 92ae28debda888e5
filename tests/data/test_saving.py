import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import example_path, load_model
from steel_jax.viewing.replay import Animation


def test_saving_over_a_private_file_keeps_it_private(tmp_path):
    model, path = load_model(example_path("cartpole.urdf")), tmp_path / "model.npz"
    path.touch(0o600)
    sj.save(path, model)
    assert path.stat().st_mode & 0o777 == 0o600
    np.testing.assert_array_equal(sj.load(path).body_mass, model.body_mass)


def test_failed_save_of_a_replay_leaves_the_old_file(tmp_path):
    Animation("old", 100).save(path := tmp_path / "run.html")
    with pytest.raises(UnicodeError):
        Animation("new \ud800", 100).save(path)
    with pytest.raises(ValueError, match=r"\.html"):
        Animation("new", 100).save(tmp_path / "run.mp4")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("run.html", "old")]
