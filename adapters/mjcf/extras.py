"""A file's time step, looks and sensors."""

from typing import Any

import mujoco
import numpy as np

from steel_jax.adapters.common import hulls, poses
from steel_jax.adapters.mjcf.parts import Kind, Labels, is_any, name_of
from steel_jax.adapters.mjcf.shapes import SHAPE_TYPES, geom_frames, mesh_of
from steel_jax.data.extras import Catalog, Extras
from steel_jax.data.topology import ShapeType

_UNSET_COLOR = (0.5, 0.5, 0.5, 1)


def _colors(m: Any) -> np.ndarray:
    """A geom's own colour, if it has one, comes before its material's."""
    rgba = m.geom_rgba.copy()
    painted = (m.geom_matid >= 0) & np.all(rgba == _UNSET_COLOR, 1)
    rgba[painted] = m.mat_rgba[m.geom_matid[painted]]
    return rgba


def _objects(m: Any, labels: Labels, kinds: np.ndarray, indices: np.ndarray) -> tuple[str, ...]:
    known = {"body": labels.body, "xbody": labels.body, "geom": labels.geom, "site": labels.site, "joint": labels.dof}

    def text(kind: int, index: int) -> str:
        word = Kind(kind).name.removeprefix("mjOBJ_").lower()
        return f"{word} {known[word][index] if word in known else name_of(m, kind, index)}"

    return tuple(text(kind, index) if index >= 0 else "" for kind, index in zip(kinds.tolist(), indices.tolist()))


def _mounts(m: Any) -> tuple[np.ndarray, np.ndarray]:
    """The bodies [sensor, 2] and the poses in them [sensor, 2, 7] of each sensor's object and reference."""
    own = np.arange(m.nbody)
    tables = {
        Kind.mjOBJ_XBODY: (own, np.zeros((m.nbody, 3)), np.tile([1, 0, 0, 0], (m.nbody, 1))),
        Kind.mjOBJ_BODY: (own, m.body_ipos, m.body_iquat),
        Kind.mjOBJ_GEOM: (m.geom_bodyid, m.geom_pos, m.geom_quat),
        Kind.mjOBJ_CAMERA: (m.cam_bodyid, m.cam_pos, m.cam_quat),
    }
    kinds, indices = np.c_[m.sensor_objtype, m.sensor_reftype], np.c_[m.sensor_objid, m.sensor_refid]
    bodies, frames = np.full(kinds.shape, -1), np.zeros((*kinds.shape, 7))
    for kind, (body, position, rotation) in tables.items():
        chosen = (kinds == int(kind)) & (indices >= 0)
        bodies[chosen], frames[chosen] = body[indices[chosen]] - 1, poses.pose(position, rotation)[indices[chosen]]
    return bodies, frames


def _offsets(m: Any) -> np.ndarray:
    """[sensor]: a joint's `ref`, which `qpos` has and `joint_q` does not."""
    offsets, encoders = np.zeros(m.nsensor), is_any(m.sensor_type, mujoco.mjtSensor.mjSENS_JOINTPOS)
    offsets[encoders] = m.qpos0[m.jnt_qposadr[m.sensor_objid[encoders]]]
    return offsets


def _cameras(m: Any) -> np.ndarray:
    """[sensor, 4]: see `Extras.sensor_camera`."""
    found, projects = np.zeros((m.nsensor, 4)), is_any(m.sensor_type, mujoco.mjtSensor.mjSENS_CAMPROJECTION)
    for sensor, camera in zip(np.flatnonzero(projects), m.sensor_refid[projects]):
        pixels, size = m.cam_resolution[camera], m.cam_sensorsize[camera]
        by_angle = 0.5 * pixels[[1, 1]] / np.tan(np.radians(m.cam_fovy[camera]) / 2)
        found[sensor] = *(m.cam_intrinsic[camera, :2] / size * pixels if size.all() else by_angle), *pixels / 2
    return found


def convert_extras(m: Any, labels: Labels, geom_shapes: np.ndarray) -> Extras:
    """The model's `Extras`, with NumPy leaves. Geoms that are wholly transparent and do not collide are left out."""
    rgba, (frames, scales) = _colors(m), geom_frames(m)
    geoms = np.flatnonzero((rgba[:, 3] > 0) | (geom_shapes >= 0))
    kinds = np.array([SHAPE_TYPES.get(kind, ShapeType.MESH) for kind in m.geom_type[geoms]], int)
    planes = geoms[kinds == ShapeType.PLANE]
    scales[planes, :2] = 2 * m.geom_size[planes, :2]
    source = np.where(kinds == ShapeType.MESH, m.geom_dataid[geoms], -1)
    meshes = np.unique(source[source >= 0])
    sensor_bodies, sensor_frames = _mounts(m)
    catalog = Catalog(
        visual_label=tuple(labels.geom[geom] for geom in geoms),
        visual_type=kinds,
        visual_body=m.geom_bodyid[geoms] - 1,
        visual_shape=geom_shapes[geoms],
        visual_group=m.geom_group[geoms],
        visual_mesh=np.where(source < 0, -1, np.searchsorted(meshes, source)),
        sensor_label=tuple(name_of(m, Kind.mjOBJ_SENSOR, sensor) for sensor in range(m.nsensor)),
        sensor_type=tuple(mujoco.mjtSensor(kind).name.removeprefix("mjSENS_").lower() for kind in m.sensor_type),
        sensor_object=_objects(m, labels, m.sensor_objtype, m.sensor_objid),
        sensor_reference=_objects(m, labels, m.sensor_reftype, m.sensor_refid),
        sensor_size=m.sensor_dim,
        sensor_settings=m.sensor_intprm,
        sensor_body=sensor_bodies,
        late_sensors=np.flatnonzero(m.sensor_delay + m.sensor_interval[:, 0]),
        **hulls.joined_meshes([mesh_of(m, mesh) for mesh in meshes]),
    )
    leaves = {name: getattr(m, name) for name in ("sensor_noise", "sensor_cutoff", "sensor_delay", "sensor_interval")}
    leaves |= {"visual_transform": frames[geoms], "visual_scale": scales[geoms], "visual_rgba": rgba[geoms]}
    leaves |= {"sensor_frame": sensor_frames, "sensor_offset": _offsets(m)}
    leaves |= {"sensor_camera": _cameras(m), "magnetic": m.opt.magnetic}
    return Extras(catalog, m.opt.timestep, **leaves)
