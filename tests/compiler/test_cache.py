import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from steel_jax.compiler import cache, launch
from steel_jax.compiler.fingerprint import fingerprint
from steel_jax.dynamics import free_bodies, integration
from tests import scenes
from tests.scenes import DT


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("STEEL_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def never():
    raise AssertionError("made again")


def test_entry_is_made_once_and_a_damaged_or_misplaced_one_again(folder):
    assert cache.remembered("a", lambda: [b"code"]) == cache.remembered("a", never) == [b"code"]
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    cache.remembered("b", lambda: [b"other"])
    (other,) = set(folder.iterdir()) - {path}
    for damaged in (b"", whole[:20], whole[:-1], whole[:-1] + b"!", other.read_bytes()):
        path.write_bytes(damaged)
        assert cache.remembered("a", lambda: [b"code"]) == [b"code"]
        assert path.read_bytes() == whole


def test_entry_of_another_user_is_not_run(folder, monkeypatch):
    cache.remembered("a", lambda: "theirs")
    assert folder.stat().st_mode & 0o077 == 0
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache.remembered("a", lambda: "mine") == "mine"


def test_folder_that_cannot_be_written_only_costs_the_work(folder):
    folder.write_text("a file in the way")
    assert [cache.remembered("a", lambda n=n: n) for n in range(2)] == [0, 1]


def test_entries_used_longest_ago_go_first_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    for age, key in enumerate("ab"):
        cache.remembered(key, lambda: bytes(1000))
        os.utime(max(folder.iterdir(), key=os.path.getmtime), (age, age))
    (folder / "notes.txt").write_bytes(bytes(5000))
    cache.remembered("a", never)
    cache.remembered("c", lambda: bytes(1000))
    assert cache.remembered("a", never) == cache.remembered("c", never)
    assert cache.remembered("b", lambda: "gone") == "gone"
    assert (folder / "notes.txt").exists()


def test_patched_code_or_constants_are_not_mistaken_for_the_cached(monkeypatch):
    seen = [fingerprint()]
    monkeypatch.setattr(free_bodies, "MOST_SUBSTEPS", 3)
    seen.append(fingerprint())
    monkeypatch.setattr(integration, "damp", lambda model, qd, dt: qd)
    seen.append(fingerprint())
    monkeypatch.undo()
    assert len(set(seen)) == 3 and fingerprint() == seen[0]


def test_other_losses_horizons_and_batches_compile_no_physics(monkeypatch):
    model = model_from_newton(scenes.pendulum())

    def slope(loss, worlds, steps):
        def of(torques):
            return loss(*sj.rollout(model, model.state(), model.control().replace(joint_f=torques), DT))

        return jax.jit(jax.vmap(jax.grad(of)))(np.ones((worlds, steps, 1), "f"))

    assert np.all(slope(lambda last, _: last.joint_q[0], 5, 3) > 0)
    monkeypatch.setattr(launch, "build", never)
    monkeypatch.setattr(cache, "remembered", never)
    for worlds, steps in ((1, 1), (70, 300)):
        assert np.all(slope(lambda _, states: states.joint_qd[0, 0], worlds, steps)[:, 0] > 0)


PROCESS = """
import sys, jax, steel_jax as sj
jax.config.update("jax_compilation_cache_dir", sys.argv[2])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
if len(sys.argv) > 3:
    jax.numpy.sin = None  # which tracing a hinge needs
model = sj.load(sys.argv[1])
def angle(qd):
    return sj.rollout(model, model.state().replace(joint_qd=qd), model.control(), 0.01, steps=9)[0].joint_q[0]
print(jax.jit(jax.vmap(jax.value_and_grad(angle)))(jax.numpy.ones((3, 1))))
"""


def test_processes_share_the_cache_and_a_later_one_traces_no_step(folder, tmp_path):
    sj.save(tmp_path / "model.npz", model_from_newton(scenes.pendulum()))
    command = [sys.executable, "-c", PROCESS, tmp_path / "model.npz", tmp_path / "jax"]
    together = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    printed = {process.communicate(timeout=200)[0] for process in together}
    assert [process.returncode for process in together] == [0, 0]
    entries = {path: path.stat().st_ino for path in folder.iterdir()}
    assert printed == {subprocess.run([*command, "later"], stdout=subprocess.PIPE, check=True).stdout}
    assert entries == {path: path.stat().st_ino for path in folder.iterdir()}
    assert any((tmp_path / "jax").iterdir())
