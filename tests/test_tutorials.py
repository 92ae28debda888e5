"""The figures of Steel's tutorials, with SolverSteel 1.9 on a CPU as the reference."""

import numpy as np
import pytest

from examples.tutorials import common, drive_rows, hello, preelimination, row_schedule, scenes, warm_start
from tests.running import approx, slow_but

pytestmark = pytest.mark.parametrize("simulate", slow_but([common.native, common.drop_in], common.native))


@pytest.mark.slow
def test_boxes_rest_and_round_shapes_roll(simulate):
    run = simulate(scenes.shapes(), 4.0)
    speeds = hello.speeds(run)[-1]
    assert speeds[[0, 4]].max() < 0.01
    assert np.count_nonzero(speeds[[1, 2, 3, 5]] > 0.05) >= 2
    assert np.all((run.body_q[-1, :, 2] > 0.035) & (run.body_q[-1, :, 2] < 0.2))


@pytest.mark.parametrize(
    ("variant", "expected", "spread"), list(zip(warm_start.VARIANTS, (6.8, 1.8, 0.3, 1.3), (0.5, 0.1, 0.5, 0.9)))
)
def test_stack_sag(simulate, variant, expected, spread):
    sag = warm_start.sag_mm(simulate(scenes.stack(), 4.0, **warm_start.VARIANTS[variant]))
    print(sag[480:].mean())
    assert sag[480:].mean() == approx(expected, abs=spread)


def test_stack_with_sticky_matching_chatters_until_it_falls_as_steels_does(simulate):
    """SolverSteel's falls after 7 s. When is chaotic. Under our own defaults it stands; see test_convergence.py."""

    def nudged(micrometres):
        scene = scenes.stack()
        scene.joint_q[0] += 1e-6 * micrometres
        return warm_start.sag_mm(simulate(scene, 12.0, contact_matching="sticky", **warm_start.VARIANTS["4 warm"]))

    sags = np.array([nudged(micrometres) for micrometres in range(3)])
    assert np.median(sags[:, :480].mean(1)) == approx(-0.4, abs=1.0)
    assert np.abs(sags[:, :240]).max() < 6
    assert sags[:, -1].max() > 90


@pytest.mark.parametrize(
    ("schedule", "degrees", "height"),
    [("interleaved", 1.609, 0.328), ("phased", 1.609, 0.328), ("contact_then_internal", 0.0, 0.05)],
)
def test_arm_on_its_stop(simulate, schedule, degrees, height):
    run = simulate(scenes.arm(), 2.0, row_schedule=schedule, **row_schedule.ARM)
    # With the box a micrometre aside, Steel's own arm wanders between 1.49 and 1.71 degrees.
    print(mean := np.mean(row_schedule.degrees_past_stop(run)[-240:]))
    assert mean == approx(degrees, rel=0.02, abs=1e-3)
    assert run.body_q[-1, 1, 2] == approx(height, rel=0.02)


def grasp_slip(simulate, schedule):
    run = simulate(
        scenes.gripper(),
        row_schedule.GRASP_SECONDS,
        row_schedule.TARGETS,
        row_schedule=schedule,
        **row_schedule.GRASP,
    )
    print(slip := row_schedule.slip_mm(run)[-1])
    return slip


def test_interleaved_grasp_holds(simulate):
    # The lift's own sag counts as -2 mm, so a grasp that creeps less than Steel's ends below zero.
    assert abs(grasp_slip(simulate, "interleaved")) == approx(0.9, abs=1.0)


def test_grasp_with_contacts_first_drops_the_box(simulate):
    # It lands upright or on its side. Steel does either, when its start is moved by 2e-7 m.
    assert grasp_slip(simulate, "contact_then_internal") in (
        approx(248, rel=0.02),
        approx(258, rel=0.02),
    )


@pytest.mark.slow
def test_active_drive_rows_push_faster_than_frozen_ones(simulate):
    speeds = [
        simulate(scenes.pusher(), 1.0, velocity_drive_mode=mode, **drive_rows.PUSHER).joint_qd[-1, 0]
        for mode in ("freeze", "active")
    ]
    print(speeds)
    assert speeds == approx([0.8568, 0.8653], rel=0.02)
    assert speeds[1] > speeds[0]


@pytest.mark.parametrize("fused", [True, False])
def test_flywheel_holds_its_limit(simulate, fused):
    run = simulate(scenes.flywheel(), 2.0, fuse_joint_velocity_limits=fused, **drive_rows.FLYWHEEL)
    assert run.joint_qd[-1, 0] == approx(6.0, abs=1e-3)


@pytest.mark.slow
def test_four_bar_gap(simulate):
    def gap(variant):
        print(
            found := preelimination.largest_gap_mm(simulate(scenes.four_bar(), 3.0, **preelimination.VARIANTS[variant]))
        )
        return found

    assert gap("plain") == approx(165.4, rel=0.02)
    with pytest.warns(UserWarning, match="9 bilateral rows"):
        assert gap("nine rows, over Steel's cap") == approx(165.4, rel=0.02)
    assert gap("closure only") == approx(1.90, rel=0.02)
    if simulate is common.native:
        assert gap("nine rows, no cap") < 2.0
