"""Every sensor of MJX, and distances between geoms, against MuJoCo's on seeded random models."""

import itertools
from xml.etree.ElementTree import SubElement, fromstring, tostring

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from mujoco import mjx

import steel_jax as sj
from steel_jax import adapters, sensors
from steel_jax.sensing.sensors import file
from tests.adapters.random_mjcf import random_mjcf
from tests.running import approx
from tests.sensing.test_sensors import assert_read_alike, both, shaken

pytestmark = pytest.mark.usefixtures("x64")
KINDS = "sphere", "capsule", "ellipsoid", "cylinder", "box", "mesh"


def test_every_type_that_mjx_reads_is_known():
    names = {kind.name.lower() for kind in mjx.SensorType} - {"tactile"}  # it is listed, but only Warp reads it
    assert names <= set(file.BY_NAME | file.BY_FRAME | file.BY_INDEX)


def with_sensors(seed):
    root, rng = fromstring(random_mjcf(seed)), np.random.default_rng(seed)
    root.find("option").set("magnetic", ".3 -.2 .5")
    root.find("option/flag").set("constraint", "disable")  # MuJoCo's dry friction is soft
    root.find("option").attrib |= {"density": "0", "viscosity": "0"}  # its force sensors do not feel a fluid
    bodies = [x for x in root.iter("body") if x.get("name") != "mocap"]
    SubElement(bodies[1], "camera", name="plain", pos=".1 .2 .3", euler="1 2 3", resolution="640 480", fovy="50")
    SubElement(bodies[0], "camera", name="lens", resolution="320 200", sensorsize=".03 .02", focal=".02 .025")
    section = SubElement(root, "sensor")

    def add(tags, **attributes):
        for tag in tags.split():
            SubElement(section, tag, attributes)

    for joint in root.iterfind("worldbody//joint"):
        tags = {"ball": "ballquat ballangvel", "free": ""}.get(joint.get("type"), "jointpos jointvel jointactuatorfrc")
        add(tags, joint=joint.get("name"))
    for tendon in root.iterfind("tendon/*"):
        add("tendonpos tendonvel tendonactuatorfrc", tendon=tendon.get("name"))
    for actuator in root.iterfind("actuator/*"):
        add("actuatorpos actuatorvel actuatorfrc", actuator=actuator.get("name"))
    for name in ("world", *(x.get("name") for x in bodies)):
        add("subtreecom subtreelinvel subtreeangmom", body=name)
    for body in bodies:
        site = body.find("site").get("name")
        add("magnetometer gyro velocimeter force torque rangefinder", site=site)
        add("camprojection", site=site, camera=str(rng.choice(["plain", "lens"])))
        if body.find("joint") is not None:
            add("accelerometer", site=site)
            add("framelinacc frameangacc", objtype=str(rng.choice(["body", "xbody"])), objname=body.get("name"))
    add("clock")
    return tostring(root, "unicode")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_random_model_reads_as_in_mujoco_under_jit(seed):
    model, reference, data = both(with_sensors(seed))
    model, options = model.astype(jnp.float64), sj.Options(energy_projection=False)
    read = jax.jit(lambda model, *args: sensors.read(sensors.from_file(model), model, *args, 1e-8, options))
    for turn in range(3):
        shaken(model, reference, data, turn)
        data.time, data.act = 1.5 * turn, np.linspace(-1, 1, reference.na)
        reference.opt.timestep = 1e-8
        mujoco.mj_forward(reference, data)
        inputs = adapters.state_from_mujoco(model, data), adapters.control_from_mujoco(model, data)
        assert_read_alike(model, reference, data, read(model, *inputs), 1e-3)


