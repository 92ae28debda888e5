"""What is static about an MJX model: the `MjModel`, its conversion, and where MuJoCo's parts are among ours."""

import copy
import functools
import hashlib
import math
from typing import Any, Self

import jax
import mujoco
import numpy as np

from steel_jax.adapters.common import poses
from steel_jax.adapters.mjcf import actuators, joints, pairs
from steel_jax.adapters.mjcf.convert import build_model
from steel_jax.adapters.mjcf.effective import effective
from steel_jax.adapters.mjcf.fields import field
from steel_jax.adapters.mjcf.parts import Labels
from steel_jax.batch.alarm import Alarm
from steel_jax.collision.pairs import grouped
from steel_jax.collision.terrain.contacts import MANY_POINTS
from steel_jax.data.options import Options
from steel_jax.data.topology import Topology

NUMBERS = """opt.timestep opt.gravity opt.wind opt.density opt.viscosity qpos0 qpos_spring body_pos body_quat body_ipos
    body_iquat body_mass body_inertia body_gravcomp body_invweight0 jnt_pos jnt_axis jnt_stiffness jnt_range
    jnt_actfrcrange jnt_solref jnt_solimp dof_frictionloss dof_armature dof_damping dof_invweight0 dof_solref dof_solimp
    geom_size geom_pos geom_quat geom_friction geom_margin geom_solref geom_solimp site_pos site_quat hfield_data
    pair_friction pair_margin pair_solref pair_solimp eq_solref eq_solimp tendon_stiffness tendon_damping
    tendon_frictionloss tendon_lengthspring tendon_range actuator_gainprm actuator_biasprm actuator_dynprm actuator_gear
    actuator_ctrlrange actuator_forcerange""".split()
"""The fields of `MjModel` that can be replaced, batched and differentiated."""


def _as_simulated(m: Any) -> Any:
    m = effective(m, (), poses.IDENTITY)
    actuators.reflect_rotors(m, np.arange(m.nu))
    return m


def _roomy(topology: Topology) -> int:
    """Half as many slots again as usual, where the pairs can fill them, since MJX's programs do not look at flags."""
    most = sum(len(group.pairs) * getattr(group.method, "points", MANY_POINTS) for group in grouped(topology))
    return max(min(math.ceil(1.5 * topology.slot_count), most), 1)


class Source:
    """Equal for `MjModel`s of equal content, so that their `Data` are alike."""

    def __init__(self, m: Any, options: Options, contact_capacity: int | None) -> None:
        saved = np.zeros(mujoco.mj_sizeModel(m), np.uint8)
        mujoco.mj_saveModel(m, None, saved)
        self.m, self.options, dtype = copy.copy(m), options, jax.dtypes.canonicalize_dtype(float)
        self._key = hashlib.sha256(saved.data).digest(), options, contact_capacity, dtype
        with jax.ensure_compile_time_eval():
            self.numbers = jax.device_put({name: field(m, name).astype(dtype) for name in NUMBERS})
            model = build_model(m, softness="mujoco", contact_capacity=contact_capacity)[0].astype(dtype)
            model = model if contact_capacity else model.with_contact_capacity(_roomy(model.topology))
            if not options.swept_contacts:  # a soft contact acts only once it is closed
                gap = model.shape_contact_gap
                model = model.replace(shape_gap=jax.numpy.zeros_like(model.shape_gap) if gap is None else gap)
            # Forces act at MuJoCo's centre of a body, even if it has no mass.
            self.native = model.replace(body_com=jax.device_put(m.body_ipos[1:].astype(dtype)))
        topology, labels = model.topology, Labels(m)
        sites = set(topology.site_shape.tolist())
        known = {(label, shape in sites): shape for shape, label in enumerate(topology.shape_label)}
        self.geom_shape = np.array([known.get((label, False), -1) for label in labels.geom], np.int32)
        self.site_shape = np.array([known[label, True] for label in labels.site], np.int32)
        self.shape_geom = np.full(topology.shape_count + 1, -1, np.int32)
        """The last entry is for the shape -1."""
        self.shape_geom[self.geom_shape[self.geom_shape >= 0]] = np.flatnonzero(self.geom_shape >= 0)
        ends = m.geom_bodyid[m.pair_geom1], m.geom_bodyid[m.pair_geom2]
        self.pairs = np.flatnonzero(pairs.can_part(m, *ends, self_collisions=True))
        self.joints = joints.all_joints(m, labels, poses.IDENTITY, are_soft=True)
        self.alarm = Alarm(
            "{count} worlds so far have a wrong result ({causes}). steel_jax.adapters.mjx.check(data) says why.", few=0
        )

    @functools.cached_property
    def adjustments(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For fields that flags override or rotors add to: whether each entry counts, and what is added to it."""
        probe = copy.copy(self.m)
        for name in NUMBERS:
            owner, _, own = name.rpartition(".")
            setattr(probe.opt if owner else probe, own, field(probe, name) + 1)
        moved, simulated, found = _as_simulated(probe), _as_simulated(self.m), {}
        for name in set(NUMBERS) - {"body_ipos"}:
            counts = field(moved, name) != field(simulated, name)
            added = field(simulated, name) - counts * field(self.m, name)
            if added.any() or not counts.all():
                found[name] = counts, added
        return found

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and self._key == other._key

    def __deepcopy__(self, _: Any) -> Self:
        return self
