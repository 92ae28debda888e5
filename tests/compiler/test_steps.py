"""Whole steps and their gradients: against plain JAX, at every width, and for processors that are not here."""

import functools
import re

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import steel_jax as sj
from benchmarks.launches import assembled
from examples.tutorials import scenes as tutorials
from steel_jax.adapters import load_model, model_from_mujoco, model_from_newton
from steel_jax.compiler import gpu
from steel_jax.compiler.backend import Backend
from steel_jax.compiler.build import Target, build
from steel_jax.compiler.call import call_kernel
from steel_jax.compiler.flatten import Flat
from steel_jax.compiler.toolchain import Machine
from steel_jax.data.validate import in_precision
from steel_jax.pipeline.stages import Progress
from steel_jax.pipeline.step import checked, first_pass, one_pass
from steel_jax.sensing import rays
from tests import scenes
from tests.adapters.random_mjcf import random_mjcf
from tests.collision.test_terrain import scattered_over
from tests.pipeline.test_robots import MJX_DATA, unitree
from tests.running import QUICKLY, slow_but, start
from tests.scenes import DT

PLAIN = sj.Options(cpu_kernels=False)


def on_terrain(surface):
    model = scattered_over(surface)
    return model.replace(joint_q=start(model, {7 * i: (-0.6, 0.2 * i - 0.63, 0.1) for i in range(7)}).joint_q)


SCENES = {
    "ant": lambda: scenes.robot("ant"),
    "humanoid": lambda: scenes.robot("humanoid"),
    "go2": lambda: unitree("go2", "plane"),
    "g1": lambda: unitree("g1", "plane"),
    "hand": lambda: load_model(MJX_DATA / "shadow_hand/scene_right.xml"),
    "stack": lambda: model_from_newton(tutorials.stack().finalize()),
    "bouncing": lambda: model_from_newton(scenes.dropped("box", (0.1, 0.07, 0.05), 0.2, restitution=0.6)),
    "hfield": functools.partial(on_terrain, "hfield"),
    "mesh": functools.partial(on_terrain, "mesh"),
}


TERRAINS = "hfield", "mesh"
COVERING = "humanoid", "go2", "hand", "bouncing", *TERRAINS
"""Between them, their steps have every primitive of all the scenes. A test checks that."""


def cases(with_adjoint, without):
    """An adjoint costs four times as much to compile as its step, and has few primitives that others' lack."""
    return [(name, name in with_adjoint) for name in dict.fromkeys([*with_adjoint, *without])]


@functools.cache
def shaken(name, dtype, worlds=35):
    """A scene, and states of it in which the worlds have different contacts."""
    model, rng = SCENES[name]().astype(dtype), np.random.default_rng(0)
    pushes = rng.normal(0, 0.2, (worlds, *model.joint_qd.shape)).astype(dtype)

    def run(push):
        first = sj.perturb(model, model.state(), jnp.concatenate([0.01 * push, push]))
        return sj.rollout(model, first, model.control(), DT, steps=42 if name == "bouncing" else 90)[0]

    states = jax.jit(jax.vmap(run))(pushes)
    assert name == "bouncing" or np.any(states.memory.impulse)
    return model, states


def with_gradient(model, options=None):
    """A step, and its adjoint for the state and the masses, as one function of the state."""

    def step(state, mass):
        return sj.step(model.replace(body_mass=mass), state, model.control(), DT, options)

    def both(state):
        after, pull = jax.vjp(step, state, model.body_mass)
        return after, pull(jax.tree.map(jnp.cos, after))

    return both


def distances(found, expected):
    """[world]: the largest difference in any output, relative to that output's size."""
    parts = [
        np.abs(a - b).reshape(len(a), -1).max(1, initial=0) / max(1, np.abs(b).max(initial=0))
        for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True)
    ]
    return np.max(parts, 0)


def outcome(model, states, options, gradient, compiler_options=None):
    """The next states, and with `gradient` the adjoint's results."""

    def step(state):
        return sj.step(model, state, model.control(), DT, options), None

    function = with_gradient(model, options) if gradient else step
    return jax.jit(jax.vmap(function), compiler_options=compiler_options)(states)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "gradient"), cases(["bouncing"], COVERING))
def test_step_and_gradient_equal_plain_jax(name, gradient, x64):
    """The other scenes' gradients are checked against differences, in tests/gradients."""
    model, states = shaken(name, float)
    found, expected = outcome(model, states, None, gradient), outcome(model, states, PLAIN, gradient, QUICKLY)
    apart = distances(found[0], expected[0])
    # On a terrain, rounding can keep another of two contacts that all but coincide.
    assert np.median(apart) < 1e-12 and apart.max() < 5e-3 if name in TERRAINS else apart.max() < 1e-9
    if gradient:
        assert distances(found[1], expected[1]).max() < 1e-6


