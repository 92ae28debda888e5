import concurrent.futures
import errno
import os
import subprocess
import sys

import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import example_path, load_model
from steel_jax.data import files

# It runs the module alone, which saves the import of JAX.
WRITER = """
import runpy, sys
with runpy.run_path(sys.argv[1])["replacing"](sys.argv[2]) as file:
    file.write(b"theirs")
    print(flush=True)
    sys.stdin.read()
"""


def write(path, content):
    with files.replacing(path) as file:
        file.write(content)


def half_way_through_saving(path):
    command = [sys.executable, "-P", "-c", WRITER, files.__file__, path]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline()
    return process


def test_saving_over_a_private_file_keeps_it_private(tmp_path):
    model, path = load_model(example_path("cartpole.urdf")), tmp_path / "model.npz"
    path.touch(0o600)
    sj.save(path, model)
    assert path.stat().st_mode & 0o777 == 0o600
    np.testing.assert_array_equal(sj.load(path).body_mass, model.body_mass)


@pytest.mark.slow
def test_next_save_removes_what_a_killed_one_left_and_spares_a_live_one(tmp_path):
    write(tmp_path / "killed", b"old")
    (tmp_path / ".download.1.part").touch()
    with half_way_through_saving(tmp_path / "live") as live, half_way_through_saving(tmp_path / "killed") as killed:
        killed.kill()
        killed.wait()
        write(tmp_path / "live", b"ours")
    assert live.returncode == 0
    found = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert found == {"killed": b"old", "live": b"theirs", ".download.1.part": b""}


def test_threads_that_save_to_one_path_always_leave_one_whole_file(tmp_path):
    path, contents = tmp_path / "shared", [bytes([i]) * 100 * i for i in range(1, 101)]

    def save_and_read(content):
        write(path, content)
        return path.read_bytes()

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert set(pool.map(save_and_read, contents)) <= set(contents)
    assert list(tmp_path.iterdir()) == [path]


def test_save_survives_another_that_comes_just_before_its_lock(tmp_path, monkeypatch):
    fcntl = pytest.importorskip("fcntl")

    def late(*args):
        monkeypatch.undo()
        write(tmp_path / "second", b"2")
        fcntl.flock(*args)

    monkeypatch.setattr(fcntl, "flock", late)
    write(tmp_path / "first", b"1")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"first": b"1", "second": b"2"}


@pytest.mark.parametrize("reason", ["another host", "no locks"])
def test_draft_whose_lock_cannot_be_seen_is_kept_for_a_day(reason, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "no locks")

    if reason == "no locks":
        monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    draft = tmp_path / f".steel_jax-{files._HOST if reason == 'no locks' else 'other'}-0.part"
    draft.touch()
    now = draft.stat().st_mtime
    for hours in (23, 25):
        os.utime(draft, (now, now - 3600 * hours))
        write(tmp_path / "file", b"")
        assert draft.exists() == (hours < 24)


def test_failed_save_names_its_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.model\.npz"):
        write(tmp_path / "absent" / "model.npz", b"")
