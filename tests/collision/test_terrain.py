"""Height fields and triangle meshes, and rays cast at them."""

import functools

import jax
import jax.numpy as jnp
import newton
import numpy as np
import pytest
import warp as wp
from scipy.spatial.transform import Rotation

import steel_jax as sj
from steel_jax import adapters
from steel_jax.collision import candidates, selection
from steel_jax.collision.geom import Geom
from steel_jax.dynamics import kinematics
from tests import scenes
from tests.collision import brute_force
from tests.collision.test_pairs import NAMES
from tests.running import QUICKLY, approx, run, start
from tests.scenes import DT

SIZE, SCALE = 2.0, np.array([0.07, 0.05, 0.04])
HEIGHTS = scenes.hills(SIZE, 0.1, 0.08)


@functools.cache
def scattered_over(surface):
    """One of each shape, which meet the terrain and not each other."""
    scene = scenes.builder()
    scenes.add_terrain(scene, scenes.terrain(surface, HEIGHTS, SIZE), cfg=scenes.Shape(collision_group=1))
    for name in NAMES.values():
        scenes.add_shape(scene, scene.add_body(), name, SCALE, cfg=scenes.Shape(collision_group=-2))
    return adapters.model_from_newton(scene.finalize())


def triangles():
    mesh = scenes.terrain("mesh", HEIGHTS, SIZE)
    return mesh.vertices[mesh.indices.reshape(-1, 3)].astype(float)


def clearance(kind, solid):
    """The least gap to any nearby triangle."""

    def gap(corners, n):
        n = n / np.linalg.norm(n, axis=-1, keepdims=True)
        return n @ solid.position - brute_force.reach(kind, solid, -n) - np.max(n @ corners.T, -1)

    near = triangles()[np.linalg.norm((triangles().mean(1) - solid.position)[:, :2], axis=1) < 0.2]
    rough = [gap(corners, brute_force.DIRECTIONS).max() for corners in near]
    return min(brute_force.widest(functools.partial(gap, corners))[0] for corners in near[np.argsort(rough)[:4]])


def deepest(model, q):
    frames = kinematics.frames(model, q)
    still, dt = kinematics.body_motion(model, frames, model.joint_qd), jnp.asarray(DT)
    points = selection.select(candidates.collide(model, frames, still, dt, 0.3), still, dt, 42).points
    gaps = jnp.where(points.valid & (points.bodies[:, 1] == np.arange(len(NAMES))[:, None]), points.gap, 1)
    return gaps.min(1), points.normal[gaps.argmin(1)]


contacts_of = jax.jit(deepest, compiler_options=QUICKLY)


