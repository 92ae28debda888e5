"""From a file to an `MjSpec`, and from that to an `MjModel`: quietly, and whether or not its looks are there."""

import collections
import contextlib
import itertools
import re
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from steel_jax.adapters.mjcf.parts import DOF_COUNTS, FREE
from steel_jax.data import validate

_HANDLER_LOCK = threading.RLock()
_PLACEHOLDER_RADIUS = 1e-3
"""[m]: of the sphere that stands in for a mesh that was dropped. MuJoCo refuses a size of 0."""


@contextlib.contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Collect warnings in a list. MuJoCo would print its own, and write a log file into the working directory."""
    found: list[str] = []
    with _HANDLER_LOCK, warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        before = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(found.append)
        try:
            yield found
        finally:
            mujoco.set_mju_user_warning(before)
            found += [str(warning.message) for warning in raised]


def _one_line(error: Exception) -> str:
    return "; ".join(filter(None, map(str.strip, str(error).removeprefix("Error:").splitlines())))


@contextlib.contextmanager
def parsing() -> Iterator[None]:
    """Silence MuJoCo's parser, and put its errors on one line."""
    try:
        with collected_warnings():
            yield
    except ValueError as error:
        fault = "it is not well-formed XML. " if "XML parse error" in str(error) else ""
        raise ValueError(fault + _one_line(error)) from error


def read_spec(path: Path) -> Any:
    """Parse an MJCF file into an `MjSpec`, whatever its suffix."""
    path = path.absolute()
    with parsing():
        if path.suffix == ".xml":
            return mujoco.MjSpec.from_file(str(path))
        # MuJoCo picks its parser by the suffix.
        return mujoco.MjSpec.from_file(f"{path}.xml", {f"{path.name}.xml": path.read_bytes()})


