"""The fields of `Data` against MuJoCo's, and replaced fields of `Model` against a fresh conversion."""

import copy

import jax
import mujoco
import numpy as np
import pytest

from steel_jax.adapters import mjx, model_from_mujoco
from steel_jax.adapters.mjcf.fields import field
from steel_jax.adapters.mjx.derived import FIELDS
from steel_jax.adapters.mjx.parameters import unsupported
from steel_jax.adapters.mjx.source import NUMBERS
from tests.adapters.random_mjcf import random_mjcf
from tests.running import QUICKLY, slow_but
from tests.sensing.test_file_sensors import with_sensors

SENSORS = """<sensor><framequat objtype="body" objname="body-2"/><framepos objtype="geom" objname="geom-2"/>
    <gyro site="site-3"/><accelerometer site="site-4"/><jointpos joint="joint-0"/><subtreelinvel body="body-1"/>
    <distance geom1="geom-1" geom2="geom-4" cutoff="9"/><frameangacc objtype="site" objname="site-3"/><clock/>
    <jointactuatorfrc joint="joint-1"/></sensor></mujoco>"""


def random_model(seed):
    return mujoco.MjModel.from_xml_string(random_mjcf(seed).replace("</mujoco>", SENSORS))


def shaken(m, model, rng):
    """Every number that can be replaced, changed a little."""
    m, changes = copy.copy(m), {}
    for name in NUMBERS:
        value = field(m, name) * rng.uniform(0.9, 1.1, field(m, name).shape)
        if name.endswith(("quat", "axis")):
            value /= np.linalg.norm(value, axis=1, keepdims=True)
        if name in ("body_inertia", "dof_damping", "dof_armature"):
            value = field(m, name) * 1.1
        if name == "pair_friction":
            value = value[:, [0, 0, 2, 3, 3]]
        if name.startswith(("body", "qpos")) and name != "qpos0":
            value[0] = field(m, name)[0]
        if not (unsupported(model._source, name, value) or [False])[0]:
            setattr(m.opt if "." in name else m, name.rpartition(".")[2], changes.setdefault(name, value))
    return m, changes


@pytest.mark.parametrize("seed", slow_but(range(4), 1))
def test_replacing_fields_gives_the_model_that_a_changed_mjmodel_converts_to(seed):
    m = random_model(seed)
    model = mjx.put_model(m)
    changed, changes = shaken(m, model, np.random.default_rng(seed))
    assert len(changes) > len(NUMBERS) - 4
    ours = jax.jit(lambda changes: model.tree_replace(changes).native, compiler_options=QUICKLY)(changes)
    theirs, starts = model_from_mujoco(changed, softness="mujoco"), ("joint_q", "joint_target_q", "topology", "extras")
    for name, value in vars(theirs).items():
        if name not in (*starts, "shape_gap") and value is not None:
            np.testing.assert_allclose(getattr(ours, name), value, rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 3])
def test_without_constraints_every_field_after_forward_is_mujocos(seed, x64):
    m, rng = random_model(seed), np.random.default_rng(seed)
    m.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    m.opt.timestep = 1e-4
    model = mjx.put_model(m)
    m, changes = shaken(m, model, rng)
    for flags in (m.body_sameframe, m.geom_sameframe, m.site_sameframe):
        flags[:] = 0
    m.body_subtreemass = m.body_mass
    for body in range(m.nbody - 1, 0, -1):
        m.body_subtreemass[m.body_parentid[body]] += m.body_subtreemass[body]
    d = mujoco.MjData(m)
    mujoco.mj_integratePos(m, d.qpos, rng.normal(0, 0.3, m.nv), 1)
    inputs = {
        x: rng.normal(size=getattr(d, x).shape) for x in "qvel act ctrl qfrc_applied xfrc_applied mocap_pos".split()
    }
    for name, value in (
        inputs := inputs | {"qpos": d.qpos.copy(), "mocap_quat": d.mocap_quat.copy(), "time": 2.0}
    ).items():
        setattr(d, name, value)
    for stage in (mujoco.mj_forward, mujoco.mj_subtreeVel, mujoco.mj_rnePostConstraint):
        stage(m, d)
    names = {"qacc", *FIELDS} - {"M", "contact", "cfrc_ext"}

    def fields(changes, inputs):
        own = model.tree_replace(changes)
        data = mjx.forward(own, mjx.make_data(model).replace(**inputs))
        inverse = mjx.inverse(own, data.replace(qacc=d.qacc)).qfrc_inverse
        return {x: getattr(data, x) for x in names}, mjx.full_m(own, data), mjx.jac(own, data, d.xipos[3], 3), inverse

    ours, mass, jacobians, inverse = jax.jit(fields, compiler_options=QUICKLY)(changes, inputs)
    for name, value in ours.items():
        theirs = getattr(d, name).reshape(value.shape)
        # Accelerations are a step's change of velocity.
        size = 1e-3 * np.abs(d.qacc).max() if name in ("qacc", "sensordata", "qfrc_constraint") else 1e-4
        np.testing.assert_allclose(value, theirs, rtol=1e-4, atol=size, err_msg=name)
    theirs, full = np.zeros((2, 3, m.nv)), np.zeros((m.nv, m.nv))
    mujoco.mj_jacBodyCom(m, d, *theirs, 3)
    mujoco.mj_fullM(m, d, full)
    mujoco.mj_inverse(m, d)
    np.testing.assert_allclose(jacobians, theirs.transpose(0, 2, 1), atol=1e-5)
    np.testing.assert_allclose(mass, full, atol=1e-4)
    np.testing.assert_allclose(inverse, d.qfrc_inverse, atol=2e-3)


@pytest.mark.slow
def test_sensors_of_every_kind_read_as_in_mujoco(x64):
    m = mujoco.MjModel.from_xml_string(with_sensors(0))
    m.opt.timestep, d = 1e-7, mujoco.MjData(m)
    d.qvel = np.random.default_rng(0).normal(size=m.nv)
    mujoco.mj_forward(m, d)
    np.testing.assert_allclose(mjx.put_data(m, d).sensordata, d.sensordata, rtol=1e-3, atol=1e-3)
