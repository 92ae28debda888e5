"""What becomes of every field of `MjModel`. A field that no list has is refused unless it is at its default."""

import fnmatch
import functools
from typing import Any

import mujoco
import numpy as np

SIMULATED = """
    qpos0 qpos_spring exclude_signature
    body_parentid body_mocapid body_pos body_quat body_ipos body_iquat body_mass body_inertia body_gravcomp
    jnt_type jnt_bodyid jnt_limited jnt_actfrclimited jnt_actgravcomp jnt_pos jnt_axis jnt_stiffness jnt_range
    jnt_actfrcrange jnt_margin dof_frictionloss dof_armature dof_damping
    geom_type geom_contype geom_conaffinity geom_condim geom_bodyid geom_dataid geom_priority geom_size geom_pos
    geom_quat geom_friction geom_margin geom_gap geom_surfacevel site_type site_bodyid site_size site_pos site_quat
    mesh_vert mesh_face mesh_graph mesh_pos mesh_quat hfield_size hfield_nrow hfield_ncol hfield_data
    pair_dim pair_geom1 pair_geom2 pair_margin pair_friction
    eq_type eq_obj1id eq_obj2id eq_objtype eq_active0 eq_data
    tendon_limited tendon_actfrclimited tendon_range tendon_actfrcrange tendon_margin tendon_stiffness tendon_damping
    tendon_frictionloss tendon_lengthspring tendon_length0 wrap_type wrap_objid wrap_prm
    actuator_trntype actuator_dyntype actuator_gaintype actuator_biastype actuator_trnid actuator_dynprm
    actuator_gainprm actuator_biasprm actuator_actlimited actuator_actrange actuator_actearly actuator_damping
    actuator_armature actuator_group actuator_forcelimited actuator_forcerange actuator_ctrllimited actuator_ctrlrange
    actuator_gear key_qpos key_qvel key_act key_mpos key_mquat key_ctrl
    opt.gravity opt.wind opt.density opt.viscosity opt.fricmix opt.o_margin opt.o_friction opt.disableflags
    opt.enableflags opt.disableactuator tendon_armature actuator_delay actuator_history actuator_lengthrange
    geom_solref geom_solimp pair_solref pair_solimp jnt_solref jnt_solimp eq_solref eq_solimp
    dof_solref dof_solimp tendon_solref_fri tendon_solimp_fri
    tendon_solref_lim tendon_solimp_lim opt.o_solref opt.o_solimp opt.solmix opt.impratio opt.cone
""".split()
"""`refusals` names the values of these, such as types, that are not."""

REFUSED = {
    "flex": "flex_* flexedge_* flexelem_* flexvert_* efm*",
    "plugins": "plugin plugin_* body_plugin geom_plugin actuator_plugin",
    "adhesion": "geom_adhesion pair_adhesion",
    "ellipsoid fluid": "geom_fluid",
    "nonlinear springs": "jnt_stiffnesspoly tendon_stiffnesspoly",
    "nonlinear damping": "dof_dampingpoly tendon_dampingpoly actuator_dampingpoly",
    "plastic springs": "jnt_springyield tendon_springyield key_plastic",
    "capstan friction": "wrap_capstan cap_tendonid tendon_tensionref",
    "weights of soft geoms": "geom_solmix",
    "starting asleep": "tree_sleep_policy",
    "other actuators": "actuator_ctrlspec actuator_cranklength",
}
"""By the feature whose refusal covers them."""

