"""Masses and inertias. Exporters write many that no body can have, and leave others out."""

import warnings
from typing import Any
from xml.etree.ElementTree import Element, SubElement

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from steel_jax.adapters.common.physical import listed
from steel_jax.adapters.urdf.document import numbers
from steel_jax.adapters.urdf.joints import welded

NEGLIGIBLE = 1e-12
"""[kg, kg m²]: MuJoCo needs more than 1e-15 of each in a link that has a joint."""
_ROUNDING_MARGIN = 1e-9
"""As a part of the largest moment. It keeps an inertia physical after rounding, since MuJoCo checks it again."""
_WORTH_A_WARNING = 1e-3
"""A change of a moment, as a part of the largest. A smaller one is made in silence."""
_DENSITY = 1000
"""[kg/m³]: MuJoCo's default."""
_ENTRIES = {"ixx": (0, 0), "iyy": (1, 1), "izz": (2, 2), "ixy": (0, 1), "ixz": (0, 2), "iyz": (1, 2)}


def _nearest_physical(moments: np.ndarray) -> np.ndarray:
    """The two smaller principal moments are raised until they add up to the largest."""
    moments = np.maximum(moments, NEGLIGIBLE + _ROUNDING_MARGIN * moments[2])
    return moments + np.array([1, 1, 0]) * max((1 + _ROUNDING_MARGIN) * moments[2] - moments[:2].sum(), 0) / 2


def fix_inertials(root: Element) -> None:
    """Leaves each link with no `<inertial>`, or with a mass above 0 and an inertia that a body can have."""
    changed = []
    for link in root.findall("link[inertial]"):
        (mass,) = numbers(link, "inertial/mass", "value", "0")
        if not 0 <= mass < np.inf:
            raise ValueError(f"{link.get('name')!r} has the mass {mass}; give it a finite one from 0")
        inertia, inertials = np.zeros((3, 3)), link.findall("inertial")
        for name, place in _ENTRIES.items():
            inertia[place] = inertia[place[::-1]] = numbers(link, "inertial/inertia", name, "0")[0]
        if not np.isfinite(inertia).all():
            raise ValueError(f"{link.get('name')!r} has an endless inertia; give it a finite one")
        origin = {name: numbers(link, "inertial/origin", name, "0 0 0") for name in ("xyz", "rpy")}
        link[:] = [x for x in link if x not in inertials]
        if mass:
            moments, axes = np.linalg.eigh(inertia)
            fixed = _nearest_physical(moments)
            if np.abs(fixed - moments).max() > _WORTH_A_WARNING * fixed[2] + 2 * NEGLIGIBLE:
                changed.append(link.attrib["name"])
            axes = Rotation.from_euler("xyz", origin["rpy"]).as_matrix() @ axes  # MuJoCo 3.11 ignores this rpy
            inertia, inertial = axes * fixed @ axes.T, SubElement(link, "inertial")
            SubElement(inertial, "origin", xyz=" ".join(map(str, origin["xyz"])))
            SubElement(inertial, "mass", value=str(mass))
            SubElement(inertial, "inertia", {name: str(inertia[place]) for name, place in _ENTRIES.items()})
    if changed:
        message = f"no body can have the inertia of {listed(changed)}, so its two smaller moments were raised"
        warnings.warn(message, stacklevel=2)


def weigh_massless_parts(spec: Any) -> None:
    """A link with no `<inertial>` has no mass. Only a moving part that would have none gets that of its shapes."""
    weighed = []
    for geom in spec.geoms:
        geom.density = 0
    for body in (body for body in spec.bodies if body.joints):
        part = welded(body)
        if not any(link.mass for link in part):
            colliders = [geom for link in part for geom in link.geoms if geom.contype]
            for geom in colliders:
                geom.density = _DENSITY
                if geom.meshname:
                    spec.mesh(geom.meshname).inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX
            weighed += [body.name] * bool(colliders)
            carries = any(link.mass or any(geom.contype for geom in link.geoms) for link in body.find_all("body"))
            if not colliders and not carries:
                raise ValueError(f"link {body.name!r} moves and has no mass; give it an <inertial>, or a fixed joint")
        if not body.mass and not any(geom.density for geom in body.geoms):
            body.explicitinertial, body.mass, body.inertia, body.ipos = True, NEGLIGIBLE, [NEGLIGIBLE] * 3, [0] * 3
    if weighed:
        message = f"{listed(weighed)} would move with no mass, and got that of its collision shapes at {_DENSITY} kg/m³"
        warnings.warn(f"{message}; give it an <inertial>", stacklevel=2)
