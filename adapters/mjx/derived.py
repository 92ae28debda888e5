"""The fields of `Data` that follow from an `Instant`. Each public property of `Derived` is one."""

from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from steel_jax.adapters.mjcf.parts import BALL, FREE, HINGE, SLIDE
from steel_jax.adapters.mjx import parameters, readings
from steel_jax.adapters.mjx.coordinates import Coordinates, pose
from steel_jax.adapters.mjx.instant import Instant, converted, unpacked
from steel_jax.adapters.mjx.source import Source
from steel_jax.data.model import Model
from steel_jax.dynamics.effort import UNBOUNDED
from steel_jax.dynamics.kinematics import world_inertia
from steel_jax.math import quaternions
from steel_jax.math.indexing import choose, take
from steel_jax.math.rotations import Pose
from steel_jax.math.spatial import point_inertia, spatial
from steel_jax.math.vectors import cross, diagonal, matvec, matvec_transposed, norm, safe_divide, transpose
from steel_jax.mechanics.inertia import mass_matrix
from steel_jax.mechanics.inverse_dynamics import inverse_dynamics
from steel_jax.mechanics.jacobians import jacobian
from steel_jax.rows import pyramids
from steel_jax.sensing import sensors
from steel_jax.sensing.sensors.contacts import touching
from steel_jax.sensing.sensors.subtrees import carried
from steel_jax.sensing.sensors.transmissions import actuator_joint_forces


class Contact(NamedTuple):
    """The contacts, in a fixed number of slots. An empty one has the geoms -1, and a large distance.

    Attributes:
        dist: [slot] in m. It is negative in penetration.
        pos: [slot, 3] in m. Midway between the surfaces.
        frame: [slot, 3, 3]. Its rows are the normal, from the first geom to the second, and two tangents.
        geom: [slot, 2].
        geom1: [slot]. The first of those.
        geom2: [slot]. The second.
    """

    dist: Array
    pos: Array
    frame: Array
    geom: Array
    geom1: Array
    geom2: Array


def _after_world(per_body: Array) -> Array:
    return jnp.concatenate([jnp.zeros_like(per_body[:1]), per_body])


