"""What the writers of MJCF and URDF share."""

from typing import NamedTuple

import numpy as np

NOT_HANDLED = "this field is not written to files"
NO_FLOOR = "the floor that ground= adds is not in the file"
INERTIA_ENTRIES = (0, 1, 2, 0, 0, 1), (0, 1, 2, 1, 2, 2)
"""The rows and columns of xx, yy, zz, xy, xz and yz."""
INERTIA_NOISE = 1e-6
"""As a part of the trace: the error of an inertia that MuJoCo has turned to its principal axes."""


class Unwritable(Exception):
    """The file cannot hold a change. The message is the reason."""


class Change(NamedTuple):
    """One row of a `Model` field that is to be written. A field that counts no parts, like gravity, is row 0."""

    field: str
    row: int
    differs: np.ndarray
    """[entry]: which of the row's numbers the file does not have yet."""
    numbers: dict[str, np.ndarray]
    """What each field of the written file should load as."""

    @property
    def value(self) -> np.ndarray:
        """The row."""
        return self.of(self.field)

    def of(self, field: str) -> np.ndarray:
        """The same row of another field."""
        return self.numbers[field][self.row]


def loadable_inertia(inertia: np.ndarray, body: str) -> np.ndarray:
    """`inertia` [3, 3], clear of the triangle inequality. MuJoCo tests that exactly, and a flat body is on its edge."""
    moments = np.linalg.eigvalsh(inertia)
    shortfall, noise = moments[2] - moments[0] - moments[1], INERTIA_NOISE * moments.sum()
    if shortfall > noise:
        raise ValueError(
            f"no body can have the inertia of {body!r}, whose principal moments are {moments}. "
            "The two smaller ones must add up to at least the largest"
        )
    return inertia + 4 * noise * np.eye(3) if shortfall > -noise else inertia
