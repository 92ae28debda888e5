"""Soft contacts, limits and equalities against MuJoCo's."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import steel_jax as sj
from steel_jax import adapters, sysid
from steel_jax.math.rotations import Pose
from tests.running import approx, slow_but

DT, STEPS = 1e-3, 500
FLOOR = '<geom name="floor" type="plane" size="0 0 1" solref=".03 .8"/>'
GHOST = 'contype="0" conaffinity="0"'
DROPS = f"""{FLOOR}
  <body pos="0 0 .1"><freejoint/><geom size=".05" solref="-9000 -20" friction=".4"/></body>
  <body pos="1 0 .06"><freejoint/>
    <geom type="box" size=".1 .08 .05" solref=".1 1" solimp=".2 .9 .02 .3 3" condim="6"/></body>
  <body pos="2 0 .07"><freejoint/>
    <geom type="capsule" size=".05 .1" euler="0 90 0" priority="1" condim="1" margin=".004"/></body>
  <body pos="3 0 .08"><freejoint/><geom name="paired" size=".05"/></body>"""
PAIR = """<contact>
  <pair geom1="floor" geom2="paired" solref=".06 .3" solimp=".6 .6 0" condim="4" friction=".7 .7"/></contact>"""
LINK = f'<geom type="capsule" fromto="0 0 0 .2 0 0" size=".02" {GHOST}/>'
LIMITED = f"""<body><joint axis="0 1 0" range="-10 20" solreflimit=".05 .4" margin=".01"/>{LINK}
    <body pos=".2 0 0"><joint axis="0 -1 0" range="-15 15" solimplimit="0 .99 .1"/>{LINK}</body></body>
  <body pos="0 1 0"><joint type="ball" range="0 20" solreflimit="-800 -5"/>{LINK}</body>
  <body pos="0 2 0"><joint name="a" axis="0 1 0" frictionloss=".05" solreffriction=".05 1"/>{LINK}</body>"""
ROPE = (
    '<tendon><fixed range="-1 .3" solreflimit=".08 .5" frictionloss=".01"><joint joint="a" coef="2"/></fixed></tendon>'
)
COUPLED = "".join(
    f'<body pos="0 {i} 0"><joint name="{x}" axis="0 {i - 1.3} 1"/>{LINK}</body>' for i, x in enumerate("abcde")
)
COUPLINGS = """<tendon><fixed name="s"><joint joint="c" coef="2"/></fixed>
  <fixed name="t"><joint joint="d" coef="1"/></fixed></tendon>
  <equality><joint joint1="a" joint2="b" polycoef="0 .5 .2 0 0" solref=".2 .5"/>
  <joint joint1="e" solref=".3 1" solimp=".5 .9 .1"/>
  <tendon tendon1="s" tendon2="t" solref=".1 .3"/></equality>"""
TIED = f"""<body name="hand" mocap="true"/><body name="held" pos=".1 0 0"><freejoint/>{LINK}</body>
  <body name="arm" pos="0 1 0"><joint axis="0 1 0"/>{LINK}</body>
  <body name="bob" pos=".2 1 0" euler="0 0 60"><freejoint/>{LINK}</body>"""
TIES = """<equality><weld body1="hand" body2="held" anchor=".05 0 0"
  torquescale=".3" solref=".15 .6" solimp=".5 .9 .05"/>
  <connect body1="bob" body2="arm" anchor="0 0 0" solref=".1 .7"/></equality>"""
SCENES = {
    "pyramids": (DROPS, PAIR + '<option impratio="3"/>'),
    "cones": (DROPS, PAIR + '<option cone="elliptic"/>'),
    "in series": (DROPS, '<option solmix="series"/>'),
    "limits": (LIMITED, ROPE),
    "couplings": (COUPLED, COUPLINGS),
    "closures": (TIED, TIES),
}


def text(bodies, rest=""):
    return f'<mujoco><option timestep="{DT}"/><worldbody>{bodies}</worldbody>{rest}</mujoco>'


def loaded(*scene, **keywords):
    return adapters.model_from_mujoco(mujoco.MjSpec.from_string(text(*scene)), **keywords)


def in_mujoco(m):
    """[step, body, 3]: the centres of mass."""
    data, path = mujoco.MjData(m), []
    for _ in range(STEPS):
        mujoco.mj_step(m, data)
        mujoco.mj_kinematics(m, data)
        path.append(data.xipos[1:].copy())
    return np.array(path)


def path(model, options=None, dt=DT):
    def centres(state):
        poses = sj.forward_kinematics(model, state).body_q
        return Pose.unpack(poses).point(model.body_com)

    return sj.rollout(model, model.state(), model.control(), dt, options, steps=STEPS, record=centres)


def assert_follows(ours, theirs):
    """Each body within 2% of its motion."""
    motion = np.linalg.norm(theirs - theirs[0], axis=-1).max(0)
    np.testing.assert_array_less(np.linalg.norm(ours - theirs, axis=-1).max(0), 0.02 * motion + 1e-9)


@pytest.mark.parametrize("name", slow_but(SCENES, "couplings"))
def test_path_follows_mujoco_and_so_does_its_export(name):
    model, theirs = (
        loaded(*SCENES[name], softness="mujoco"),
        in_mujoco(mujoco.MjModel.from_xml_string(text(*SCENES[name]))),
    )
    last, ours = path(model)
    sj.check(last)
    assert_follows(ours, theirs)
    spec = adapters.model_to_mujoco(model)
    spec.option.timestep = DT
    assert_follows(in_mujoco(spec.compile()), theirs)


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{"enable_bilateral_preelimination": False}, {"velocity_iterations": 2}], ids=str)
def test_softness_does_not_depend_on_how_it_is_solved(changes):
    scene = COUPLED + f'<frame pos="0 -3 0">{DROPS}</frame>', COUPLINGS
    assert_follows(
        path(loaded(*scene, softness="mujoco"), sj.Options(**changes))[1],
        in_mujoco(mujoco.MjModel.from_xml_string(text(*scene))),
    )


def test_default_is_soft_only_where_the_file_means_it():
    def soft(geom="", softness="auto", rest="", bodies=""):
        model = loaded(
            f'<geom type="plane" size="0 0 1"/><body name="b"><freejoint/><geom size="1" {geom}/></body>{bodies}',
            rest,
            softness=softness,
        )
        return [name for name, x in vars(model).items() if name.endswith("solref") and x is not None]

    for stiff in ("", 'solref=".004 1"', 'solimp=".95 .99 .001"', 'solref="-1e5 -1e3"'):
        assert soft(stiff) == [] and soft(stiff, "mujoco") == ["shape_solref", "joint_friction_solref"]
    for meant in ('solref=".03 1"', 'solref=".01 .5"', 'solimp=".015 1 .03"', 'solref="-20000 -10"'):
        assert soft(meant) == ["shape_solref"] and soft(meant, "rigid") == []
    weld = '<equality><weld body1="b" body2="m" solref=".004 1"/></equality>'
    assert soft(rest=weld, bodies='<body name="m" mocap="true"/>') == ["closure_solref"]
    assert soft(rest=weld, bodies='<body name="m"/>') == []
    with pytest.raises(ValueError, match="softness must be one of"):
        soft(softness=True)


def balls(*geoms):
    bodies = "".join(
        f'<body pos="{i} 0 .05"><freejoint/><geom size=".05" priority="1" {x}/></body>' for i, x in enumerate(geoms)
    )
    return '<geom type="plane" size="0 0 1"/>' + bodies


@pytest.mark.slow
def test_soft_ball_sinks_by_the_closed_form_beside_a_rigid_one_and_a_stiff_spring_stays_stable():
    model = loaded(balls('solref=".1 1" solimp=".5 .5 1"', "", 'solref="-1e7 -10"'))
    last, _ = path(model, dt=1 / 240)
    sj.check(last)
    depths = 0.05 - last.joint_q[2::7]
    assert depths[:2] == approx([9.81 * 0.5 * 0.1**2, 0], abs=3e-5) and abs(depths[2]) < 1e-3


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_softness_has_the_gradient_of_differences():
    bodies = f'{DROPS}<frame pos="0 5 1">{TIED}</frame><frame pos="0 9 1">{LIMITED}</frame>'
    model = loaded(bodies, PAIR + TIES + ROPE, softness="mujoco").astype(jnp.float64)
    numbers = {name: x for name, x in vars(model).items() if x is not None and name.endswith(("solref", "solimp"))}
    # A width of 0 is a switch, and so is a power of 1.
    numbers = {name: jnp.where(x == 0, 0.01, x) for name, x in numbers.items()}

    def loss(numbers):
        last, _ = sj.rollout(model.replace(**numbers), model.state(), model.control(), 4 * DT, steps=60)
        return jnp.sum(jnp.sin(3 * last.joint_q))

    report = sj.check_gradient(loss, numbers)
    assert report.ok and len(report.leaves) == 14 and all(leaf.gradient != 0 for leaf in report.leaves), report


@pytest.mark.slow
def test_each_world_has_its_own_softness():
    model, times = loaded(balls('solref=".1 1" solimp=".5 .5 1"')), jnp.array([0.04, 0.07, 0.1])

    def depth(time):
        return 0.05 - path(model.replace(shape_solref=model.shape_solref.at[:, 0].set(time)), dt=1 / 240)[0].joint_q[2]

    assert jax.jit(jax.vmap(depth))(times) == approx(9.81 * 0.5 * times**2, rel=1e-3)


@pytest.mark.slow
def test_fit_finds_the_softness_of_a_ball_that_mujoco_dropped():
    truth = mujoco.MjModel.from_xml_string(text(balls('solref=".05 .3"')))
    truth.qpos0[2], times = 0.07, DT * np.arange(1, STEPS + 1)
    model = loaded(balls('solref=".04 .5"'), softness="mujoco")
    log = sysid.Trajectory(
        {"place": (times, in_mujoco(truth)[:, 0])}, joint_q=model.joint_q.at[2].set(0.07), joint_qd=model.joint_qd
    )
    ball, place = model.topology.shape_label[0], sysid.body_position(model.topology.body_label[0], noise=1e-4)
    problem = sysid.Problem(
        model, [sysid.parameter("shape_solref", ball, bounds=(0, 2))], {"place": place}, [log], DT, fit_starts=False
    )
    assert sysid.fit(problem, progress=False).model.shape_solref[0] == approx([0.05, 0.3], rel=0.02)


def test_numbers_are_saved_and_written_back(tmp_path):
    bodies = f'{DROPS}<frame pos="0 5 1">{TIED}</frame><frame pos="0 9 1">{COUPLED}</frame>'
    limited = COUPLINGS.replace('name="s"', 'name="s" range="-1 1"')
    (source := tmp_path / "soft.xml").write_text(
        text(bodies.replace('name="a"', 'name="a" range="-9 9"'), PAIR + TIES + limited)
    )
    model, changes = adapters.load_model(source, softness="mujoco"), {}
    for kind, row in {
        "shape": 1,
        "pair": 0,
        "joint_limit": model.dofs("a").start,
        "tendon_limit": 0,
        "joint_friction": model.dofs("b").start,
        "tendon_friction": 1,
        "mimic": 1,
        "tendon_equality": 0,
        "closure": -2,
    }.items():
        for name in (f"{kind}_solref", f"{kind}_solimp"):
            changes[name] = getattr(model, name).at[row, :2].multiply(0.9)
    changed = model.replace(**changes, closure_torquescale=model.closure_torquescale.at[-2].set(0.2))
    assert adapters.write_changes(model, changed, source, tmp_path / "new.xml") == []
    sj.save(tmp_path / "soft.npz", adapters.load_model(tmp_path / "new.xml", softness="mujoco"))
    again = sj.load(tmp_path / "soft.npz")
    assert again.topology == model.topology
    for name in (*changes, "closure_torquescale"):
        np.testing.assert_allclose(getattr(again, name), getattr(changed, name), rtol=1e-6, err_msg=name)
    with pytest.raises(ValueError, match=r'shape_solimp is None.*softness="mujoco"'):
        sj.save(tmp_path / "half.npz", model.replace(shape_solimp=None))


def test_an_open_contact_has_a_slot_only_if_it_is_rigid_or_bounces():
    balls = [("rigid", 0.02, 0.051), ("soft", 0.1, 0.051), ("bouncy", 0.1, 0.051), ("closed", 0.1, 0.049)]
    body = '<body pos="{0} 0 {3}"><freejoint/><geom name="{1}" size=".05" priority="1" solref="{2} 1"/></body>'
    model = loaded(FLOOR + "".join(body.format(place, *ball) for place, ball in enumerate(balls)))
    bouncy = model.shape_material_restitution.at[model.shape_id("bouncy")].set(0.5)
    model = model.replace(shape_material_restitution=bouncy)
    shapes = sj.step(model, model.state(), model.control(), 1 / 240).memory.shapes
    assert set(shapes.ravel().tolist()) == {-1, *map(model.shape_id, ("floor", "rigid", "bouncy", "closed"))}
