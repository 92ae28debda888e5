"""Checks on what users pass in, before anything is compiled."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp

from steel_jax.data.extensions import Extension
from steel_jax.data.model import OPTIONAL_LEAVES, Model
from steel_jax.data.options import Options
from steel_jax.data.record import Record, field_shapes
from steel_jax.data.state import Contacts, Control, Memory, State, Status
from steel_jax.data.topology import Activation, Topology, Transmission
from steel_jax.data.tree import tree_of

MOST_ARTICULATION_DOFS, MOST_TREE_DOFS, MOST_CONTACT_SLOTS, MOST_SHAPE_PAIRS = 512, 4096, 8192, 500_000
"""In one world. Beyond them, the time and memory of a step would be a surprise."""
_FEATURES = ("activation", "limited_ball", "muscle", "pair", "segment", "tendon", "tendon_equality", "term")
_COMPANIONS = {
    **dict.fromkeys(_FLUID := ("fluid_density", "fluid_viscosity", "fluid_wind", "body_fluid_axes"), _FLUID),
    "shape_solref": ("shape_solimp", "body_invweight"),
    "pair_solref": ("pair_solimp", "shape_solref"),
    "joint_limit_solref": ("joint_limit_solimp", "joint_invweight"),
    "tendon_limit_solref": ("tendon_limit_solimp", "tendon_invweight"),
    "joint_friction_solref": ("joint_friction_solimp", "joint_invweight"),
    "tendon_friction_solref": ("tendon_friction_solimp", "tendon_invweight"),
    "mimic_solref": ("mimic_solimp", "joint_invweight"),
    "tendon_equality_solref": ("tendon_equality_solimp", "tendon_invweight"),
    "closure_solref": ("closure_solimp", "closure_torquescale", "body_invweight"),
    **{name: (name.replace("solimp", "solref"),) for name in OPTIONAL_LEAVES if name.endswith("solimp")},
}
"""The fields that each optional one is of no use without."""
_SPARE = ("_solref", "_solimp", "_invweight", "tendon_effort_range", "tendon_armature", "activation_muscle")
"""The endings of the fields that a feature can do without."""


def check_type(name: str, value: Any, kind: type) -> None:
    """Raise `TypeError` unless the argument `name` is a `kind`."""
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a steel_jax.{kind.__name__}, not {type(value).__name__}")


def check_dt(dt: Any) -> None:
    """Raise unless `dt` is a scalar. A plain number must also be finite and above 0."""
    if jnp.ndim(dt):
        raise ValueError(f"dt must be a scalar, not of shape {jnp.shape(dt)}; use vmap for one per world")
    if isinstance(dt, numbers.Real) and not 0 < float(dt) < math.inf:
        raise ValueError(f"dt must be a finite number of seconds above 0, not {dt}")


def check_shapes(name: str, record: Record, expected: dict[str, tuple[int, ...]]) -> None:
    """Raise unless each field of `record` that `expected` names is an array of that shape."""
    for field, shape in expected.items():
        value = getattr(record, field)
        if not hasattr(value, "shape"):
            raise TypeError(f"{name}.{field} must be an array of shape {shape}, not {type(value).__name__}")
        if value.shape != shape:
            batched = value.ndim > len(shape) and value.shape[value.ndim - len(shape) :] == shape
            fix = (
                "this takes one world: map it over a batch with steel_jax.vmap_worlds or jax.vmap"
                if batched
                else "if it was made for another model or contact capacity, make it again from this one"
            )
            raise ValueError(f"{name}.{field} has shape {value.shape}, and this model needs {shape}; {fix}")


def _needed(model: Model, kind: type[Record]) -> list[str]:
    """The optional fields that this model cannot do without."""
    topology, kinds = model.topology, model.topology.actuator_rows[:, 1]
    if kind is not Model:
        counts = {"act": topology.activation_count, "mocap_q": topology.mocap_count}
        counts |= dict.fromkeys(("history", "history_age"), topology.sample_count)
        return [name for name, count in counts.items() if count and hasattr(kind, name)]
    needed = [
        name
        for name, item in OPTIONAL_LEAVES.items()
        if item in _FEATURES and getattr(topology, f"{item}_count") and not name.endswith(_SPARE)
    ]
    needed += ["actuator_wrench"] * bool(((kinds >= Transmission.SITE) & (kinds != Transmission.BODY)).any())
    needed += ["activation_muscle"] * (Activation.MUSCLE in topology.activation_type)
    needed += ["actuator_delay"] * bool(topology.sample_count)
    needed += ["pair_solref"] * (model.shape_solref is not None and bool(topology.pair_count))
    return needed + [x for name, others in _COMPANIONS.items() if getattr(model, name) is not None for x in others]


def _check_record(model: Model, name: str, record: Record, kind: type[Record]) -> None:
    check_type(name, record, kind)
    for field in _needed(model, kind):
        if getattr(record, field) is None:
            fix = "give it a value" if kind is Model else f"make the {name} from this model"
            fix += ', or load the file with softness="mujoco"' * field.endswith(_SPARE[:3])
            raise ValueError(f"{name}.{field} is None, and this model needs it; {fix}")
    check_shapes(name, record, field_shapes(record, model.topology))


def check_model(model: Model) -> None:
    """Raise unless `model` is one world's, with the fields and shapes that its topology calls for."""
    check_type("model", model, Model)
    _check_record(model, "model", model, Model)
    if model.actuator_delay is not None and model.topology.sample_count < 2:
        raise ValueError("model.actuator_delay needs a topology with a sample_count from 2, which its states then keep")


