"""To and from MuJoCo's `MjModel` and `MjData`, and states as vectors."""

import weakref
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from steel_jax.adapters.mjcf.options import options_from_mujoco
from steel_jax.adapters.mjx import readings
from steel_jax.adapters.mjx.data import Data
from steel_jax.adapters.mjx.instant import INPUTS, Instant, Tallies, packed, remembered
from steel_jax.adapters.mjx.model import Model
from steel_jax.adapters.mjx.source import Source
from steel_jax.adapters.mjx.stages import forward, solver_part
from steel_jax.compiler.staging import staged

DEFAULTS: dict[str, Any] = {}
"""The keywords that `install` gives to `put_model`."""
_STATE = (*INPUTS, "eq_active", "userdata")
_PARTS = """time qpos qvel act history qacc_warmstart ctrl qfrc_applied xfrc_applied eq_active mocap_pos mocap_quat
    userdata""".split()
"""By the bits of `mjtState`. Plugins and plastic springs, which follow, are refused in a model."""
_LATEST: "weakref.WeakKeyDictionary[Any, Source]" = weakref.WeakKeyDictionary()


def put_model(
    m: Any,
    device: Any = None,
    impl: Any = None,
    *,
    options: Mapping[str, Any] | None = None,
    contact_capacity: int | None = None,
) -> Model:
    """Convert a `mujoco.MjModel`, with its time step and all of its softness.

    Args:
        m: It is copied.
        device: Where the arrays go. By default JAX chooses.
        impl: MJX's choice among its implementations. This one stands for all of them.
        options: Fields of `Options` to change from those of `options_from_mujoco`.
        contact_capacity: The number of contact slots. By default up to 1.5 times those of `load_model`.
    """
    if not isinstance(m, mujoco.MjModel):
        raise TypeError(f"put_model takes a mujoco.MjModel, not {type(m).__name__}")
    options, capacity = options or DEFAULTS.get("options"), contact_capacity or DEFAULTS.get("contact_capacity")
    source = _LATEST[m] = Source(m, options_from_mujoco(m, **options or {}), capacity)
    return _placed(Model(source, dict(source.numbers)), device)


def _placed(tree: Any, device: Any) -> Any:
    return tree if device is None else jax.device_put(tree, device)


def _model_of(m: Any) -> Model:
    """An `MjModel` stands for its latest `put_model`."""
    if isinstance(m, Model):
        return m
    return Model(_LATEST[m], dict(_LATEST[m].numbers)) if m in _LATEST else put_model(m)


def make_data(
    m: Any, device: Any = None, impl: Any = None, *, naconmax: Any = None, naccdmax: Any = None, njmax: Any = None
) -> Data:
    """A `Data` at `qpos0`, for a `Model` or an `MjModel`.

    The keywords size the buffers of MuJoCo Warp. As in MJX's JAX implementation, there is nothing for them to size.
    """
    model = _model_of(m)
    source, own, native = model._source, model._source.m, model._source.native
    mocap = np.flatnonzero(own.body_mocapid >= 0)[np.argsort(own.body_mocapid[own.body_mocapid >= 0])]

    def made() -> Data:
        def zeros(*shape: int) -> Array:
            return jnp.zeros(shape, native.gravity.dtype)

        inputs = {name: zeros(own.nv) for name in ("qvel", "qfrc_applied", "qacc")}
        inputs |= {"time": zeros(), "act": zeros(own.na), "ctrl": zeros(own.nu), "xfrc_applied": zeros(own.nbody, 6)}
        given = {"qpos": m.qpos0, "mocap_pos": m.body_pos[mocap], "mocap_quat": m.body_quat[mocap]}
        inputs |= {name: jnp.array(x, native.gravity.dtype) for name, x in given.items()}
        ranges, dt = zeros(own.sensor_dim[readings.needs_geometry(own)].sum()), zeros() + model.opt.timestep
        tallies, solver = Tallies.zero(source), solver_part(native.state())
        instant = Instant(inputs, packed(source, model._numbers), dt, tallies, remembered(tallies, solver), ranges)
        others = {
            "eq_active": jnp.array(m.eq_active0, bool),
            "qfrc_inverse": zeros(own.nv),
            "userdata": zeros(own.nuserdata),
        }
        return Data(source, **inputs, **others, _solver=solver, _instant=instant)

    return _placed(staged(made), device)


def put_data(m: Any, d: Any, device: Any = None, impl: Any = None, **sizes: Any) -> Data:
    """A `Data` with the state and inputs of the `MjData` `d`, and with its derived fields up to date."""
    data = make_data(m, **sizes)
    data = data.replace(**{name: jnp.array(getattr(d, name), getattr(data, name).dtype) for name in _STATE})
    return _placed(forward(_model_of(m), data).replace(qacc=jnp.array(d.qacc, data.qacc.dtype)), device)


def get_data_into(result: Any, m: Any, d: Data) -> None:
    """Write the state and inputs into an `MjData`, or a list of them for a batch. MuJoCo then derives the rest."""
    batched, arrays = jnp.ndim(d.time) > 0, jax.device_get({name: getattr(d, name) for name in (*_STATE, "qacc")})
    if batched != isinstance(result, list) or (batched and (len(result),) != d.time.shape):
        raise ValueError(
            f"a Data with the batch shape {d.time.shape} needs one MjData, or a list with one for each world"
        )
    for index, one in enumerate(result if batched else [result]):
        own = {name: x[index] if batched else x for name, x in arrays.items()}
        for name, value in own.items():
            setattr(one, name, value)
        mujoco.mj_forward(m, one)
        one.qacc = own["qacc"]


def get_data(m: Any, d: Data) -> Any:
    """`get_data_into` a new `MjData`, or a list of them."""
    result = [mujoco.MjData(m) for _ in range(len(d.time))] if jnp.ndim(d.time) else mujoco.MjData(m)
    get_data_into(result, m, d)
    return result


def _parts(m: Model, spec: Any) -> dict[str, int]:
    """The sizes of the fields that `spec` names."""
    sizes = {
        name: mujoco.mj_stateSize(m._source.m, 1 << bit) for bit, name in enumerate(_PARTS) if int(spec) >> bit & 1
    }
    if sizes.pop("history", 0):
        raise NotImplementedError("the history of delays has another layout in steel_jax; leave mjSTATE_HISTORY out")
    return sizes


def state_size(m: Model, spec: Any) -> int:
    """The length of `get_state`, for a combination `spec` of `mujoco.mjtState`."""
    return sum(_parts(m, spec).values())


def get_state(m: Model, d: Data, spec: Any) -> Array:
    """The fields that `spec` names, as one vector. As in MJX, the warm start is the last `qacc`."""
    parts = [getattr(d, name.removesuffix("_warmstart")).ravel().astype(d.qpos.dtype) for name in _parts(m, spec)]
    return jnp.concatenate([d.qpos[:0], *parts])


def set_state(m: Model, d: Data, state: Array, spec: Any) -> Data:
    """The inverse of `get_state`."""
    sizes = {name.removesuffix("_warmstart"): size for name, size in _parts(m, spec).items()}
    if jnp.shape(state) != (sum(sizes.values()),):
        raise ValueError(
            f"this spec needs a state of {sum(sizes.values())} numbers, not of the shape {jnp.shape(state)}"
        )
    parts = zip(sizes, jnp.split(state, np.cumsum(list(sizes.values()), dtype=int)))
    return d.replace(**{name: x.reshape(getattr(d, name).shape).astype(getattr(d, name).dtype) for name, x in parts})