@pytest.mark.slow
def test_step_in_float32_equals_plain_jax():
    model, states = shaken("ant", "float32")
    found, expected = outcome(model, states, None, False), outcome(model, states, PLAIN, False, QUICKLY)
    assert np.median(distances(found, expected)) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "gradient", "worlds"),
    [(*case, 35) for case in cases(["bouncing"], COVERING)] + [("ant", False, n) for n in (1, 7, 27)],
)
def test_gpu_program_gives_the_bits_of_the_cpus(name, gradient, worlds):
    """The numbers of worlds give each size of block."""
    model, states = shaken(name, "float32")
    states = jax.tree.map(lambda x: x[:worlds], jax.device_get(states))
    found, expected = (outcome(model, states, x, gradient) for x in (sj.Options(gpu_kernels="interpret"), None))
    jax.tree.map(np.testing.assert_array_equal, found, expected)


@pytest.mark.slow
def test_every_width_and_place_gives_the_same_bits():
    model, states = shaken("ant", "float32")

    def step(backend, state):
        return call_kernel("whole", lambda x: sj.step(model, x, model.control(), DT), state, backend)

    expected = jax.jit(jax.vmap(functools.partial(step, Backend(width=4))))(states)
    for backend in (Backend(width=1), Backend(width=8), Backend(width=16), Backend(gpu="interpret")):
        order = np.random.default_rng(backend.width or 0).permutation(35)[:33]
        moved, wanted = jax.tree.map(lambda x, order=order: x[order], (states, expected))
        found = jax.jit(jax.vmap(functools.partial(step, backend)))(moved)
        jax.tree.map(np.testing.assert_array_equal, found, wanted)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "gradient"), cases(["ant", "bouncing"], ["stack", "go2", "hand", *TERRAINS]))
def test_no_input_however_wrong_stops_a_step_or_reaches_its_neighbours(name, gradient):
    model, states = shaken(name, "float32", 64)
    rng, models = np.random.default_rng(0), sj.replicate(model, 64)
    wrong = np.arange(64) % 4 != 0

    def spoiled(x):
        wild = rng.choice(np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, 2e9, -2e9, 7e4, -5, 0, 1e-38], "f"), x.shape)
        odds = (wrong * 10 ** rng.uniform(-3, 0, 64) * (rng.random(64) < 0.3)).reshape(-1, *(1,) * (x.ndim - 1))
        return np.where(rng.random(x.shape) < odds, wild, x)

    @jax.jit
    @jax.vmap
    def simulate(model, state):
        def loss(state):
            last = sj.rollout(model, state, model.control(), DT, steps=3)[0]
            return last.joint_q.sum(), last

        return (jax.grad(loss, has_aux=True) if gradient else loss)(state)

    expected = jax.tree.map(lambda x: x[~wrong], jax.device_get(simulate(models, states)))
    for _ in range(5):
        found = jax.device_get(simulate(*jax.tree.map(spoiled, (models, states))))
        assert np.any(found[1].status.nonfinite)
        jax.tree.map(lambda a, b: np.testing.assert_array_equal(a[~wrong], b), found, expected)


def test_given_contacts_on_wild_shapes_are_flagged():
    model = SCENES["bouncing"]()
    ids = np.array([[0, 1], [0, 2**31 - 1], [10**6, 1], [-(2**31), 2**30]], "i")
    up = jnp.array([[0.0, 0, 1]])

    def step(ids):
        given = sj.Contacts(ids[:1], ids[1:], 0 * up, -0.2 * up, up, jnp.zeros(1), jnp.zeros(1))
        return sj.step(model, model.state(), model.control(), DT, contacts=given)

    assert jax.vmap(step)(ids).status.invalid.tolist() == [0, 1, 1, 1]


@functools.cache
def traced(name, gradient):
    model = SCENES[name]()
    function = with_gradient(model) if gradient else lambda state: sj.step(model, state, model.control(), DT)
    return jax.make_jaxpr(function)(model.state())


def compiled_for(target, name, gradient):
    jaxpr = traced(name, gradient)
    return build(jaxpr, [True] * len(jaxpr.in_avals), target).code


ELF, MACH_O = b"\x7fELF", b"\xcf\xfa\xed\xfe"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine", "width", "magic"),
    [
        (Machine("x86_64-unknown-linux-gnu", "x86-64-v3", "+avx2"), 8, ELF),
        (Machine("x86_64-unknown-linux-gnu", "x86-64-v4", "+avx2,+avx512f"), 16, ELF),
        (Machine("arm64-apple-macosx14.0", "apple-m1"), 8, MACH_O),
    ],
)
def test_step_compiles_for_other_processors(machine, width, magic):
    assert machine.vector_bytes == 4 * width
    assert {code[:4] for code in compiled_for(Target("cpu", machine, width), "bouncing", True)} == {magic}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "gradient"), cases(["bouncing"], ["go2", "mesh"]))
