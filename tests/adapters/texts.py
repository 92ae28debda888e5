"""Small MJCFs."""

import mujoco

from steel_jax.adapters import model_from_mujoco

BALL = '<geom size=".1"/>'
FLOOR = '<geom name="floor" type="plane" size="5 5 .1"/>'
WEIGHTLESS = '<option><flag gravity="disable"/></option>'


def mjcf(world, rest=""):
    return f"<mujoco><worldbody>{world}</worldbody>{rest}</mujoco>"


def link(joint="", geom="", inside="", name="a", pos="0 0 1"):
    own = f'<joint name="{name}" {joint}/><geom name="{name}" size=".1" {geom}/>'
    return f'<body name="{name}" pos="{pos}">{own}{inside}</body>'


def crate(geom="", name="crate", pos="0 0 .05"):
    own = f'<freejoint name="{name}"/><geom name="{name}" type="box" size=".2 .2 .05" {geom}/>'
    return f'<body name="{name}" pos="{pos}">{own}</body>'


def converted(world, rest="", **keywords):
    return model_from_mujoco(mujoco.MjSpec.from_string(mjcf(world, rest)), **keywords)