NO_BEARING = {
    "sizes and addresses": """n[A-Z]* na nactuator narena nbody nbuffer nbvh* ncam ncap nconmax nefm* nemax neq
        nexclude nflex* ngeom ngravcomp nhfield* nhistory njmax njnt nkey nlight nmat nmesh* nmocap nnames* nnumeric*
        noct nout npair npaths nplastic nplugin* npolygonmax nq nsensor* nsite nskin* ntendon ntex* ntree ntuple* nu
        nuser* nv nwrap *adr *num signature""",
    "worked out from the simulated fields": """B_* D_* M_* map?2? ten_J_* bvh_* oct_* flg_* stat *_invweight0
        *_sameframe *_treeid *_actuatorid body_rootid body_weldid body_simple body_subtreemass body_margin body_contype
        body_conaffinity dof_bodyid dof_jntid dof_parentid dof_M0 dof_length geom_aabb geom_rbound mesh_scale
        mesh_extrema mesh_hull* mesh_poly* pair_signature tendon_type actuator_acc0 actuator_length0""",
    "looks": """vis cam_* light_* mat_* skin_* tex_* *_rgba *_matid geom_group jnt_group site_group tendon_group
        geom_castshadow site_dataid tendon_width mesh_normal mesh_texcoord mesh_facenormal mesh_facetexcoord""",
    "names and user data": "names names_map paths *_user numeric_* text_* tuple_* key_time",
    "sensors": "sensor_* opt.magnetic",
    "MuJoCo's solver, and the softness of its elliptic cones": """pair_solreffriction pair_gap opt.timestep
        opt.*tolerance opt.*iterations opt.integrator opt.jacobian opt.solver opt.sdf_initpoints""",
}

KNOWN_FLAGS = {
    "disableflags": """CONSTRAINT EQUALITY FRICTIONLOSS LIMIT CONTACT SPRING DAMPER GRAVITY CLAMPCTRL FILTERPARENT
        ACTUATION WARMSTART REFSAFE SENSOR MIDPHASE EULERDAMP AUTORESET NATIVECCD ISLAND MULTICCD""".split(),
    "enableflags": "OVERRIDE ENERGY FWDINV INVDISCRETE SLEEP DIAGEXACT IPC SPECULATIVE PRIMALNOSLIP".split(),
}
"""Those up to ACTUATION, and OVERRIDE, are simulated. The others steer MuJoCo's solver."""

_PLAIN = """<mujoco><worldbody><geom name="a" size="1"/><body><joint name="j"/><geom name="b" size="1"/><site/></body>
    </worldbody><contact><pair geom1="a" geom2="b"/></contact><equality><joint joint1="j"/></equality>
    <tendon><fixed><joint joint="j" coef="1"/></fixed></tendon><actuator><general joint="j"/></actuator></mujoco>"""


def field(m: Any, name: str) -> np.ndarray:
    """A field of an `MjModel`, such as "opt.gravity"."""
    return np.asarray(functools.reduce(getattr, name.split("."), m))


def field_names(m: Any) -> list[str]:
    """The fields of an `MjModel`, with "opt." before those of its options."""
    owners = {"": m, "opt.": m.opt}
    names = [(prefix, name) for prefix, owner in owners.items() for name in dir(owner) if name[0] != "_"]
    return [prefix + name for prefix, name in names if name != "opt" and not callable(getattr(owners[prefix], name))]


@functools.cache
def is_listed(name: str) -> bool:
    """Whether `SIMULATED`, `REFUSED` or `NO_BEARING` covers a field."""
    patterns = " ".join([*REFUSED.values(), *NO_BEARING.values()]).split()
    return name in SIMULATED or any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def unknown_settings(m: Any) -> list[str]:
    """The fields and flags that a later MuJoCo has added, and that `m` does not leave at their defaults."""
    found = []
    if unlisted := [name for name in field_names(m) if not is_listed(name)]:
        plain = mujoco.MjModel.from_xml_string(_PLAIN)
        for name in unlisted:
            value, default = (field(x, name) for x in (m, plain))
            if not np.isin(value, default if default.size else 0).all():
                found.append(name)
    for option, kind in (("disableflags", mujoco.mjtDisableBit), ("enableflags", mujoco.mjtEnableBit)):
        flags = {name.partition("_")[2]: int(bit) for name, bit in kind.__members__.items() if "_" in name}
        found += [
            f"the flag {name.lower()}"
            for name, bit in flags.items()
            if getattr(m.opt, option) & bit and name not in KNOWN_FLAGS[option]
        ]
    return found
