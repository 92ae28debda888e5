"""Poses in NumPy: a position and an xyzw quaternion. JAX would compile for every new shape of array."""

import numpy as np

IDENTITY = np.array([0.0, 0, 0, 0, 0, 0, 1])


def matrices(poses: np.ndarray) -> np.ndarray:
    """[..., 3, 3]: the rotations of `poses` [..., 7]."""
    x, y, z, w = poses.T[3:]
    half = [
        [0.5 - y * y - z * z, x * y - z * w, x * z + y * w],
        [x * y + z * w, 0.5 - x * x - z * z, y * z - x * w],
        [x * z - y * w, y * z + x * w, 0.5 - x * x - y * y],
    ]
    return (2 * np.array(half)).T.swapaxes(-1, -2)


def placed(poses: np.ndarray, points: np.ndarray) -> np.ndarray:
    """[..., 3]: `points` [..., 3], which are given in the frames `poses` [..., 7]."""
    return poses[..., :3] + (matrices(poses) @ points[..., None])[..., 0]


def turn_from_z(vectors: np.ndarray) -> np.ndarray:
    """[..., 4]: a rotation that points the z axis along each of `vectors` [..., 3], which may be zero."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    around, tilt = np.arctan2(y, x), np.arctan2(np.hypot(x, y), z) / 2
    return np.stack([-np.sin(around) * np.sin(tilt), np.cos(around) * np.sin(tilt), 0 * x, np.cos(tilt)], -1)
