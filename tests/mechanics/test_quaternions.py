import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from steel_jax import quaternions as Q
from tests.running import QUICKLY, all_finite

EDGES = Rotation.from_euler(
    "xyz", [[0, 0, 0], [np.pi, 0, 0], [0, np.pi, 0], [0, 0, np.pi], [0.3, np.pi / 2, 0], [1e-5, 0, 0]]
)
A, B = (Rotation.concatenate([Rotation.random(50, seed), EDGES]) for seed in (0, 1))


def test_each_helper_agrees_with_scipy():
    def results(a, b, matrix, vector):
        turns = (
            Q.from_matrix(matrix),
            Q.from_rotation_vector(vector),
            Q.from_euler(Q.to_euler(a)),
            Q.from_wxyz(Q.to_wxyz(a)),
        )
        return (
            turns,
            Q.to_euler(a),
            Q.heading(a),
            Q.angle_between(a, b),
            Q.slerp(a, b, 0.3),
            Q.rotate_inverse(b, vector),
        )

    same, euler, heading, angle, between, seen = jax.jit(results, compiler_options=QUICKLY)(
        A.as_quat(), B.as_quat(), A.as_matrix(), A.as_rotvec()
    )
    for turn in same:
        assert (Rotation.from_quat(turn) * A.inv()).magnitude().max() < 2e-6
    np.testing.assert_allclose(euler[:50], A[:50].as_euler("xyz"), atol=1e-5)
    forward = (Rotation.from_quat(heading).inv() * A)[:50].apply([1, 0, 0])
    assert np.abs(forward[:, 1]).max() < 1e-5 and forward[:, 0].min() > 0
    np.testing.assert_allclose(angle, (B * A.inv()).magnitude(), atol=1e-5)
    np.testing.assert_allclose(seen, B.inv().apply(A.as_rotvec()), atol=1e-5)
    expected = Slerp([0, 1], Rotation.concatenate([A[0], B[0]]))(0.3)
    assert (Rotation.from_quat(between[0]) * expected.inv()).magnitude() < 1e-5


def test_slopes_at_no_rotation_are_finite_and_right():
    def results(v):
        q = Q.from_rotation_vector(v)
        return Q.to_rotation_vector(q), Q.to_euler(Q.from_matrix(Q.to_matrix(q))), Q.angle_between(q, q)

    vector, euler, angle = jax.jit(jax.jacrev(results), compiler_options=QUICKLY)(jnp.zeros(3))
    np.testing.assert_allclose([vector, euler], [np.eye(3)] * 2, atol=1e-6)
    assert all_finite(angle)
