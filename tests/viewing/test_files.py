import sys

import av
import jax
import numpy as np
import pytest
from PIL import Image, ImageSequence

import steel_jax as sj
from steel_jax.viewing import encoding
from tests.running import approx
from tests.viewing.balls import at, ball, blue, pushed

RUN = at(np.linspace(0, 0.6, 48))


@pytest.fixture(scope="module")
def replay():
    return sj.show(ball(), RUN, 1 / 240, width=65, height=48)


def test_each_format_holds_the_frames_and_lasts_as_long_as_the_run(replay, tmp_path):
    frames = np.array(list(replay.frames()), float)
    for name in ("a.png", "a.JPEG", "a.gif", "a.mp4"):
        replay.save(tmp_path / name)
    with Image.open(tmp_path / "a.png") as png, Image.open(tmp_path / "a.JPEG") as jpeg:
        assert np.array_equal(png, frames[-1]) and np.abs(jpeg - frames[-1]).mean() < 3
    with Image.open(tmp_path / "a.gif") as gif:
        shown, delays = zip(*((np.array(x.convert("RGB")), x.info["duration"]) for x in ImageSequence.Iterator(gif)))
    assert np.abs(shown - frames).mean() < 2 and sum(delays) == 200
    with av.open(tmp_path / "a.mp4") as video:
        assert video.duration == approx(0.2 * av.time_base, rel=0.01)
        assert np.abs([x.to_ndarray(format="rgb24")[:, :65] for x in video.decode()] - frames).mean() < 4


def test_whole_run_is_in_view_or_the_camera_follows_it(replay):
    seen = [blue(frame)[1] for frame in replay.frames()]
    assert 0 < seen[0].min() < seen[0].mean() < 26 and 42 < seen[-1].mean() < seen[-1].max() < 64
    for follow in (True, "</script>ball"):
        for frame in sj.show(ball(), RUN, 1 / 240, width=65, height=48, follow=follow).frames():
            assert np.mean(blue(frame), 1) == approx([23.5, 32], abs=1)


def test_force_is_drawn_as_it_acts_on_the_body_and_only_while_it_acts():
    states = [pushed([0, 0, 5], [0, 0, 0]), pushed([0, 0, -5], [0, 0, 0], (0, 1)), ball().state()]
    run = jax.tree.map(lambda *x: np.stack(2 * x), *states)
    up, swapped, none, *_ = sj.show(ball(), run, 0.1, width=64, height=48, contacts=True, force_scale=0.02).frames()
    assert np.array_equal(up, swapped) and np.any(up[20:30] != none[20:30])


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.mp4"])
def test_failed_save_leaves_the_old_file(name, replay, tmp_path, monkeypatch):
    def paint(scene, frame, paint=encoding.paint):
        if frame in (3, -1):
            raise KeyboardInterrupt
        return paint(scene, frame)

    (tmp_path / name).write_text("old")
    monkeypatch.setattr(encoding, "paint", paint)
    with pytest.raises(KeyboardInterrupt):
        replay.save(tmp_path / name)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "old")]


def test_wrong_path_or_missing_extra_is_named(tmp_path, monkeypatch):
    still = sj.show(ball(), at(0))
    with pytest.raises(ValueError, match=r"\.html, \.mp4, \.gif, \.png, \.jpg"):
        still.save(tmp_path / "a.avi")
    with pytest.raises(FileNotFoundError, match="no folder"):
        still.save(tmp_path / "absent" / "a.png")
    monkeypatch.setitem(sys.modules, "viser", None)
    (tmp_path / "a.html").write_text("old")
    with pytest.raises(ImportError, match=r"\[viewer\]"):
        still.save(tmp_path / "a.html")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.html", "old")]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dt": None}, "give dt"),
        ({"dt": 0}, "above 0"),
        ({"ghost": RUN[1:]}, "same times"),
        ({"spacing": -1}, "from 0"),
    ],
)
def test_wrong_run_is_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        sj.show(ball(), RUN, **{"dt": 0.01} | keywords)


@pytest.mark.slow
def test_gymnasium_draws_with_the_options_that_it_is_given():
    from steel_jax.envs import gym, make

    env = gym.GymEnv(make("cartpole"), render_mode="rgb_array", render_options={"width": 40, "height": 30})
    env.reset(seed=0)
    assert env.render().shape == (30, 40, 3)
    with pytest.raises(ValueError, match="render_mode"):
        gym.GymEnv(make("cartpole"), render_options={"width": 40})
