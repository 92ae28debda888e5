"""A model's numbers, into the text of its MJCF."""

import copy
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from steel_jax.adapters.common import changes, poses
from steel_jax.adapters.common.changes import Change, Unwritable
from steel_jax.adapters.common.xml_text import child, set_numbers
from steel_jax.adapters.mjcf import compiling, refusals, write_actuators
from steel_jax.adapters.mjcf.actuators import Trn, actuator_dofs
from steel_jax.adapters.mjcf.floating import set_base
from steel_jax.adapters.mjcf.joints import closure_rows
from steel_jax.adapters.mjcf.parts import FREE, HINGE, SLIDE, Kind, Labels, is_any, name_of
from steel_jax.adapters.mjcf.shapes import SIZE_COUNTS
from steel_jax.adapters.mjcf.write_actuators import set_range
from steel_jax.adapters.mjcf.write_files import Files
from steel_jax.data.topology import Topology

_OPTIONS = {"gravity": "gravity", "fluid_density": "density", "fluid_viscosity": "viscosity", "fluid_wind": "wind"}
_PASSIVE = {"damping": "damping", "armature": "armature", "stiffness": "stiffness", "friction": "frictionloss"}
"""The attributes of joints and tendons, by the last word of the field."""
_FRICTIONS = ("shape_material_mu", "shape_material_mu_torsional", "shape_material_mu_rolling")
_ORIENTATIONS = ("quat", "axisangle", "euler", "xyaxes", "zaxis")
_IN_BODIES = {"body": "body", "joint": "joint", "freejoint": "joint", "geom": "geom"}
_LACKS = {
    "joint_velocity_limit": "MJCF has no velocity limits",
    "shape_material_restitution": "MJCF has no restitution",
    "joint_friction_load_coefficient": "MJCF has no friction that depends on the load",
    "joint_target_ke": "MJCF has actuators in place of drives",
    "joint_target_kd": "MJCF has actuators in place of drives",
}


def _parts(files: Files) -> list[tuple[str, Element]]:
    """The elements that become parts of a model, each with its kind."""
    in_bodies = (x for section in files.sections("worldbody") for x in files.below(section))
    parts = [(_IN_BODIES[x.tag], x) for x in in_bodies if x.tag in _IN_BODIES]
    listed = (
        (section.tag, x)
        for section in files.sections("actuator", "tendon", "contact", "equality")
        for x in files.children(section)
    )
    return parts + [("pair" if kind == "contact" else kind, x) for kind, x in listed if x.tag != "exclude"]


def _compiled(path: Path, floating: bool | None) -> tuple[Any, Any]:
    """The `MjSpec` as it is written, and the `MjModel`."""
    spec = compiling.read_spec(path)
    changed = compiling.copied(spec)
    if floating is not None:
        set_base(changed, floating=floating)
    return spec, compiling.compiled(changed)


