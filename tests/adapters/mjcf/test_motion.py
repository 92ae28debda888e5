"""The features of MJCFs in motion, at an ordinary step and against closed forms."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import steel_jax as sj
from steel_jax import adapters, sysid
from steel_jax.envs import TorqueSpeed
from steel_jax.math.rotations import to_rotation_vector
from tests.adapters.texts import BALL, FLOOR, WEIGHTLESS, converted, crate, link, mjcf
from tests.running import approx, data_file, run, start
from tests.scenes import DT

G, MASS = 9.81, 4000 / 3 * np.pi * 0.1**3
ROTOR = '<body><joint name="j" {}/><inertial pos="0 0 0" mass="1" diaginertia=".01 .01 .01"/></body>'
slow = pytest.mark.slow


def test_ball_joint_stops_at_its_limit_whichever_way_it_turns():
    model = converted(link('type="ball" range="0 30"'), WEIGHTLESS)
    for spin in ((2, 0, 0), (-30, 40, 100)):
        last = run(model, start(model, qd={0: spin}), 240)
        assert np.linalg.norm(to_rotation_vector(last.joint_q)) == approx(np.radians(30), abs=2e-3)


@slow
def test_free_joint_has_the_files_damping_and_friction_and_no_other():
    model = converted(link('type="free" damping="5"'), WEIGHTLESS)
    assert run(model, start(model, qd={0: 1.0}), 240).joint_qd[0] == approx(np.exp(-5 / MASS), rel=5e-3)
    rough = model.replace(joint_damping=jnp.zeros(6), joint_friction=jnp.full(6, 2.0))
    assert run(rough, start(model, qd={0: 1.0}), 240).joint_qd[0] == approx(1 - 2 / MASS, rel=1e-3)
    plain = converted(f"<body><freejoint/>{BALL}</body>", WEIGHTLESS)
    assert run(plain, start(plain, qd={3: 10.0}), 2400).joint_qd[3] == approx(10, rel=1e-4)


@slow
@pytest.mark.parametrize(
    ("geom", "rest", "distance", "height"),
    [
        ('friction=".4" priority="1"', "", 2 / (0.4 * G), 0.05),
        ('condim="1" priority="1"', "", 2, 0.05),
        (
            "",
            '<contact><pair geom1="floor" geom2="crate" friction=".3 .3" margin=".01"/></contact>',
            2 / (0.3 * G),
            0.06,
        ),
    ],
)
def test_crate_slides_as_far_as_the_deciding_friction_lets_it(geom, rest, distance, height):
    model = converted(FLOOR + crate(geom, pos=f"0 0 {height}"), rest)
    last = run(model, start(model, qd={0: 2.0}), 240)
    assert last.joint_q[0] == approx(distance, rel=0.015) and last.joint_q[2] == approx(height, abs=3e-4)


@slow
def test_conveyor_carries_a_crate_and_a_height_field_stays_with_its_body():
    belt = '<geom type="box" size="3 3 .1" pos="0 0 -.1" euler="0 0 90" surfacevel="1 0 0 0 0 0"/>'
    field = '<body pos="9 0 1"><geom type="hfield" hfield="h"/></body>'
    asset = '<asset><hfield name="h" nrow="2" ncol="3" size="1 1 .1 .1" elevation="0 1 1 0 1 1"/></asset>'
    model = converted(belt + field + crate() + crate(name="high", pos="9.5 0 1.2"), asset)
    last = run(model, model.state(), 240)
    assert last.joint_qd[:3] == approx([0, 1, 0], abs=1e-3) and last.joint_q[7:10] == approx([9.5, 0, 1.15], abs=2e-3)


@slow
@pytest.mark.parametrize("kind", ["connect", "weld"])
def test_sites_of_an_equality_come_together(kind):
    ends = (0, 'pos=".2 0 0"'), (1, 'pos="-.2 0 0" euler="40 0 0"')
    bodies = [f'<body pos="{x} 0 0"><freejoint/>{BALL}<site name="{x}" {place}/></body>' for x, place in ends]
    model = converted("".join(bodies), f'<equality><{kind} site1="0" site2="1"/></equality>')
    first, second = sj.forward_kinematics(model, run(model, model.state(), 120)).site_q
    assert first[:3] == approx(second[:3], abs=1e-3)
    assert np.allclose(first[3:], second[3:], atol=1e-3) == (kind == "weld")


@slow
def test_mocap_body_leads_what_is_welded_to_it_and_pushes_what_it_meets():
    hand = '<body name="hand" mocap="true" pos="0 0 1"><geom type="box" size=".5 .5 .05"/></body>'
    world = hand + crate(pos="2 0 1") + crate(name="load", pos="0 0 1.1")
    model = converted(world, '<equality><weld body1="crate" body2="hand"/></equality>', softness="rigid")
    path = model.control().mocap_q + np.minimum(np.arange(480) / 240, 1)[:, None, None] * [0, 0, 0.1, 0, 0, 0, 0]

    def heights(path):
        last, _ = sj.rollout(model, model.state(), model.control().replace(mocap_q=path), DT)
        return sj.forward_kinematics(model, last).body_q[:, 2]

    found, slopes = jax.jvp(heights, (path,), (jnp.zeros_like(path).at[200:, model.mocap_id("hand"), 2].set(1),))
    assert found == approx([1.1, 1.1, 1.2], abs=1e-3) and slopes == approx([1, 1, 1], abs=1e-2)


@slow
def test_stiff_tendon_damper_is_stable_and_a_cable_holds_a_weight():
    world = '<site name="hook" pos="0 0 2"/>' + link('type="free"', inside='<site name="eye"/>')
    model = converted(world, '<tendon><spatial damping="1e5"><site site="hook"/><site site="eye"/></spatial></tendon>')
    assert run(model, model.state(), 240).joint_qd[2] == approx(-MASS * G / 1e5, rel=1e-2)
    cable = model.replace(tendon_damping=jnp.zeros(1), tendon_range=jnp.array([[0, 1.2]]))
    assert run(cable, model.state(), 240).joint_q[2] == approx(0.8, abs=1e-4)


@slow
def test_activations_follow_their_closed_forms_and_are_part_of_a_linearisation():
    kinds = (
        '"filterexact" dynprm=".002"',
        '"filter" dynprm=".1"',
        '"integrator" actrange="0 .03"',
        '"filter" dynprm="1e-4"',
    )
    model = converted(
        ROTOR.format(""), "<actuator>" + "".join(f'<general joint="j" dyntype={x}/>' for x in kinds) + "</actuator>"
    )
    control = model.control().replace(ctrl=jnp.ones(4))
    for steps in (1, 12):
        expected = [1 - np.exp(-steps * DT / 0.002), 1 - (1 - DT / 0.1) ** steps, min(steps * DT, 0.03), 1]
        assert run(model, model.state(), steps, control).act == approx(expected, rel=1e-5)
    _, a, b = sj.linearize(model, model.state(), control, DT)
    assert a[1, 2:] == approx([DT / 0.01] * 4, rel=1e-5) and b[3, 1] == approx(DT / 0.1, rel=1e-5)
    limited, _ = TorqueSpeed(3.0, 10.0).limited(model, start(model, qd={0: 5.0}).replace(act=jnp.ones(4)), control, DT)
    assert limited.joint_effort_limit == approx([1.5])


@slow
@pytest.mark.parametrize(("joint", "servo"), [("", 'forcerange="-1 1"'), ('actuatorfrcrange="-1 1"', "")])
def test_damped_servo_with_a_force_limit_accelerates_at_the_limit_and_comes_to_rest(joint, servo):
    model = converted(ROTOR.format(joint), f'<actuator><position joint="j" kp="200" kv="10" {servo}/></actuator>')
    far, near = (model.control().replace(ctrl=jnp.array([x])) for x in (100.0, 0.3))
    assert run(model, model.state(), 24, far).joint_qd == approx([10], rel=1e-4)
    last = run(model, model.state(), 480, near)
    assert last.joint_q == approx([0.3], abs=1e-4) and last.joint_qd == approx([0], abs=1e-4)


@pytest.mark.parametrize(
    ("joint", "motor", "low", "high"),
    [
        ("", 'gear="2" ctrlrange="-.25 .5"', -0.5, 1),
        pytest.param('actuatorfrcrange="-1 .5"', "", -1, 0.5, marks=slow),
        pytest.param('actuatorfrcrange="-3 3"', 'gear="-1" forcerange="-1 4"', -3, 1, marks=slow),
    ],
)
def test_drive_and_motor_together_stay_within_the_files_limits(joint, motor, low, high):
    model = converted(ROTOR.format(joint), f'<actuator><motor joint="j" {motor}/></actuator>')
    model = model.replace(joint_target_ke=jnp.array([200.0]), joint_target_kd=jnp.array([10.0]))
    for target, torque in ((-100.0, low), (100.0, high)):
        control = model.control().replace(joint_target_q=jnp.array([target]), ctrl=jnp.array([0.2]))
        assert run(model, model.state(), 24, control).joint_qd == approx([10 * torque], rel=1e-4)
    overpowered = model.control().replace(joint_f=jnp.array([5.0]))
    assert run(model, model.state(), 24, overpowered).joint_qd == approx([10 * (5 + low)], rel=1e-4)


@slow
def test_go2_on_stiff_drives_reports_no_more_than_its_motors_have():
    model = adapters.load_model(data_file("go2/go2.xml"), ground=True)
    hinges = model.topology.dof_is_scalar
    model = model.replace(joint_target_ke=jnp.float32(200) * hinges, joint_target_kd=jnp.float32(5) * hinges)
    control = model.control().replace(joint_target_q=model.key_q[0], ctrl=jnp.full(12, 5.0))

    def most(options):
        def one(state, _):
            state, seen = sj.observe(model, state, control, DT, options)
            return state, jnp.abs(seen.joint_motor_f)

        return jax.lax.scan(one, model.state(), length=240)[1].max(0)[model.topology.actuator_dof]

    bounded, limits = most(sj.Options()), model.actuator_ctrlrange[:, 1]
    assert np.all(bounded <= limits * 1.0001) and np.max(bounded / limits) == approx(1, rel=1e-4)
    assert np.max(most(sj.Options(enable_drive_bounds=False)) / limits) > 2


@slow
def test_servo_on_a_ball_joint_takes_the_short_way_as_in_mujoco():
    text = mjcf(link('type="ball" damping=".3"'), '<actuator><position joint="a" gear="0 0 2" kp="1"/></actuator>')
    m = mujoco.MjModel.from_xml_string(text)
    model, data = adapters.model_from_mujoco(m), mujoco.MjData(m)
    data.ctrl = 11
    ours = run(model, model.state(), 100, adapters.control_from_mujoco(model, data), dt=0.002)
    mujoco.mj_step(m, data, 100)
    assert ours.joint_q == approx(adapters.state_from_mujoco(model, data).joint_q, abs=5e-3) and ours.joint_q[2] < -0.2


@slow
def test_tendon_and_filter_parameters_are_identified():
    rest = """<tendon><fixed name="t" stiffness="2"><joint joint="j" coef="1"/></fixed></tendon>
      <actuator><general tendon="t" dyntype="filter" dynprm=".1"/></actuator>"""
    model = converted(ROTOR.format('damping=".05"'), rest)
    controls = model.control().replace(ctrl=jnp.sin(jnp.arange(120.0) / 9)[:, None])
    _, angles = sj.rollout(model, model.state(), controls, DT, record=lambda state: state.joint_q)
    guess = model.replace(tendon_stiffness=jnp.array([1.5]), activation_time=jnp.array([0.15]))
    data = [sysid.Trajectory({"q": (DT * np.arange(1, 121), angles)}, controls=controls)]
    unknowns = [sysid.parameter("tendon_stiffness", "t"), sysid.parameter("activation_time")]
    sensors = {"q": sysid.joint_positions(noise=1e-4)}
    fitted = sysid.fit(sysid.Problem(guess, unknowns, sensors, data, dt=DT)).model
    assert (fitted.tendon_stiffness[0], fitted.activation_time[0]) == approx((2, 0.1), rel=1e-2)
    with pytest.raises(ValueError, match="activations"):
        sysid.Problem(guess, unknowns, sensors, data, dt=DT, window=0.1)
