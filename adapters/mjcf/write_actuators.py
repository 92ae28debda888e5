"""An actuator's numbers, into its element. A shortcut such as `<motor>` that cannot hold them becomes `<general>`."""

from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from steel_jax.adapters.common.changes import NOT_HANDLED, Change, Unwritable
from steel_jax.adapters.common.xml_text import set_numbers
from steel_jax.dynamics.effort import UNBOUNDED

_SHORTCUTS = ("kp", "kv", "dampratio", "timeconst", "area", "diameter", "bias")
_RANGES = {"actuator_ctrlrange": "ctrl", "actuator_forcerange": "force", "activation_range": "act"}
_FORCE_LAW = ("actuator_gain", "actuator_gain_slope", "actuator_bias")


def set_range(element: Element, stem: str, span: np.ndarray, is_limited: bool) -> None:
    """Set the attributes `stem + "range"` and `stem + "limited"`, of an element that `is_limited` so far or not."""
    if np.all(np.abs(span) > UNBOUNDED / 2):
        return element.set(f"{stem}limited", "false")
    if not is_limited:
        element.set(f"{stem}limited", "true")
    return set_numbers(element, f"{stem}range", span)


def write(change: Change, element: Element, actuator: Any) -> None:
    """Make one change, or raise `Unwritable`. `actuator` is the element's entry in the `MjSpec`."""
    if stem := _RANGES.get(change.field):
        if actuator.inheritrange and stem != "force":
            element.set("inheritrange", "0")
        is_limited = int(getattr(actuator, f"{stem}limited")) != 0 and getattr(actuator, f"{stem}range").any()
        set_range(element, stem, change.value, is_limited)
    elif change.field in ("actuator_gear", "actuator_wrench"):
        if (
            change.field == "actuator_gear"
            and "actuator_wrench" in change.numbers
            and change.of("actuator_wrench").any()
        ):
            raise Unwritable("MJCF's gear is this actuator's actuator_wrench; scale that")
        set_numbers(element, "gear", change.value)
    elif change.field == "activation_time" and _word(actuator.dyntype) != "muscle":
        set_numbers(element, "dynprm" if element.tag == "general" else "timeconst", change.value)
    elif change.field == "actuator_delay" and actuator.nsample:
        set_numbers(element, "delay", change.value)
    elif change.field not in _FORCE_LAW or "muscle" in (_word(actuator.gaintype), _word(actuator.biastype)):
        raise Unwritable(NOT_HANDLED)
    elif not _write_shortcut(change, element):
        _write_general(change, element, actuator)


def _write_shortcut(change: Change, element: Element) -> bool:
    """Whether a servo's own attributes can hold the new force law. If so, they are set."""
    gain, bias = change.of("actuator_gain"), change.of("actuator_bias")
    if change.field == "actuator_gain_slope" or bias[0] or bias[2] > 0:
        return False
    if element.tag == "velocity" and not bias[1] and np.isclose(bias[2], -gain, 1e-6, 0):
        set_numbers(element, "kv", gain)
    elif element.tag in ("position", "intvelocity") and np.isclose(bias[1], -gain, 1e-6, 0):
        if change.field == "actuator_gain":
            set_numbers(element, "kp", gain)
        elif change.differs[2]:
            element.attrib.pop("dampratio", None)
            set_numbers(element, "kv", -bias[2])
    else:
        return False
    return True


def _write_general(change: Change, element: Element, actuator: Any) -> None:
    slope = change.of("actuator_gain_slope") if "actuator_gain_slope" in change.numbers else np.zeros(2)
    gain, bias = np.r_[change.of("actuator_gain"), slope], change.of("actuator_bias")
    is_new = element.tag != "general"
    if is_new:
        # A <general> takes from its class what the shortcut overrode.
        element.tag, inherited = "general", actuator.classname.actuator
        element.attrib = {name: value for name, value in element.items() if name not in _SHORTCUTS}
        for name in ("dyntype", "gaintype", "biastype"):
            if getattr(actuator, name) != getattr(inherited, name):
                element.set(name, _word(getattr(actuator, name)))
        if int(actuator.dyntype):
            set_numbers(element, "dynprm", actuator.dynprm[0])
    if is_new or change.field != "actuator_bias":
        is_affine = _word(actuator.gaintype) == "affine"
        if slope.any() and not is_affine:
            element.set("gaintype", "affine")
        set_numbers(element, "gainprm", gain[: 3 if is_affine or slope.any() else 1])
    is_affine = _word(actuator.biastype) == "affine"
    if (is_new and is_affine) or change.field == "actuator_bias":
        if not is_affine:
            element.set("biastype", "affine")
        set_numbers(element, "biasprm", bias)


def _word(kind: Any) -> str:
    """How a file spells a member of one of MuJoCo's enums."""
    return kind.name.partition("_")[2].lower()
