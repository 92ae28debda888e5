"""Newton scenes that several tests share."""

import functools

import jax.numpy as jnp
import mujoco
import newton
import numpy as np
import warp as wp
from scipy.spatial import ConvexHull

from steel_jax.adapters import example_path, load_model, model_from_mujoco
from steel_jax.adapters.newton.files import level_floor, newton_builder

DT = 1 / 240
Shape = newton.ModelBuilder.ShapeConfig
Axis = newton.ModelBuilder.JointDofConfig
GEM = np.array(
    [
        (r * np.cos(a), r * np.sin(a), z)
        for r, z, n in ((0.8, -1, 5), (1, 0.2, 7), (0.7, 1, 4))
        for a in 2 * np.pi / n * np.arange(n)
    ]
)
"""A hull with a flat top and bottom."""
ROBOTS = {
    # file, lift [m], random torque [N m]
    "ant": ("nv_ant.xml", 0.0, 5.0),
    "humanoid": ("nv_humanoid.xml", 1.35, 20.0),
    "quadruped": ("quadruped.urdf", 0.7, 10.0),
    "cartpole": ("cartpole.urdf", 2.5, 2.0),
}


def pose(position=(0, 0, 0), rpy=(0, 0, 0)):
    return wp.transform(wp.vec3(*map(float, position)), wp.quat_rpy(*map(float, rpy)))


def builder(**keywords):
    made = newton.ModelBuilder(**keywords)
    newton.solvers.SolverSteel.register_custom_attributes(made)
    return made


def hull_mesh(points):
    hull = ConvexHull(points)
    corners = points[hull.simplices]
    outward = np.sum(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) * hull.equations[:, :3], 1)
    return newton.Mesh(points, np.where(outward[:, None] > 0, hull.simplices, hull.simplices[:, ::-1]).ravel())


def hills(size, cell, height, seed=0):
    """[row, column]: smooth bumps about half a metre wide, over a square of side `size`."""
    x, y = np.meshgrid(*[np.linspace(-size / 2, size / 2, round(size / cell) + 1)] * 2)
    waves = np.random.default_rng(seed).normal(0, 6, (4, 3))
    return height * sum(np.sin(a * x + b * y + c) for a, b, c in waves) / 4


def terrain(kind, heights, size, **keywords):
    """The same surface as a "hfield" or a "mesh"."""
    rows, columns = heights.shape
    if kind == "hfield":
        return newton.Heightfield(heights, rows, columns, size / 2, size / 2)
    x, y = np.meshgrid(*(np.linspace(-size / 2, size / 2, count) for count in (columns, rows)))
    first = np.arange(heights.size).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
    triangles = first + np.array([0, 1, columns + 1, 0, columns + 1, columns])
    return newton.Mesh(
        np.stack([x, y, heights], -1).reshape(-1, 3), triangles.ravel(), compute_inertia=False, **keywords
    )


def add_terrain(scene, source, **keywords):
    if isinstance(source, newton.Mesh):
        return scene.add_shape_mesh(-1, mesh=source, **keywords)
    return scene.add_shape_heightfield(heightfield=source, **keywords)


def add_shape(scene, body, kind, size, **keywords):
    if kind == "hull":
        return scene.add_shape_convex_hull(body, mesh=hull_mesh(GEM), scale=wp.vec3(*map(float, size)), **keywords)
    names = {"sphere": ["radius"], "box": ["hx", "hy", "hz"], "ellipsoid": ["rx", "ry", "rz"]}
    names = names.get(kind, ["radius", "half_height"])
    return getattr(scene, f"add_shape_{kind}")(body, **dict(zip(names, map(float, size))), **keywords)


def dropped(kind, size, height, *, gravity=-9.81, **material):
    """One free shape over the ground, without damping."""
    scene = builder(gravity=(0.0, 0.0, gravity))
    scene.add_ground_plane(cfg=Shape(**material))
    body = scene.add_body(xform=pose((0, 0, height)), custom_attributes={"steel:rigid_body_angular_damping": 0.0})
    add_shape(scene, body, kind, size, cfg=Shape(**material))
    return scene.finalize()


