import jax
import jax.numpy as jnp
import numpy as np
import pytest

from steel_jax.collision.neighbours import BUCKETS_PER_SLOT, neighbours
from steel_jax.compiler.backend import PLAIN, Backend
from steel_jax.compiler.call import call_kernel


@pytest.mark.parametrize("backend", [Backend(), Backend(gpu="interpret"), PLAIN], ids=["cpu", "interpreted", "plain"])
def test_nearest_neighbour_is_that_of_a_search_of_all_slots(backend):
    """Keys collide in the table, and whole tiles have empty slots at either end, or no others."""
    rng, buckets = np.random.default_rng(0), BUCKETS_PER_SLOT * 12 + 1
    keys, among = (rng.choice([-1, 0, 3, 3 + buckets, 7, 20], (48, n)).astype("i") for n in (9, 12))
    among[:16, :4], among[:16, 10:], among[16:32] = -1, -1, -1
    table = rng.uniform(size=among.shape).astype("f")

    def nearest(args):
        neighbour, distance = neighbours(*args[:2]).nearest(lambda _, its: its, args[2])
        return neighbour.astype(jnp.float32), distance

    found, distance = jax.vmap(lambda *args: call_kernel("nearest", nearest, args, backend))(keys, among, table)
    apart = np.where((keys[..., None] == among[:, None]) & (keys[..., None] >= 0), table[:, None], np.inf)
    np.testing.assert_array_equal(found, apart.argmin(-1))
    np.testing.assert_array_equal(distance, apart.min(-1))