def check_size(spec: Any) -> None:
    """Refuse what is plainly too large before MuJoCo compiles it, which can take minutes."""
    dofs, roots = 0, spec.worldbody.bodies
    masks: dict[tuple[int, int], list[int]] = collections.defaultdict(list)
    for number, root in enumerate(roots):
        joints = root.find_all("joint")
        is_free_body = len(joints) == 1 and int(joints[0].type) == FREE
        own = 0 if is_free_body else sum(DOF_COUNTS[int(joint.type)] for joint in joints)
        # A fixed base may bear several articulations.
        validate.check_counts(articulation_dofs=own if root.joints else 0)
        dofs += own
        for geom in root.find_all("geom") if root.joints else ():
            masks[geom.contype, geom.conaffinity].append(number)
    validate.check_counts(tree_dofs=dofs)
    off = mujoco.mjtDisableBit.mjDSBL_CONTACT.value | mujoco.mjtDisableBit.mjDSBL_CONSTRAINT.value
    if spec.excludes or spec.option.disableflags & off:
        return
    # Only the commonest masks, and pairs of two moving trees, are counted, so the true number is no less.
    common = [
        (mask, np.bincount(masks[mask], minlength=len(roots)))
        for mask in sorted(masks, key=lambda x: -len(masks[x]))[:32]
    ]
    ordered = sum(
        int(first.sum() * second.sum() - first @ second)
        for (a, first), (b, second) in itertools.product(common, repeat=2)
        if a[0] & b[1] or a[1] & b[0]
    )
    validate.check_counts(pairs=ordered // 2)


def _part_counts(spec: Any) -> list[int]:
    return [len(x) for x in (spec.actuators, spec.tendons, spec.equalities, spec.pairs, spec.excludes)]


def copied(spec: Any) -> Any:
    """A copy of `spec` with no textures, checked: MuJoCo's copy silently leaves out parts that name something missing.

    That is allowed for sensors alone. They move nothing, and Newton's own humanoid has such a sensor.
    """
    with collected_warnings():
        copy = spec.copy()
        if _part_counts(copy) == _part_counts(spec):
            _drop_textures(copy)
            return copy.copy()  # in MuJoCo 3.11, a copy's materials keep the textures that they were copied with
    compiled(spec)  # raises with the name
    raise ValueError("an actuator, tendon, equality or pair names something that the model lacks")


def _drop_textures(spec: Any) -> None:
    for material in spec.materials:
        material.textures = [""] * len(material.textures)
    for light in spec.lights:
        light.texture = ""
    for item in (*spec.textures, *spec.skins):
        spec.delete(item)


def drop_colliders(spec: Any) -> None:
    """Make every geom one that is only seen, so that its mesh may be missing."""
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0
    for pair in spec.pairs:
        spec.delete(pair)


def _mesh_name(mesh: Any) -> str:
    return mesh.name or Path(mesh.file).stem


def _weighs(spec: Any, geom: Any) -> bool:
    """Whether MuJoCo reads a geom to find its body's inertia."""
    body, (first, last) = geom.parent, geom.compiler.inertiagrouprange
    rule = mujoco.mjtInertiaFromGeom(int(geom.compiler.inertiafromgeom))
    infers = rule == rule.mjINERTIAFROMGEOM_TRUE or (rule == rule.mjINERTIAFROMGEOM_AUTO and not body.explicitinertial)
    heavy = geom.mass > 0 or (geom.mass != 0 and geom.density > 0)  # an unset mass is NaN
    return infers and heavy and first <= geom.group <= last and body.name != spec.worldbody.name


def _needed_meshes(spec: Any) -> dict[str, str]:
    """The meshes that physics reads, each with the reason."""
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    needed = {}
    for geom in spec.geoms:
        if geom.contype or geom.conaffinity or geom.name in paired:
            needed[geom.meshname] = f"{geom.parent.name or geom.name!r} collides as"
        elif _weighs(spec, geom):
            needed.setdefault(geom.meshname, f"{geom.parent.name or geom.name!r} has no <inertial>, and weighs")
    return needed


def _drop_meshes(spec: Any, meshes: list[Any]) -> None:
    """Their geoms stay, invisible and weightless, since a sensor may name one."""
    names = set(map(_mesh_name, meshes))
    for item in (*spec.geoms, *spec.sites):
        if getattr(item, "meshname", "") in names:
            item.type, item.meshname, item.size = mujoco.mjtGeom.mjGEOM_SPHERE, "", [_PLACEHOLDER_RADIUS] * 3
            item.material, item.rgba = "", [0] * 4
    for mesh in meshes:
        spec.delete(mesh)


def _is_absent(spec: Any, mesh: Any) -> bool:
    return bool(mesh.file) and not Path(spec.modelfiledir, mesh.compiler.meshdir, mesh.file).is_file()


def compiled(spec: Any) -> Any:
    """Compile `spec`, which is changed. If that fails, visual meshes are dropped: first the missing ones, then all."""
    _drop_textures(spec)
    attempts = [lambda mesh: _is_absent(spec, mesh), lambda mesh: bool(mesh.file)]
    while True:
        try:
            with collected_warnings() as found:
                model = spec.compile()
            break
        except ValueError as error:
            needed = _needed_meshes(spec)
            spare: list[Any] = []
            while attempts and not spare:
                is_suspect = attempts.pop(0)
                spare = [mesh for mesh in spec.meshes if _mesh_name(mesh) not in needed and is_suspect(mesh)]
            if not spare:
                raise _explained(spec, error, needed) from error
            _drop_meshes(spec, spare)
    for message in dict.fromkeys(map(str.strip, found)):
        if "deprecated" not in message:
            warnings.warn(f"MuJoCo: {message}", stacklevel=4)
    return model


def _explained(spec: Any, error: ValueError, needed: dict[str, str]) -> Exception:
    if not (lost := re.search(r"(?:opening|open) file:? '(.+?)'", str(error))):
        return ValueError(_one_line(error))
    users = [needed.get(_mesh_name(x)) for x in spec.meshes if x.file and Path(x.file).name == Path(lost[1]).name]
    reason = next(filter(None, users), "the model needs")
    path = Path(spec.modelfiledir, lost[1])
    return FileNotFoundError(f"{reason} {path}, which is not there. Put it there, or correct meshdir")
