"""Follow a commanded velocity and turning rate, with PD drives on four legs."""

import jax
import jax.numpy as jnp
from jax import Array

from steel_jax import Control, Model, Options, State
from steel_jax.adapters import example_path, load_model
from steel_jax.envs import Task, TaskContext

LEGS = {"LF": (0.2, 0.4, -0.6), "RF": (-0.2, -0.4, 0.6), "LH": (-0.2, 0.4, -0.6), "RH": (0.2, -0.4, 0.6)}


class Quadruped(Task):
    """Newton's quadruped, with a PD drive on each of its twelve joints."""

    dt, substeps, action_size = 1 / 200, 4, 12
    # Steel's drives and damping, so that a policy acts alike in SolverSteel.
    options = Options(enable_drive_bounds=False)

    def __init__(self) -> None:
        stance = {f"{leg}_{joint}": x for leg, pose in LEGS.items() for joint, x in zip(("HAA", "HFE", "KFE"), pose)}
        model = load_model(
            example_path("quadruped.urdf"), ground=True, floating=True, self_collisions=False, joint_q=stance
        )
        driven = jnp.asarray(model.topology.dof_is_scalar, model.joint_q.dtype)
        self.model = model.replace(
            joint_target_ke=200 * driven,
            joint_target_kd=5 * driven,
            joint_armature=0.02 * driven,
            body_angular_damping=jnp.full_like(model.body_mass, 0.05),
        )

    def start(self, model: Model, key: Array) -> State:
        """The default start, 3 cm higher."""
        state = super().start(model, key)
        return state.replace(joint_q=state.joint_q.at[2].add(0.03))

    def goal(self, key: Array) -> Array:
        """Forwards and sideways [m/s], and turning [rad/s]."""
        return jnp.array([1.0, 0.5, 1.0]) * jax.random.uniform(key, (3,), minval=-1)

    def control(self, model: Model, state: State, action: Array) -> Control:
        """The drives' targets are up to 0.5 rad from the stance."""
        return model.control().replace(joint_target_q=model.joint_q.at[7:].add(0.5 * action))

    def observe(self, now: TaskContext) -> Array:
        """The base's velocities and tilt, the joints, which feet touch, the action and the command."""
        imu, feet = now.imu(body="base"), now.touching(*(f"{leg}_SHANK" for leg in LEGS))
        joints = now.state.joint_q[7:] - now.model.joint_q[7:], now.state.joint_qd[6:]
        return jnp.concatenate([imu.velocity, imu.gyro, imu.down, *joints, feet, now.action, now.goal])

    def reward(self, now: TaskContext) -> dict[str, Array]:
        """Following the command, with a level base and smooth actions."""
        imu = now.imu(body="base")
        return {
            "velocity": jnp.exp(-4 * jnp.sum((imu.velocity[:2] - now.goal[:2]) ** 2)),
            "turning": 0.5 * jnp.exp(-4 * (imu.gyro[2] - now.goal[2]) ** 2),
            "posture": -2 * jnp.sum(imu.down[:2] ** 2) - 0.2 * imu.velocity[2] ** 2,
            "smooth": -0.01 * jnp.sum((now.action - now.previous_action) ** 2),
        }

    def failed(self, now: TaskContext) -> Array:
        """The base touches something, or tilts by more than 60°."""
        return (now.touching("base")[0] > 0) | (now.imu(body="base").down[2] > -0.5)
