import concurrent.futures
import functools
import importlib
import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steel_jax as sj
from steel_jax.adapters import model_from_newton
from steel_jax.collision import pairs, plane
from steel_jax.compiler import busy, cache, elementary, launch
from steel_jax.compiler.fingerprint import Fingerprint
from steel_jax.data.topology import ShapeType as Kind
from steel_jax.data.topology import Topology
from steel_jax.dynamics import free_bodies, integration
from steel_jax.pipeline.step import advance
from steel_jax.rows import families, scalar
from steel_jax.solve import laws
from tests import scenes
from tests.running import start
from tests.scenes import DT

ROOT = Path(__file__).parents[2]
SPHERE_ON_PLANE = Kind.PLANE, Kind.SPHERE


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


def test_entry_is_made_by_one_of_those_who_want_it_at_once(folder):
    made = []

    def make():
        made.append(1)
        time.sleep(0.2)
        return "code"

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: cache.remembered("a", make), range(4))) == ["code"] * 4
    assert made == [1]


def test_entry_whose_maker_failed_or_is_stuck_is_made_by_the_next(folder, monkeypatch):
    with pytest.raises(AssertionError):
        cache.remembered("a", never)
    assert cache.remembered("a", lambda: "second") == "second"
    monkeypatch.setattr(cache, "LONGEST_WAIT", 0.1)
    assert cache.remembered("b", lambda: cache.remembered("b", lambda: "inner")) == "inner"


PATCHES = {
    "number": lambda patch: patch.setattr(free_bodies, "MOST_SUBSTEPS", 3),
    "function": lambda patch: patch.setattr(integration, "damp", integration.advance),
    "tuple": lambda patch: patch.setattr(families, "FAMILIES", families.FAMILIES[1:]),
    "dict": lambda patch: patch.setitem(pairs.FORMULAS, SPHERE_ON_PLANE, pairs.Formula(plane.plane_capsule, 2)),
    "partial": lambda patch: patch.setitem(pairs.FORMULAS[(Kind.SPHERE,) * 2].function.keywords, "extra", 1),
    "default": lambda patch: patch.setattr(scalar.speed_rows, "__defaults__", (1.0,)),
    "keyword default": lambda patch: patch.setitem(scalar.speed_rows.__kwdefaults__, "law", laws.Clamp),
    "code": lambda patch: patch.setattr(integration.damp, "__code__", integration.advance.__code__),
    "closure": lambda patch: patch.setattr(pairs.grouped.__closure__[0], "cell_contents", pairs.formulas),
    "method": lambda patch: patch.setattr(laws.Interval, "visit", laws.BoundedForce.visit),
    "property": lambda patch: patch.setattr(Topology, "slot_count", Topology.body_count),
    "derivative": lambda patch: patch.setattr(busy.where_busy, "jvp", busy.updated_if),
    "library": lambda patch: patch.setattr(jnp, "sin", jnp.cos),
    "compiler": lambda patch: patch.setitem(elementary.EXPANSIONS, "sin", elementary.EXPANSIONS["cos"]),
}


@pytest.mark.parametrize("name", PATCHES)
def test_any_patch_changes_the_fingerprint_until_it_is_undone(name, monkeypatch):
    before = Fingerprint(advance)
    assert before.is_portable
    PATCHES[name](monkeypatch)
    assert before.is_disturbed() and not before.holds()
    monkeypatch.undo()
    assert Fingerprint(advance) == before


def test_array_that_is_changed_in_place_changes_the_fingerprint(monkeypatch):
    monkeypatch.setattr(free_bodies, "TABLE", np.zeros(3), raising=False)
    before = Fingerprint(advance)
    free_bodies.TABLE[1] = 1
    assert not before.holds()


def test_code_from_elsewhere_is_never_a_key_on_disk(monkeypatch):
    monkeypatch.setattr(integration, "damp", functools.wraps(integration.damp)(lambda model, qd, dt: qd))
    assert not Fingerprint(advance).is_portable


def test_users_module_with_a_name_of_pythons_is_no_library(tmp_path, monkeypatch):
    (tmp_path / "wave.py").write_text("def force(): ...")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "wave", raising=False)
    assert not Fingerprint(importlib.import_module("wave").force).is_portable
    del sys.modules["wave"]