def test_ptxas_accepts_the_gpu_program(name, gradient):
    block = gpu.block_for(1024, 132)
    (ptx,) = compiled_for(Target("gpu", gpu.MACHINE, *block), name, gradient)
    assert assembled(ptx)[0] * block.threads <= 1 << 16


def primitives(jaxpr):
    operations = Flat.of(jaxpr).operations
    inner = [x for operation in operations for x in jax.tree.leaves(dict(operation.params)) if hasattr(x, "eqns")]
    return {operation.name for operation in operations}.union(*map(primitives, inner))


@pytest.mark.slow
def test_float32_models_stay_float32_where_float64_is_enabled_and_the_covering_scenes_cover():
    models = {name: make().astype("float32") for name, make in SCENES.items()}
    with jax.enable_x64():
        jaxprs = {name: jax.make_jaxpr(traced_pass)(model) for name, model in models.items()}
        used = {name: primitives(jaxpr) for name, jaxpr in jaxprs.items()}
    assert {str(x.dtype) for jaxpr in jaxprs.values() for x in jaxpr.out_avals} == {"float32"}
    assert set().union(*used.values()) == set().union(*(used[name] for name in COVERING))


@pytest.mark.parametrize("name", slow_but(["zoo", "mjcf", "hand", "hfield"], "zoo"))
def test_one_model_traces_in_both_precisions_in_turn(name):
    makers = SCENES | {
        "zoo": lambda: model_from_newton(scenes.zoo(loop=True)),
        "mjcf": lambda: model_from_mujoco(mujoco.MjSpec.from_string(random_mjcf(1))),
    }
    model = makers[name]()
    single = jax.make_jaxpr(traced_pass)(model)
    with jax.enable_x64():
        double = jax.make_jaxpr(traced_pass)(model.astype("float64"))
    assert [{str(x.dtype) for x in traced.out_avals} for traced in (single, double)] == [{"float32"}, {"float64"}]


def traced_pass(model):
    inputs = checked(model, model.state(), model.control(), DT, None, None)
    inputs, state = in_precision(model, model.state(), (inputs, model.state()))
    return one_pass(inputs, first_pass(inputs, Progress(state, None)))


def on_a_gpu(function, model, worlds):
    """The program for an H100, at default options."""
    states = jax.tree.map(lambda x: jax.ShapeDtypeStruct((worlds, *x.shape), x.dtype), model.state())
    return jax.jit(jax.vmap(function)).trace(states).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.slow
def test_on_a_gpu_a_step_is_one_launch_and_its_adjoint_another():
    model = SCENES["bouncing"]()
    text = on_a_gpu(with_gradient(model), model, 70)
    assert text.count("xla.gpu.ptx") == text.count("grid_x = 9,") == 2
    assert "stablehlo.while" not in text


def test_on_a_gpu_kinematics_and_rays_are_kernels_whose_scratch_memory_stops_growing():
    model = SCENES["bouncing"]()

    def sensed(state):
        return sj.raycast(model, state, sj.forward_kinematics(model, state).body_q[:, :3], jnp.array([0, 0, -1.0]))

    texts = [on_a_gpu(sensed, model, worlds) for worlds in (20_000, 2_000_000)]
    scratch = [re.findall(r"tensor<(\d+)x(\d+)xui8>", text) for text in texts]
    assert scratch[0] == scratch[1] and [blocks for blocks, _ in scratch[0]] == ["528"] * 2
    assert texts[0].count("xla.gpu.ptx") == 2 and "stablehlo.while" not in texts[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hand", *TERRAINS])
def test_gpus_program_for_rays_finds_what_the_cpus_does(name):
    """On a GPU the rays are side by side, and on a CPU they take turns."""
    model, rng = SCENES[name](), np.random.default_rng(0)
    aims = sj.forward_kinematics(model, model.state()).body_q[:, :3]
    origins = (rng.choice(aims, (5, 40)) + rng.normal([0, 0, 0.5], 0.05, (5, 40, 3))).astype("f")
    directions = (rng.normal(0, 0.1, (40, 3)) - np.array([0, 0, 1])).astype("f")
    shapes = tuple(np.unique(model.topology.shape_pairs).tolist())

    def cast(backend, in_turn, origins):
        function = functools.partial(rays._cast_all, shapes=shapes, exits=True, in_turn=in_turn)
        args = model.posed(None), model.joint_q, origins, directions, jnp.float32(5)
        return call_kernel("rays", lambda x: function(*x), args, backend)

    found = jax.vmap(functools.partial(cast, Backend(gpu="interpret"), False))(origins)
    expected = jax.vmap(functools.partial(cast, Backend(), True))(origins)
    assert np.mean(expected.shape >= 0) > 0.5 and len(np.unique(expected.shape)) > 6
    np.testing.assert_array_equal(found.shape, expected.shape)
    np.testing.assert_allclose(found.distance, expected.distance, atol=1e-5)