@pytest.mark.slow
def test_distances_between_all_kinds_of_geom_are_mujocos_and_have_a_gradient():
    rng = np.random.default_rng(0)
    mesh = f'<asset><mesh name="m" vertex="{" ".join(map(str, rng.uniform(-0.1, 0.1, 30)))}"/></asset>'
    names = [*KINDS, "box2", "floor"]
    forms = [f'type="{x}" size=".06 .09 .12"' for x in KINDS[:-1]] + [
        'type="mesh" mesh="m"',
        'type="box" size=".1 .05 .07"',
    ]
    bodies = "".join(
        f'<body name="{name}" pos="{0.4 * (i % 3)} {0.4 * (i // 3)} .5"><freejoint/>'
        f'<geom name="{name}" {form} contype="0" conaffinity="0"/></body>'
        for i, (name, form) in enumerate(zip(names, forms))
    )
    pairs = [f'geom1="{b}" geom2="{a}" cutoff="2"' for a, b in itertools.combinations(names, 2)]
    pairs += ['body1="box" geom2="mesh" cutoff="2"', 'geom1="box" geom2="sphere" cutoff=".01"']
    declared = "".join(f"<distance {x}/>" for x in pairs) + "".join(
        f"<{tag} {x}/>" for x in pairs[::4] + pairs[-2:] for tag in ("normal", "fromto")
    )
    floor = '<geom name="floor" type="plane" size="0 0 1"/>'
    option = '<option ccd_tolerance="1e-12" ccd_iterations="500"/>'
    model, reference, data = both(
        f"<mujoco>{option}{mesh}<worldbody>{floor}{bodies}</worldbody><sensor>{declared}</sensor></mujoco>"
    )
    model = model.astype(jnp.float64)
    read = jax.jit(lambda state: sensors.read(sensors.from_file(model), model, state))
    for seed in range(3):
        assert_read_alike(model, reference, data, read(shaken(model, reference, data, seed)[0]), 1e-3)

    state, gap = shaken(model, reference, data, 0)[0], sensors.distance(["box", "capsule"], ["box2"])
    report = sj.check_gradient(lambda x: gap(model, sj.perturb(model, state, x))[0], np.zeros(2 * reference.nv))
    assert report.ok and report.leaves[0].gradient != 0, report


TOUCHING = """<mujoco><option timestep="1e-4" cone="elliptic"/><default><geom condim="1"/></default><worldbody>
  <geom name="floor" type="plane" size="0 0 1"/><site name="zone" size=".05" pos="-.1 0 0"/>
  <body name="bench" pos="0 0 .047"><freejoint/><geom name="left" size=".05" pos="-.1 0 0"/>
    <geom name="right" type="capsule" size=".05 .02" pos=".3 .2 .021"/>
    <body name="leg" pos=".3 -.2 .002"><joint axis="1 0 0" pos="0 .1 0"/><geom name="back" size=".05"/></body></body>
  <body name="ball" pos="-.07 .02 .137"><freejoint/><geom name="ball" size=".05"/></body></worldbody><sensor>
  <contact geom1="floor" geom2="left" data="found force torque dist pos normal tangent linvel angvel"/>
  <contact geom1="ball" body2="bench" data="found force dist pos normal tangent linvel angvel" num="2"/>
  <contact geom1="left" geom2="ball" data="force normal tangent linvel angvel"/>
  <contact subtree1="bench" data="found dist normal" reduce="mindist" num="5"/>
  <contact body2="bench" data="found force normal" reduce="maxforce" num="2"/>
  <contact subtree1="bench" geom2="floor" data="found force torque dist pos normal tangent" reduce="netforce"/>
  <contact site="zone" data="found pos normal"/><contact geom1="floor" geom2="ball"/><contact/>
  <contact geom1="floor" geom2="ball" data="found force normal" reduce="netforce"/></sensor></mujoco>"""


