"""MJX's queries. Like the fields of `Data`, they describe the last call of `step`, `forward` or `kinematics`."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from steel_jax.adapters.mjcf.parts import name_of
from steel_jax.adapters.mjx.data import Data, derived
from steel_jax.adapters.mjx.model import Model
from steel_jax.compiler.staging import staged
from steel_jax.math.vectors import matvec, matvec_transposed, norm
from steel_jax.sensing.rays import raycast, solid_shapes


def full_m(m: Model, d: Data) -> Array:
    """[nv, nv]: the mass matrix."""
    return d.M


def mul_m(m: Model, d: Data, vec: Array) -> Array:
    """The mass matrix times `vec` [nv]."""
    return matvec(d.M, vec)


def is_sparse(m: Any) -> bool:
    """False, since the mass matrix is always dense."""
    return False


def jac(m: Model, d: Data, point: Array, body_id: Array | int) -> tuple[Array, Array]:
    """The linear and the angular Jacobian, each [nv, 3], of a `point` of the world that moves with a body."""
    rows = staged(lambda: derived(d).jacobians(jnp.asarray(body_id)[None], jnp.asarray(point)[None])[0])
    return rows[:3].T, rows[3:].T


def apply_ft(m: Model, d: Data, force: Array, torque: Array, point: Array, body_id: Array | int) -> Array:
    """[nv]: the joint forces of a force and a torque at a `point` of the world, on a body."""
    linear, angular = jac(m, d, point, body_id)
    return matvec(linear, force) + matvec(angular, torque)


def xfrc_accumulate(m: Model, d: Data) -> Array:
    """[nv]: the joint forces of `xfrc_applied`."""
    return staged(lambda: matvec_transposed(derived(d).jacobians(np.arange(m.nbody), d.xipos), d.xfrc_applied).sum(0))


def ray(
    m: Model,
    d: Data,
    pnt: Array,
    vec: Array,
    geomgroup: Sequence[int] = (),
    flg_static: bool = True,
    bodyexclude: Sequence[int] | int = -1,
) -> tuple[Array, Array]:
    """The distance to the first geom on a ray, in lengths of `vec`, and that geom. Both are -1 for a miss.

    A mesh is hit at its convex hull. Geoms that never collide cannot be hit, so `geomgroup` must leave them out.
    """
    source, own = m._source, m._source.m
    seen = np.where(own.geom_matid < 0, own.geom_rgba[:, 3], np.append(own.mat_rgba[:, 3], 1)[own.geom_matid]) != 0
    seen &= ~np.isin(own.geom_bodyid, bodyexclude) & (flg_static | (own.body_weldid[own.geom_bodyid] != 0))
    if len(geomgroup):
        seen &= np.asarray(geomgroup, bool)[np.clip(own.geom_group, 0, mujoco.mjNGROUP - 1)]
    if np.any(absent := seen & ~np.isin(source.geom_shape, solid_shapes(source.native.topology))):
        raise NotImplementedError(
            f"rays hit only geoms that collide, and {absent.sum()} others are in sight. Leave their groups "
            f"{np.unique(own.geom_group[absent]).tolist()} out by geomgroup="
        )
    if not seen.any():
        return -jnp.ones((), d.qpos.dtype), jnp.int32(-1)

    def cast() -> tuple[Array, Array]:
        shapes = source.geom_shape[seen].tolist()
        hit = raycast(m.native, derived(d).state, pnt, vec, shapes=shapes, exits=True)
        distance = jnp.where(hit.shape < 0, 0, hit.distance) / norm(jnp.asarray(vec))
        return jnp.where(hit.shape < 0, -1, distance), jnp.asarray(source.shape_geom)[hit.shape]

    return staged(cast)


def name2id(m: Any, typ: Any, name: str) -> int:
    """As `mujoco.mj_name2id`, for a `Model` or an `MjModel`."""
    return mujoco.mj_name2id(m._source.m if isinstance(m, Model) else m, typ, name)


def id2name(m: Any, typ: Any, i: int) -> str | None:
    """As `mujoco.mj_id2name`, for a `Model` or an `MjModel`."""
    return name_of(m._source.m if isinstance(m, Model) else m, typ, i) or None