def test_fingerprint_reaches_every_function_of_the_physics_and_the_compiler():
    def reached(entry):
        return {vars(x).get("__name__") for x in Fingerprint(entry)._walk.modules.values()}

    outside_the_step = {"steel_jax.collision.nearest": sj.distances, "steel_jax.math.quaternions": sj.linearize}
    assert all(name in reached(entry) for name, entry in outside_the_step.items())
    folders = "collision", "compiler", "dynamics", "math", "pipeline", "rows", "solve"
    files = [path for folder in folders for path in (ROOT / "steel_jax" / folder).rglob("*.py")]
    with_functions = {".".join(x.relative_to(ROOT).with_suffix("").parts) for x in files if "\ndef " in x.read_text()}
    missed = {name.removesuffix(".__init__") for name in with_functions} - reached(advance)
    assert missed == {"steel_jax.compiler.staging", *outside_the_step}


def fall(model):
    return float(sj.step(model, start(model, qd={0: 1}), model.control(), DT).joint_qd[0])


def test_step_follows_a_patch_at_once_and_after_it_is_undone(monkeypatch):
    model, speed = model_from_newton(scenes.pendulum()), [0.25]
    usual = fall(model)

    def held(context):
        jacobians = scalar.dof_jacobians(context, scalar.scalar_dofs(context))
        return scalar.speed_rows(jacobians, scalar.effective_mass_of(context, jacobians), speed[0], speed[0])

    listed = families.FAMILIES
    for speed[0] in (0.25, 0.5):
        monkeypatch.setattr(families, "FAMILIES", (*listed, families.Family(lambda context: held(context))))
        assert fall(model) == pytest.approx(speed[0], rel=1e-4)
    monkeypatch.undo()
    assert fall(model) == usual


def test_kernel_that_is_traced_under_a_later_patch_is_not_stored_as_the_unpatched(folder, monkeypatch):
    model = model_from_newton(scenes.pendulum()).with_contact_capacity(7)

    def traced():
        jax.clear_caches()
        return jax.jit(lambda: sj.step(model, start(model, qd={0: 1}), model.control(), DT).joint_qd).trace()

    traced()  # the next finds in the cache that the step has no effects, and so does not trace it
    waiting = traced()
    monkeypatch.setattr(integration, "damp", lambda model, qd, dt: 0 * qd)
    assert waiting.lower().compile()() == 0
    monkeypatch.undo()
    assert traced().lower().compile()() != 0


def test_jaxs_own_cache_of_a_loops_body_does_not_outlive_a_patch(monkeypatch):
    model = model_from_newton(scenes.pendulum())

    def body(qd, _):
        return free_bodies.MOST_SUBSTEPS + 0 * qd, None

    monkeypatch.setattr(integration, "damp", lambda model, qd, dt: jax.lax.scan(body, qd, length=1)[0])
    for number in (3, 5):
        monkeypatch.setattr(free_bodies, "MOST_SUBSTEPS", number)
        assert fall(model) == pytest.approx(number, rel=0.1)


def test_renamed_joint_compiles_no_physics():
    model = model_from_newton(scenes.pendulum())
    expected, loaded = fall(model), set(launch.LOADED.value)
    assert fall(model.replace(topology=model.topology.replace(joint_label=("hip",), dof_label=("hip",)))) == expected
    assert set(launch.LOADED.value) == loaded


def test_other_losses_horizons_and_batches_compile_no_physics():
    model = model_from_newton(scenes.pendulum())

    def slope(loss, worlds, steps):
        def of(torques):
            return loss(*sj.rollout(model, model.state(), model.control().replace(joint_f=torques), DT))

        return jax.jit(jax.vmap(jax.grad(of)))(np.ones((worlds, steps, 1), "f"))

    assert np.all(slope(lambda last, _: last.joint_q[0], 5, 3) > 0)
    loaded = set(launch.LOADED.value)
    for worlds, steps in ((1, 1), (70, 300)):
        assert np.all(slope(lambda _, states: states.joint_qd[0, 0], worlds, steps)[:, 0] > 0)
    assert set(launch.LOADED.value) == loaded


PROCESS = """
import sys, threading, jax, steel_jax as sj
jax.config.update("jax_compilation_cache_dir", sys.argv[2])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
if len(sys.argv) > 3:
    import steel_jax.rl, steel_jax.sysid
    def refuse(frame, event, _):
        assert frame.f_code.co_name not in ("one_pass", "_compare"), "traced again"
    sys.setprofile(refuse)
    threading.setprofile(refuse)
model = sj.load(sys.argv[1])
def angle(qd):
    return sj.rollout(model, model.state().replace(joint_qd=qd), model.control(), 0.01, steps=9)[0].joint_q[0]
print(jax.jit(jax.vmap(jax.value_and_grad(angle)))(jax.numpy.ones((3, 1))))
"""


@pytest.mark.slow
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
