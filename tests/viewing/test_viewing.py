import html
import os
import shutil
import subprocess

import jax
import matplotlib.image
import numpy as np
import pytest

import steel_jax as sj
from examples.tutorials.scenes import shapes
from steel_jax.adapters import example_path, load_model, model_from_newton
from steel_jax.viewing.meshes import triangles


@pytest.fixture(scope="module")
def model():
    return model_from_newton(shapes().finalize())


@pytest.fixture(scope="module")
def replay(model):
    joint_q = np.tile(model.joint_q, (4, 20, 1))
    joint_q[1, 10:] = np.nan
    return sj.show(model, joint_q, 1 / 60, ghost=joint_q[0], follow=True)


def test_drawn_shapes_have_their_bodies_volumes(model):
    for shape in range(1, 5):
        ((vertices, faces),) = triangles(model, shape)
        assert 1000 * np.linalg.det(vertices[faces]).sum() / 6 == pytest.approx(
            float(model.body_mass[shape - 1]), rel=0.04
        )


def test_notebook_gets_the_whole_page(replay):
    assert html.unescape(replay._repr_html_().split('"')[1]) == replay.html


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_saved_page_draws_with_no_network(replay, tmp_path):
    replay.save(page := tmp_path / "replay.html")
    flags = "headless use-angle=swiftshader enable-unsafe-swiftshader no-first-run disable-background-networking"
    flags += f" disable-component-update disable-sync user-data-dir={tmp_path}/profile screenshot={tmp_path}/shot.png"
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), "--host-resolver-rules=MAP * ~NOTFOUND"]
    command += ["--no-sandbox"] * (os.geteuid() == 0) + ["--virtual-time-budget=3000", page.as_uri()]
    subprocess.run(command, check=True, timeout=200, capture_output=True)
    pixels = matplotlib.image.imread(tmp_path / "shot.png")[..., :3]
    assert np.mean(np.ptp(pixels, axis=-1) > 0.2) > 0.005


def test_wrong_recording_is_refused(model):
    with pytest.raises(ValueError, match=r"needs \[world, step, 42\]"):
        sj.show(model, np.zeros((5, 7)), 0.01)


def test_model_and_state_print_summaries():
    ant = load_model(example_path("nv_ant.xml"), ground=True)
    assert "8 revolute, 1 free; 14 DOFs" in repr(ant)
    assert len(repr(ant).splitlines()) == 6
    batch = sj.replicate(ant.state(), 1000)
    text = repr(batch.replace(status=batch.status.replace(buried=batch.status.buried.at[:3].set(1))))
    assert "a batch of 1000" in text
    assert "buried in 3" in text
    assert len(text.splitlines()) < 20
    jax.eval_shape(lambda *records: len(repr(records)), ant, batch)
