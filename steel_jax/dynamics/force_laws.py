"""The users' own force laws, and what their functions are given."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from steel_jax.data.extensions import Extension, ForceLaw
from steel_jax.data.model import Model
from steel_jax.data.options import Options
from steel_jax.data.state import Control
from steel_jax.dynamics.kinematics import Frames, body_motion
from steel_jax.math.spatial import spatial


class Instant(NamedTuple):
    """One world at the start of a step.

    Attributes:
        model: Its model.
        options: The step's options.
        control: The step's inputs.
        dt: The step's length [s].
        joint_q: [coord]. As in `State`.
        joint_qd: [dof]. As in `State`.
        body_q: [body, 7]. As in `Bodies`.
        body_qd: [body, 6]. As in `Bodies`.
    """

    model: Model
    options: Options
    control: Control
    dt: Array
    joint_q: Array
    joint_qd: Array
    body_q: Array
    body_qd: Array


class Forces(NamedTuple):
    """What a `ForceLaw` gives. Each field is optional.

    Attributes:
        joint_f: [dof]. Added to `Control.joint_f`.
        body_f: [body, 6]. Added to `Control.body_f`.
        damping: [dof], from 0. How fast `joint_f` falls as each DOF's own speed rises. The step takes that fall into
            account implicitly, which keeps a stiff law stable. Add `dt` times a stiffness to do the same for a spring.
            On a free body that has no child, the force stays explicit.
    """

    joint_f: Any = None
    body_f: Any = None
    damping: Any = None


def instant(
    model: Model, options: Options, control: Control, dt: Array, q: Array, qd: Array, frames: Frames
) -> Instant:
    """The poses and velocities of bodies cost nothing unless a function reads them."""
    motion = body_motion(model, frames, qd)
    velocities = spatial(motion.at(frames.com), motion.angular)
    return Instant(model, options, control, dt, q, qd, frames.body.pack()[:-1], velocities[:-1])


def call(extension: Extension, now: Instant, kind: type) -> Any:
    """What the user's function gives, which must be a `kind`, as arrays of the step's precision."""
    result = extension.function(now, extension.parameters)  # type: ignore[attr-defined]
    if not isinstance(result, kind):
        raise TypeError(f"{name_of(extension)} must return {kind.__name__}, not {type(result).__name__}")
    return kind(*(None if x is None else jnp.asarray(x, now.joint_q.dtype) for x in result))  # type: ignore[attr-defined]


def name_of(extension: Extension) -> str:
    """For an error message."""
    return f"the {type(extension).__name__} {getattr(extension.function, '__name__', extension.function)}"


def applied(
    model: Model, options: Options, control: Control, dt: Array, q: Array, qd: Array, frames: Frames
) -> tuple[Control, Array]:
    """The control with all force laws added to it, and their implicit damping [dof]."""
    totals = {"joint_f": control.joint_f, "body_f": control.body_f, "damping": jnp.zeros_like(qd)}
    for law in options.extensions_of(ForceLaw):
        now = instant(model, options, control, dt, q, qd, frames)
        for name, value in call(law, now, Forces)._asdict().items():
            if value is None:
                continue
            if value.shape != totals[name].shape:
                raise ValueError(f"{name_of(law)} must give {name} the shape {totals[name].shape}, not {value.shape}")
            totals[name] += value
    damping = totals.pop("damping")
    return control.replace(**totals), jnp.maximum(damping, 0)