class Derived:
    """One world. What several fields need is computed once."""

    def __init__(self, source: Source, instant: Instant) -> None:
        self._source, self._m, self._instant, self._inputs = source, source.m, instant, instant.inputs
        self._numbers = unpacked(source, instant.numbers)
        model = parameters.native(source, self._numbers)
        # The instant's controls have been delayed already.
        topology = model.topology.replace(sample_count=0) if model.topology.sample_count else model.topology
        self.model = model.replace(topology=topology, actuator_delay=None)
        self.state, control = converted(source, self.model, self._numbers, instant.inputs)
        self.at = Coordinates(
            self._m, topology, self._inputs["qpos"], self._numbers["qpos0"], self._numbers["body_ipos"]
        )
        qdd = self.at.acceleration(self._inputs["qvel"], self._inputs["qacc"])
        self._now: readings.Recorded = readings.Recorded(
            self.model, self.state, control, source.options, instant, qdd, lambda: self._motor_f
        )

    @cached_property
    def _frames(self) -> Pose:
        world = jnp.array([[0, 0, 0, 0, 0, 0, 1]], self.state.joint_q.dtype)
        return Pose.unpack(jnp.concatenate([world, self._now.bodies.body_q]))

    def _placed(self, kind: str) -> Pose:
        m = self._m
        if kind == "body_i":
            return self._frames.compose(Pose.unpack(pose(self._numbers["body_ipos"], self._numbers["body_iquat"])))
        if kind == "cam_" and np.any(m.cam_mode != int(mujoco.mjtCamLight.mjCAMLIGHT_FIXED)):
            raise NotImplementedError("cam_xpos and cam_xmat are computed only if all cameras have the mode 'fixed'")
        local = (self._numbers.get(kind + x, getattr(m, kind + x).astype(self.xpos.dtype)) for x in ("pos", "quat"))
        return take(self._frames, getattr(m, f"{kind}bodyid")).compose(Pose.unpack(pose(*map(jnp.asarray, local))))

    xpos = cached_property(lambda self: self._frames.position)
    xquat = cached_property(lambda self: quaternions.to_wxyz(self._frames.rotation))
    xmat = cached_property(lambda self: quaternions.to_matrix(self._frames.rotation))
    xipos = cached_property(lambda self: self._placed("body_i").position)
    ximat = cached_property(lambda self: quaternions.to_matrix(self._placed("body_i").rotation))
    geom_xpos = cached_property(lambda self: self._placed("geom_").position)
    geom_xmat = cached_property(lambda self: quaternions.to_matrix(self._placed("geom_").rotation))
    site_xpos = cached_property(lambda self: self._placed("site_").position)
    site_xmat = cached_property(lambda self: quaternions.to_matrix(self._placed("site_").rotation))
    cam_xpos = cached_property(lambda self: self._placed("cam_").position)
    cam_xmat = cached_property(lambda self: quaternions.to_matrix(self._placed("cam_").rotation))

    @cached_property
    def _joint_frames(self) -> Pose:
        """[joint]: its body's frame before it acts, which is found by undoing that body's joints from the last."""
        m, numbers, q = self._m, self._numbers, self.state.joint_q
        frames, later = take(self._frames, m.jnt_bodyid), (m.body_jntadr + m.body_jntnum)[m.jnt_bodyid] - 1
        is_ball, is_slide, is_hinge = (m.jnt_type == kind for kind in (BALL, SLIDE, HINGE))
        turn = quaternions.from_axis_angle(numbers["jnt_axis"], jnp.where(is_hinge, q[m.jnt_qposadr], 0))
        turn = choose(is_ball, q[np.minimum(m.jnt_qposadr[:, None] + np.arange(4), m.nq - 1)], turn)
        shift = numbers["jnt_axis"] * jnp.where(is_slide, q[m.jnt_qposadr], 0)[:, None]
        undo = Pose(numbers["jnt_pos"] - quaternions.rotate(turn, numbers["jnt_pos"]) + shift, turn).inverse()
        for back in range(m.body_jntnum.max()):
            frames = choose(
                later - back < np.arange(m.njnt), frames, frames.compose(take(undo, np.maximum(later - back, 0)))
            )
        return frames

    xanchor = cached_property(lambda self: self._joint_frames.point(self._numbers["jnt_pos"]))

    @cached_property
    def xaxis(self) -> Array:
        """A free joint's is not turned."""
        axis = self._numbers["jnt_axis"]
        return choose(self._m.jnt_type == FREE, axis, quaternions.rotate(self._joint_frames.rotation, axis))

    @cached_property
    def _subtrees(self) -> np.ndarray:
        return np.stack([np.roll(carried(self.model.topology, body), 1) for body in range(-1, self._m.nbody - 1)])

    def _subtree_mean(self, values: Array) -> Array:
        mass = jnp.where(self._subtrees, self._numbers["body_mass"], 0)
        return choose(
            mass.sum(1) > 0, safe_divide(matvec_transposed(values, mass), mass.sum(1, keepdims=True), 0.0), values
        )

    _twists = cached_property(lambda self: _after_world(self._now.bodies.body_qd))
    _centres = cached_property(lambda self: self.subtree_com[self._m.body_rootid])
    _inertias = cached_property(
        lambda self: world_inertia(diagonal(self._numbers["body_inertia"]), self._placed("body_i").rotation)
    )
    subtree_com = cached_property(lambda self: self._subtree_mean(self.xipos))
    subtree_linvel = cached_property(lambda self: self._subtree_mean(self._twists[:, :3]))

    @cached_property
    def subtree_angmom(self) -> Array:
        """About each `subtree_com`."""
        orbits = cross(
            self.xipos - self.subtree_com[:, None], self._numbers["body_mass"][:, None] * self._twists[:, :3]
        )
        return jnp.sum(jnp.where(self._subtrees[..., None], orbits + matvec(self._inertias, self._twists[:, 3:]), 0), 1)

    @cached_property
    def cvel(self) -> Array:
        """Like all of MuJoCo's spatial vectors: angular first, and about the centre of mass of the body's tree."""
        velocity, spin = jnp.split(self._twists, 2, 1)
        return spatial(spin, velocity + cross(spin, self._centres - self.xipos))

    @cached_property
    def cinert(self) -> Array:
        """Six entries of the inertia, the first moment, and the mass."""
        mass, lever = self._numbers["body_mass"], self.xipos - self._centres
        inertia = (self._inertias + point_inertia(mass, lever))[:, [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
        return _after_world(jnp.concatenate([inertia, mass[:, None] * lever, mass[:, None]], 1)[1:])

    def jacobians(self, bodies: Array | np.ndarray, points: Array) -> Array:
        """[n, 6, nv]: of the world's `points` [n, 3] on MuJoCo's `bodies` [n], with the linear rows first."""
        local = take(self._frames, bodies).inverse().point(points)
        ours = jacobian(self.model, self.state, body=jnp.asarray(bodies) - 1, point=local)
        return jnp.vectorize(lambda row: self.at.theirs(row, forces=True), signature="(n)->(m)")(ours)

    @cached_property
    def cdof(self) -> Array:
        """The motion of each DOF."""
        bodies, dofs = self._m.dof_bodyid, np.arange(self._m.nv)
        return jnp.roll(self.jacobians(bodies, self._centres[bodies])[dofs, :, dofs], 3, 1)

    @cached_property
    def M(self) -> Array:
        """Always dense."""
        rows = jax.vmap(lambda row: self.at.theirs(row, forces=True))
        return rows(transpose(rows(mass_matrix(self.model, self.state))))

    def _transmission(self, sensor: sensors.Sensor, count: int) -> Array:
        return sensor.measure(self._now) if count else self.state.joint_q[:0]

    actuator_length = cached_property(lambda self: self._transmission(sensors.actuator_length(), self._m.nu))
    actuator_velocity = cached_property(lambda self: self._transmission(sensors.actuator_velocity(), self._m.nu))
    actuator_force = cached_property(lambda self: self._transmission(sensors.actuator_force(), self._m.nu))
    ten_length = cached_property(lambda self: self._transmission(sensors.tendon_length(), self._m.ntendon))
    ten_velocity = cached_property(lambda self: self._transmission(sensors.tendon_velocity(), self._m.ntendon))
    _motor_f = cached_property(lambda self: actuator_joint_forces(self.model, self.state, self.actuator_force))
    qfrc_actuator = cached_property(lambda self: self.at.theirs(self._motor_f, forces=True))

    def needed(self, model: Model, qacc: Array | float = 0.0) -> Array:
        """[nv]: the inverse dynamics of `model`."""
        qvel = self._inputs["qvel"]
        return self.at.theirs(
            inverse_dynamics(model, self.state, self.at.acceleration(qvel, 0 * qvel + qacc)), forces=True
        )

    def _without(self, model: Model, *names: str) -> Model:
        return model.replace(**{name: jax.tree.map(jnp.zeros_like, getattr(model, name)) for name in names})

    _smooth = cached_property(lambda self: self._without(self.model, "joint_friction", "tendon_friction"))

    @cached_property
    def qfrc_bias(self) -> Array:
        """Of gravity and of the motion alone."""
        passive = (
            "joint_stiffness joint_damping tendon_stiffness tendon_damping body_gravcomp fluid_density fluid_viscosity"
        )
        return self.needed(self._without(self._smooth, *passive.split()))

    @cached_property
    def _qfrc_external(self) -> Array:
        rows = self.jacobians(np.arange(self._m.nbody), self.xipos)
        applied = jnp.sum(matvec_transposed(rows, self._inputs["xfrc_applied"]), 0)
        return applied + self._inputs["qfrc_applied"] + self.qfrc_actuator

    qfrc_passive = cached_property(lambda self: self.qfrc_bias - self.needed(self._smooth))
    qfrc_smooth = cached_property(lambda self: self._qfrc_external - self.needed(self._smooth))
    qacc_smooth = cached_property(lambda self: jnp.linalg.solve(self.M, self.qfrc_smooth))
    qfrc_constraint = cached_property(
        lambda self: self.needed(self._smooth, self._inputs["qacc"]) - self._qfrc_external
    )
    sensordata = cached_property(lambda self: readings.sensordata(self._m, self._now, self._instant.ranges))

    @cached_property
    def contact(self) -> Contact:
        """As in MuJoCo, the first geom is of the simpler type, or else the earlier one."""
        found, m = self._now.ahead(touching), self._m
        geom = jnp.asarray(self._source.shape_geom)[choose(found.found > 0, found.shapes, -1).astype(jnp.int32)]
        rank = jnp.asarray(np.append(m.geom_type, 0))[geom] * m.ngeom + geom
        geom, normal = choose(rank[:, 0] > rank[:, 1], (geom[:, ::-1], -found.normal), (geom, found.normal))
        frame = choose(
            norm(normal) > 0, jnp.stack([normal, *pyramids.tangents(normal)], 1), jnp.eye(3, dtype=normal.dtype)[None]
        )
        return Contact(
            jnp.where(found.found > 0, found.dist, UNBOUNDED), found.pos, frame, geom, geom[:, 0], geom[:, 1]
        )

    @cached_property
    def cfrc_ext(self) -> Array:
        """Of contacts and `xfrc_applied`."""
        found, topology = self._now.ahead(touching), self.model.topology
        if topology.joint_closes_loop.any():
            raise NotImplementedError(
                "cfrc_ext is not computed for a model with a connect or a weld; use a force sensor"
            )
        force, torque = jnp.split(self._inputs["xfrc_applied"], 2, 1)
        total = spatial(torque + cross(self.xipos - self._centres, force), force)
        for side, bodies in enumerate(
            jnp.asarray(np.append(topology.shape_body, -1) + 1)[found.shapes.astype(jnp.int32)].T
        ):
            wrench = spatial(found.torque + cross(found.pos - self._centres[bodies], found.force), found.force)
            total = total.at[bodies].add((2 * side - 1) * wrench)
        return _after_world(total[1:])


FIELDS = [name for name, x in vars(Derived).items() if isinstance(x, cached_property) and name[0] != "_"]
