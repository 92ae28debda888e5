"""Robot files, through Newton's importers."""

import contextlib
import itertools
import logging
import os
import warnings
import xml.etree.ElementTree as ElementTree
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import newton
import numpy as np
import warp as wp

from steel_jax.adapters import mjcf, urdf
from steel_jax.adapters.ground import level_floor, lift_clear, with_terrain
from steel_jax.adapters.keyframes import with_keyframes
from steel_jax.adapters.layout import host
from steel_jax.adapters.models import model_from_newton
from steel_jax.math.rotations import Pose
from steel_jax.model import Model, is_named

_USD = (".usd", ".usda", ".usdc", ".usdz")


def example_path(name: str) -> Path:
    """A robot that ships with Newton, such as "nv_ant.xml", "nv_humanoid.xml" or "quadruped.urdf"."""
    return Path(newton.__file__).parent / "examples" / "assets" / name


def _format(path: Path) -> str:
    if not path.is_file():
        raise FileNotFoundError(f"no robot file at {path}")
    if path.suffix.lower() in _USD:
        return "usd"
    try:
        tag = ElementTree.parse(path).getroot().tag
    except ElementTree.ParseError as error:
        raise ValueError(f"{path} is not well-formed XML ({error}); give an MJCF, URDF or USD file") from error
    if tag not in ("mujoco", "robot"):
        raise ValueError(f"{path} starts with <{tag}>; an MJCF starts with <mujoco> and a URDF with <robot>")
    return {"mujoco": "mjcf", "robot": "urdf"}[tag]


def _placement(position: Sequence[float], rotation: Sequence[float]) -> np.ndarray:
    if np.shape(position) != (3,) or np.shape(rotation) != (4,) or not np.linalg.norm(rotation) > 0:
        raise ValueError("position needs three numbers, and rotation a quaternion (x, y, z, w)")
    return np.concatenate([position, np.divide(rotation, np.linalg.norm(rotation))]).astype(np.float32)


def newton_builder(
    path: str | os.PathLike[str],
    *,
    floating: bool | None = None,
    self_collisions: bool = True,
    concave: Collection[str] = (),
    placement: Any = None,
) -> Any:
    """A Newton `ModelBuilder` that holds the file, with Steel's attributes and direct actuators."""
    builder = newton.ModelBuilder()
    newton.solvers.SolverSteel.register_custom_attributes(builder)
    kind = _format(Path(path))
    xform = None if placement is None else wp.transform(*placement)
    # With no classes named, contype and conaffinity decide what collides, as in MuJoCo.
    for_mjcf = {"ctrl_direct": True, "parse_visuals": False, "visual_classes": (), "collider_classes": ()}
    try:
        root = None if kind == "usd" else (mjcf if kind == "mjcf" else urdf).document(Path(path))
        source = str(path) if root is None else ElementTree.tostring(_with_physical_numbers(root), "unicode")
        with _refusing_changed_joints():
            getattr(builder, f"add_{kind}")(
                source, xform=xform, floating=floating, **for_mjcf if kind == "mjcf" else {}
            )
    except ImportError as error:
        extra = "usd" if kind == "usd" else "meshes"
        raise ImportError(f'{path} needs steel_jax installed with its extra, ".[{extra}]" ({error})') from error
    except NotImplementedError:
        raise
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"{path} cannot be loaded: {str(error).strip()}") from error
    if root is not None and mjcf.disables_contacts(root):
        builder.shape_flags[:] = [flags & ~newton.ShapeFlags.COLLIDE_SHAPES for flags in builder.shape_flags]
    _make_meshes_convex(builder, concave, others=kind != "usd")
    if not self_collisions:
        _filter_self_collisions(builder)
    return builder


