"""The geoms that collide or that tendons and sensors need, the sites, and the floor of `ground=`."""

import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

import mujoco
import numpy as np

from steel_jax.adapters.common import hulls, poses
from steel_jax.adapters.mjcf import pairs
from steel_jax.adapters.mjcf.parts import Kind, Labels, Part, is_any, name_of
from steel_jax.data.model import is_named
from steel_jax.data.topology import FrictionMix, FrictionMode, ShapeType

SHAPE_TYPES = {
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}")): ShapeType[name]
    for name in ("PLANE", "HFIELD", "SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX", "MESH")
}
OBSTACLES = (mujoco.mjtWrap.mjWRAP_SPHERE, mujoco.mjtWrap.mjWRAP_CYLINDER)
SIZE_COUNTS = {
    ShapeType.SPHERE: 1,
    ShapeType.CAPSULE: 2,
    ShapeType.CYLINDER: 2,
    ShapeType.ELLIPSOID: 3,
    ShapeType.BOX: 3,
}
_MIXES = (FrictionMix.MAX, FrictionMix.GEOMETRIC, FrictionMix.MIN)
_NEWTON_DEFAULTS = {"shape_material_ke": 2500.0, "shape_material_kd": 100.0}
_LEAST_GAP = 0.1
"""[m]: how far ahead a shape looks for contacts, as in Newton."""

Mesh = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass
class Shape:
    """A geom, a site or an added floor. `geom` and `site` are MuJoCo's indices, or -1."""

    label: str
    type: ShapeType
    body: int
    transform: np.ndarray
    scale: np.ndarray
    geom: int = -1
    site: int = -1
    friction: Any = (1, 0.005, 0.0001)
    condim: int = 3
    priority: tuple[int, int] = (0, 0)
    margin: float = 0
    gap: float = 0
    surface_velocity: Any = (0,) * 6
    mesh: Mesh | None = None
    heights: np.ndarray | None = None
    extent: Any = (0, 0, 0)
    base: float = 0


class Shapes(NamedTuple):
    """The converted shapes, and where MuJoCo's geoms and sites are among them."""

    part: Part
    of_geom: np.ndarray
    """[geom]: its shape, or -1."""
    of_site: np.ndarray
    floor: int | None
    middles: np.ndarray
    """[shape, 3]: the centre of each mesh's bounding box."""
    pairs: np.ndarray
    """[pair]: MuJoCo's explicit pairs that are kept."""


def mesh_of(m: Any, mesh: int) -> Mesh:
    """A mesh's vertices and triangles, in the frame of its file. MuJoCo keeps them in its principal axes."""
    vertices = m.mesh_vert[m.mesh_vertadr[mesh] :][: m.mesh_vertnum[mesh]].astype(float)
    frame = poses.pose(m.mesh_pos[mesh], m.mesh_quat[mesh])
    return frame[:3] + vertices @ poses.axes(frame).T, m.mesh_face[m.mesh_faceadr[mesh] :][: m.mesh_facenum[mesh]]


def geom_frames(m: Any) -> tuple[np.ndarray, np.ndarray]:
    """[geom]: `shape_transform` and `shape_scale`. A mesh's frame is that of its file, and a plane is endless."""
    frames, kinds = poses.pose(m.geom_pos, m.geom_quat), [SHAPE_TYPES.get(x, ShapeType.MESH) for x in m.geom_type]
    scales = np.where(np.arange(3) < np.array([SIZE_COUNTS.get(kind, 0) for kind in kinds])[:, None], m.geom_size, 0)
    scales[np.isin(kinds, (ShapeType.MESH, ShapeType.HFIELD))] = 1
    meshed = np.equal(kinds, ShapeType.MESH) & (m.geom_dataid >= 0)
    own = poses.pose(m.mesh_pos, m.mesh_quat)[m.geom_dataid[meshed]]
    frames[meshed] = poses.compose(frames[meshed], poses.inverse(own))
    return frames, scales


