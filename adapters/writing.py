"""A model's changed numbers, back into the file that it came from. `write_changes` is the table of contents."""

import contextlib
import itertools
import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from steel_jax.adapters.common.changes import NOT_HANDLED, Change, Unwritable
from steel_jax.adapters.common.physical import refuse_unphysical
from steel_jax.adapters.loading import file_format, load_model
from steel_jax.adapters.mjcf.write import MjcfWriter
from steel_jax.adapters.urdf.write import UrdfWriter
from steel_jax.data import validate
from steel_jax.data.files import replacing
from steel_jax.data.model import OPTIONAL_LEAVES, Model
from steel_jax.data.record import field_kinds
from steel_jax.data.topology import JointType, Topology
from steel_jax.dynamics.effort import NO_SPEED_LIMIT, UNBOUNDED

Numbers = dict[str, np.ndarray]
"""A model's arrays by field, as [row, ...]."""
Rows = dict[tuple[str, int], np.ndarray]
"""By field and row, which of the row's entries differ."""

_KINDS = field_kinds(Model) | OPTIONAL_LEAVES
_PASSES = 3
"""One for the changes, and two for the numbers that MuJoCo works out from those."""
_DERIVED = (
    "joint_q",
    "joint_target_q",
    "joint_X_p",
    "joint_X_c",
    "key_qd",
    "body_fluid_axes",
    "extras",
    "body_invweight",
    "joint_invweight",
    "tendon_invweight",
)
"""They follow from other numbers, and are left to: the start from the limits, a weld's anchor from a centre of mass."""
_TOLERANCE = 2e-5
"""Of a reloaded number, as a part of the largest in its row."""


def write_changes(
    before: Model, after: Model, source: str | os.PathLike[str], target: str | os.PathLike[str]
) -> list[str]:
    """Copy an MJCF or URDF file, with the numbers that differ between two models set to the second one's.

    Comments, order and spacing stay. The result is loaded and checked before anything is replaced.

    Args:
        before: A model that `load_model` made from `source`, with any keywords. Its numbers may have been edited since.
        after: The same model with other numbers, such as fitted ones.
        source: The file.
        target: The file to write, which may be `source`. Paths to meshes and includes are changed to lead from it. An
            included file that changes is copied beside it as `TARGET_STEM.NAME`, or replaced if it is `source`.

    Returns:
        One line for each change that the file does not hold, such as "joint_armature[elbow]: URDF has no armature".

    Raises:
        ValueError: The models are not from `source`, or `after` has a number that no file can load with.
    """
    source, target = Path(source).absolute(), Path(target).absolute()
    if (kind := file_format(source)) == "usd":
        raise ValueError(f"{source} is a USD file, and only MJCF and URDF are written. Keep the model with sj.save")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {target.parent} to write {target.name} in; make it first")
    old, new = _checked_numbers(before, after)
    with warnings.catch_warnings(action="ignore"):  # the user saw them when the model was loaded
        original, keywords = _loaded_like(before, source)
        writer = (
            UrdfWriter(source, original.topology)
            if kind == "urdf"
            else MjcfWriter(source, original.topology, keywords["floating"], keywords["ignore"])
        )
        wanted, changes, left_out = _wanted(_numbers(original), old, new)
        left_out |= _write(writer, wanted, changes, keywords)
    with contextlib.ExitStack() as files:
        for path, text in writer.files(target).items():
            files.enter_context(replacing(path)).write(text)
    return list(dict.fromkeys(f"{_entry(before.topology, *row)}: {reason}" for row, reason in left_out.items()))


def _numbers(model: Model) -> Numbers:
    """In the precision of a loaded model, and with one way to state each limit."""
    numbers = {}
    for path, leaf in jax.tree.leaves_with_path(model):
        field = jax.tree_util.keystr(path).lstrip(".")
        values = np.clip(np.asarray(leaf, np.float32).astype(float), -UNBOUNDED, UNBOUNDED)
        if field in ("joint_effort_limit", "joint_velocity_limit"):
            values[(values == 0) | (values >= NO_SPEED_LIMIT)] = UNBOUNDED
        numbers[field] = values if isinstance(_KINDS.get(field), str) else values[None]
    # A file has one range of efforts [dof, 2], where a model has two limits that both hold.
    most = numbers["joint_effort_limit"][:, None] * [-1, 1]
    numbers["joint_effort_limit"] = np.clip(numbers.pop("joint_effort_range", most), most[:, :1], most[:, 1:])
    return numbers


def _checked_numbers(before: Model, after: Model) -> tuple[Numbers, Numbers]:
    validate.check_model(before)
    validate.check_model(after)
    if before.topology != after.topology.replace(contact_capacity=before.topology.contact_capacity):
        raise ValueError(
            "the two models differ in their topology, and only numbers are written; make one from the other"
        )
    new = _numbers(after)
    refuse_unphysical(
        after.topology, {field: x[None] for field, x in new.items() if isinstance(_KINDS.get(field), str)}
    )
    return _numbers(before), new