@pytest.mark.slow
def test_contact_sensor_reads_as_in_mujoco():
    reference = mujoco.MjModel.from_xml_string(TOUCHING)
    model, data = adapters.model_from_mujoco(reference, softness="mujoco").astype(jnp.float64), mujoco.MjData(reference)
    data.qvel = np.random.default_rng(0).normal(0, 0.02, reference.nv)
    mujoco.mj_forward(reference, data)
    state, options = adapters.state_from_mujoco(model, data), sj.Options(contact_tolerance=1e-8)
    assert_read_alike(
        model, reference, data, sensors.read(sensors.from_file(model), model, state, dt=1e-4, options=options), 1e-3
    )


@pytest.mark.slow
def test_contact_sensor_finds_rigid_contacts_that_rest_and_their_friction():
    model = both(TOUCHING.replace('condim="1"', "").replace('cone="elliptic"', 'gravity="1 0 -9"'))[0].astype(
        jnp.float64
    )
    model = model.replace(joint_q=model.joint_q.at[-7].set(9.0), joint_friction=model.joint_friction.at[6].set(1e3))
    state, _ = sj.rollout(model, model.state(), model.control(), 1 / 240, steps=120)
    feet = sensors.contact(["floor"], ["left", "right", "back"], data=["found", "force"], reduce="netforce")
    weight = model.body_mass[:2].sum() * model.gravity
    assert feet(model, state, dt=1 / 240) == approx([3, *-weight], abs=1e-2)
    with pytest.raises(ValueError, match="data must be"):
        sensors.contact(["floor"], data=["linvel"], reduce="netforce")


@pytest.mark.slow
def test_rays_from_all_sides_and_from_within_each_kind_of_shape_are_mujocos():
    rng = np.random.default_rng(0)
    vertices, heights = (" ".join(map(str, x)) for x in (rng.uniform(-0.2, 0.2, 60), rng.uniform(0, 1, 25)))
    assets = f'<mesh name="m" vertex="{vertices}"/>'
    assets += f'<hfield name="h" nrow="5" ncol="5" size=".2 .25 .1 .05" elevation="{heights}"/>'
    forms = [f'type="{kind}" size=".12 .2 .15"' for kind in KINDS[:-1]] + ['type="hfield" hfield="h"']
    forms += ['type="mesh" mesh="m"', 'type="mesh" mesh="m" name="hollow"', 'size=".1" contype="0" conaffinity="0"']
    geoms = "".join(f'<geom {form} pos="{i} 0 0" euler="20 30 40"/>' for i, form in enumerate(forms))
    ball = '<body pos="0 0 99"><freejoint/><geom size=".001"/><site name="s"/></body>'
    m = mujoco.MjModel.from_xml_string(
        f"<mujoco><asset>{assets}</asset><worldbody>{geoms}{ball}</worldbody>"
        '<sensor><rangefinder site="s"/></sensor></mujoco>'
    )
    model, data = adapters.model_from_mujoco(m, concave=["hollow"]).astype(jnp.float64), mujoco.MjData(m)
    mujoco.mj_forward(m, data)
    origins = rng.normal(size=(4000, 3)) * rng.choice([0.04, 0.3], (4000, 1))
    directions = rng.normal(0, 0.1, origins.shape) - origins
    origins[:, 0] += rng.integers(len(forms), size=len(origins))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    theirs = [mujoco.mj_ray(m, data, *ray, None, 1, 1, np.zeros(1, np.int32)) for ray in zip(origins, directions)]
    fixed = np.flatnonzero(model.topology.shape_body < 0).tolist()
    ours = sj.raycast(model, model.state(), origins, directions, shapes=fixed, exits=True).distance
    # Within a height field, MuJoCo also hits the lid of its base.
    ends = (origins + np.array(theirs)[:, None] * directions - data.geom_xpos[5]) @ data.geom_xmat[5].reshape(3, 3)
    is_real = np.abs(ends[:, 2]) > 1e-9
    # A ray that passes a hull within a thousandth of its size hits it here.
    assert np.sum(np.abs(np.where(ours < np.inf, ours, -1) - theirs)[is_real] > 2e-3) <= 2 and is_real.mean() > 0.97
