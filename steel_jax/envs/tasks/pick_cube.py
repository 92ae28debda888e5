"""Pick up a cube and hold it at a target, with an arm and a gripper."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steel_jax import Control, Model, Options, State, adapters
from steel_jax.adapters.common import poses
from steel_jax.envs.context import TaskContext
from steel_jax.envs.task import Task, home_key
from steel_jax.math.rotations import Pose, to_matrix
from steel_jax.math.vectors import norm

HALF_EDGE, MASS = 0.02, 0.05
"""The cube's, in m and kg."""
FRICTION = 0.5
"""Between the cube and the floor. At 1, a finger that meets the cube on its way down wedges it, and cannot close."""
STRIDE = 0.15
"""[rad]: how far an action of 1 puts a servo's target ahead of its joint."""
SPREAD = 0.1
"""[m]: how far the cube and the target may be from the point under the gripper's start, along x and y."""
CLOSING = 0.02
"""[m]: nearer than this to the cube, the gripper should close. Further away it should be open."""
LIFTED = 0.03
"""[m]: at this height over its place on the floor, the cube counts as picked up."""


class PickCube(Task):
    """An arm with position servos lifts a cube of 4 cm off the floor, and brings it to a point 15 to 35 cm up.

    The actions of the arm move its servos' targets from the joints' present angles. The last actuator is the
    gripper's, and its action spans its range. Only the hand and the fingers collide.

    Args:
        path: An MJCF, such as MuJoCo Menagerie's panda.xml. The arm starts at its keyframe "home".
        hand: The name of the body that carries the fingers.
        grip: The point between the fingertips [m], in that body's frame.
    """

    dt, substeps, episode_length = 1 / 200, 8, 100
    # A hand that rams the floor would use hundreds of sweeps. With these it is flagged, which ends its episode.
    options = Options(extra_iterations=24)

    def __init__(
        self, path: str | os.PathLike[str], *, hand: str = "hand", grip: tuple[float, float, float] = (0, 0, 0.103)
    ) -> None:
        model = _with_cube(Path(path))
        topology, self._hand, self._grip = model.topology, model.body_id(hand), np.array(grip, np.float32)
        dofs = topology.actuator_dof[:-1]
        if not len(dofs) or np.any(dofs < 0) or np.any(np.asarray(model.actuator_bias)[:-1, 1] >= 0):
            raise ValueError(f"{path} needs a position servo on each joint of the arm, and then one for the gripper")
        self._coords, q = topology.dof_coord[dofs], np.array(model.state(home_key(model)).joint_q)
        bodies = poses.body_poses(topology, model.joint_X_p, model.joint_X_c, model.joint_axis, q)
        self._centre = poses.compose(bodies[self._hand], poses.pose(grip))[:2]
        self._approach = poses.axes(bodies[self._hand]).T @ np.array([0, 0, -1.0])
        q[-7:] = poses.pose(np.append(self._centre, HALF_EDGE))

        gripper = [self._hand]
        for parent, child in zip(topology.joint_parent, topology.joint_child):
            gripper += [child] * (parent in gripper)
        cube_or_floor = np.isin(topology.shape_body, [topology.body_count - 1, -1])
        kept = cube_or_floor | np.isin(topology.shape_body, gripper)
        pairs = topology.shape_pairs[kept[topology.shape_pairs].all(1)]
        mu = jnp.where(cube_or_floor, FRICTION, model.shape_material_mu)
        self.model = model.replace(
            topology=topology.replace(shape_pairs=pairs), joint_q=jnp.asarray(q), shape_material_mu=mu
        )

    def goal(self, key: Array) -> Array:
        """[3] in m: where the cube should be held."""
        middle = np.append(self._centre, 0.25)
        return middle + SPREAD * jax.random.uniform(key, (3,), minval=-1)

    def start(self, model: Model, key: Array) -> State:
        """The arm within 0.05 rad of home, and the cube at a random place on the floor."""
        draws = jax.random.uniform(key, (2 + len(self._coords),), minval=-1)
        q = model.joint_q.at[-7:-5].add(SPREAD * draws[:2]).at[self._coords].add(0.05 * draws[2:])
        return model.state().replace(joint_q=q)

    def control(self, model: Model, state: State, action: Array) -> Control:
        """See the class."""
        control = super().control(model, state, action)
        angles = state.joint_q[self._coords] + model.actuator_ref[:-1] + STRIDE * action[:-1]
        return control.replace(ctrl=control.ctrl.at[:-1].set(model.actuator_gear[:-1] * angles))

    def reward(self, now: TaskContext) -> dict[str, Array]:
        """The gripper at the cube, pointing down and closed, the cube off the floor, and then at the target."""
        axes, reach, left = self._offsets(now)
        near, lifted = 1 - jnp.tanh(norm(reach) / 0.05), jnp.clip((now.state.joint_q[-5] - HALF_EDGE) / LIFTED, 0, 1)
        around, opening = jax.nn.sigmoid((CLOSING - norm(reach)) / 0.005), (1 + now.action[-1]) / 2
        down = -jnp.sum(axes[2] * self._approach)
        # A tilted grip counts for less, or a policy may settle for curling its wrist, which lifts it only a little.
        held = near * lifted * jnp.exp(4 * (down - 1))
        return {
            "reach": 0.5 * (1 - jnp.tanh(norm(reach) / 0.3)) + 0.5 * near,
            "point": 0.3 * down,
            "close": 0.05 * opening * (1 - around) + 0.5 * around * (1 - opening),
            "lift": held,
            "place": 4 * held * (1 - jnp.tanh(norm(left) / 0.3)),
            "smooth": -0.05 * jnp.mean((now.action - now.previous_action) ** 2),
        }

    def report(self, now: TaskContext) -> dict[str, Array]:
        """The cube's distance from the target [m], and whether it is picked up."""
        return {"distance": norm(self._offsets(now)[2]), "lifted": now.state.joint_q[-5] > HALF_EDGE + LIFTED}

    def observe(self, now: TaskContext) -> Array:
        """The robot's joints, the hand's and the cube's axes, the offsets from grip to cube to target, the action."""
        (axes, reach, left), q = self._offsets(now), now.state.joint_q
        cube = to_matrix(q[-4:])[:, 0]
        return jnp.r_[q[:-7], now.state.joint_qd[:-3], axes[:, 1:].ravel(), cube, q[-5], reach, left, now.action]

    def _offsets(self, now: TaskContext) -> tuple[Array, Array, Array]:
        hand, cube = Pose.unpack(now.bodies.body_q[self._hand]), now.state.joint_q[-7:-4]
        return to_matrix(hand.rotation), cube - hand.point(jnp.asarray(self._grip)), now.goal - cube


def _with_cube(path: Path) -> Model:
    import mujoco

    from steel_jax.adapters.loading import file_format
    from steel_jax.adapters.mjcf.compiling import read_spec

    if file_format(path) != "mjcf":
        raise ValueError(f"{path} is no MJCF, so it has no servos")
    spec = read_spec(path)
    cube = spec.worldbody.add_body(name="cube_to_pick", pos=(0, 0, 1))
    cube.add_freejoint()
    cube.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[HALF_EDGE] * 3, mass=MASS)
    return adapters.model_from_mujoco(spec, ground=True, self_collisions=False)