def _geoms(m: Any, labels: Labels, geoms: np.ndarray) -> list[Shape]:
    (frames, scales), shapes = geom_frames(m), []
    for geom in geoms:
        kind, source = SHAPE_TYPES[m.geom_type[geom]], m.geom_dataid[geom]
        shape = Shape(
            labels.geom[geom],
            ShapeType.CONVEX_MESH if kind == ShapeType.MESH else kind,
            m.geom_bodyid[geom] - 1,
            frames[geom],
            scales[geom],
            geom=geom,
            friction=m.geom_friction[geom],
            condim=m.geom_condim[geom],
            priority=(m.geom_priority[geom],) * 2,
            margin=m.geom_margin[geom],
            gap=m.geom_gap[geom],
            surface_velocity=m.geom_surfacevel[geom],
        )
        if kind == ShapeType.MESH:
            shape.mesh = mesh_of(m, source)
            shape.extent = 0.5 * np.ptp(shape.mesh[0], axis=0)
            shape.surface_velocity = _about_mesh_frame(m, source, shape.surface_velocity)
        if kind == ShapeType.HFIELD:
            rows, columns, (x, y, top, shape.base) = m.hfield_nrow[source], m.hfield_ncol[source], m.hfield_size[source]
            shape.heights = top * m.hfield_data[m.hfield_adr[source] :][: rows * columns].reshape(rows, columns)
            shape.extent = x, y, 0.5 * top
        shapes.append(shape)
    return shapes


def _about_mesh_frame(m: Any, mesh: int, twist: np.ndarray) -> np.ndarray:
    linear, angular = poses.rotate(np.roll(m.mesh_quat[mesh], -1), twist.reshape(2, 3))
    return np.r_[linear - np.cross(angular, m.mesh_pos[mesh]), angular]


def _sites(m: Any, labels: Labels) -> list[Shape]:
    frames, shapes = poses.pose(m.site_pos, m.site_quat), []
    for site, label in enumerate(labels.site):
        kind = SHAPE_TYPES[m.site_type[site]]
        kind = kind if kind in SIZE_COUNTS else ShapeType.BOX
        shapes.append(Shape(label, kind, m.site_bodyid[site] - 1, frames[site], m.site_size[site], site=site))
    return shapes


def _level_floor(m: Any, shapes: list[Shape], ground: Any) -> Shape:
    """The fixed plane that faces most nearly up, which keeps its material and filters, or else a new one."""
    planes = [x for x in shapes if x.type == ShapeType.PLANE and m.body_weldid[x.body + 1] == 0]
    if not planes:
        # The other shape's coefficients decide, and it has at least sliding friction unless it has priority.
        lowest = int(m.geom_priority.min(initial=0)) - 1
        planes = [Shape("ground_plane", ShapeType.PLANE, -1, poses.IDENTITY, np.zeros(3), priority=(lowest, 0))]
        shapes += planes
    floor = max(planes, key=lambda shape: poses.axes(shape.transform)[2, 2])
    floor.body, floor.transform = -1, poses.IDENTITY
    if ground is not True:
        from steel_jax.adapters.newton.geometry import terrain_of

        floor.type, floor.extent, floor.mesh, floor.heights = terrain_of(ground)
        floor.scale = np.ones(3)
    return floor


def _keep_hollows(m: Any, shapes: list[Shape], labels: Labels, concave: Collection[str]) -> None:
    unmet = set(concave)
    for shape in shapes:
        if shape.type == ShapeType.CONVEX_MESH:
            body = labels.body[shape.body + 1] if shape.body >= 0 else "world"
            own = shape.label, body, name_of(m, Kind.mjOBJ_MESH, m.geom_dataid[shape.geom])
            if named := {name for name in concave for label in own if is_named(label, name)}:
                shape.type, unmet = ShapeType.MESH, unmet - named
    if unmet:
        raise KeyError(f"concave= names {sorted(unmet)}, and no mesh or body with a mesh has that name")