def _with_physical_numbers(root: ElementTree.Element) -> ElementTree.Element:
    """Newton would turn any other mass into 0, which makes a body immovable, and would keep any size."""
    for parent in root.iter():
        for x in (*parent.findall("geom"), *parent.findall("inertial"), *parent.findall("inertial/mass")):
            for name in ("mass", "density", "value"):
                if not 0 <= float(x.get(name, 0)) < np.inf:
                    owner, what = parent.get("name", parent.tag), "density" if name == "density" else "mass"
                    raise ValueError(f"{owner!r} has the {what} {x.get(name)}; give it a finite one from 0")
        for x in (*parent.findall("geom"), *parent.findall("collision/geometry/*")):
            sizes = " ".join(x.get(name, "") for name in ("size", "radius", "length")).split()
            if x.get("type") != "plane" and not all(0 <= float(size) < np.inf for size in sizes):
                owner = parent.get("name", parent.tag)
                raise ValueError(f"{owner!r} has a shape of size {' '.join(sizes)}; give it finite sizes from 0")
    return root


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


@contextlib.contextmanager
def _refusing_changed_joints() -> Iterator[None]:
    """Newton merges the joints of one MJCF body, and only logs or warns where that alters the motion."""

    def refuse(message: str) -> None:
        if "changes the body's motion" in message:
            raise NotImplementedError(f"{message} Give each of those joints a body of its own.")

    class Watch(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            refuse(record.getMessage())

    logger, watch = logging.getLogger("newton"), Watch()
    logger.addHandler(watch)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*changes the body's motion")
            yield
    except Warning as warning:
        refuse(str(warning))
        raise
    finally:
        logger.removeHandler(watch)


def load_model(
    path: str | os.PathLike[str],
    *,
    ground: bool | Any = False,
    floating: bool | None = None,
    self_collisions: bool = True,
    concave: Collection[str] = (),
    position: Sequence[float] = (0, 0, 0),
    rotation: Sequence[float] = (0, 0, 0, 1),
    joint_q: Mapping[str, float | Sequence[float]] | None = None,
    contact_capacity: int | None = None,
    ignore: Collection[str] = (),
) -> Model:
    """Load an MJCF, URDF or USD file. Hinges and slides start within their limits.

    Args:
        ground: Put a level floor at z = 0, in place of the file's own, and start the robot clear of it.
            A `newton.Heightfield` or `newton.Mesh` is put there as a terrain.
        floating: True frees the base and False fixes it. None leaves it to the file; a URDF's is fixed.
        self_collisions: Whether the links of one robot collide with each other.
        concave: Meshes, or their bodies, that keep their hollows. Any other mesh collides as its hull.
        position: Where the file's origin goes, with the xyzw quaternion `rotation`.
        joint_q: Start coordinates, by joint name.
        contact_capacity: How many contacts can act at once. By default, enough to lie on the ground.
        ignore: Features to leave out instead of refusing them; the refusal gives the name.
    """
    placement = _placement(position, rotation)
    builder = newton_builder(
        path, floating=floating, self_collisions=self_collisions, concave=concave, placement=placement
    )
    floor = level_floor(builder) if ground else None
    if floor is not None and ground is not True:
        with_terrain(builder, floor, ground)
    source = builder.finalize(device="cpu")
    model = model_from_newton(source, ignore=ignore, contact_capacity=contact_capacity)
    found = list(mjcf.document(Path(path)).iter()) if _format(Path(path)) == "mjcf" else []
    model = model.replace(topology=mjcf.with_dof_names(model.topology, found))
    model = model.replace(joint_q=jnp.asarray(_start(model, joint_q or {})))
    if found:
        model = with_keyframes(
            model, found, host(source.mujoco, "dof_ref"), Pose.unpack(jnp.asarray(placement)), floating
        )
    return model if floor is None else lift_clear(model, floor)


def _start(model: Model, named: Mapping[str, float | Sequence[float]]) -> np.ndarray:
    q, scalar = np.array(model.joint_q), model.topology.dof_is_scalar
    coords = model.topology.dof_coord[scalar]
    q[coords] = np.clip(
        q[coords], np.asarray(model.joint_limit_lower)[scalar], np.asarray(model.joint_limit_upper)[scalar]
    )
    for name, value in named.items():
        place = model.coords(name)
        if np.size(value) != len(q[place]):
            raise ValueError(f"joint {name!r} has {len(q[place])} coordinates, not {np.size(value)}")
        q[place] = value
    return q
