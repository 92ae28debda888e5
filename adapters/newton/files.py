"""Files as Newton's importers read them: a USD for `load_model`, and any kind for comparisons with Steel."""

import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import newton
import numpy as np
import warp as wp

from steel_jax.adapters.common import poses
from steel_jax.adapters.common.physical import check_names
from steel_jax.adapters.common.start import lift_clear, with_start
from steel_jax.adapters.loading import file_format
from steel_jax.adapters.newton.geometry import terrain_of
from steel_jax.adapters.newton.models import model_from_newton
from steel_jax.data.model import Model, is_named


def newton_builder(
    path: str | os.PathLike[str],
    *,
    floating: bool | None = None,
    self_collisions: bool = True,
    concave: Collection[str] = (),
    placement: Any = None,
) -> Any:
    """A Newton `ModelBuilder` that holds the file, as Newton reads it, with Steel's attributes and direct actuators."""
    check_names("concave", concave)
    builder = newton.ModelBuilder()
    newton.solvers.SolverSteel.register_custom_attributes(builder)
    kind = file_format(Path(path))
    xform = None if placement is None else wp.transform(*placement)
    # With no classes named, contype and conaffinity decide what collides, as in MuJoCo.
    for_mjcf = {"ctrl_direct": True, "parse_visuals": False, "visual_classes": (), "collider_classes": ()}
    try:
        source = _stage_with_concave(path, concave) if kind == "usd" and concave else str(path)
        getattr(builder, f"add_{kind}")(source, xform=xform, floating=floating, **for_mjcf if kind == "mjcf" else {})
    except ImportError as error:
        extra = "usd" if kind == "usd" else "meshes"
        raise ImportError(f'{path} needs steel_jax installed with its extra, ".[{extra}]" ({error})') from error
    except NotImplementedError:
        raise
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"{path} cannot be loaded: {str(error).strip()}") from error
    _make_meshes_convex(builder, concave, others=kind != "usd")
    if not self_collisions:
        _filter_self_collisions(builder)
    return builder


def _stage_with_concave(path: str | os.PathLike[str], concave: Collection[str]) -> Any:
    """The USD, with no approximation on the colliders that are named in `concave`, or whose bodies are."""
    from pxr import Usd, UsdPhysics  # an extra

    stage = Usd.Stage.Open(str(path))
    stage.SetEditTarget(stage.GetSessionLayer())
    colliders = stage.Traverse(Usd.TraverseInstanceProxies())
    for place in [prim.GetPath() for prim in colliders if prim.HasAttribute("physics:approximation")]:
        chain = map(stage.GetPrimAtPath, place.GetAncestorsRange())
        body = next((str(prim.GetPath()) for prim in chain if prim.HasAPI(UsdPhysics.RigidBodyAPI)), "world")
        if any(is_named(label, name) for label in (str(place), body) for name in concave):
            # What lies within an instance cannot be edited.
            for outer in place.GetPrefixes():
                stage.GetPrimAtPath(outer).SetInstanceable(False)
            stage.GetPrimAtPath(place).GetAttribute("physics:approximation").Set("none")
    return stage


def _make_meshes_convex(builder: Any, concave: Collection[str], *, others: bool) -> None:
    """With `others`, a mesh collides as its hull unless it or its body is named in `concave`. A USD says itself."""
    unmet = set(concave)
    for shape, (kind, body) in enumerate(zip(builder.shape_type, builder.shape_body)):
        if kind == newton.GeoType.MESH:
            labels = builder.shape_label[shape], builder.body_label[body] if body >= 0 else "world"
            named = {name for name in concave for label in labels if is_named(label, name)}
            unmet -= named
            builder.shape_type[shape] = kind if named or not others else newton.GeoType.CONVEX_MESH
    if unmet:
        raise KeyError(f"concave= names {sorted(unmet)}, and no mesh or body with a mesh has that name")


def _filter_self_collisions(builder: Any) -> None:
    """The importers' own switch would also part a robot from its file's floor and objects."""
    owner = {child: index for child, index in zip(builder.joint_child, builder.joint_articulation) if index >= 0}
    shapes = defaultdict(list)
    for shape, (body, flags) in enumerate(zip(builder.shape_body, builder.shape_flags)):
        if body in owner and flags & newton.ShapeFlags.COLLIDE_SHAPES:
            shapes[owner[body]].append(shape)
    for group in shapes.values():
        for pair in itertools.combinations(group, 2):
            builder.add_shape_collision_filter_pair(*pair)


def level_floor(builder: Any) -> int:
    """Make the builder's floor the endless plane z = 0, or add one. Returns its shape.

    The floor is the fixed, colliding plane that faces most nearly up. It keeps its material and filters.
    """
    planes = [
        shape
        for shape, (kind, body, flags) in enumerate(zip(builder.shape_type, builder.shape_body, builder.shape_flags))
        if kind == newton.GeoType.PLANE and body < 0 and flags & newton.ShapeFlags.COLLIDE_SHAPES
    ]
    if not planes:
        return builder.add_ground_plane()
    floor = max(planes, key=lambda shape: poses.axes(np.array(builder.shape_transform[shape]))[2, 2])
    builder.shape_transform[floor], builder.shape_scale[floor] = wp.transform_identity(), wp.vec3(0.0)
    return floor


def _with_terrain(builder: Any, floor: int, terrain: Any) -> None:
    """Give the `floor` the shape of a Newton `Heightfield` or `Mesh`."""
    kind, extent, *_ = terrain_of(terrain)
    builder.shape_type[floor], builder.shape_collision_radius[floor] = (
        newton.GeoType(kind),
        float(np.linalg.norm(extent)),
    )
    builder.shape_source[floor], builder.shape_scale[floor] = terrain, wp.vec3(1.0)


def load_through_newton(
    path: str | os.PathLike[str],
    *,
    ground: bool | Any,
    position: Sequence[float],
    rotation: Sequence[float],
    joint_q: Mapping[str, float | Sequence[float]] | None,
    contact_capacity: int | None,
    ignore: Collection[str],
    **for_builder: Any,
) -> Model:
    """Load a file with Newton's importer. The keywords are those of `load_model`."""
    builder = newton_builder(path, placement=poses.placement(position, rotation).astype(np.float32), **for_builder)
    floor = level_floor(builder) if ground else None
    if floor is not None and ground is not True:
        _with_terrain(builder, floor, ground)
    check_names("ignore", ignore)
    if "collision" in ignore:
        builder.shape_flags = [flags & ~newton.ShapeFlags.COLLIDE_SHAPES for flags in builder.shape_flags]
    ignore = [name for name in ignore if name != "collision"]
    model = model_from_newton(builder.finalize(device="cpu"), ignore=ignore, contact_capacity=contact_capacity)
    return lift_clear(with_start(model, joint_q or {}), floor)