def _hull_corners(m: Any, mesh: int, vertices: np.ndarray) -> np.ndarray:
    """MuJoCo has found them already, within the file's `maxhullvert`."""
    if (start := m.mesh_graphadr[mesh]) < 0:
        return vertices
    count = m.mesh_graph[start]
    return vertices[m.mesh_graph[start + 2 + count :][:count]]


def _geometry(m: Any, shapes: list[Shape], colliding: np.ndarray) -> Part:
    """A mesh that can move becomes hulls. One that is fixed and keeps its hollows stays triangles."""
    terrain, owners = np.full(len(shapes), -1), []
    parts: list[np.ndarray] = []
    grids: list[np.ndarray] = []
    meshes: list[Mesh] = []
    known: dict[tuple[int, ShapeType], list[np.ndarray]] = {}
    for index in colliding:
        shape = shapes[index]
        fixed = m.body_treeid[shape.body + 1] < 0
        if shape.heights is not None and fixed:
            terrain[index] = len(grids)
            grids.append(shape.heights)
        elif shape.mesh is not None and shape.type == ShapeType.MESH and fixed:
            terrain[index] = len(meshes)
            meshes.append(shape.mesh)
        elif shape.mesh is not None:
            if (key := (m.geom_dataid[shape.geom], shape.type)) not in known:
                known[key] = (
                    hulls.convex_parts(*shape.mesh, shape.label)
                    if shape.type == ShapeType.MESH
                    else [hulls.hull_of(_hull_corners(m, key[0], shape.mesh[0]))]
                )
            parts += known[key]
            owners += [index] * len(known[key])
    vertices = hulls.padded_hulls(parts)
    tables = {
        "shape_terrain": terrain,
        "hull_shape": owners,
        "hull_vertex_count": vertices.shape[1],
        "hfield_size": np.reshape([grid.shape for grid in grids], (-1, 2)),
        "mesh_velocity_count": 0,
    }
    leaves = {"hull_vertices": vertices, "hfield_heights": hulls.padded_grids(grids)}
    if any(bases := [x.base for x, place in zip(shapes, terrain) if place >= 0 and x.heights is not None]):
        leaves["hfield_base"] = np.array(bases)
    return Part(tables | hulls.joined_meshes(meshes), leaves)


def _friction_mode(condim: Any) -> np.ndarray:
    return np.greater_equal.outer(condim, (3, 4, 6)) @ np.array(list(FrictionMode))


def _materials(m: Any, shapes: list[Shape]) -> Part:
    def column(name: str, *shape: int) -> np.ndarray:
        return np.reshape([getattr(x, name) for x in shapes], (len(shapes), *shape))

    tables = {
        "shape_label": [shape.label for shape in shapes],
        "shape_type": column("type"),
        "shape_body": column("body"),
        "shape_friction_mode": _friction_mode(column("condim")),
        "shape_priority": column("priority", 2),
        "shape_mesh_extent": column("extent", 3),
        "friction_mix": _MIXES[getattr(m.opt, "fricmix", 0)],
    }
    leaves = {
        "shape_transform": column("transform", 7),
        "shape_scale": column("scale", 3),
        "shape_margin": column("margin"),
        "shape_gap": np.maximum(column("gap"), _LEAST_GAP),
        **{f"shape_material_mu{x}": mu for x, mu in zip(("", "_torsional", "_rolling"), column("friction", 3).T)},
        **{name: np.full(len(shapes), value) for name, value in _NEWTON_DEFAULTS.items()},
    }
    reads_gaps = (
        is_any(m.actuator_trntype, mujoco.mjtTrn.mjTRN_BODY),
        is_any(m.sensor_type, mujoco.mjtSensor.mjSENS_CONTACT),
    )
    if np.any(column("gap")) and any(x.any() for x in reads_gaps):
        leaves["shape_contact_gap"] = column("gap")
    if np.any(velocity := column("surface_velocity", 6)):
        leaves["shape_surface_velocity"] = velocity
    return Part(tables, leaves)


