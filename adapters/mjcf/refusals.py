"""What an `MjModel` may hold that we do not simulate, found and refused by name."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from steel_jax.adapters.common.physical import IGNORABLE, NOTHING_MOVES, check_names, listed
from steel_jax.adapters.mjcf import fields
from steel_jax.adapters.mjcf.actuators import ACTIVATIONS, TRANSMISSIONS, actuator_dofs
from steel_jax.adapters.mjcf.parts import BALL, FREE, Kind, is_any, name_of
from steel_jax.adapters.mjcf.shapes import OBSTACLES, SHAPE_TYPES
from steel_jax.adapters.mjcf.tendons import Wrap, wrap_tendons

Eq, Gain, Bias, Trn = mujoco.mjtEq, mujoco.mjtGain, mujoco.mjtBias, mujoco.mjtTrn
_IGNORABLE = (*IGNORABLE, "collision", "unknown_fields")


class Finding(NamedTuple):
    """An unsupported feature, the objects that use it, and how to change the file."""

    what: str
    kind: Any
    """The sort of MuJoCo's objects that `mask` is over."""
    mask: np.ndarray
    fix: str
    key: str | None = None
    """The name for `ignore=`."""


def check_ignorable(ignore: Collection[str]) -> None:
    """Raise unless `ignore` is a collection of names that can be ignored."""
    check_names("ignore", ignore)
    if unknown := set(ignore) - set(_IGNORABLE):
        raise ValueError(f"cannot ignore {sorted(unknown)}; the choices are {_IGNORABLE}")


def _is_set(m: Any, field: str, count: int) -> np.ndarray:
    """[count]. An older MuJoCo may lack the field."""
    values = getattr(m, field, np.zeros(count))
    return np.any(values != 0, tuple(range(1, values.ndim)))


def _any_of(owners: np.ndarray, mask: np.ndarray, count: int) -> np.ndarray:
    return np.isin(np.arange(count), owners[mask])


def _actuators(m: Any) -> Iterator[Finding]:
    def finding(what: str, mask: np.ndarray, fix: str = "Use a motor, a servo or an affine <general>") -> Finding:
        return Finding(f"actuators {what}", Kind.mjOBJ_ACTUATOR, mask, fix, "actuators")

    for field, enum, known in (
        ("trntype", Trn, TRANSMISSIONS),
        ("dyntype", mujoco.mjtDyn, (mujoco.mjtDyn.mjDYN_NONE, *ACTIVATIONS)),
        ("gaintype", Gain, (Gain.mjGAIN_FIXED, Gain.mjGAIN_AFFINE, Gain.mjGAIN_MUSCLE)),
        ("biastype", Bias, (Bias.mjBIAS_NONE, Bias.mjBIAS_AFFINE, Bias.mjBIAS_MUSCLE)),
    ):
        codes = getattr(m, f"actuator_{field}")
        for code in np.unique(codes[~is_any(codes, *known)]):
            name = enum(code).name.partition("_")[2].lower()
            yield finding(f"of {field} {name}", codes == code)
    several = (m.actuator_ctrlnum != 1) | (m.actuator_outnum != 1) | (m.actuator_actnum != (m.actuator_dyntype != 0))
    yield finding("with several inputs, outputs or states", several)
    yield finding("that are plugins", m.actuator_plugin >= 0)
    cubic = (m.actuator_delay != 0) & (m.actuator_history[:, 1] > 1)
    yield finding("with a delay that is interpolated by cubics", cubic, 'Use interp="linear"')
    yield finding("with nonlinear damping", m.actuator_dampingpoly.any(1), "Give damping one number")
    on_dof, on_tendon = actuator_dofs(m) >= 0, is_any(m.actuator_trntype, Trn.mjTRN_TENDON)
    rotor = ((m.actuator_armature != 0) | (m.actuator_damping != 0)) & ~on_dof & ~on_tendon
    yield finding("with armature or damping that is not on a hinge, slide or tendon", rotor, "Put it on the joints")


def _tendons(m: Any) -> Iterator[Finding]:
    count, owners = m.ntendon, wrap_tendons(m)
    plain = is_any(m.wrap_type, Wrap.mjWRAP_JOINT, Wrap.mjWRAP_SITE, Wrap.mjWRAP_PULLEY, *OBSTACLES)
    obstacle = is_any(m.wrap_type, *OBSTACLES)
    chained = _any_of(owners, obstacle & np.roll(obstacle, 1), count)
    for what, mask, fix in (
        ("tendon wrapping over several geoms in a row", chained, "Put a site between each two"),
        ("tendons on spools", _any_of(owners, ~plain, count), "Use a fixed tendon on the spool's hinge"),
        ("capstan friction", _any_of(owners, _is_set(m, "wrap_capstan", m.nwrap), count), "Remove capstan"),
        ("nonlinear springs of tendons", m.tendon_stiffnesspoly.any(1), "Give stiffness one number"),
        ("nonlinear damping of tendons", m.tendon_dampingpoly.any(1), "Give damping one number"),
        ("plastic springs of tendons", _is_set(m, "tendon_springyield", count), "Remove springyield"),
    ):
        yield Finding(what, Kind.mjOBJ_TENDON, mask, fix, "tendons")


