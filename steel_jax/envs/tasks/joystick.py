"""Follow a commanded velocity and turning rate, with any legged robot."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from steel_jax import Control, Model, State, raycast
from steel_jax.envs.context import TaskContext
from steel_jax.envs.task import Task
from steel_jax.envs.tasks.legs import bumps, legs_of, with_drives
from steel_jax.math.rotations import conjugate, from_axis_angle, multiply, rotate
from steel_jax.math.vectors import clamp, norm

STRIDE_RATE, SWING_HEIGHT = 1.1, 0.13
"""For a base at the height h [m], the gait has `STRIDE_RATE / √h` strides a second, as a pendulum's period scales.
The feet rise by `SWING_HEIGHT * √h` m."""
STANDING_SHARE = 0.1
"""The share of commands that are 0."""
PUSH_INTERVAL = 4.0
"""[s], in the mean."""
START_RADIUS = 2.0
"""[m]: on rough ground, episodes start within this distance of the origin along x and y."""
UP = np.array([0.0, 0.0, 1.0])


class JoystickState(NamedTuple):
    """The task's state."""

    command: Array
    """[3]: forwards and to the left [m/s], and turning left [rad/s]."""
    push: Array
    """[2] in N: the force on the base during the next action."""
    readings: Array
    """[age, reading]: what the actor sees, with the latest first."""


class Base(NamedTuple):
    """The base's motion, each [3] in its own axes."""

    velocity: Array
    spin: Array
    down: Array


