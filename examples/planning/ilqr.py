"""Iterative LQR, for a robot with PD drives on all but its free base."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import steel_jax as sj

STEP_SIZES = np.append(0.4 ** np.arange(7), 0).astype(np.float32)
"""The line search tries them side by side. The last keeps the plan as it is."""


class Problem(NamedTuple):
    """A quadratic cost in the tangent coordinates of `sj.difference`, about the model's own pose at rest."""

    model: sj.Model
    dt: float
    wanted: Array
    """[step, 2 dof]: the state after each step."""
    weights: Array
    """[step, 2 dof]"""
    effort: float
    """The weight of the inputs, which are the drives' targets less the model's pose."""

    def control(self, inputs: Array) -> sj.Control:
        return self.model.control().replace(joint_target_q=self.model.joint_q.at[7:].add(inputs))

    def offset(self, state: sj.State) -> Array:
        return sj.difference(self.model, state, self.model.state())


class Plan(NamedTuple):
    inputs: Array
    """[step, input]"""
    states: sj.State
    """The one before each step."""
    errors: Array
    """[step, 2 dof]: how far the state after each step is from the wanted one."""
    cost: Array


def follow(problem: Problem, start: sj.State, inputs: Array, feedback: tuple[Array, sj.State] | None = None) -> Plan:
    """Simulate `inputs`. With `feedback`, its gains pull towards its states."""

    def step(state: sj.State, now: tuple[Array, Any]) -> tuple[sj.State, Any]:
        inputs, feedback = now
        if feedback is not None:
            inputs += feedback[0] @ sj.difference(problem.model, state, feedback[1])
        after = sj.step(problem.model, state, problem.control(inputs), problem.dt)
        return after, (inputs, state, problem.offset(after))

    last, (inputs, states, offsets) = lax.scan(step, start, (inputs, feedback))
    errors = offsets - problem.wanted
    cost = jnp.sum(problem.weights * errors**2) + problem.effort * jnp.sum(inputs**2)
    return Plan(inputs, states, errors, jnp.where(sj.flagged(last) | jnp.isnan(cost), jnp.inf, cost))


def _riccati(problem: Problem, plan: Plan, damping: Array) -> tuple[Array, Array]:
    """The backward pass: each step's change of input [input], and its feedback gain [input, 2 dof]."""

    def linearized(state: sj.State, inputs: Array) -> tuple[Array, Array]:
        _, a, b = sj.linearize(problem.model, state, problem.control(inputs), problem.dt, input="joint_target_q")
        return a, b[:, 7:]

    def back(value: tuple[Array, Array], now: tuple[Array, ...]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        a, b, inputs, error, weight = now
        slope, curvature, identity = value[0] + weight * error, value[1] + jnp.diag(weight), jnp.eye(len(inputs))
        q_u, q_ux = problem.effort * inputs + b.T @ slope, b.T @ curvature @ a
        q_uu = problem.effort * identity + b.T @ curvature @ b
        solved = -jnp.linalg.solve(q_uu + damping * identity, jnp.c_[q_u, q_ux])
        change, gain = solved[:, 0], solved[:, 1:]
        # This form stays positive semi-definite in float32.
        closed = a + b @ gain
        slope = closed.T @ (slope + curvature @ b @ change) + problem.effort * gain.T @ (inputs + change)
        return (slope, closed.T @ curvature @ closed + problem.effort * gain.T @ gain), (change, gain)

    size, steps = plan.errors.shape[1], (*jax.vmap(linearized)(plan.states, plan.inputs), plan.inputs, plan.errors)
    return lax.scan(back, (jnp.zeros(size), jnp.zeros((size, size))), (*steps, problem.weights), reverse=True)[1]


def optimise(problem: Problem, start: sj.State, inputs: Array, iterations: int) -> Plan:
    """A better plan than `inputs` [step, input]."""

    def improve(_: Array, carry: tuple[Plan, Array]) -> tuple[Plan, Array]:
        plan, damping = carry
        change, gain = _riccati(problem, plan, damping)
        tried = jax.vmap(lambda size: follow(problem, start, plan.inputs + size * change, (gain, plan.states)))(
            STEP_SIZES
        )
        best = jnp.argmin(tried.cost)
        plan = jax.tree.map(lambda new, old: jnp.where(tried.cost[best] < plan.cost, new[best], old), tried, plan)
        # Levenberg-Marquardt: the linear model is trusted more after a long step, and less after a short one.
        return plan, jnp.clip(
            damping * jnp.where(best < 2, 0.3, jnp.where(best > 3, 5, 1)), 1e-2 * problem.effort, 1e4 * problem.effort
        )

    return lax.fori_loop(0, iterations, improve, (follow(problem, start, inputs), jnp.float32(problem.effort)))[0]
