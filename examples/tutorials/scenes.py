"""The scenes of Steel's tutorials, with their dimensions, as Newton builders."""

from typing import Any

import newton
import numpy as np
import warp as wp

Material = newton.ModelBuilder.ShapeConfig
ARM_STOP = 0.05
"""[rad] below level."""
GRIP_HEIGHT = 0.45 - 0.0601
"""[m] from the gripper's base down to the box that it holds."""


def at(x: float, y: float, z: float, pitch: float = 0.0) -> Any:
    return wp.transform((x, y, z), wp.quat_rpy(0.0, pitch, 0.0))


def _box(scene: Any, body: int, half: tuple[float, float, float], xform: Any = None, **material: Any) -> int:
    scene.add_shape_box(body, xform=xform, hx=half[0], hy=half[1], hz=half[2], cfg=Material(**material))
    return body


def _with_ground(**material: Any) -> Any:
    scene = newton.ModelBuilder()
    scene.add_ground_plane(cfg=Material(**material))
    return scene


def shapes() -> Any:
    """Box, sphere, capsule, cylinder, box and sphere, falling onto each other."""
    scene = _with_ground()
    box, ball = ("box", {"hx": 0.08, "hy": 0.06, "hz": 0.05}), ("sphere", {"radius": 0.07})
    rounds = (
        ("capsule", {"radius": 0.04, "half_height": 0.1}),
        ("cylinder", {"radius": 0.06, "half_height": 0.06}),
    )
    for level, (kind, size) in enumerate((box, ball, *rounds, box, ball)):
        place = wp.transform((0.15 * (level % 2), 0.0, 0.3 + 0.25 * level), wp.quat_rpy(0.3 * level, 0.2, 0.1))
        getattr(scene, f"add_shape_{kind}")(scene.add_body(xform=place), **size)
    return scene


def stack(count: int = 8) -> Any:
    """10 cm cubes, 0.2 mm apart."""
    scene = _with_ground(mu=0.6)
    for level in range(count):
        _box(scene, scene.add_body(xform=at(0.0, 0.0, 0.05 + 0.1002 * level)), (0.05, 0.05, 0.05), mu=0.6)
    return scene


def arm() -> Any:
    """A light hinged plank that rests on its joint limit, under an 8 kg box."""
    scene = _with_ground()
    plank = _box(scene, scene.add_link(xform=at(0.25, 0.0, 0.3)), (0.25, 0.05, 0.01), density=300.0)
    ends = {"parent_xform": at(0.0, 0.0, 0.3), "child_xform": at(-0.25, 0.0, 0.0)}
    scene.add_articulation(
        [scene.add_joint_revolute(-1, plank, axis=(0.0, -1.0, 0.0), limit_lower=-ARM_STOP, limit_upper=0.5, **ends)]
    )
    _box(scene, scene.add_body(xform=at(0.42, 0.0, 0.36)), (0.05, 0.05, 0.05), density=8000.0)
    return scene


def gripper() -> Any:
    """Two fingers with 40 N drives on a lift, around a box. Bodies: base, fingers, box."""
    scene = _with_ground(mu=0.8)
    base = _box(scene, scene.add_link(xform=at(0.0, 0.0, 0.45)), (0.16, 0.03, 0.02), density=500.0)
    lift = {"target_ke": 4000.0, "target_kd": 200.0, "armature": 0.5}
    joints = [scene.add_joint_prismatic(-1, base, axis=newton.Axis.Z, parent_xform=at(0.0, 0.0, 0.45), **lift)]
    squeeze = {"target_ke": 2000.0, "target_kd": 40.0, "armature": 0.05, "effort_limit": 40.0}
    for x in (-0.12, 0.12):
        finger = _box(scene, scene.add_link(xform=at(x, 0.0, 0.3)), (0.01, 0.03, 0.12), density=800.0, mu=0.3)
        travel = {"limit_lower": min(0.0, -x), "limit_upper": max(0.0, -x)}
        joints.append(
            scene.add_joint_prismatic(
                base, finger, axis=newton.Axis.X, parent_xform=at(x, 0.0, -0.3), **squeeze, **travel
            )
        )
    scene.add_articulation(joints)
    _box(scene, scene.add_body(xform=at(0.0, 0.0, 0.0601)), (0.05, 0.05, 0.06), density=600.0, mu=0.3)
    return scene


def gripper_targets(steps: int, dt: float) -> np.ndarray:
    """[step, 3]: close, lift 25 cm, shake at 3 Hz. The targets change at 30 Hz."""
    time = np.arange(steps) // round(1 / 30 / dt) / 30
    shake = np.where((time > 2.5) & (time < 5.5), 0.03 * np.sin(6 * np.pi * (time - 2.5)), 0)
    close = np.where(time > 0.3, 0.1, 0)
    return np.stack([np.clip(0.25 * (time - 1), 0, 0.25) + shake, close, -close], 1)