class MjcfWriter:
    """Edits the MJCF at `path`, which loads with `topology` given these keywords of `load_model`."""

    def __init__(self, path: Path, topology: Topology, floating: bool | None, ignore: Collection[str]) -> None:
        self.sources, self.topology = Files(path), topology
        # A copy in which every part has a name tells which element became which part.
        named, self.elements = copy.deepcopy(self.sources), dict[tuple[str, str], Element]()
        for number, ((kind, element), (_, twin)) in enumerate(zip(_parts(self.sources), _parts(named))):
            twin.set("name", twin.get("name") or f"unnamed {number}.")
            self.elements[kind, twin.attrib["name"]] = element
        with tempfile.TemporaryDirectory() as folder:
            for place, text in named.placed(Path(folder, path.name)).items():
                place.write_bytes(text)
            self.spec, self.m = _compiled(Path(folder, path.name), floating)
        self.geom_labels = Labels(_compiled(path, floating)[1]).geom
        self.actuators = refusals.refuse_unsupported(self.m, ignore)

    def files(self, target: Path) -> dict[Path, bytes]:
        """The edited texts, by where they go."""
        return self.sources.placed(target)

    def write(self, change: Change) -> None:
        """Make one change, or raise `Unwritable`."""
        if change.field in _LACKS:
            raise Unwritable(_LACKS[change.field])
        if name := _OPTIONS.get(change.field):
            return set_numbers(self.sources.setting("option", name), name, change.value)
        if change.field.endswith(("solref", "solimp", "torquescale")):
            return self._write_softness(change)
        writers = {
            "body": self._write_body,
            "joint": self._write_joint,
            "shape": self._write_geom,
            "pair": self._write_pair,
            "tendon": self._write_tendon,
            "actuator": self._write_actuator,
            "activation": self._write_actuator,
        }
        if (kind := change.field.partition("_")[0]) not in writers:
            raise Unwritable(changes.NOT_HANDLED)
        return writers[kind](change)

    def _part(self, kind: str, index: int | np.integer) -> tuple[Element, Any]:
        """The element of one of MuJoCo's objects, and its entry in the `MjSpec`, which has its class's defaults."""
        name = name_of(self.m, getattr(Kind, f"mjOBJ_{kind.upper()}"), index)
        if (kind, name) not in self.elements:
            raise Unwritable("it has no element of its own, since <replicate>, <attach> or a keyword made it")
        return self.elements[kind, name], getattr(self.spec, kind)(name)

    def _write_body(self, change: Change) -> None:
        if change.field not in ("body_mass", "body_com", "body_inertia", "body_gravcomp"):
            raise Unwritable(changes.NOT_HANDLED)
        element, body = self._part("body", change.row + 1)
        if change.field == "body_gravcomp":
            return set_numbers(element, "gravcomp", change.value)
        aligns = [
            int(x.align) == 1 or (int(x.align) and self.spec.compiler.alignfree)
            for x in body.joints
            if int(x.type) == FREE
        ]
        if any(aligns) and not body.bodies:
            raise Unwritable('its free joint aligns the body with its inertia; give that align="false"')
        if element.find("frame/inertial") is not None:
            raise Unwritable("its <inertial> is inside a <frame>; move it out")
        self._let_inertials_count()
        is_new = self._empty_fused(body) or not any(x.tag == "inertial" for x in self.sources.children(element))
        inertial = self._inertial(element)
        if is_new or change.field == "body_com":
            set_numbers(inertial, "pos", change.of("body_com"))
        if is_new or change.field == "body_mass":
            set_numbers(inertial, "mass", change.of("body_mass"))
        if is_new or change.field == "body_inertia":
            inertia = changes.loadable_inertia(change.of("body_inertia"), self.topology.body_label[change.row])
            _set_inertia(inertial, inertia, poses.axes(np.roll(self.m.body_iquat[change.row + 1], -1)))
        return None

    def _inertial(self, body: Element) -> Element:
        given = [x for x in self.sources.children(body) if x.tag == "inertial"]
        return given[0] if given else child(body, "inertial")

    def _let_inertials_count(self) -> None:
        """Turn off the settings that override an `<inertial>`. The bodies that this changes are written next."""
        for compiler in self.sources.sections("compiler"):
            compiler.attrib.pop("settotalmass", None)
            if compiler.get("inertiafromgeom") == "true":
                compiler.set("inertiafromgeom", "auto")

    def _empty_fused(self, body: Any) -> bool:
        """Take the mass from the bodies that `fusestatic` merges into `body`, which has their sum. Whether any are."""
        fused = [x for x in body.bodies if mujoco.mj_name2id(self.m, Kind.mjOBJ_BODY, x.name) < 0]
        for part in fused:
            self._empty_fused(part)
            if (element := self.elements.get(("body", part.name))) is not None:
                inertial = self._inertial(element)
                inertial.attrib.pop("fullinertia", None)
                inertial.attrib |= {"pos": inertial.get("pos", "0 0 0"), "mass": "0", "diaginertia": "0 0 0"}
        return bool(fused)

    def _write_joint(self, change: Change) -> None:
        m, name = self.m, change.field.removeprefix("joint_")
        if name not in (*_PASSIVE, "rest_q", "limit_lower", "limit_upper", "effort_limit"):
            raise Unwritable(changes.NOT_HANDLED)
        dof = np.searchsorted(self.topology.dof_coord, change.row, "right") - 1 if name == "rest_q" else change.row
        if dof >= m.nv:
            raise Unwritable("a loop closure has no such number in MJCF")
        index = m.dof_jntid[dof]
        element, joint = self._part("joint", index)
        if element.tag == "freejoint":
            raise Unwritable('a <freejoint> has no such number; use <joint type="free">')
        if name in _PASSIVE:
            if np.ptp(change.numbers[change.field][: m.nv][m.dof_jntid == index]):
                raise Unwritable("MJCF has one number for all the DOFs of a joint")
            if name in ("stiffness", "damping") and joint.springdamper.any():
                element.set("springdamper", "0 0")
            rotors = self._rotors(change, name, actuator_dofs(m) == dof)
            return set_numbers(element, _PASSIVE[name], change.value - rotors)
        if m.jnt_type[index] not in (SLIDE, HINGE):
            raise Unwritable("MJCF has this only for hinges and slides")
        unit = np.pi / 180 if m.jnt_type[index] == HINGE and self.spec.compiler.degree else 1
        ref, margin = m.qpos0[m.jnt_qposadr[index]], m.jnt_margin[index] * np.array([1, -1])
        if name == "rest_q":
            return set_numbers(element, "springref", (change.value + ref) / unit)
        if name.startswith("limit"):
            span = np.array([change.of("joint_limit_lower"), change.of("joint_limit_upper")])
            return set_range(element, "", (span + ref - margin) / unit, m.jnt_limited[index])
        return set_range(element, "actuatorfrc", change.value, m.jnt_actfrclimited[index])

    def _rotors(self, change: Change, name: str, drives: np.ndarray) -> float:
        """What the actuators that `drives` [MuJoCo's actuator] picks add to a damping or an armature."""
        if name not in ("damping", "armature"):
            return 0
        own = (getattr(self.m, f"actuator_{name}") * drives)[self.actuators]
        return own @ change.numbers["actuator_gear"] ** 2

    def _geom(self, shape: int) -> int:
        if shape in self.topology.site_shape:
            raise Unwritable("sites are not written")
        if (label := self.topology.shape_label[shape]) not in self.geom_labels:
            raise Unwritable(changes.NO_FLOOR)
        return self.geom_labels.index(label)

    def _write_geom(self, change: Change) -> None:
        if change.field not in (*_FRICTIONS, "shape_margin", "shape_scale"):
            raise Unwritable(changes.NOT_HANDLED)
        element, geom = self._part("geom", self._geom(change.row))
        if change.field == "shape_margin":
            return set_numbers(element, "margin", change.value)
        if change.field in _FRICTIONS:
            return set_numbers(
                element, "friction", [change.of(x) for x in _FRICTIONS[: _FRICTIONS.index(change.field) + 1]]
            )
        if not (count := SIZE_COUNTS.get(self.topology.shape_type[change.row])) or geom.meshname:
            raise Unwritable("the size of a mesh, a height field or a plane is not written")
        if np.isnan(geom.fromto[0]):
            return set_numbers(element, "size", change.value[:count])
        if change.differs[count - 1]:
            start, end = geom.fromto.reshape(2, 3)
            half = change.value[count - 1] * (end - start) / np.linalg.norm(end - start)
            set_numbers(element, "fromto", (start + end) / 2 + [-half, half])
        return set_numbers(element, "size", change.value[0]) if change.differs[0] else None

    def _write_softness(self, change: Change) -> None:
        m, row, (kind, _, name) = self.m, change.row, change.field.rpartition("_")
        closures = np.flatnonzero(self.topology.joint_closes_loop)
        if (kind.startswith("joint") and row >= m.nv) or (kind == "closure" and row not in closures):
            raise Unwritable("this joint has no such number in MJCF")
        owners: dict[str, Callable[[], tuple[str, Any]]] = {
            "shape": lambda: ("geom", self._geom(row)),
            "pair": lambda: ("pair", self._pair(row)),
            **dict.fromkeys(("joint_limit", "joint_friction"), lambda: ("joint", m.dof_jntid[row])),
            **dict.fromkeys(("tendon_limit", "tendon_friction"), lambda: ("tendon", row)),
            "mimic": lambda: ("equality", np.flatnonzero(is_any(m.eq_type, mujoco.mjtEq.mjEQ_JOINT))[row]),
            "tendon_equality": lambda: ("equality", np.flatnonzero(is_any(m.eq_type, mujoco.mjtEq.mjEQ_TENDON))[row]),
            "closure": lambda: ("equality", closure_rows(m)[0][np.searchsorted(closures, row)]),
        }
        element, _ = self._part(*owners[kind]())
        if element.tag == "freejoint" or (name == "torquescale" and element.tag != "weld"):
            raise Unwritable(f"a <{element.tag}> has no such number")
        set_numbers(element, name + kind.partition("_")[2] * kind.endswith(("limit", "friction")), change.value)

    def _pair(self, row: int) -> np.integer:
        first, second = map(self._geom, self.topology.pair_shapes[row])
        return np.argmax((self.m.pair_geom1 == first) & (self.m.pair_geom2 == second))

    def _write_pair(self, change: Change) -> None:
        element, _ = self._part("pair", self._pair(change.row))
        if change.field == "pair_margin":
            return set_numbers(element, "margin", change.value)
        return set_numbers(element, "friction", change.value[[0, 0, 1, 2, 2] if change.differs[1:].any() else [0, 0]])

    def _write_tendon(self, change: Change) -> None:
        m, name, index = self.m, change.field.removeprefix("tendon_"), change.row
        if name == "term_weight":
            owners = self.topology.tendon_terms[:, 0]
            terms = list(self.sources.children(self._part("tendon", owners[index])[0]))
            return set_numbers(terms[np.sum(owners[:index] == owners[index])], "coef", change.value)
        if name not in (*_PASSIVE, "rest_length", "range", "effort_range"):
            raise Unwritable(changes.NOT_HANDLED)
        element, _ = self._part("tendon", index)
        if name in _PASSIVE:
            drives = is_any(m.actuator_trntype, Trn.mjTRN_TENDON) & (m.actuator_trnid[:, 0] == index)
            return set_numbers(element, _PASSIVE[name], change.value - self._rotors(change, name, drives))
        if name == "rest_length":
            is_single = len(element.get("springlength", "").split()) < 2 and not np.ptp(change.value)
            return set_numbers(element, "springlength", change.value[: 1 if is_single else 2])
        if name == "range":
            span = change.value - m.tendon_margin[index] * np.array([1, -1])
            return set_range(element, "", span, m.tendon_limited[index])
        return set_range(element, "actuatorfrc", change.value, m.tendon_actfrclimited[index])

    def _write_actuator(self, change: Change) -> None:
        row = self.topology.activation_actuator[change.row] if change.field.startswith("activation") else change.row
        write_actuators.write(change, *self._part("actuator", self.actuators[row]))


def _set_inertia(inertial: Element, inertia: np.ndarray, axes: np.ndarray) -> None:
    """A `diaginertia` stays one while its `axes` are the principal ones."""
    noise = changes.INERTIA_NOISE * inertia.trace()
    turned = axes.T @ inertia @ axes if inertial.attrib.keys() & _ORIENTATIONS else inertia
    if "fullinertia" not in inertial.attrib and np.abs(np.triu(turned, 1)).max() <= noise:
        return set_numbers(inertial, "diaginertia", np.diag(turned), noise)
    for name in ("diaginertia", *_ORIENTATIONS):
        inertial.attrib.pop(name, None)
    return set_numbers(inertial, "fullinertia", inertia[changes.INERTIA_ENTRIES], noise)
