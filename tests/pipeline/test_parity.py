import numpy as np
import pytest

from examples.tutorials import scenes as tutorials
from tests import scenes
from tests.reference import assert_parity, one_step_errors
from tests.running import slow_but

pytestmark = pytest.mark.filterwarnings("ignore:SolverSteel ignores the passive spring")


# The cartpole's median is 0, so it is allowed one rounding.
MEASURED = {
    "ant": (1.4e-7, 9e-6),
    "humanoid": (2.9e-5, 4.7e-4),
    "quadruped": (2.7e-6, 1.1e-4),
    "cartpole": (1e-8, 7.8e-8),
}


@pytest.mark.parametrize("name", slow_but(scenes.ROBOTS, "ant"))
def test_robot_under_random_torques_steps_as_steel_does(name):
    assert_parity(one_step_errors(scenes.newton_robot(name), 480, scenes.ROBOTS[name][2]), MEASURED[name])


@pytest.mark.slow
def test_stack_steps_as_steel_does():
    assert_parity(one_step_errors(tutorials.stack().finalize(), 480), (1.1e-4, 4.3e-3))


@pytest.mark.slow
def test_humanoid_within_its_limits_steps_as_steel_does():
    assert_parity(one_step_errors(scenes.newton_robot("humanoid"), 480, 20.0, enable_joint_limits=True), (2e-4, 6.2e-3))


def push(step, control, state):
    rng = np.random.default_rng(step // 16)
    state.body_f.assign(rng.normal(0, 0.3, (len(state.body_f), 6)).astype("f"))
    control.joint_target_q.assign(rng.normal(0, 0.2, len(control.joint_target_q)).astype("f"))
    control.joint_target_qd.assign(rng.normal(0, 1, len(control.joint_target_qd)).astype("f"))


ROWS = {"drive_mode": "rows", "enable_joint_velocity_limits": True, "enable_joint_limits": True}


@pytest.mark.parametrize(
    ("loop", "options", "measured"),
    [
        (False, {}, (1.6e-6, 3.6e-5)),
        (
            False,
            {
                "friction_anchor_beta": 0.0,
                "relaxation": 0.8,
                "cfm": 1e-2,
                "baumgarte": 0.4,
                "iterations": 5,
                "contact_speculative_scale": 0.8,
                "restitution_velocity_threshold": 0.1,
            },
            (1.3e-6, 5.8e-6),
        ),
        (
            False,
            {
                "enable_joint_limits": True,
                "joint_limit_activation_gap": 0.002,
                "enable_joint_velocity_limits": True,
                "velocity_limit_activation_fraction": 0.7,
                "enable_restitution": False,
            },
            (2e-6, 8.8e-5),
        ),
        (True, ROWS | {"velocity_iterations": 3, "row_schedule": "phased"}, (5.1e-7, 1.3e-4)),
        (
            True,
            ROWS
            | {
                "velocity_iterations": 2,
                "velocity_drive_mode": "active",
                "fuse_joint_velocity_limits": False,
                "row_schedule": "contact_then_internal",
            },
            (7.1e-7, 1.7e-4),
        ),
        (
            True,
            ROWS
            | {
                "enable_bilateral_preelimination": True,
                "iterations": 4,
                "contact_warmstart": True,
                "contact_warmstart_decay": 0.9,
                "matching": "latest",
            },
            (2.8e-6, 4.3e-4),
        ),
        (
            True,
            {
                "enable_bilateral_preelimination": True,
                "bilateral_preelimination_include_mimics": False,
                "iterations": 4,
                "contact_warmstart": True,
                "matching": "sticky",
            },
            (3.6e-6, 3.7e-4),
        ),
    ],
)
@pytest.mark.slow
def test_every_joint_type_and_option_steps_as_steel_does(loop, options, measured):
    assert_parity(one_step_errors(scenes.zoo(loop=loop), 240, 2.0, drive=push, **options), measured)


CONTACT_OPTIONS = {
    "contact_regularization": 0.5,
    "contact_gap_gate": 1e-3,
    "contact_friction_gap_max": 0.0,
    "contact_friction_scale": 0.6,
    "contact_friction_position_iterations": 3,
    "contact_shared_anchor": True,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "measured"),
    [
        (CONTACT_OPTIONS, (1.8e-6, 3.3e-5)),
        (
            CONTACT_OPTIONS | {"friction_anchor_beta": 0.0, "velocity_iterations": 2, "relaxation": 0.8},
            (5.1e-7, 1.9e-5),
        ),
        ({"friction_anchor_beta": 0.0, "contact_friction_shared_anchor": True}, (8.7e-6, 1.1e-4)),
    ],
)
def test_contact_options_and_body_limits_step_as_steel_does(options, measured):
    source = scenes.zoo()
    for name, limit in (("linear", 0.3), ("angular", 1.5), ("depenetration", 0.01)):
        getattr(source.steel, f"rigid_body_max_{name}_velocity").fill_(limit)
    assert_parity(one_step_errors(source, 240, 2.0, drive=push, **options), measured)


@pytest.mark.slow
def test_distance_joints_step_as_steel_does():
    def tug(step, control, state):
        state.body_f.assign(np.random.default_rng(step // 32).normal(0, [20] * 3 + [0.1] * 3, (5, 6)).astype("f"))

    errors = one_step_errors(scenes.tethered(), 360, drive=tug, enable_joint_limits=True)
    assert_parity(errors, (1.3e-6, 3.8e-6))