def newton_robot(name):
    file, lift, _ = ROBOTS[name]
    scene = newton_builder(
        example_path(file),
        floating=name == "quadruped" or None,
        self_collisions=False,
        placement=[0, 0, lift, 0, 0, 0, 1],
    )
    level_floor(scene)
    return scene.finalize()


@functools.cache
def robot(name):
    return load_model(
        example_path(ROBOTS[name][0]),
        ground=True,
        floating=name == "quadruped" or None,
        self_collisions=False,
    )


def zoo(*, loop=False, self_contact=False, seed=0):
    """A floating, branched tree with every joint type and skewed frames, a fixed arm, and a free brick."""
    rng, scene = np.random.default_rng(seed), builder()
    scene.add_ground_plane(cfg=Shape(mu=0.7, margin=0.002))

    def frame(reach):
        return pose(rng.uniform(-reach, reach, 3), rng.uniform(-0.5, 0.5, 3))

    def link(kind, size):
        body = scene.add_link()
        add_shape(
            scene,
            body,
            kind,
            size,
            xform=frame(0.02),
            cfg=Shape(mu=rng.uniform(0.3, 0.9), collision_group=-2, restitution=0.3),
        )
        return body

    def axis(direction):
        return {
            "axis": direction, "limit_lower": -0.1, "limit_upper": 0.15, "armature": 0.01, "damping": 0.2,
            "stiffness": 3.0, "rest_q": 0.05, "target_ke": 20.0, "target_kd": 1.0, "effort_limit": 1.5,
            "velocity_limit": 3.0,
        }  # fmt: skip

    def ends(x, y):
        return {"parent_xform": pose((x, y, 0), rng.uniform(-0.2, 0.2, 3)), "child_xform": frame(0.03)}

    base, shin, slider = (
        link("box", (0.1, 0.07, 0.04)),
        link("capsule", (0.03, 0.05)),
        link("sphere", (0.05,)),
    )
    wrist, hand, tip = link("sphere", (0.04,)), link("capsule", (0.03, 0.04)), link("sphere", (0.03,))
    joints = [
        scene.add_joint_free(base, parent_xform=pose((0, 0, 0.138), (0, 0, 0.7)), child_xform=frame(0.02)),
        scene.add_joint_revolute(base, shin, **ends(0.2, 0), **axis((0.0, 0.6, 0.8))),
        scene.add_joint_prismatic(shin, slider, **ends(0.15, 0), **axis((1.0, 0.0, 0.0))),
        scene.add_joint_ball(base, wrist, **ends(-0.2, 0), armature=0.01, damping=0.1),
        scene.add_joint_d6(
            wrist, hand, **ends(0, 0.15),
            linear_axes=[Axis(**axis((1.0, 0.0, 0.0)))],
            angular_axes=[Axis(**axis(tuple(row))) for row in np.eye(3)[[0, 2, 1]]],
        ),
        scene.add_joint_fixed(hand, tip, **ends(0.1, 0.05)),
    ]  # fmt: skip
    scene.add_articulation(joints)
    scene.joint_q[:7] = [0, 0, 0, 0, 0, 0, 1]
    arm = link("capsule", (0.03, 0.1))
    scene.add_articulation(
        [
            scene.add_joint_revolute(
                -1, arm, parent_xform=pose((1, 1, 0.5)), child_xform=frame(0.1), **axis((0.0, 1.0, 0.0))
            )
        ]
    )
    brick = scene.add_body(xform=pose((0.02, 0, 0.29), (0.2, 0.1, 0.3)))
    add_shape(scene, brick, "box", (0.06, 0.04, 0.03), xform=frame(0.01), cfg=Shape(mu=0.5))
    scene.joint_qd[-6:] = [0.2, 0.1, 0.0, 1.0, 2.0, 3.0]
    if self_contact:
        # A knob on the base, which the slider's end presses on.
        model = scene.finalize()
        state = model.state()
        newton.eval_fk(model, model.joint_q, model.joint_qd, state)
        knob = wp.transform_inverse(wp.transform(*state.body_q.numpy()[base])) * wp.transform(
            *state.body_q.numpy()[slider]
        )
        scene.add_shape_sphere(
            base,
            xform=knob * scene.shape_transform[3] * pose((0, 0, 0.0695)),
            radius=0.02,
            cfg=Shape(collision_group=5),
        )
        scene.shape_collision_group[3] = 5
    if loop:
        scene.set_joint_mimic(joints[2], joints[1], coeffs=(0.0, 0.3))
        model = scene.finalize()
        state = model.state()
        newton.eval_fk(model, model.joint_q, model.joint_qd, state)
        poses = [wp.transform(*row) for row in state.body_q.numpy()]
        scene.add_joint_ball(base, tip, parent_xform=wp.transform_inverse(poses[base]) * poses[tip])
    return scene.finalize()