class Joystick(Task):
    """Velocity tracking for a legged robot that faces along x.

    PD drives replace the file's actuators, and keep their torque limits. An action moves each drive's target from the
    stance by up to `action_scale`. A gait clock says when each foot should be in the air.

    The actor's observation, "state", has only what a robot can measure. In order, it has the base's angular velocity
    and the direction of gravity in the base's axes, the joints' angles less the stance, their speeds, the last action,
    the command, and the sine and cosine of the clock's phase. The phase is `2 * pi * stride_rate * time`. The critic's,
    "privileged_state", has those without noise, and then the base's velocity and height and which feet touch.

    Args:
        path: An MJCF, URDF or USD file.
        stance: Joint angles [rad] by name. The others are those of the keyframe "home", or else of the first one.
        feet: The names of the feet's bodies. By default those that touch the floor in the stance.
        stiffness: The drives' gain [N m/rad]: one number, or one for each of `joints`. By default, a motor reaches its
            torque limit at an error of 1 rad.
        damping: The same in N m s/rad. By default the stiffness times 0.025 s.
        action_scale: In rad.
        top_speeds: The largest commands: forwards and sideways [m/s], and turning [rad/s].
        command_time: The mean time until the command changes [s]. It may be infinite.
        roughness: The height of the ground's bumps [m], which are 0.2 m apart.
        push: The largest change of speed that a push gives the robot [m/s]. One comes every 4 s in the mean.
        noise: A factor on the noise of the actor's observation.
        variation: A factor on how far each episode's friction, masses and gains differ from the model's.
        history: How many past observations the actor sees, with the latest first.
        feet_only: Whether only the feet collide. That is faster, and a fall ends the episode in either case.

    Attributes:
        joints: The names of the driven joints, in the order of actions and observations.
        stance: [joint] in rad. Their angles at an action of 0.
        stride_rate: The clock's strides per second.
    """

    dt, substeps, episode_length = 1 / 200, 4, 1000

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        stance: Mapping[str, float] | None = None,
        feet: Sequence[str] | None = None,
        stiffness: ArrayLike | None = None,
        damping: ArrayLike | None = None,
        action_scale: float = 0.8,
        top_speeds: tuple[float, float, float] = (1.0, 0.5, 1.0),
        command_time: float = 5.0,
        roughness: float = 0.0,
        push: float = 0.5,
        noise: float = 1.0,
        variation: float = 1.0,
        history: int = 1,
        feet_only: bool = True,
    ) -> None:
        if len(top_speeds) != 3 or not all(0 <= x < math.inf for x in (*top_speeds, roughness, push, noise)):
            raise ValueError("top_speeds must be three numbers. They, roughness, push and noise must be from 0")
        if not (action_scale > 0 and command_time > 0 and history >= 1 and 0 <= variation <= 2):
            raise ValueError("action_scale and command_time must be above 0, history from 1, and variation from 0 to 2")
        reach = START_RADIUS + 1 + math.hypot(*top_speeds[:2]) * self.episode_length * self.substeps * self.dt
        self._legs = legs = legs_of(path, bumps(roughness, reach) if roughness else True, stance or {}, feet, feet_only)
        self.model = with_drives(legs.model, legs.dofs, stiffness, damping)
        self._coords, self._height = self.model.topology.dof_coord[legs.dofs], float(self.model.joint_q[2])
        self.joints = tuple(self.model.topology.dof_label[dof] for dof in legs.dofs)
        self.stance, self.stride_rate = np.asarray(self.model.joint_q)[self._coords], STRIDE_RATE / self._height**0.5
        self._action_scale, self._top_speeds, self._command_time = action_scale, np.array(top_speeds), command_time
        self._roughness, self._push, self._variation, self._history = roughness, push, variation, history
        # In rad/s, as a part of gravity, in rad and in rad/s. The rest of the observation is known exactly.
        sizes = 3, 3, len(self.joints), len(self.joints), len(self.joints) + 5
        self._noise = noise * np.repeat([0.2, 0.05, 0.01, 1.5, 0], sizes)

    @property
    def action_size(self) -> int:
        """One for each of `joints`."""
        return len(self.joints)

    def randomize(self, model: Model, key: Array) -> dict[str, Array]:
        """Friction from 0.4 to 1.2, the base's mass within 25% and its centre within 2 cm, and gains within 15%."""
        if not self._variation:
            return {}
        draws = self._variation * jax.random.uniform(key, (7,), minval=-1)
        scaled = model.scale_bodies(mass=jnp.ones_like(model.body_mass).at[0].add(0.25 * draws[1]))
        return {
            "shape_material_mu": jnp.full_like(model.shape_material_mu, 0.7 * 1.75 ** draws[0]),
            "body_mass": scaled.body_mass,
            "body_inertia": scaled.body_inertia,
            "body_com": model.body_com.at[0].add(0.02 * draws[2:5]),
            "joint_target_ke": (1 + 0.15 * draws[5]) * model.joint_target_ke,
            "joint_target_kd": (1 + 0.15 * draws[6]) * model.joint_target_kd,
        }

    def begin(self, model: Model, key: Array, last: Any) -> JoystickState:
        """A random command."""
        readings = jnp.zeros((self._history, len(self._noise)))
        return JoystickState(self._command(jax.random.uniform(key, (4,))), jnp.zeros(2), readings)

    def start(self, model: Model, key: Array) -> State:
        """The stance, 2 cm up, with a random heading and with noise of up to 0.05 rad on the joints."""
        draws, q = jax.random.uniform(key, (3 + len(self.joints),), minval=-1), model.joint_q
        place = jnp.append(START_RADIUS * (self._roughness > 0) * draws[:2], self._height + 0.02)
        heading = multiply(from_axis_angle(jnp.asarray(UP), jnp.pi * draws[2]), q[3:7])
        return model.state().replace(joint_q=jnp.r_[place, heading, q[7:]].at[self._coords].add(0.05 * draws[3:]))

    def control(self, model: Model, state: State, action: Array, task_state: Any = None) -> Control:
        """The drives' targets, and any push."""
        control, targets = model.control(), model.joint_q.at[self._coords].add(self._action_scale * action)
        return control.replace(joint_target_q=targets, body_f=control.body_f.at[0, :2].set(task_state.push))

    def reward(self, now: TaskContext) -> dict[str, Array]:
        """Following the command and the clock, with a level base and little effort."""
        base, errors, (height, lifts) = self._base(now), self.report(now), self._heights(now)
        swing = SWING_HEIGHT * self._height**0.5
        wanted = jnp.maximum(jnp.sin(self._phase(now) + 2 * jnp.pi * self._legs.phases), 0)
        wanted *= jnp.any(now.task_state.command != 0)
        angles, speeds = self._joints(now)
        ke, kd, limit = (
            x[self._legs.dofs]
            for x in (now.model.joint_target_ke, now.model.joint_target_kd, now.model.joint_effort_limit)
        )
        effort = clamp((ke * (self._action_scale * now.action - angles) - kd * speeds) / limit, -1, 1)
        return {
            "velocity": 1.5 * jnp.exp(-errors["velocity_error"] / 0.5),
            "turning": jnp.exp(-errors["turning_error"] / 0.5),
            "gait": 2 * jnp.mean(jnp.exp(-3 * (lifts / swing - wanted) ** 2)),
            "posture": -3 * jnp.sum(base.down[:2] ** 2) - 5 * (height / self._height - 1) ** 2,
            "steady": -0.5 * base.velocity[2] ** 2 - 0.03 * jnp.sum(base.spin[:2] ** 2),
            "stance": -jnp.mean(angles**2),
            "smooth": -1.5 * jnp.mean((now.action - now.previous_action) ** 2),
            "effort": -0.5 * jnp.mean(effort**2),
        }

    def failed(self, now: TaskContext) -> Array:
        """The base tilts by more than 60°, or has sunk to half its height."""
        return (self._base(now).down[2] > -0.5) | (self._heights(now)[0] < self._height / 2)

    def report(self, now: TaskContext) -> dict[str, Array]:
        """The errors of the base's velocity in its plane [m/s], and of its turning rate [rad/s]."""
        base, command = self._base(now), now.task_state.command
        return {
            "velocity_error": norm(base.velocity[:2] - command[:2]),
            "turning_error": jnp.abs(base.spin[2] - command[2]),
        }

    def update(self, now: TaskContext) -> JoystickState:
        """Perhaps a new command or a push, and the new readings."""
        draws, noise = jnp.split(jax.random.uniform(now.key(), (8 + len(self._noise),)), [8])
        command = jnp.where(draws[4] < now.dt / self._command_time, self._command(draws[:4]), now.task_state.command)
        force = (draws[5] < now.dt / PUSH_INTERVAL) * draws[6] * self._push * jnp.sum(now.model.body_mass) / now.dt
        push = force * jnp.stack([jnp.cos(2 * jnp.pi * draws[7]), jnp.sin(2 * jnp.pi * draws[7])])
        latest = self._readings(now, command) + self._noise * (2 * noise - 1)
        earlier = jnp.where(now.time > 0, now.task_state.readings[:-1], latest)
        return JoystickState(command, push, jnp.concatenate([latest[None], earlier]))

    def observe(self, now: TaskContext) -> dict[str, Array]:
        """See the class."""
        touching = now.touching(*(now.model.topology.body_label[foot] for foot in self._legs.feet))
        hidden = self._base(now).velocity, self._height_over_ground(now, now.state.joint_q[None, :3]), touching
        exact = self._readings(now, now.task_state.command)
        return {"state": now.task_state.readings.ravel(), "privileged_state": jnp.concatenate([exact, *hidden])}

    def _command(self, draws: Array) -> Array:
        return (draws[3] > STANDING_SHARE) * self._top_speeds * (2 * draws[:3] - 1)

    def _phase(self, now: TaskContext) -> Array:
        return 2 * jnp.pi * self.stride_rate * now.time

    def _base(self, now: TaskContext) -> Base:
        back = multiply(self.model.joint_q[3:7], conjugate(now.state.joint_q[3:7]))
        return Base(*(rotate(back, x) for x in (now.state.joint_qd[:3], now.state.joint_qd[3:6], -jnp.asarray(UP))))

    def _joints(self, now: TaskContext) -> tuple[Array, Array]:
        return now.state.joint_q[self._coords] - self.stance, now.state.joint_qd[self._legs.dofs]

    def _readings(self, now: TaskContext, command: Array) -> Array:
        base, phase = self._base(now), self._phase(now)
        return jnp.r_[base.spin, base.down, *self._joints(now), now.action, command, jnp.sin(phase), jnp.cos(phase)]

    def _height_over_ground(self, now: TaskContext, points: Array) -> Array:
        """[point] in m."""
        if not self._roughness:
            return points[:, 2]
        above = points.at[:, 2].set(1)
        depth = raycast(now.model, now.state, above, -UP, 1 + self._roughness, shapes=[self._legs.floor]).distance
        return points[:, 2] + depth - 1

    def _heights(self, now: TaskContext) -> tuple[Array, Array]:
        """The base's height over the ground, and how far each foot is lifted [m]."""
        points = jnp.concatenate([now.state.joint_q[None, :3], now.bodies.shape_q[self._legs.soles, :3]])
        heights = self._height_over_ground(now, points)
        return heights[0], heights[1:] - self._legs.sole_heights
