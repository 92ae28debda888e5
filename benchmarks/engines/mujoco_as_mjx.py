"""MuJoCo C behind as much of MJX's interface as Playground's tasks use, as a reference. It needs `vmap`."""

import collections
import contextlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import mujoco
import numpy as np
from mujoco import mjx

from steel_jax.adapters.mjx.instant import INPUTS

GIVEN = (*INPUTS, "qacc_warmstart")
READ = (*GIVEN, "qacc", "sensordata", "xpos", "xquat", "xmat", "site_xpos", "site_xmat", "actuator_force")


class Data(collections.namedtuple("Data", READ)):  # type: ignore[misc]
    def replace(self, **changes: Any) -> "Data":
        return self._replace(**changes)


class Model:
    impl = mjx.Impl.JAX

    def __init__(self, m: Any, **_: Any) -> None:
        self.m = m

    def __getattr__(self, name: str) -> Any:
        return getattr(self.m, name)


def _copied(d: Any) -> Data:
    fields = {name: np.array(getattr(d, name), np.float32) for name in READ}
    return Data(**fields | {name: fields[name].reshape(-1, 3, 3) for name in ("xmat", "site_xmat")})


def _through_host(function: Callable[[Any, Any], None]) -> Callable[[Model, Data], Data]:
    def call(model: Model, data: Data) -> Data:
        d = mujoco.MjData(model.m)

        def one(*values: np.ndarray) -> Data:
            for name, value in zip(GIVEN, values):
                setattr(d, name, value)
            function(model.m, d)
            return _copied(d)

        def batch(given: tuple[Any, ...]) -> Data:
            return Data(*map(np.stack, zip(*map(one, *map(np.asarray, given)))))

        return jax.pure_callback(batch, _copied(d), data[: len(GIVEN)], vmap_method="broadcast_all")

    return call


def on_mujoco_c() -> contextlib.AbstractContextManager[Any]:
    """Within it, `mujoco.mjx` calls MuJoCo C, with the file's own solver settings."""
    return mock.patch.multiple(
        mjx,
        put_model=Model,
        make_data=lambda m, **_: jax.device_put(_copied(mujoco.MjData(getattr(m, "m", m)))),
        step=_through_host(mujoco.mj_step),
        forward=_through_host(mujoco.mj_forward),
    )