def pendulum(*, wall=False):
    """A ball on a 0.5 m arm. The smooth wall stops it at -0.3 rad, with restitution 0.8."""
    scene, material = builder(), Shape(mu=0.0, restitution=0.8)
    bob = scene.add_link()
    scene.add_shape_sphere(bob, radius=0.05, cfg=material)
    scene.add_articulation([scene.add_joint_revolute(-1, bob, axis=(0.0, -1.0, 0.0), child_xform=pose((0, 0, 0.5)))])
    if wall:
        scene.add_shape_plane(
            xform=pose((-0.5 * np.sin(0.3) - 0.05, 0, 0), (0, np.pi / 2, 0)),
            width=0.0,
            length=0.0,
            cfg=material,
        )
    return scene.finalize()


def tethered():
    """Distance joints: a rope, a rod, a pin, and a pair of bounds on a tree of two links."""
    scene = builder()
    for i, (shortest, longest) in enumerate(((-1.0, 0.3), (0.3, 0.3), (-1.0, 0.0), (0.25, 0.35))):
        body = scene.add_link()
        add_shape(scene, body, "box", (0.06, 0.04, 0.05), xform=pose((0.02, 0, 0.01)))
        ends = {"parent_xform": pose((2 * i, 0, 1), (0.3, 0, 0.2)), "child_xform": pose((0, 0.03, 0.05))}
        joints = [scene.add_joint_distance(-1, body, **ends, min_distance=shortest, max_distance=longest)]
        scene.joint_q[-7:] = [longest * 0.6, 0, -longest * 0.8, 0, 0, 0, 1]
        if i == 3:
            link = scene.add_link()
            add_shape(scene, link, "sphere", (0.06,), xform=pose((0.2, 0, 0)))
            joints.append(scene.add_joint_revolute(body, link, axis=(0, 1, 0), damping=0.1))
        scene.add_articulation(joints)
    return scene.finalize()


def mjcf(bodies, *, floor=True, mu=0.5, gravity=9.81, restitution=0.0, rest=""):
    """A model of MJCF `bodies`, in the default precision."""
    source = mujoco.MjModel.from_xml_string(f"""<mujoco><compiler angle="radian"/><option gravity="0 0 {-gravity}"/>
        <default><geom friction="{mu}"/><default class="ghost"><geom contype="0" conaffinity="0"/></default>
        <default class="slick"><geom condim="1" priority="1"/></default></default>
        <worldbody>{'<geom type="plane" size="0 0 1"/>' * floor}{bodies}</worldbody>{rest}</mujoco>""")
    model = model_from_mujoco(source).astype(jnp.zeros(()).dtype)
    return model.replace(shape_material_restitution=jnp.full_like(model.shape_material_mu, restitution))
