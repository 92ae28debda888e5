"""A Newton solver that runs on steel_jax."""

import inspect
from typing import Any

import newton
import numpy as np
import warp as wp

from steel_jax.adapters.common.physical import IGNORABLE
from steel_jax.adapters.newton import keywords, row_counts
from steel_jax.adapters.newton.layout import host, write
from steel_jax.adapters.newton.models import converters
from steel_jax.adapters.newton.solver_group import SolverGroup
from steel_jax.adapters.newton.steel_history import with_steel_history
from steel_jax.adapters.newton.support import warn_of_joint_settings
from steel_jax.batch.worlds import reset
from steel_jax.data import validate
from steel_jax.data.state import Contacts
from steel_jax.pipeline import status
from steel_jax.rows import preelimination

_Steel = newton.solvers.SolverSteel
_Kind = _Steel.ObservableKind


class SolverSteelJax(newton.solvers.SolverBase):
    """A drop-in replacement for `newton.solvers.SolverSteel`. docs/newton.md lists the differences.

    Like Steel, it takes its contacts from a `CollisionPipeline`, reads the model's arrays at every step,
    and ignores an MJCF's actuators. It grows its contact capacity instead of dropping contacts.

    Args:
        model: A `newton.Model`. Its worlds may differ in structure.
        **steel_keywords: SolverSteel's keywords, with its defaults. Each can be read back as an attribute.

    Attributes:
        options: The `Options` that the keywords stand for.
        constraint_overflow: A Warp array of flags [world + 1]. All are set when the collision pipeline loses
            contacts, and stay set until `reset`.
    """

    ObservableKind, Observables, SUPPORTED_OBSERVABLES = _Kind, _Steel.Observables, _Steel.SUPPORTED_OBSERVABLES
    supports_body_pair_reduced_contacts = True

    def __init__(self, model: Any, **steel_keywords: Any) -> None:
        super().__init__(model)
        self.options = keywords.to_options(steel_keywords)
        keywords.warn_of_shortcuts(steel_keywords)
        self._keywords = keywords.DEFAULTS | steel_keywords
        self.constraint_overflow = wp.zeros(max(model.world_count, 1) + 1, dtype=wp.bool, device=model.device)
        self._solved: tuple[Any, int] = None, -1
        self._snapshot: str | None = None
        self._snapshot_checked = False
        self._most_rows, self._most_contacts = np.zeros(len(row_counts.RowCounts._fields), int), 0
        self._compliant = self._skipped = 0
        self._groups = self._convert()
        warn_of_joint_settings(model)
        for group in self._groups:
            preelimination.is_active(group.batch.topology, self.options)  # warns now, as Steel does

    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            *(inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in ("self", "model")),
            *(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value)
                for name, value in keywords.DEFAULTS.items()
            ),
        ]
    )

    def __getattr__(self, name: str) -> Any:
        if name in keywords.DEFAULTS:
            return getattr(self.options, name, self._keywords[name])
        raise AttributeError(f"SolverSteelJax has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in keywords.DEFAULTS:
            super().__setattr__(name, value)
        elif name in keywords.SETTABLE:
            self.options = keywords.to_options(self._keywords | {name: value})
            self._keywords[name] = value
        else:
            raise AttributeError(f"{name} is fixed at construction; make a new solver to change it")

    @property
    def velocity_limits_fused(self) -> bool:
        """Whether driven joints get their velocity limit as a clamp after each sweep."""
        return self.options.velocity_limits_fused

    @property
    def compliance_contact_count(self) -> int:
        """How many contacts of the last step were compliant. It is 0 without `contact_compliance`."""
        return self._compliant

    @property
    def compliance_skipped_contact_count(self) -> int:
        """How many more had a stiffness, but lay beyond `contact_gap_gate` or between bodies that do not yield."""
        return self._skipped

    def constraint_row_watermarks(self) -> dict[str, int]:
        """The most rows that Steel would have made for any world and step so far. All 0 without `row_watermark`."""
        return row_counts.watermarks(row_counts.RowCounts(*self._most_rows), self._most_contacts)

    @classmethod
    def register_custom_attributes(cls, builder: Any) -> None:
        """Register the `steel:` attributes, which are the same for both solvers."""
        _Steel.register_custom_attributes(builder)

    def step(
        self,
        state_in: Any,
        state_out: Any,
        control: Any,
        contacts: Any,
        dt: float,
        *,
        observables: Any = None,
    ) -> Any:
        """Advance every world by one step.

        Args:
            state_in: The `newton.State` at the step's start.
            state_out: The `newton.State` that receives the joint coordinates, body poses and velocities.
            control: A `newton.Control`, or None for the model's own.
            contacts: The `newton.Contacts` of a `CollisionPipeline`, or None for no contacts.
            dt: The step's length [s].
            observables: Arrays to fill, from the method `observables`.

        Returns:
            `state_out`.
        """
        validate.check_dt(dt)
        self.validate_observables(observables, contacts)
        asked = {
            kind for kind in self.SUPPORTED_OBSERVABLES if observables is not None and observables.is_requested(kind)
        }
        parent_f = observables.body_parent_f if _Kind.BODY_PARENT_F in asked else None
        control = control or self.model.control(clone_variables=False)
        per_group = self._contacts(contacts)
        if self.row_watermark or self.options.contact_compliance:
            self._count(state_in, contacts, per_group)
        for group, given in zip(self._groups, per_group):
            group.step(state_in, state_out, control, given, dt, self.options, parent_f)
        if _Kind.CONTACT_F in asked:
            forces = np.zeros((len(observables.contact_f), 6), np.float32)
            for group in self._groups:
                rows, values = group.contact_forces(contacts, dt)
                forces[rows, :3] = values
            observables.contact_f.assign(forces)
        if _Kind.BODY_AWAKE in asked:
            self._write_awake(observables)
        return state_out

    def _count(self, state: Any, contacts: Any, per_group: list[Contacts]) -> None:
        counts = np.hstack(
            [group.count_rows(state, given, self.options) for group, given in zip(self._groups, per_group)]
        )
        found = 0 if contacts is None else int(contacts.rigid_contact_count.numpy()[0])
        if self.row_watermark:
            self._most_rows = np.maximum(self._most_rows, counts.max(1))
            self._most_contacts = max(self._most_contacts, found)
        if self.options.contact_compliance:
            self._compliant = int(row_counts.RowCounts(*counts).compliant.sum())
            stiff = np.count_nonzero(contacts.rigid_contact_stiffness.numpy()[:found] > 0) if found else 0
            self._skipped = int(stiff) - self._compliant

    def observables(self, kinds: Any, **keywords: Any) -> Any:
        """Arrays for `step` to fill. `body_awake` starts with the present flags."""
        made = super().observables(kinds, **keywords)
        if made.is_requested(_Kind.BODY_AWAKE):
            self._write_awake(made)
        return made

    def _write_awake(self, observables: Any) -> None:
        for group in self._groups:
            write(observables.body_awake, group.layout.body, np.asarray(group.state.memory.asleep) == 0)

    def reset(self, state: Any, world_mask: Any = None, flags: Any = None) -> None:
        """Forget the anchors, warm starts and flags of the chosen worlds, or of all. `state` is unchanged."""
        mask = self._normalize_reset_world_mask(world_mask)
        chosen = np.ones(len(self.constraint_overflow), bool) if mask is None else mask.numpy().copy()
        # Bodies outside every world count as the first, which is then the only one.
        chosen[0] |= chosen[-1] and bool(np.any(host(self.model, "body_world") < 0))
        for group in self._groups:
            group.state = reset(group.state, chosen[group.layout.worlds], group.fresh())
        self.constraint_overflow.assign(self.constraint_overflow.numpy() & ~chosen)
        if self._snapshot_checked:
            self.snapshot_constraint_status()

    def notify_model_changed(self, flags: Any, *, world_mask: Any = None) -> None:
        """Read the whole model again, its structure too. Its numbers are read at every step anyway."""
        old = {group.layout.worlds.tobytes(): group for group in self._groups}
        self._groups = self._convert()
        for group in self._groups:
            if same := old.get(group.layout.worlds.tobytes()):
                group.take_over(same)

    def notify_state_changed(self, state: Any, *, world_mask: Any = None) -> None:
        """Nothing is derived from a state between steps, so there is nothing to drop."""
        self._normalize_reset_world_mask(world_mask)

    def check_constraint_capacity(self, *, snapshot: bool = False) -> None:
        """Raise `RuntimeError` if the pipeline's buffer overflowed, or a world had invalid input."""
        if snapshot and self._snapshot is None:
            raise RuntimeError("there is no snapshot; call snapshot_constraint_status first")
        self._snapshot_checked |= snapshot
        if trouble := self._snapshot if snapshot else self._trouble():
            raise status.SimulationError(trouble)

    def snapshot_constraint_status(self) -> None:
        """Keep the present status for `check_constraint_capacity(snapshot=True)`."""
        self._snapshot, self._snapshot_checked = self._trouble(), False

    def _trouble(self) -> str:
        if self.constraint_overflow.numpy().any():
            return "the collision pipeline found more contacts than it keeps; raise its rigid_contact_max"
        return "".join(status.describe(group.state, ["invalid"]) for group in self._groups)

    def adopt_history(self, steel: Any, impulses: np.ndarray, shape0: np.ndarray) -> None:
        """Take over the memory of a `SolverSteel` that has just solved the same contacts; see `replay`."""
        for group in self._groups:
            memory = with_steel_history(group.state.memory, group.batch.topology, group.layout, steel, impulses, shape0)
            group.state = group.state.replace(memory=memory)

    def _convert(self) -> list[SolverGroup]:
        return [SolverGroup(converter) for converter in converters(self.model, ignore=IGNORABLE, collision=False)]

    def _contacts(self, contacts: Any) -> list[Contacts]:
        given = [group.read_contacts(contacts) for group in self._groups]
        if contacts is None or not contacts.rigid_contact_max:
            return given
        if self.options.contact_warmstart and contacts.rigid_contact_match_index is None:
            raise ValueError('contact_warmstart needs a CollisionPipeline with contact_matching="latest" or "sticky"')
        if self.options.contact_compliance and contacts.rigid_contact_stiffness is None:
            raise ValueError("contact_compliance needs contacts with a stiffness, such as a hydroelastic pipeline's")
        found, _, lost_in_reduction, *_ = contacts.contact_counters.numpy()
        if found > contacts.rigid_contact_max or lost_in_reduction:
            self.constraint_overflow.fill_(True)

        generation = int(contacts.contact_generation.numpy()[0])
        if contacts.rigid_contact_match_index is not None:
            buffer, solved = self._solved
            if buffer is contacts and generation == solved:
                given = [part.replace(match=part.identity) for part in given]
            elif buffer is not contacts or contacts.rigid_contact_match_generation.numpy()[0] != solved:
                given = [part.replace(match=np.full_like(part.match, -1)) for part in given]
        self._solved = contacts, generation
        return given