def sensed_geoms(m: Any) -> np.ndarray:
    """Those that a sensor measures a distance to, whether they collide or not. Rays see all primitives."""
    measures = is_any(
        m.sensor_type, *(getattr(mujoco.mjtSensor, f"mjSENS_GEOM{x}") for x in ("DIST", "NORMAL", "FROMTO"))
    )
    kinds, indices = (
        np.c_[m.sensor_objtype, m.sensor_reftype][measures],
        np.c_[m.sensor_objid, m.sensor_refid][measures],
    )
    of_bodies = np.flatnonzero(np.isin(m.geom_bodyid, indices[is_any(kinds, Kind.mjOBJ_BODY)]))
    has_rays = is_any(m.sensor_type, mujoco.mjtSensor.mjSENS_RANGEFINDER).any()
    primitives = np.flatnonzero(has_rays & (m.geom_dataid < 0))
    return np.union1d(indices[is_any(kinds, Kind.mjOBJ_GEOM)], np.r_[of_bodies, primitives])


def convert_shapes(
    m: Any, labels: Labels, *, ground: Any, self_collisions: bool, concave: Collection[str], explicit_pairs: bool
) -> Shapes:
    """Shapes and their pairs. Shapes are in the order of their bodies, the world's last, with geoms before sites."""
    listed = np.stack([m.pair_geom1, m.pair_geom2], 1)[: m.npair * explicit_pairs]
    geoms = np.union1d(np.flatnonzero(m.geom_contype | m.geom_conaffinity), listed)
    needed = np.union1d(geoms, np.r_[m.wrap_objid[is_any(m.wrap_type, *OBSTACLES)], sensed_geoms(m)])
    shapes = sorted(_geoms(m, labels, needed) + _sites(m, labels), key=lambda shape: shape.body % m.nbody)
    _keep_hollows(m, shapes, labels, concave)
    level = _level_floor(m, shapes, ground) if ground else None
    floor = next((index for index, shape in enumerate(shapes) if shape is level), None)
    of_geom, of_site = np.full(m.ngeom + 1, -1), np.full(m.nsite + 1, -1)
    for index, shape in enumerate(shapes):
        of_geom[shape.geom] = of_site[shape.site] = index
    of_geom, of_site = of_geom[:-1], of_site[:-1]

    kept = np.flatnonzero(pairs.can_part(m, *m.geom_bodyid[listed].T, self_collisions=self_collisions))
    found = [of_geom[pairs.filtered_pairs(m, self_collisions=self_collisions)], of_geom[listed[kept]]]
    if level is not None and level.geom < 0 and pairs.has_contacts(m):
        moving = of_geom[geoms[m.body_treeid[m.geom_bodyid[geoms]] >= 0]]
        found.append(np.stack([moving, np.full(len(moving), floor)], 1))
    allowed = np.unique(np.sort(np.concatenate(found), 1), axis=0)

    (tables, leaves), geometry = (
        _materials(m, shapes),
        _geometry(m, shapes, np.union1d(allowed, of_geom[sensed_geoms(m)])),
    )
    tables |= geometry.tables | {"shape_pairs": allowed, "site_shape": np.sort(of_site)}
    leaves |= geometry.leaves
    if len(kept):
        tables |= {"pair_shapes": of_geom[listed[kept]], "pair_friction_mode": _friction_mode(m.pair_dim[kept])}
        leaves |= {"pair_friction": m.pair_friction[kept][:, [0, 2, 3]], "pair_margin": m.pair_margin[kept]}
    middles = [np.zeros(3) if x.mesh is None else 0.5 * (x.mesh[0].min(0) + x.mesh[0].max(0)) for x in shapes]
    return Shapes(Part(tables, leaves), of_geom, of_site, floor, np.reshape(middles, (-1, 3)), kept)