def check_state(model: Model, state: State) -> None:
    """`check_model`, and the same for a state with its memory and flags."""
    check_model(model)
    _check_record(model, "state", state, State)
    _check_record(model, "state.memory", state.memory, Memory)
    _check_record(model, "state.status", state.status, Status)


def check_control(model: Model, control: Control) -> None:
    """Raise unless `control` is one world's, and fits `model`."""
    _check_record(model, "control", control, Control)


def check_counts(*, articulation_dofs: int = 0, tree_dofs: int = 0, slots: int = 0, pairs: int = 0) -> None:
    """Raise if one world would exceed a size limit. An importer can call it before it builds the model."""
    for count, most, what, fix in (
        (articulation_dofs, MOST_ARTICULATION_DOFS, "DOFs in one articulation", "fix some joints, or use fewer links"),
        (tree_dofs, MOST_TREE_DOFS, "DOFs in trees", "divide the robots among several worlds"),
        (slots, MOST_CONTACT_SLOTS, "contact slots", "use model.with_contact_capacity, or more worlds"),
        (pairs, MOST_SHAPE_PAIRS, "pairs of shapes", "filter pairs, or use more worlds"),
    ):
        if count > most:
            raise ValueError(f"this world has {count:,} {what}, and the limit is {most:,}; {fix}")


def check_size(topology: Topology, *, collides: bool) -> None:
    """`check_counts` for a topology. Pairs of shapes count only if the step `collides` them."""
    tree, pairs = tree_of(topology), collides * len(topology.shape_pairs)
    check_counts(
        articulation_dofs=tree.largest_articulation, tree_dofs=len(tree.dofs), slots=topology.slot_count, pairs=pairs
    )


def check_step(model: Model, state: State, control: Control, options: Options, contacts: Contacts | None) -> None:
    """Raise unless the arguments of `step` fit each other."""
    check_state(model, state)
    check_size(model.topology, collides=contacts is None)
    check_control(model, control)
    check_type("options", options, Options)
    if not isinstance(options.extensions, tuple) or not all(isinstance(x, Extension) for x in options.extensions):
        raise TypeError(f"extensions must be a list of ForceLaw, RowFamily and ShapePair, not {options.extensions!r}")
    if contacts is not None:
        check_type("contacts", contacts, Contacts)
        if not model.topology.shape_count:
            raise ValueError("contacts are between shapes, and this model has none; leave contacts out")
        count = jnp.shape(contacts.shape0)[-1:]
        shapes = dict.fromkeys(("shape0", "shape1", "margin0", "margin1"), count)
        shapes |= dict.fromkeys(("point0", "point1", "normal"), (*count, 3))
        optional = dict.fromkeys(("identity", "match", "stiffness", "damping", "friction"), count)
        optional["surface_velocity"] = (*count, 3)
        shapes |= {name: shape for name, shape in optional.items() if getattr(contacts, name) is not None}
        check_shapes("contacts", contacts, shapes)
        if options.contact_compliance and contacts.stiffness is None:
            raise ValueError("contact_compliance needs given contacts to have a stiffness; 0 makes one rigid")


def in_precision(model: Model, state: State | tuple[Any, ...], tree: Any) -> Any:
    """`tree` with every leaf in the widest precision that the model or the state has."""
    dtype = jnp.result_type(*jax.tree.leaves((model, state)), jnp.float32)
    return jax.tree.map(lambda x: jax.lax.convert_element_type(x, dtype), tree)
