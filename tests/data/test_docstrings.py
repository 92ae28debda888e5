"""What `help()` shows. It cannot see a string under a field, so each field belongs in its class's docstring."""

import dataclasses
import inspect
import math
import re

import pytest

import steel_jax as sj
from steel_jax import envs, rl, sysid, viewing
from steel_jax.batch.gradient_check import LeafCheck
from steel_jax.data.extras import Catalog, Extras
from steel_jax.data.state import Memory, Status
from steel_jax.data.topology import Topology
from steel_jax.envs.env import Episode

EXPORTED = [
    getattr(module, name)
    for module in (sj, sj.extensions, sj.quaternions, sj.sensors, envs, rl, sysid, viewing)
    for name in module.__all__
]
HELD_BY_EXPORTED = [Catalog, Episode, Extras, LeafCheck, Memory, Status, Topology]
PUBLIC = [x for x in dict.fromkeys(EXPORTED + HELD_BY_EXPORTED) if callable(x) or inspect.ismodule(x)]
RECORDS = [x for x in PUBLIC if dataclasses.is_dataclass(x) or hasattr(x, "_fields")]


def attributes(record):
    """The entries of the docstring's `Attributes:` section, each on one line."""
    section = inspect.getdoc(record).partition("\nAttributes:")[2]
    _, *parts = re.split(r"\n {4}(\w+): ", section)
    return {name: " ".join(text.split()) for name, text in zip(parts[::2], parts[1::2])}


def test_every_public_name_and_method_has_a_docstring():
    methods = [
        member
        for owner in filter(inspect.isclass, PUBLIC)
        for name, member in vars(owner).items()
        if not name.startswith("_") and (inspect.isroutine(member) or isinstance(member, property))
    ]
    # A dataclass or a named tuple that has no docstring is given its signature as one.
    assert not [x for x in PUBLIC if not x.__doc__ or x.__doc__.startswith(f"{x.__name__}(")]
    assert not [x for x in methods if not x.__doc__]


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.__name__)
def test_docstring_lists_exactly_the_fields_in_their_order(record):
    fields = record._fields if hasattr(record, "_fields") else [field.name for field in dataclasses.fields(record)]
    assert list(attributes(record)) == [name for name in fields if not name.startswith("_")]


@pytest.mark.parametrize("record", [sj.Model, sj.State, sj.Control, Memory, Extras], ids=lambda record: record.__name__)
def test_documented_shapes_are_the_declared_ones(record):
    entries = attributes(record)
    for field in dataclasses.fields(record):
        if (shape := field.metadata.get("shape")) is not None:
            written = f"[{', '.join(map(str, shape))}]" if shape else "A scalar"
            assert entries[field.name].startswith(written), field.name


def test_documented_defaults_are_those_of_the_options():
    words, entries = (
        {"True": True, "False": False, "None": None, "infinity": math.inf, "()": ()},
        attributes(sj.Options),
    )
    del entries["switched_off"]
    for name, entry in entries.items():
        text = re.search(r"Default (\S+?)[.,]?( |$)", entry)[1]
        written = words[text] if text in words else text.strip('"') if text.startswith('"') else float(text)
        assert written == getattr(sj.Options(), name), name
