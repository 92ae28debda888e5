"""States in tangent coordinates, where a rotation has three numbers, and a step's linearisation in them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax.compiler.call import jit_current
from steel_jax.data import validate
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.record import field_kinds, present
from steel_jax.data.state import Control, State
from steel_jax.data.topology import Topology
from steel_jax.data.tree import tree_of
from steel_jax.math import rotations
from steel_jax.math.quaternions import from_rotation_vector
from steel_jax.pipeline.stages import Inputs, Progress
from steel_jax.pipeline.step import advance, checked


class Linearization(NamedTuple):
    """A step to first order: the next state changes by `a @ change of state + b @ change of input`.

    Changes of state are in the tangent coordinates of `perturb`, so `size` is `2 * dof + activation`.

    Attributes:
        state: The next state, without any change.
        a: [size, size]. Its Jacobian with respect to the state.
        b: [size, input]. Its Jacobian with respect to the input, which is flattened.
    """

    state: State
    a: Array
    b: Array


def _places(topology: Topology) -> tuple[np.ndarray, ...]:
    """The coordinates and DOFs of plain numbers, and those [joint, 4] and [joint, 3] of quaternions."""
    tree = tree_of(topology)
    turning = np.concatenate([tree.free_joints, tree.ball_joints])
    plain = np.flatnonzero(topology.dof_is_scalar | (tree.dof_is_free & tree.dof_is_linear))
    quaternions = topology.joint_q_start[turning + 1, None] + np.arange(-4, 0)
    return (
        topology.dof_coord[plain],
        plain,
        quaternions,
        topology.joint_qd_start[turning + 1, None] + np.arange(-3, 0),
    )


def perturb(model: Model, state: State, change: Array) -> State:
    """Move a state in tangent coordinates. Quaternions keep their length.

    Args:
        model: The world's model.
        state: The state to move.
        change: [2 dof] or [2 dof + activation]: the positions in m or rad, the velocities in m/s or rad/s, and then
            any activations. A ball or free joint turns by a rotation vector in its parent's frame.

    Returns:
        The moved state, with the same memory and flags.
    """
    coords, dofs, quaternions, spins = _places(model.topology)
    moved, speed, act = jnp.split(change, model.topology.dof_count * np.array([1, 2]))
    if (len(speed), len(act)) not in [(len(moved), n) for n in (0, model.topology.activation_count)]:
        raise ValueError(f"change has {len(change)} numbers, and needs two for each of {model.topology.dof_count} DOFs")
    turn = from_rotation_vector(moved[spins])
    q = jnp.asarray(state.joint_q).at[coords].add(moved[dofs])
    return state.replace(
        joint_q=q.at[quaternions].set(rotations.multiply(turn, q[quaternions])),
        joint_qd=state.joint_qd + speed,
        act=present(state.act) + act if len(act) else state.act,
    )


def difference(model: Model, state: State, origin: State) -> Array:
    """[2 dof + activation]: the change that `perturb` needs to get from `origin` to `state`."""
    coords, dofs, quaternions, spins = _places(model.topology)
    turn = rotations.multiply(state.joint_q[quaternions], rotations.conjugate(origin.joint_q[quaternions]))
    moved = jnp.zeros_like(state.joint_qd).at[dofs].set((state.joint_q - origin.joint_q)[coords])
    parts = [moved.at[spins].set(rotations.to_rotation_vector(turn)), state.joint_qd - origin.joint_qd]
    return jnp.concatenate(parts if state.act is None else [*parts, state.act - present(origin.act)])


def linearize(
    model: Model,
    state: State,
    control: Control,
    dt: float | Array,
    options: Options | None = None,
    *,
    input: str | None = None,
) -> Linearization:
    """The matrices A and B of one step, for LQR and iLQR.

    Friction anchors take hold afresh, so that the numbers of `difference` are the whole state.

    Args:
        model: The world's model.
        state: The state to linearise about.
        control: The control to linearise about.
        dt: The step's length [s].
        options: The solver's settings. By default `Options()`.
        input: The field of `Control` that B is for. By default "ctrl", or "joint_f" if the model has no actuators.

    Returns:
        The next state, A and B.
    """
    inputs = checked(model, state, control, dt, options, None)
    input = input or ("ctrl" if model.topology.actuator_count else "joint_f")
    if input not in field_kinds(control):
        raise ValueError(f"input must be one of {list(field_kinds(control))}, not {input!r}")
    return _linearize(inputs, state, input)


@functools.partial(jit_current, static_argnums=[2])
def _linearize(inputs: Inputs, state: State, input: str) -> Linearization:
    model = inputs.model
    state, control = validate.in_precision(model, state, (state, inputs.control))
    state = state.replace(memory=state.memory.replace(held=jnp.zeros_like(state.memory.held)))

    def moved(change: Array, value: Array) -> tuple[Array, State]:
        varied = control.replace(**{input: value.reshape(getattr(control, input).shape)})
        after = advance(inputs._replace(control=varied), Progress(perturb(model, state, change), None)).state
        return difference(model, after, jax.lax.stop_gradient(after)), after

    (a, b), after = jax.jacfwd(moved, (0, 1), has_aux=True)(
        jnp.zeros_like(difference(model, state, state)), getattr(control, input).ravel()
    )
    return Linearization(after, a, b)
