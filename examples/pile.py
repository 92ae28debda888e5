"""Forty objects of seven kinds fall into a bin."""

from typing import Any

import newton
import numpy as np
import warp as wp
from scipy.spatial.transform import Rotation

import steel_jax as sj
from steel_jax.adapters import model_from_newton

HALF_WIDTH = 0.2


def pile(count: int = 40, kinds: int = 7, *, rolling: bool = True) -> Any:
    """A `ModelBuilder` with the objects in layers of sixteen, of the first `kinds` kinds."""
    scene, rng = newton.ModelBuilder(), np.random.default_rng(0)
    if rolling:
        # A little resistance to spinning and rolling is what brings round things to rest.
        scene.default_shape_cfg.friction_mode = newton.ShapeFrictionMode.SLIDING_TORSIONAL_ROLLING
    scene.default_shape_cfg.mu, scene.default_shape_cfg.mu_rolling = 0.6, 0.002
    scene.add_ground_plane()
    for normal in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        scene.add_shape_plane(plane=(*normal, 0, HALF_WIDTH), width=0.0, length=0.0)
    rock = newton.Mesh.create_sphere(0.04, num_latitudes=3, num_longitudes=5)
    makers = (
        lambda body: scene.add_shape_box(body, hx=0.035, hy=0.025, hz=0.02),
        lambda body: scene.add_shape_sphere(body, radius=0.035),
        lambda body: scene.add_shape_capsule(body, radius=0.022, half_height=0.024),
        lambda body: scene.add_shape_convex_hull(body, mesh=rock),
        lambda body: scene.add_shape_cylinder(body, radius=0.035, half_height=0.025),
        lambda body: scene.add_shape_cone(body, radius=0.035, half_height=0.03),
        lambda body: scene.add_shape_ellipsoid(body, rx=0.045, ry=0.035, rz=0.025),
    )
    for i in range(count):
        place = 0.098 * (np.array([i % 4, i // 4 % 4, i // 16]) + np.array([-1.5, -1.5, 0.6]))
        makers[i % kinds](scene.add_body(xform=wp.transform(place, Rotation.random(rng=rng).as_quat())))
    return scene


def main() -> None:
    model = model_from_newton(pile().finalize(device="cpu"))
    last, states = sj.rollout(model, model.state(), model.control(), 1 / 240, steps=5, substeps=240)
    sj.check(last)
    for second, (qd, gaps) in enumerate(zip(states.joint_qd, states.memory.gap), 1):
        speeds = 1e3 * np.linalg.norm(qd.reshape(-1, 6)[:, :3], axis=1)
        depth = -1e3 * gaps.min()
        print(f"{second} s: {np.median(speeds):.2f} mm/s median, {speeds.max():.1f} at most; {depth:.2f} mm deep")


if __name__ == "__main__":
    main()