def _joints(m: Any) -> Iterator[Finding]:
    turns = np.isin(m.jnt_type, (BALL, FREE))
    spins = (m.jnt_dofadr + 3 * (m.jnt_type == FREE))[turns, None] + np.arange(3)
    uneven = np.zeros(m.njnt, bool)
    uneven[turns] = np.ptp(m.dof_damping[spins], axis=1) + np.ptp(m.dof_armature[spins], axis=1) > 0
    for what, mask, fix in (
        ("nonlinear springs", m.jnt_stiffnesspoly.any(1), "Give stiffness one number"),
        ("nonlinear damping", _any_of(m.dof_jntid, m.dof_dampingpoly.any(1), m.njnt), "Give damping one number"),
        ("plastic springs", _is_set(m, "jnt_springyield", m.njnt), "Remove springyield"),
        ("damping or armature that differs between axes", uneven, "Give the three turns one value"),
        (
            "actuatorfrcrange on ball or free joints",
            turns & (m.jnt_actfrclimited != 0),
            "Use the actuators' forcerange",
        ),
    ):
        yield Finding(what, Kind.mjOBJ_JOINT, mask, fix)
    known = is_any(m.eq_type, Eq.mjEQ_CONNECT, Eq.mjEQ_WELD, Eq.mjEQ_JOINT, Eq.mjEQ_TENDON)
    for code in np.unique(m.eq_type[~known]):
        what = f"equalities of type {Eq(code).name.partition('_')[2].lower()}"
        yield Finding(what, Kind.mjOBJ_EQUALITY, m.eq_type == code, "Remove them")


def _geoms(m: Any) -> Iterator[Finding]:
    collides = (m.geom_contype | m.geom_conaffinity != 0) | np.isin(np.arange(m.ngeom), (m.pair_geom1, m.pair_geom2))
    terrain = is_any(m.geom_type, mujoco.mjtGeom.mjGEOM_HFIELD)
    spins = m.geom_surfacevel[:, 3:].any(1) & (max(m.geom_condim.max(initial=0), m.pair_dim.max(initial=0)) > 3)
    for what, mask, fix in (
        ("signed distance fields", ~is_any(m.geom_type, *SHAPE_TYPES), 'Use type="mesh", and concave= for its hollows'),
        ("height fields that move", terrain & (m.body_treeid[m.geom_bodyid] >= 0), "Use a mesh, or a mocap body"),
        ("adhesive geoms", m.geom_adhesion != 0, "Use an <adhesion> actuator"),
        ("turning surfaces with torsional friction", spins, "Use condim 3 throughout, or a hinge for surfacevel"),
    ):
        yield Finding(what, Kind.mjOBJ_GEOM, mask & collides, fix)
    in_fluid = (m.geom_fluid[:, 0] != 0) & bool(m.opt.density or m.opt.viscosity)
    yield Finding("the ellipsoid fluid model", Kind.mjOBJ_GEOM, in_fluid, "Remove fluidshape", "fluid")
    mu = m.pair_friction
    uneven = ((m.pair_dim >= 3) & (mu[:, 0] != mu[:, 1])) | ((m.pair_dim == 6) & (mu[:, 3] != mu[:, 4]))
    fix = 'Give both directions one value, as in friction="0.8 0.8"'
    yield Finding("contact pairs with anisotropic friction", Kind.mjOBJ_PAIR, uneven, fix, "contact_pairs")
    yield Finding("contact pairs with adhesion", Kind.mjOBJ_PAIR, m.pair_adhesion != 0, "Remove it", "contact_pairs")


def _findings(m: Any) -> Iterator[Finding]:
    yield Finding("flex", Kind.mjOBJ_FLEX, np.ones(m.nflex, bool), "Remove each <flex> and <flexcomp>")
    yield Finding("plugins", Kind.mjOBJ_BODY, m.body_plugin >= 0, "Remove the <plugin> of these bodies")
    asleep = is_any(m.tree_sleep_policy, mujoco.mjtSleepPolicy.mjSLEEP_INIT)
    asleep &= bool(m.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_SLEEP))
    yield Finding("starting asleep", Kind.mjOBJ_BODY, _any_of(m.tree_bodyadr, asleep, m.nbody), 'Remove sleep="init"')
    for search in (_joints, _geoms, _tendons, _actuators):
        yield from search(m)


def _line(m: Any, finding: Finding) -> str:
    word = finding.kind.name.removeprefix("mjOBJ_").lower()
    names = [name_of(m, finding.kind, i) or f"{word} {i}" for i in np.flatnonzero(finding.mask)]
    way_out = f", or go without by ignore=[{finding.key!r}]" if finding.key else ""
    return f"- {finding.what}: {listed(names)}. {finding.fix}{way_out}."


def refuse_unsupported(m: Any, ignore: Collection[str]) -> np.ndarray:
    """Raise unless `ignore` covers all that is not simulated. Returns the actuators that stay."""
    if not m.nv:
        raise ValueError(NOTHING_MOVES)
    found = [finding for finding in _findings(m) if finding.mask.any()]
    gone = is_any(m.actuator_trntype, Trn.mjTRN_TENDON) & ("tendons" in ignore)
    found = [x._replace(mask=x.mask & ~gone) if x.key == "actuators" else x for x in found]
    lines = [_line(m, finding) for finding in found if finding.key not in ignore and finding.mask.any()]
    if "unknown_fields" not in ignore and (unknown := fields.unknown_settings(m)):
        lines.append(
            f"- settings that are new in MuJoCo {mujoco.__version__}: {listed(unknown)}. Upgrade steel_jax, or go "
            "without by ignore=['unknown_fields']."
        )
    if lines:
        raise NotImplementedError("\n".join(["steel_jax cannot simulate these:", *lines]))
    return np.flatnonzero(~np.any([gone, *(x.mask for x in found if x.key == "actuators")], 0))