def pusher() -> Any:
    """A 20 N velocity drive behind a 2 kg box that it overlaps by 15 mm."""
    scene, half = _with_ground(mu=0.5), (0.05, 0.05, 0.05)
    ram = _box(scene, scene.add_link(xform=at(0.0, 0.0, 0.05)), half, density=500.0, mu=0.0)
    drive = {"target_kd": 80.0, "target_qd": 1.0, "effort_limit": 20.0}
    scene.add_articulation(
        [scene.add_joint_prismatic(-1, ram, axis=newton.Axis.X, parent_xform=at(0.0, 0.0, 0.05), **drive)]
    )
    _box(scene, scene.add_body(xform=at(0.085, 0.0, 0.05)), half, density=2000.0, mu=0.5)
    return scene


def flywheel() -> Any:
    """A wheel driven towards 10 rad/s and limited to 6."""
    scene = newton.ModelBuilder(gravity=(0.0, 0.0, 0.0))
    wheel = scene.add_link(xform=at(0.0, 0.0, 0.5))
    scene.add_shape_cylinder(wheel, radius=0.2, half_height=0.02, cfg=Material(density=500.0))
    _box(scene, wheel, (0.04, 0.02, 0.01), at(0.15, 0.0, 0.03))
    drive = {"velocity_limit": 6.0, "target_kd": 2.0, "target_qd": 10.0}
    scene.add_articulation(
        [scene.add_joint_revolute(-1, wheel, axis=newton.Axis.Z, parent_xform=at(0.0, 0.0, 0.5), **drive)]
    )
    return scene


ROCKER = 3
ROCKER_LENGTH = 0.30
ROCKER_PIVOT = np.array([0.36, 0.0, 0.6])


def four_bar(followers: int = 4) -> Any:
    """A crank, coupler and weighted rocker, closed by a hinge (5 rows), and pointers that mimic the crank."""
    scene, ghost = newton.ModelBuilder(), {"has_shape_collision": False}
    frame = _box(scene, scene.add_link(), (0.41, 0.005, 0.01), at(-0.02, 0.0, 0.6), density=0.0, **ghost)
    # The linkage lies in the x-z plane, written here as complex numbers.
    origin, pivot = 0.6j, complex(*ROCKER_PIVOT[::2])
    elbow = origin + 0.12 * np.exp(1j * np.pi / 3)
    span = abs(pivot - elbow)
    knee = elbow + 0.42 * (pivot - elbow) / span * np.exp(
        1j * np.arccos((0.42**2 + span**2 - ROCKER_LENGTH**2) / (0.84 * span))
    )
    poses: dict[int, Any] = {frame: wp.transform_identity()}

    def place(point: complex, along: complex) -> Any:
        return at(point.real, 0.0, point.imag, -float(np.angle(along)))

    def bar(start: complex, end: complex, width: float) -> int:
        body = scene.add_link(xform=place(0.5 * (start + end), end - start))
        poses[body] = place(0.5 * (start + end), end - start)
        return _box(scene, body, (0.5 * abs(end - start), width, width), density=600.0)

    def hinge(parent: int, child: int, point: complex, **drive: float) -> int:
        anchor = wp.transform((point.real, 0.0, point.imag), poses[child].q)
        parent_xform, child_xform = (wp.transform_inverse(poses[body]) * anchor for body in (parent, child))
        return scene.add_joint_revolute(
            parent, child, axis=newton.Axis.Y, parent_xform=parent_xform, child_xform=child_xform, **drive
        )

    crank, coupler, rocker = bar(origin, elbow, 0.012), bar(elbow, knee, 0.009), bar(pivot, knee, 0.012)
    scene.add_shape_sphere(
        rocker, xform=at(0.5 * ROCKER_LENGTH, 0.0, 0.0), radius=0.04, cfg=Material(density=6000.0, **ghost)
    )
    joints = [
        scene.add_joint_fixed(-1, frame),
        hinge(frame, crank, origin, target_qd=15.0, target_kd=200.0),
        hinge(crank, coupler, elbow),
        hinge(coupler, rocker, knee),
    ]
    for x in -0.12 - 0.08 * np.arange(followers):
        pointer = _box(
            scene,
            scene.add_link(xform=at(x, 0.0, 0.6)),
            (0.03, 0.006, 0.006),
            at(0.03, 0.0, 0.0),
            density=2000.0,
            **ghost,
        )
        poses[pointer] = at(x, 0.0, 0.6)
        joints.append(hinge(frame, pointer, origin + x))
    scene.add_articulation(joints)
    for follower in joints[4:]:
        scene.set_joint_mimic(follower, joints[1], coeffs=(0.0, 1.0))
    hinge(frame, rocker, pivot)
    return scene
