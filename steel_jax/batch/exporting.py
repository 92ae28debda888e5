"""Lets `jax.export` serialise functions that take or return our records."""

import dataclasses
import functools
import json
from typing import Any

import jax
import numpy as np

from steel_jax.data.extras import Catalog, Extras
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Contacts, Control, Memory, State, Status
from steel_jax.data.tables import Tables
from steel_jax.data.topology import Topology
from steel_jax.sensing.observe import Observation
from steel_jax.sensing.poses import Bodies
from steel_jax.sensing.rays import Hits


def _as_json(value: Any) -> Any:
    if isinstance(value, Tables):
        return value.fields()
    # The shape is kept for arrays that are empty.
    return {"shape": value.shape, "items": value.tolist()} if isinstance(value, np.ndarray) else value.item()


def _from_json(fields: dict[str, Any]) -> Any:
    if "items" in fields:
        return np.reshape(fields["items"], fields["shape"])
    return (Catalog if "visual_label" in fields else Topology)(**fields)


def _rebuilt(record: type, static: tuple[Any, ...], children: Any) -> Any:
    fields = sorted(dataclasses.fields(record), key=lambda field: "static" not in field.metadata)
    return record(**{field.name: value for field, value in zip(fields, (*static, *children), strict=True)})


def _register() -> None:
    for record in (Bodies, Contacts, Control, Extras, Hits, Memory, Model, Observation, Options, State, Status):
        jax.export.register_pytree_node_serialization(
            record,
            serialized_name=f"steel_jax.{record.__name__}",
            serialize_auxdata=lambda static: json.dumps(static, default=_as_json).encode(),
            deserialize_auxdata=lambda data: tuple(json.loads(data, object_hook=_from_json)),
            from_children=functools.partial(_rebuilt, record),
        )


_register()
