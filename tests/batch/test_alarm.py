import warnings

import jax
import jax.numpy as jnp
import pytest

from steel_jax.batch.alarm import Alarm
from steel_jax.data.state import Status


def test_one_warning_comes_once_more_than_a_few_worlds_are_flagged():
    alarm = Alarm("{count}: {causes}")
    note = jax.jit(jax.vmap(lambda x: alarm.note(Status(x, *[0 * x] * 4))))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not note(1.0 * (jnp.arange(64) < 6)).any()
    with pytest.warns(RuntimeWarning, match="12: overflow in 12") as caught:
        for _ in range(2):
            assert not note(1.0 * (jnp.arange(64) < 6)).any()
    assert len(caught) == 1
