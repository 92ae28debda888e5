"""Which geoms may collide, by MuJoCo's filters."""

from typing import Any

import numpy as np

from steel_jax.adapters.mjcf.effective import Off, is_off
from steel_jax.data import validate

_BLOCK = 256
"""How many geoms are paired at once, so that memory does not grow with the square of their number."""


def has_contacts(m: Any) -> bool:
    """Whether the file's flags leave contacts enabled."""
    return not is_off(m, Off.mjDSBL_CONTACT, Off.mjDSBL_CONSTRAINT)


def can_part(m: Any, first: np.ndarray, second: np.ndarray, *, self_collisions: bool) -> np.ndarray:
    """For bodies: whether a DOF moves one against the other, and `self_collisions` lets them meet."""
    mover = np.where(m.body_treeid < 0, 0, m.body_weldid)
    apart = (mover[first] != mover[second]) & has_contacts(m)
    return apart if self_collisions else apart & (m.body_rootid[first] != m.body_rootid[second])


def filtered_pairs(m: Any, *, self_collisions: bool) -> np.ndarray:
    """[pair, 2]: those that `contype` and `conaffinity` make, less parents with children and the excluded."""
    geoms = np.flatnonzero(m.geom_contype | m.geom_conaffinity)
    contype, conaffinity, body = m.geom_contype[geoms], m.geom_conaffinity[geoms], m.geom_bodyid[geoms].astype(np.int64)
    weld = m.body_weldid[body]
    above = np.where(weld == 0, 0, m.body_weldid[m.body_parentid[weld]])
    excluded = m.exclude_signature.astype(np.int64) % 2**32
    found, count = [np.zeros((0, 2), int)], 0
    for start in range(0, len(geoms), _BLOCK):
        a, b = np.arange(len(geoms))[start : start + _BLOCK, None], np.arange(start, len(geoms))
        allowed = (a < b) & ((contype[a] & conaffinity[b]) | (contype[b] & conaffinity[a]) != 0)
        allowed &= can_part(m, body[a], body[b], self_collisions=self_collisions)
        if not is_off(m, Off.mjDSBL_FILTERPARENT):
            allowed &= (weld[a] == 0) | (weld[b] == 0) | ((above[a] != weld[b]) & (above[b] != weld[a]))
        allowed &= ~np.isin((body[a] << 16) + body[b], excluded)
        count += int(allowed.sum())
        if count <= validate.MOST_SHAPE_PAIRS:
            found.append(geoms[start + np.argwhere(allowed)])
    validate.check_counts(pairs=count)
    return np.concatenate(found)
