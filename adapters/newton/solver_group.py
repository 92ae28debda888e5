"""The worlds of one structure within a `SolverSteelJax`: their batch, their memory and their buffer sizes."""

import functools
from typing import Any

import jax
import numpy as np

from steel_jax.adapters.newton import row_counts, states
from steel_jax.adapters.newton.layout import write
from steel_jax.adapters.newton.models import Converter
from steel_jax.batch.worlds import on_devices, vmap_worlds
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Contacts, Control, State
from steel_jax.pipeline.pruning import pruned
from steel_jax.pipeline.status import nan_if_stopped
from steel_jax.pipeline.step import step
from steel_jax.sensing.observe import observe
from steel_jax.sensing.poses import forward_kinematics


@functools.partial(jax.jit, static_argnames="with_forces")
def _step(
    model: Model,
    state: State,
    control: Control,
    contacts: Contacts | None,
    dt: float,
    options: Options,
    with_forces: bool,
) -> Any:
    def one_world(model: Model, state: State, control: Control, contacts: Contacts | None) -> Any:
        args = model, state, control, dt, options, contacts if model.topology.shape_count else None
        after, seen = observe(*args) if with_forces else (step(*args), None)
        # As in Steel, a world shows its NaN, and goes on from any state that the caller writes over it.
        after = nan_if_stopped(after).replace(status=after.status.replace(nonfinite=0 * after.status.nonfinite))
        bodies = forward_kinematics(model, after)
        return after, bodies.body_q, bodies.body_qd, seen and seen.body_parent_f

    return vmap_worlds(one_world)(model, state, control, contacts)


_poses = jax.jit(jax.vmap(lambda model, state: forward_kinematics(model, state).body_q))


class SolverGroup:
    """Steps the worlds of one structure as a batch, and keeps their solver memory between steps."""

    def __init__(self, converter: Converter) -> None:
        self.converter, self.layout = converter, converter.layout
        self.batch = self._read()
        self.state = self.fresh()
        self.size = 16
        self._pruned: tuple[Any, Any, Any] = None, None, None

    def _read(self) -> Model:
        batch = self.converter.batch()
        # Steel leaves actuators out. Even with no input, a servo would pull its joint to zero.
        return on_devices(batch.replace(actuator_gear=np.zeros_like(batch.actuator_gear)), self.layout.world_count)

    def fresh(self) -> State:
        """The start state of each world, with an empty memory and no flags."""
        return jax.vmap(Model.state)(self.batch)

    def take_over(self, old: "SolverGroup") -> None:
        """Keep the memory and sizes of the same worlds from before the model was read again."""
        self.batch = self.batch.with_contact_capacity(old.batch.topology.contact_capacity)
        self.state, self.size = old.state, old.size
        self._wake(old.batch)

    def _wake(self, old: Model) -> None:
        """The sleepers of each world whose numbers are not those of `old`."""
        memory, count = self.state.memory, self.layout.world_count
        pairs = zip(jax.tree.leaves(old), jax.tree.leaves(self.batch))
        structure: Any = jax.tree.structure(old)
        same = structure == jax.tree.structure(self.batch) and np.all(
            [np.all(np.reshape(np.asarray(a) == np.asarray(b), (count, -1)), 1) for a, b in pairs if a.size], 0
        )
        kept = {name: np.where(np.reshape(same, (-1, 1)), getattr(memory, name), 0) for name in ("asleep", "quiet")}
        self.state = self.state.replace(memory=memory.replace(**kept))

    def read_contacts(self, contacts: Any) -> Contacts:
        """These worlds' share of a Newton `Contacts`, as NumPy leaves [world, size, ...]. None gives only padding."""
        if contacts is None or not contacts.rigid_contact_max:
            return states.no_contacts((self.layout.world_count, self.size))
        slots = states.contact_slots(self.layout, contacts)
        # Sizes only grow, by doubling, since each one compiles again.
        self.size = max(self.size, 1 << (slots.shape[1] - 1).bit_length())
        return states.read_contacts(self.layout, contacts, states.padded(slots, self.size))

    def _refresh(self, options: Options) -> None:
        if self.converter.changed():
            old, self.batch = self.batch, self._read().with_contact_capacity(self.batch.topology.slot_count)
            if options.enable_sleeping:
                self._wake(old)

    def _in_effect(self, options: Options) -> Options:
        """Pruned, and with their numbers on the device. That is done again only for a new batch or new options."""
        if self._pruned[0] is not self.batch or self._pruned[1] is not options:
            self._pruned = self.batch, options, jax.device_put(pruned(self.batch, options))
        return self._pruned[2]

    def _coordinates(self, state: Any) -> tuple[np.ndarray, np.ndarray]:
        return state.joint_q.numpy()[self.layout.coord], state.joint_qd.numpy()[self.layout.dof]

    def count_rows(self, state: Any, given: Contacts, options: Options) -> np.ndarray:
        """[field of `RowCounts`, world], for a step from Newton's `state`."""
        self._refresh(options)
        q, qd = self._coordinates(state)
        return np.stack(row_counts.count_rows(self.batch, q, qd, given, options))

    def step(
        self, state_in: Any, state_out: Any, control: Any, given: Contacts, dt: float, options: Options, parent_f: Any
    ) -> None:
        """Step these worlds between Newton's states. After an overflow, the step is repeated with more slots."""
        layout = self.layout
        self._refresh(options)
        options = self._in_effect(options)
        inputs = states.read_control(layout, control, state_in, np.zeros(self.converter.actuators.shape, np.float32))
        q, qd = self._coordinates(state_in)
        if not np.array_equal(q, self.state.joint_q):
            # The caller wrote coordinates, and Steel brings the input's poses up to date.
            write(state_in.body_q, layout.body, _poses(self.batch, self.state.replace(joint_q=q)))
        while True:
            before = on_devices(self.state, layout.world_count).replace(joint_q=q, joint_qd=qd)
            after, body_q, body_qd, forces = _step(self.batch, before, inputs, given, dt, options, parent_f is not None)
            if not np.asarray(after.status.overflow).any():
                break
            self._resize(min(2 * self.batch.topology.contact_capacity, self.size))
        self.state = after

        write(state_out.joint_q, layout.coord, after.joint_q)
        write(state_out.joint_qd, layout.dof, after.joint_qd)
        write(state_out.body_q, layout.body, body_q)
        write(state_out.body_qd, layout.body, body_qd)
        if parent_f is not None:
            write(parent_f, layout.body, forces)

    def _resize(self, capacity: int) -> None:
        self.batch = self.batch.with_contact_capacity(capacity)
        memory = jax.tree.map(
            lambda new, old: new.at[tuple(map(slice, old.shape))].set(old), self.fresh().memory, self.state.memory
        )
        self.state = self.state.replace(memory=memory)

    def contact_forces(self, contacts: Any, dt: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows of `contacts` that had a slot in the last step, and the force on the first shape of each."""
        memory = jax.tree.map(np.asarray, self.state.memory)
        used = memory.shapes[..., 0] >= 0
        rows = memory.identity[used].astype(int)
        first = self.layout.local("shape", contacts.rigid_contact_shape0.numpy()[rows])
        # The memory has the impulse on its own second shape.
        return rows, np.where(first == memory.shapes[used, 1], 1, -1)[:, None] * memory.impulse[used] / dt