def _loaded_like(model: Model, source: Path) -> tuple[Model, dict[str, Any]]:
    """What `source` itself holds, with the parts that `model` has, and the keywords that load it so."""
    topology, failure = model.topology, None
    absent = {"tendons": not topology.tendon_count, "fluid": model.fluid_density is None}
    absent["collision"] = set(range(topology.shape_count)) == set(topology.site_shape)
    ignore = ["actuators", "unknown_fields", *(feature for feature, lacks in absent.items() if lacks)]
    parts = ("body_label", "dof_label", "shape_label", "actuator_label", "tendon_label", "pair_shapes")
    # A model does not record its keywords. Only explicit pairs tell whether it had self-collisions.
    for floating, (self_collisions, dropped) in itertools.product(
        dict.fromkeys((None, JointType.FREE in topology.joint_type, False)),
        ((False, []), (True, []) if len(topology.pair_shapes) else (False, ["contact_pairs"])),
    ):
        keywords: dict[str, Any] = {
            "floating": floating,
            "self_collisions": self_collisions,
            "ignore": ignore + dropped,
        }
        keywords |= {"ground": "ground_plane" in topology.shape_label, "contact_capacity": 1}
        keywords["softness"] = (
            "mujoco" if any(getattr(model, x) is not None for x in _KINDS if "solref" in x) else "rigid"
        )
        try:
            loaded = load_model(source, **keywords)
        except (ValueError, NotImplementedError) as error:
            failure = failure or error
            continue
        if all(np.array_equal(getattr(topology, name), getattr(loaded.topology, name)) for name in parts):
            return loaded, keywords
    raise ValueError(
        f"the model's bodies, joints, shapes or actuators are not those of {source}; give the file that it came from"
    ) from failure


def _wanted(original: Numbers, old: Numbers, new: Numbers) -> tuple[Numbers, Rows, dict[tuple[str, int], str]]:
    """What the result should load as, the rows that differ, and the reasons for those that cannot be written."""
    wanted, changes, left_out = dict(original), Rows(), {}
    for field in {**old, **new}:
        if field not in old or field not in new:
            left_out[field, -1] = "only one of the two models has this field"
            continue
        differs = old[field] != new[field]
        if field == "body_inertia":  # a mix of two inertias may be one that no body can have
            differs |= differs.any((1, 2), keepdims=True)
        if field in original and original[field].shape == differs.shape:
            wanted[field] = np.where(differs, new[field], original[field])
            changes |= _rows(field, differs)
        else:
            left_out |= dict.fromkeys(_rows(field, differs), NOT_HANDLED if field in original else "the file has none")
    return wanted, changes, left_out


def _rows(field: str, differs: np.ndarray) -> Rows:
    return {(field, row): entries.ravel() for row, entries in enumerate(differs) if entries.any()}


def _write(
    writer: MjcfWriter | UrdfWriter, wanted: Numbers, changes: Rows, keywords: dict[str, Any]
) -> dict[tuple[str, int], str]:
    """Edit until the file loads as `wanted`, and give the reason for each row that does not.

    One number can move others, as a geom's size does its body's mass. The next pass writes those as they were.
    """
    left_out, asked = {}, set(changes)
    for _ in range(_PASSES):
        for (field, row), differs in changes.items():
            try:
                writer.write(Change(field, row, differs, wanted))
            except Unwritable as reason:
                left_out[field, row] = (
                    f"{reason}" if (field, row) in asked else f"another change moves it, and {reason}"
                )
        # A field whose numbers are all idle is None in a model.
        idle = {x: np.zeros_like(wanted[x]) for x in wanted}
        idle |= {x: idle[x] + [-UNBOUNDED, UNBOUNDED] for x in idle if x.endswith("_range")}
        loaded = idle | _reloaded(writer, keywords)
        changes = {row: differs for row, differs in _mismatches(wanted, loaded).items() if row not in left_out}
        if not changes:
            break
    for field, row in changes:
        found, asked_for = (np.array2string(x[field][row].ravel(), precision=6) for x in (loaded, wanted))
        left_out[field, row] = f"the file's other settings make it load as {found}, not {asked_for}"
    return left_out


def _reloaded(writer: MjcfWriter | UrdfWriter, keywords: dict[str, Any]) -> Numbers:
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "draft.xml")
        for path, text in writer.files(draft).items():
            path.write_bytes(text)
        try:
            return _numbers(load_model(draft, **keywords))
        except ValueError as error:
            cause = error.__cause__ or error
            raise ValueError(f"the file would not load with the new numbers, so it was not written: {cause}") from error


def _mismatches(wanted: Numbers, loaded: Numbers) -> Rows:
    rows = Rows()
    for field, values in wanted.items():
        if field.partition(".")[0] not in _DERIVED and values.size:
            sizes = np.where(np.abs(values) < UNBOUNDED, np.abs(values), 0)
            scale = sizes.max(tuple(range(1, values.ndim)), keepdims=True)
            allowed = _TOLERANCE * scale + (1e-11 if field == "body_inertia" else 1e-7)
            rows |= _rows(field, np.abs(loaded[field] - values) > allowed)
    return rows


def _entry(topology: Topology, field: str, row: int) -> str:
    """Such as "joint_damping[elbow]". A part with no name has its index."""
    kind = _KINDS.get(field)
    if row < 0 or not isinstance(kind, str):
        return field
    if kind == "coord":
        kind, row = "dof", int(np.searchsorted(topology.dof_coord, row, "right")) - 1
    labels = getattr(topology, f"{kind}_label", None)
    name = labels[row].rpartition("/")[2] if labels else ""
    return f"{field}[{name or row}]"
