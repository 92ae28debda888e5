"""A Newton solver that runs on steel_jax."""

import functools
import inspect
from typing import Any

import jax
import jax.numpy as jnp
import newton
import numpy as np
import warp as wp

from steel_jax import status, validate
from steel_jax.adapters import keywords, states
from steel_jax.adapters.layout import host, write
from steel_jax.adapters.models import Converter
from steel_jax.adapters.steel_history import with_steel_history
from steel_jax.adapters.support import IGNORABLE
from steel_jax.model import Model
from steel_jax.observe import observe
from steel_jax.options import Options
from steel_jax.outputs import forward_kinematics
from steel_jax.solve import preelimination
from steel_jax.state import Contacts, Control, State
from steel_jax.step import step
from steel_jax.worlds import reset, vmap_worlds

_Kind = newton.solvers.SolverBase.ObservableKind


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
        args = model, state, control, dt, options, contacts
        after, seen = observe(*args) if with_forces else (step(*args), None)
        bodies = forward_kinematics(model, after)
        return after, bodies.body_q, bodies.body_qd, seen and seen.body_parent_f

    return vmap_worlds(one_world)(model, state, control, contacts)


class SolverSteelJax(newton.solvers.SolverBase):
    """`newton.solvers.SolverSteel`'s interface and defaults; docs/newton.md lists the differences.

    Like Steel, it takes its contacts from a `CollisionPipeline`, reads the model's arrays at every step,
    and ignores an MJCF's actuators. It grows its contact capacity instead of dropping contacts.
    """

    SUPPORTED_OBSERVABLES = frozenset({_Kind.BODY_PARENT_F, _Kind.CONTACT_F})
    supports_body_pair_reduced_contacts = True
    _batch: Model
    __signature__ = inspect.Signature(
        [
            inspect.Parameter("model", inspect.Parameter.POSITIONAL_OR_KEYWORD),
            *(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value)
                for name, value in keywords.DEFAULTS.items()
            ),
        ]
    )

    def __init__(self, model: Any, **steel_keywords: Any) -> None:
        super().__init__(model)
        self.options = keywords.to_options(steel_keywords)
        self._keywords = keywords.DEFAULTS | steel_keywords
        self.constraint_overflow = wp.zeros(max(model.world_count, 1) + 1, dtype=wp.bool, device=model.device)
        self._size = 16
        self._solved: tuple[Any, int] = None, -1
        self._convert()
        self._state = self._fresh()
        preelimination.is_active(self._batch.topology, self.options)  # warns now, as Steel does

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
        return self.options.velocity_limits_fused

    @classmethod
    def register_custom_attributes(cls, builder: Any) -> None:
        """Register the `steel:` attributes, which are the same for both solvers."""
        newton.solvers.SolverSteel.register_custom_attributes(builder)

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
        """Advance every world by `dt`, into `state_out`."""
        validate.check_dt(dt)
        self.validate_observables(observables, contacts)
        if self._converter.changed():
            self._batch = self._converter.batch().with_contact_capacity(self._batch.topology.contact_capacity)
        layout = self._converter.layout
        idle = np.zeros(self._converter.actuators.shape, np.float32)
        inputs = states.read_control(layout, control or self.model.control(clone_variables=False), state_in, idle)
        given = self._contacts(contacts)
        with_forces = observables is not None and observables.is_requested(_Kind.BODY_PARENT_F)
        q, qd = state_in.joint_q.numpy()[layout.coord], state_in.joint_qd.numpy()[layout.dof]
        while True:
            before = self._state.replace(joint_q=q, joint_qd=qd)
            after, body_q, body_qd, parent_f = _step(self._batch, before, inputs, given, dt, self.options, with_forces)
            if not np.asarray(after.status.overflow).any():
                break
            self._resize(min(2 * self._batch.topology.contact_capacity, self._size))
        self._state = after

        write(state_out.joint_q, layout.coord, after.joint_q)
        write(state_out.joint_qd, layout.dof, after.joint_qd)
        write(state_out.body_q, layout.body, body_q)
        write(state_out.body_qd, layout.body, body_qd)
        if with_forces:
            write(observables.body_parent_f, layout.body, parent_f)
        if observables is not None and observables.is_requested(_Kind.CONTACT_F):
            self._write_contact_forces(observables.contact_f, contacts, dt)
        return state_out

    def reset(self, state: Any, world_mask: Any = None, flags: Any = None) -> None:
        """Forget the anchors, warm starts and flags of the chosen worlds, or of all. `state` is unchanged."""
        mask, count = self._normalize_reset_world_mask(world_mask), self._converter.layout.world_count
        chosen = np.ones(count + 1, bool) if mask is None else mask.numpy().copy()
        # Bodies outside every world count as the first, which is then the only one.
        chosen[0] |= chosen[-1] and bool(np.any(host(self.model, "body_world") < 0))
        self._state = reset(self._state, chosen[:count], self._fresh())
        self.constraint_overflow.assign(self.constraint_overflow.numpy() & ~chosen)

    def notify_model_changed(self, flags: Any, *, world_mask: Any = None) -> None:
        """Read the whole model again, its structure too. Its numbers are read at every step anyway."""
        capacity = self._batch.topology.contact_capacity
        self._convert()
        self._batch = self._batch.with_contact_capacity(capacity)

    def notify_state_changed(self, state: Any, *, world_mask: Any = None) -> None:
        """Nothing is derived from a state between steps, so there is nothing to drop."""

    def check_constraint_capacity(self) -> None:
        """Raise `RuntimeError` if the pipeline's buffer overflowed, or a world had invalid input."""
        if self.constraint_overflow.numpy().any():
            raise RuntimeError("the collision pipeline found more contacts than it keeps; raise its rigid_contact_max")
        flags = self._state.status
        status.check(self._state.replace(status=jax.tree.map(jnp.zeros_like, flags).replace(invalid=flags.invalid)))

    def adopt_history(self, steel: Any, impulses: np.ndarray, shape0: np.ndarray) -> None:
        """Take over the memory of a `SolverSteel` that has just solved the same contacts; see `replay`."""
        memory = with_steel_history(
            self._state.memory, self._batch.topology, self._converter.layout, steel, impulses, shape0
        )
        self._state = self._state.replace(memory=memory)

    def _convert(self) -> None:
        self._converter = Converter(self.model, ignore=IGNORABLE, collision=False)
        self._batch = self._converter.batch()

    def _fresh(self) -> State:
        return jax.vmap(Model.state)(self._batch)

    def _resize(self, capacity: int) -> None:
        self._batch = self._batch.with_contact_capacity(capacity)
        memory = jax.tree.map(
            lambda new, old: new.at[tuple(map(slice, old.shape))].set(old),
            self._fresh().memory,
            self._state.memory,
        )
        self._state = self._state.replace(memory=memory)

    def _contacts(self, contacts: Any) -> Contacts:
        converter = self._converter
        if contacts is None or not contacts.rigid_contact_max:
            return states.no_contacts((converter.layout.world_count, self._size))
        if self.options.contact_warmstart and contacts.rigid_contact_match_index is None:
            raise ValueError('contact_warmstart needs a CollisionPipeline with contact_matching="latest" or "sticky"')
        found, _, lost_in_reduction, *_ = contacts.contact_counters.numpy()
        if found > contacts.rigid_contact_max or lost_in_reduction:
            self.constraint_overflow.fill_(True)
        slots = states.contact_slots(converter.layout, contacts)
        # Sizes only grow, by doubling, since each one compiles again.
        self._size = max(self._size, 1 << (slots.shape[1] - 1).bit_length())
        slots = states.padded(slots, self._size)
        given = states.read_contacts(converter.layout, contacts, slots)

        generation = int(contacts.contact_generation.numpy()[0])
        if given.match is not None:
            buffer, solved = self._solved
            if buffer is contacts and generation == solved:
                given = given.replace(match=given.identity)
            elif buffer is not contacts or contacts.rigid_contact_match_generation.numpy()[0] != solved:
                given = given.replace(match=np.full_like(given.match, -1))
        self._solved = contacts, generation
        return given

    def _write_contact_forces(self, target: Any, contacts: Any, dt: float) -> None:
        memory = jax.tree.map(np.asarray, self._state.memory)
        used = memory.shapes[..., 0] >= 0
        rows = memory.identity[used].astype(int)
        first = self._converter.layout.local("shape", contacts.rigid_contact_shape0.numpy()[rows])
        # Newton reports the force on shape 0; the memory has the impulse on its own second shape.
        forces = np.zeros((len(target), 6), np.float32)
        forces[rows, :3] = np.where(first == memory.shapes[used, 1], 1, -1)[:, None] * memory.impulse[used] / dt
        target.assign(forces)
