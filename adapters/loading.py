"""Robot files. MuJoCo compiles an MJCF or URDF, and Newton imports a USD."""

import importlib.util
import os
import re
import xml.etree.ElementTree as ElementTree
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from steel_jax.adapters.common.xml_text import trimmed
from steel_jax.adapters.mjcf.compiling import read_spec
from steel_jax.adapters.mjcf.convert import model_from_mujoco
from steel_jax.adapters.mjcf.softness import Mode
from steel_jax.adapters.urdf.convert import model_from_urdf
from steel_jax.adapters.urdf.document import XACRO_ADVICE
from steel_jax.data.model import Model

_USD = (".usd", ".usda", ".usdc", ".usdz")


def example_path(name: str) -> Path:
    """The path of a robot that ships with Newton, such as "nv_ant.xml", "nv_humanoid.xml" or "quadruped.urdf"."""
    package = importlib.util.find_spec("newton")  # an import would start Warp
    assert package is not None and package.origin is not None
    return Path(package.origin).parent / "examples" / "assets" / name


def file_format(path: Path) -> str:
    """One of "mjcf", "urdf" and "usd"."""
    if not path.is_file():
        raise FileNotFoundError(f"no robot file at {path}")
    if path.suffix.lower() in _USD:
        return "usd"
    # MuJoCo's parser takes files that are not strictly XML, such as those with "--" in a comment.
    if re.match(rb"[^<]*(<\?.*?\?>\s*|<!--.*?-->\s*)*+<mujoco[\s>/]", path.read_bytes(), re.DOTALL):
        return "mjcf"
    try:
        tag = ElementTree.fromstring(trimmed(path.read_bytes())).tag
    except ElementTree.ParseError as error:
        if b"<xacro:" in path.read_bytes():
            raise ValueError(f"{path} cannot be loaded: {XACRO_ADVICE}") from error
        raise ValueError(f"{path} is not well-formed XML ({error}); give an MJCF, URDF or USD file") from error
    if tag not in ("mujoco", "robot"):
        raise ValueError(f"{path} starts with <{tag}>; an MJCF starts with <mujoco> and a URDF with <robot>")
    return {"mujoco": "mjcf", "robot": "urdf"}[tag]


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
    softness: Mode = "auto",
) -> Model:
    """Load an MJCF, URDF or USD file.

    Args:
        path: The file. A USD is known by its suffix, and the others by their first element.
        ground: Put a level floor at z = 0, in place of the file's own, and start the robot clear of it.
            A `newton.Heightfield` or `newton.Mesh` is put there as a terrain.
        floating: True frees the robot's base and False fixes it. None leaves it to the file; a URDF's is fixed.
        self_collisions: Whether the links of one robot collide with each other.
        concave: The names of meshes, or of their bodies, that collide as concave shapes. Any other mesh collides
            as its convex hull, or in a USD as the file says.
        position: Where the file's origin goes in the world [m].
        rotation: The orientation of the file's axes in the world, as an xyzw quaternion.
        joint_q: Start coordinates [m or rad], by joint name. The others start within limits, couplings and closures.
        contact_capacity: How many contacts can act at once. By default, enough to lie on the ground.
        ignore: Features to leave out instead of refusing them. The error gives the name. "collision" leaves out all
            contacts, and so needs no mesh for them.
        softness: Which contacts, limits and equalities follow the file's `solref` and `solimp`. "auto" takes those
            that are softer or bouncier than MuJoCo's default, and closures to mocap bodies. The others are rigid.
            "mujoco" takes all, and "rigid" none.

    Returns:
        The model of one world, in float32.

    Raises:
        FileNotFoundError: The file is missing, or a mesh that the physics needs.
        ValueError: The file is malformed, or describes something unphysical.
        NotImplementedError: The file has a feature that is not simulated, and `ignore` does not name it.
    """
    keywords: dict[str, Any] = {
        "ground": ground,
        "floating": floating,
        "self_collisions": self_collisions,
        "concave": concave,
        "position": position,
        "rotation": rotation,
        "joint_q": joint_q,
        "contact_capacity": contact_capacity,
        "ignore": ignore,
    }
    if (kind := file_format(Path(path))) == "usd":
        from steel_jax.adapters.newton.files import load_through_newton

        if softness not in ("auto", "rigid"):
            raise ValueError(f'a USD has no solref, so softness must be "auto" or "rigid", not {softness!r}')
        return load_through_newton(path, **keywords)
    try:
        if kind == "urdf":
            return model_from_urdf(Path(path), softness=softness, **keywords)
        return model_from_mujoco(read_spec(Path(path)), softness=softness, **keywords)
    except ValueError as error:
        raise ValueError(f"{path} cannot be loaded: {error}") from error
