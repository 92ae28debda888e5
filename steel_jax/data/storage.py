"""Models as `.npz` files, which open without Newton."""

import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from steel_jax.data import validate
from steel_jax.data.extras import Catalog, Extras
from steel_jax.data.files import replacing
from steel_jax.data.model import OPTIONAL_LEAVES, Model
from steel_jax.data.record import Record, field_kinds, field_shapes
from steel_jax.data.tables import Tables
from steel_jax.data.topology import Topology

FORMAT_VERSION = 4
"""2 added the tables and leaves of tendons and other features of files, and `extras`. 3 dropped a switch of 2's.
4 added softness, muscles, delays, adhesion and tendon armature."""
_VERSION_KEY = "steel_jax_model_version"


def _arrays(record: Record, tables: Tables, static: str, prefix: str = "") -> dict[str, Any]:
    leaves = {prefix + name: np.asarray(getattr(record, name)) for name in field_shapes(record, tables)}
    return leaves | {f"{static}.{name}": np.asarray(value) for name, value in tables.fields().items()}


def _section(arrays: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}


def save(path: str | os.PathLike[str], model: Model) -> None:
    """Write a model as a versioned `.npz` file.

    Args:
        path: The file's exact name; no suffix is added. An existing file is replaced only by a complete one.
        model: One world's model, not a batch.
    """
    validate.check_model(model)
    arrays = _arrays(model, model.topology, "topology")
    if model.extras is not None:
        arrays |= _arrays(model.extras, model.extras.catalog, "catalog", "extras.")
    arrays[_VERSION_KEY] = FORMAT_VERSION
    with replacing(path) as file:
        np.savez_compressed(file, **arrays)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `save` wrote, in this version or an earlier one.

    For robot files, see `steel_jax.adapters.load_model`.

    Raises:
        ValueError: If the file is damaged, or a later version wrote it.
    """
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays: dict[str, Any] = dict(archive)
        version = int(arrays[_VERSION_KEY])
        if version <= FORMAT_VERSION:
            arrays.pop("topology.motors_bound_drives", None)
            topology = Topology(**_section(arrays, "topology."))
            names = [*field_kinds(Model), *(name for name in OPTIONAL_LEAVES if name in arrays)]
            model = Model(topology=topology, extras=None, **{name: jnp.asarray(arrays[name]) for name in names})
            if extras := _section(arrays, "extras."):
                leaves = {name: jnp.asarray(value) for name, value in extras.items()}
                late: dict[str, Any] = {
                    "late_sensors": np.flatnonzero(extras["sensor_delay"] + extras["sensor_interval"][:, 0])
                }
                model = model.replace(extras=Extras(Catalog(**late | _section(arrays, "catalog.")), **leaves))
            validate.check_model(model)
            return model
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is damaged, or was not written by steel_jax.save ({error}). Save the model again; "
            "robot files load with steel_jax.adapters.load_model."
        ) from error
    raise ValueError(f"{path} has format {version}, and this steel_jax reads up to {FORMAT_VERSION}; upgrade it")
