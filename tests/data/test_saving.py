import numpy as np

import steel_jax as sj
from steel_jax.adapters import example_path, load_model


def test_saving_over_a_private_file_keeps_it_private(tmp_path):
    model, path = load_model(example_path("cartpole.urdf")), tmp_path / "model.npz"
    path.touch(0o600)
    sj.save(path, model)
    assert path.stat().st_mode & 0o777 == 0o600
    np.testing.assert_array_equal(sj.load(path).body_mass, model.body_mass)