@pytest.mark.slow
@pytest.mark.parametrize("surface", ["hfield", "mesh"])
def test_depth_and_its_derivative_for_every_shape(surface, x64):
    rng, model = np.random.default_rng(0), scattered_over(surface).astype(float)
    for _ in range(2):
        poses = np.c_[rng.uniform(-0.7, 0.7, (7, 2)), np.full(7, 0.2), Rotation.random(7, rng=rng).as_quat()]
        for _ in range(6):
            gap, normal = contacts_of(model, poses.ravel())
            poses[:, 2] -= (gap - 3e-4) / np.maximum(normal[:, 2], 0.9)
        for kind, pose, gap in zip(NAMES, poses, contacts_of(model, poses.ravel())[0]):
            solid = Geom(pose[:3], Rotation.from_quat(pose[3:]).as_matrix().T, SCALE)
            assert gap == approx(clearance(kind, solid), abs=2e-4), kind

    args = model, jnp.asarray(poses.ravel())
    change = jax.tree.map(lambda x: jnp.where(jnp.abs(x) < 1e5, x * rng.normal(size=x.shape), 0), args)
    slopes = jax.jit(lambda args, change: jax.jvp(deepest, args, change)[1], compiler_options=QUICKLY)(args, change)
    low, high = (contacts_of(*jax.tree.map(lambda x, d, h=h: x + h * d, args, change)) for h in (-1e-7, 1e-7))
    for slope, below, above in zip(slopes, low, high):
        np.testing.assert_allclose(slope, (above - below) / 2e-7, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("surface", ["hfield", "mesh"])
def test_shapes_cross_seams_smoothly_and_come_to_rest_on_hills(surface):
    model = scattered_over(surface)
    places = {7 * i: (-0.6, 0.2 * i - 0.63, 0.15) for i in range(len(NAMES))}
    damped = model.replace(body_angular_damping=model.body_angular_damping + 20)
    rested = run(damped, start(model, places), 960)
    sj.check(rested)
    assert np.abs(contacts_of(model, rested.joint_q)[0]).max() < 5e-4
    assert np.abs(rested.joint_qd.reshape(-1, 6)[3:, :3]).max() < 2e-3

    icy = model.replace(shape_scale=model.shape_scale.at[0, 2].set(1e-9), shape_material_mu=0 * model.shape_material_mu)
    heights = [0.07, 0.12, 0.04, 0.05, 0.05, 0.04, 0.04]
    sliding = start(
        model, {7 * i: (-0.6, 0.2 * i - 0.7, z) for i, z in enumerate(heights)}, {6 * i: (2.0, 0.3) for i in range(7)}
    )
    slid = run(icy, sliding, 120)
    np.testing.assert_allclose(slid.joint_qd.reshape(-1, 6)[:, :3], [[2, 0.3, 0]] * 7, atol=5e-3)


@pytest.mark.slow
def test_shape_under_a_height_field_is_pushed_out():
    model = scattered_over("hfield")
    buried = start(model, {7 * i: (0.2 * i - 0.63, 0, 0.3 if i else -0.2) for i in range(len(NAMES))})
    after = run(model, buried, 1200)
    assert not after.status.buried and after.joint_q[2] > -0.05


@pytest.mark.parametrize("surface", ["hfield", "mesh"])
def test_rays_hit_a_terrain_where_its_triangles_are(surface):
    rng, model, corners = np.random.default_rng(0), scattered_over(surface), triangles()
    origins = np.c_[rng.uniform(-1.3, 1.3, (200, 2)), np.full(200, 0.3)]
    directions = np.c_[rng.normal(0, 2, (200, 2)) * (np.arange(200) % 2)[:, None], -np.ones(200)]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    edges = np.broadcast_to((corners[:, 1:] - corners[:, :1]).mT, (200, len(corners), 3, 2))
    systems = np.concatenate([edges, np.broadcast_to(-directions[:, None, :, None], (*edges.shape[:3], 1))], -1)
    u, v, t = np.linalg.solve(systems, (origins[:, None] - corners[:, 0])[..., None])[..., 0].transpose(2, 0, 1)
    faces = (u >= 0) & (v >= 0) & (u + v <= 1) & (t > 0) & (np.linalg.det(systems) > 0)
    expected = np.where(faces, t, 5).min(1)

    hits = sj.raycast(model, model.state(), origins, directions, 5.0)
    np.testing.assert_allclose(hits.distance, expected, atol=1e-4)
    np.testing.assert_array_equal(hits.shape, np.where(expected < 5, 0, -1))
    slope = jax.grad(lambda m: sj.raycast(m, m.state(), [0.1, 0.2, 1.0], [0, 0, -1.0]).distance)(model)
    assert slope.shape_transform[0, 2] == approx(-1, abs=1e-4)
    assert slope.hfield_heights.sum() == approx(-(surface == "hfield"), abs=1e-4)


def test_rays_hit_every_convex_shape_on_its_surface():
    rng, model = np.random.default_rng(0), scattered_over("hfield")
    poses = np.c_[np.arange(7), np.zeros(7), np.full(7, 5), Rotation.random(7, rng=rng).as_quat()]
    state = model.state().replace(joint_q=jnp.asarray(poses.ravel(), "f"))
    directions = Rotation.random(70, rng=rng).apply([0, 0, 1]).reshape(7, 10, 3)
    origins = poses[:, None, :3] - 0.4 * directions + rng.uniform(-0.01, 0.01, (7, 10, 3))
    hits = sj.raycast(model, state, origins, directions, shapes=range(1, 8))
    for i, kind in enumerate(NAMES):
        solid = Geom(poses[i, :3], Rotation.from_quat(poses[i, 3:]).as_matrix().T, SCALE)
        points = origins[i] + np.asarray(hits.distance[i])[:, None] * directions[i] - solid.position
        np.testing.assert_array_equal(hits.shape[i], i + 1)
        np.testing.assert_allclose(
            np.sum(points * hits.normal[i], 1), brute_force.reach(kind, solid, hits.normal[i]), atol=1e-4
        )
        assert (
            np.max(brute_force.DIRECTIONS @ points.T - brute_force.reach(kind, solid, brute_force.DIRECTIONS)[:, None])
            < 2e-4
        )
    assert np.all(sj.raycast(model, state, origins, -directions, 0.2, shapes=range(1, 8)).shape == -1)


def in_a_row(model, rotations):
    poses = np.c_[np.arange(7), np.zeros(7), np.full(7, 5), rotations]
    return poses[:, None, :3], model.state().replace(joint_q=jnp.asarray(poses.ravel(), model.joint_q.dtype))


def test_rays_have_the_slopes_of_their_distances_and_finite_ones_along_a_shapes_axes(x64):
    rng, model = np.random.default_rng(0), scattered_over("hfield").astype(float)
    centers, state = in_a_row(model, Rotation.random(7, rng=rng).as_quat())
    directions = Rotation.random(21, rng=rng).apply([0, 0, 1]).reshape(7, 3, 3)
    rays = centers - 0.4 * directions + rng.uniform(-0.01, 0.01, (7, 3, 3)), directions

    def distances(scale, q, origins, directions):
        moved = model.replace(shape_scale=scale), state.replace(joint_q=q)
        return sj.raycast(*moved, origins, directions, 1.0, shapes=range(1, 8)).distance

    args = model.shape_scale, state.joint_q, *rays
    change = [rng.normal(0, 1e-7, x.shape) for x in args]
    difference = distances(*map(np.add, args, change)) - distances(*map(np.subtract, args, change))
    gradient = jax.grad(lambda *args: distances(*args).sum(), range(4))
    assert sum(map(np.vdot, gradient(*args), change)) == approx(difference.sum() / 2, rel=1e-3)

    centers, upright = in_a_row(model, np.tile([0, 0, 0, 1], (7, 1)))
    aligned = model.shape_scale, upright.joint_q, centers - 0.4 * np.eye(3), np.tile(np.eye(3), (7, 1, 1))
    assert np.all(distances(*aligned) < 0.4)
    assert all(np.isfinite(x).all() for x in gradient(*aligned))


def test_a_cameras_rays_hit_what_they_hit_a_few_at_a_time_and_none_sees_the_shape_that_it_starts_in():
    rng, model = np.random.default_rng(0), scattered_over("hfield")
    centers, state = in_a_row(model, Rotation.random(7, rng=rng).as_quat())
    directions = Rotation.random(1050, rng=rng).apply([0, 0, 1]).reshape(15, 7, 10, 3)
    origins = centers - 0.4 * directions + rng.uniform(-0.1, 0.1, directions.shape)

    def cast(origins, directions, length=1.0):
        return sj.raycast(model, state, origins, directions, length, shapes=range(1, 8))

    whole, parts = cast(origins, directions), [cast(*rays) for rays in zip(origins, directions)]
    assert 0.1 < np.mean(whole.shape < 0) < 0.9
    np.testing.assert_array_equal(whole.shape, [part.shape for part in parts])
    np.testing.assert_allclose(whole.distance, [part.distance for part in parts], atol=1e-6)
    assert np.all(cast(centers, directions[0], 0.5).shape == -1)


def cup():
    """An open box of 1 cm walls, 20 cm wide and 10 cm high, as one closed mesh."""
    square = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)])
    rings = [np.c_[half * square, np.full(4, z)] for half, z in ((0.1, 0), (0.1, 0.1), (0.09, 0.1), (0.09, 0.01))]
    quads = [
        (4 * r + i, 4 * r + (i + 1) % 4, 4 * r + 4 + (i + 1) % 4, 4 * r + 4 + i) for r in range(3) for i in range(4)
    ]
    quads = np.array([*quads, (3, 2, 1, 0), (12, 13, 14, 15)])
    return newton.Mesh(np.concatenate(rings), quads[:, [0, 1, 2, 0, 2, 3]].ravel())


@pytest.mark.slow
def test_conveyor_carries_a_concave_cup_that_holds_a_ball():
    scene, belt = scenes.builder(), scenes.terrain("mesh", np.zeros((3, 3)), 4.0, enable_surface_velocity=True)
    scenes.add_terrain(scene, belt, xform=scenes.pose(rpy=(0, 0, np.pi / 2)))
    scene.add_shape_mesh(scene.add_body(), mesh=cup())
    scenes.add_shape(scene, scene.add_body(xform=scenes.pose((0, 0, 0.15))), "sphere", (0.03,))
    source = scene.finalize()
    belt.mesh.velocities.fill_(wp.vec3(0.0, -0.5, 0.0))
    model = adapters.model_from_newton(source)
    last = run(model, model.state(), 360)
    sj.check(last)
    assert last.joint_qd[:3] == approx([0.5, 0, 0], abs=0.01)
    inside = last.joint_q[7:10] - last.joint_q[:3]
    assert np.abs(inside[:2]).max() < 0.065 and inside[2] == approx(0.04, abs=5e-3)
