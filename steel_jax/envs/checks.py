"""Errors that name a task's mistake. They are raised while tracing, and cost nothing at run time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax import Model
from steel_jax.data.record import field_shapes
from steel_jax.envs.task import Observations, Task


def _described(value: Any) -> str:
    return f"an array of shape {value.shape}" if hasattr(value, "shape") else type(value).__name__


def _has_axes(value: Any, count: int) -> bool:
    return isinstance(value, Array | np.ndarray | np.generic | float | int) and np.ndim(value) == count


def check_task(task: Any) -> None:
    """Refuse what is no instance of a `Task` with a model."""
    if isinstance(task, type):
        raise TypeError(f"Env takes a task and not its class: write Env({task.__name__}())")
    if not isinstance(task, Task):
        raise TypeError(f"Env takes an instance of a subclass of Task, not {_described(task)}")
    if not isinstance(getattr(task, "model", None), Model):
        raise TypeError(f"{type(task).__name__}.model must be a Model, such as load_model returns")
    if not task.action_size:
        raise ValueError("the model has no actuators, so the task must set action_size and define control")
    count = task.model.topology.actuator_count
    if getattr(task.control, "__func__", None) is Task.control and task.action_size != count:
        raise ValueError(f"action_size is {task.action_size} and there are {count} actuators, so define control")


def returned(method: str, value: Any, kind: type) -> Any:
    """`value`, which the task's `method` returned and must be a `kind`."""
    if not isinstance(value, kind):
        example = f"model.{kind.__name__.lower()}().replace(...)"
        raise TypeError(f"{method} must return a {kind.__name__}, such as {example}, not {_described(value)}")
    return value


def scalar(name: str, value: Any) -> Array:
    """`value`, which must be one number."""
    if not _has_axes(value, 0):
        raise ValueError(f"{name} must be a scalar, not {_described(value)}; reduce it with jnp.sum or jnp.any")
    return jnp.asarray(value)


def named_scalars(method: str, values: Any) -> dict[str, Array]:
    """The dict that the task's `method` returned."""
    if not isinstance(values, dict):
        raise TypeError(f'{method} must return a dict of scalars, such as {{"speed": x}}, not {_described(values)}')
    return {name: scalar(f"{method}'s {name!r}", value) for name, value in values.items()}


def observations(values: Any) -> Observations:
    """What `Task.observe` returned."""
    for value in values.values() if isinstance(values, dict) and values else [values]:
        if not _has_axes(value, 1):
            raise ValueError(
                f"observe must return a vector or a dict of vectors, not {_described(value)}; join parts with jnp.r_"
            )
    return jax.tree.map(jnp.asarray, values)


def model_fields(model: Model, values: Any) -> dict[str, Array]:
    """What a `randomize` returned, in the model's precision."""
    if not isinstance(values, dict):
        raise TypeError(f"randomize must return a dict of the model's changed fields, not {_described(values)}")
    if unknown := sorted(set(values) - set(vars(model))):
        raise KeyError(f"randomize returned {unknown}, which a Model does not have; help(steel_jax.Model) lists fields")
    for name, shape in field_shapes(model.replace(**values), model.topology).items():
        if name in values and jnp.shape(values[name]) != shape:
            raise ValueError(f"randomize must give {name} the shape {shape}, not {jnp.shape(values[name])}")
    return {name: jnp.asarray(value, model.joint_q.dtype) for name, value in values.items()}


def next_task_state(old: Any, new: Any) -> Any:
    """What `Task.update` returned, in the types of the state that it was given."""
    expected, found = (str(jax.tree.structure(x)) for x in (old, new))
    if expected != found:
        raise TypeError(f"update must return the structure that begin returns, {expected}, not {found}")

    def like(path: Any, old: Array, new: Array) -> Array:
        if jnp.shape(new) != jnp.shape(old) or jnp.result_type(old, new).kind != jnp.result_type(old).kind:
            place, before, after = jax.tree_util.keystr(path), jax.typeof(old), jax.typeof(new)
            raise TypeError(f"update changes task_state{place} from {before} to {after}; make begin return the latter")
        return jnp.asarray(new, jnp.result_type(old))

    return jax.tree.map_with_path(like, old, new)
