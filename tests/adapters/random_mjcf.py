"""Seeded MJCFs that mix every feature that is simulated."""

from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

CHAINS = ("h", "h", "s", "hh", "hs", "shh", "hsh", "b", "sb", "hb", "bs", "")
JOINT_TYPES = {"h": "hinge", "s": "slide", "b": "ball", "f": "free"}
FLAGS = "gravity spring damper limit frictionloss equality actuation clampctrl filterparent contact constraint".split()


class Writer:
    def __init__(self, seed):
        self.rng, self.root = np.random.default_rng(seed), Element("mujoco", model=f"random-{seed}")
        self.joints = {kind: [] for kind in JOINT_TYPES}
        self.sites, self.geoms, self.moving, self.tendons = [], [], [], []

    def chance(self, p):
        return self.rng.random() < p

    def pick(self, items, count=None):
        return self.rng.choice(list(items), count, replace=False)

    def some(self, p, **attributes):
        """Each with the chance `p`."""
        return {name: value for name, value in attributes.items() if self.chance(p)}

    def span(self, size):
        return self.rng.uniform(0.2, 1, 2) * [-size, size]

    def place(self, size):
        return {"pos": self.rng.normal(0, size, 3), "quat": self.rng.normal(size=4)}

    def add(self, parent, tag, **attributes):
        parent = SubElement(self.root, parent) if isinstance(parent, str) else parent
        return SubElement(parent, tag, {name: " ".join(map(str, np.ravel(x))) for name, x in attributes.items()})

    def options(self):
        u = self.rng.uniform
        fluid = self.some(0.4, density=u(1, 1000), viscosity=u(0, 2), wind=u(-1, 1, 3))
        option = self.add(self.root, "option", gravity=u(-9, 9, 3), **fluid, **self.some(0.2, actuatorgroupdisable=1))
        self.add(option, "flag", **self.some(0.06, **dict.fromkeys(FLAGS, "disable")))
        self.add(self.root, "compiler", angle="radian")

    def joint(self, body, kind):
        u, name = self.rng.uniform, f"joint-{sum(map(len, self.joints.values()))}"
        given = self.some(0.4, stiffness=u(0, 5), damping=u(0, 1), armature=u(0, 0.1), frictionloss=u(0, 0.3))
        if kind != "f":
            given |= self.some(0.6, pos=u(-0.1, 0.1, 3))
        if kind == "b":
            given |= self.some(0.5, range=(0, u(0.05, 0.3)))
        if kind in "hs":
            given |= self.some(0.4, ref=u(-0.05, 0.05), springref=u(-1, 1), range=self.span(0.3), margin=0.005)
            given |= self.some(0.3, actuatorfrcrange=self.span(4), actuatorgravcomp="true")
            given["axis"] = self.rng.normal(size=3)
        self.add(body, "joint", name=name, type=JOINT_TYPES[kind], **given)
        self.joints[kind].append(name)

    def furnish(self, body):
        u, name = self.rng.uniform, f"geom-{len(self.geoms)}"
        contact = self.some(0.4, priority=self.pick([-1, 1]), condim=self.pick([1, 4, 6]), margin=u(0, 0.01))
        contact |= self.some(0.3, contype=self.pick(range(4)), conaffinity=self.pick(range(4)))
        kind = self.pick(["sphere", "capsule", "box", "cylinder", "ellipsoid"])
        self.add(
            body,
            "geom",
            name=name,
            type=kind,
            size=u(0.05, 0.12, 3),
            friction=u(0, 1, 3),
            **self.place(0.05),
            **contact,
        )
        self.geoms.append(name)
        self.sites.append(f"site-{len(self.sites)}")
        self.add(body, "site", name=self.sites[-1], **self.place(0.15))

    def bodies(self):
        world = self.add(self.root, "worldbody")
        self.furnish(world)
        parents = [world]
        if self.chance(0.5):
            parents.append(self.add(world, "body", name="mocap", mocap="true", **self.place(0.5)))
            self.furnish(parents[-1])
        for number in range(self.rng.integers(4, 7)):
            parent = parents[self.rng.integers(len(parents))]
            kinds = self.pick(CHAINS) if number > 1 else "h" if number else "sh"
            kinds = "f" if number > 1 and parent is world and self.chance(0.7) else kinds
            lifted = self.some(0.3, gravcomp=self.rng.uniform(0, 2))
            parents.append(self.add(parent, "body", name=f"body-{number}", **self.place(0.3), **lifted))
            for kind in kinds:
                self.joint(parents[-1], kind)
            self.furnish(parents[-1])
            self.moving += [f"body-{number}"] * (kinds == "f")
        self.holders = parents

    def obstacle(self, tendon):
        holder, name = self.holders[self.rng.integers(len(self.holders))], f"obstacle-{len(self.tendons)}"
        place, radius = self.place(0.1), self.rng.uniform(0.1, 0.25)
        kind = self.pick(["sphere", "cylinder"])
        self.add(holder, "geom", name=name, type=kind, size=(radius, 1), mass=0, contype=0, conaffinity=0, **place)
        side = self.pick([0.3, 3]) * radius * np.array([0.6, 0, 0.8])
        self.add(holder, "site", name=name, pos=place["pos"] + side)
        self.add(tendon, "geom", geom=name, **self.some(0.7, sidesite=name))

    def tendon(self):
        u, name, is_fixed = self.rng.uniform, f"tendon-{len(self.tendons)}", self.chance(0.4)
        given = self.some(0.6, stiffness=u(0, 20), damping=u(0, 3)) | self.some(0.3, frictionloss=u(0, 1))
        given |= self.some(0.4, springlength=(self.pick([0, 0.1]), u(0.1, 0.8)))
        given |= self.some(0.3, actuatorfrcrange=self.span(2))
        given |= self.some(0.5 * is_fixed, range=self.span(0.1))
        tendon = self.add("tendon", "fixed" if is_fixed else "spatial", name=name, **given)
        if is_fixed:
            for joint in self.pick(self.joints["h"] + self.joints["s"], 2):
                self.add(tendon, "joint", joint=joint, coef=u(-1, 1))
        for branch in range(0 if is_fixed else self.rng.integers(1, 3)):
            if branch:
                self.add(tendon, "pulley", divisor=u(1, 3))
            for number, site in enumerate(self.pick(self.sites, self.rng.integers(2, 4))):
                if (branch, number) == (0, 1) and self.chance(0.7):
                    self.obstacle(tendon)
                self.add(tendon, "site", site=site)
        self.tendons.append((name, is_fixed))

    def actuator(self):
        u, turning = self.rng.uniform, self.joints["b"] + self.joints["f"]
        site, reference = self.pick(self.sites, 2)
        targets = [
            *[{"joint": self.pick(self.joints["h"] + self.joints["s"])}] * 2,
            {"tendon": self.pick([name for name, _ in self.tendons])},
            {"site": site},
            {"site": site, "refsite": reference},
            *([{self.pick(["joint", "jointinparent"]): self.pick(turning)}] * 2 if turning else []),
        ]
        given = dict(targets[self.rng.integers(len(targets))])
        if given.get("joint") in self.joints["h"]:
            given |= self.some(0.3, damping=u(0, 0.3), armature=u(0, 0.05))
        given |= self.some(0.5, ctrlrange=self.span(2), forcerange=self.span(3), biastype="affine")
        given |= self.some(0.3, gaintype="affine", group=1)
        if self.chance(0.4):
            given |= {"dyntype": self.pick(["integrator", "filter", "filterexact"]), "dynprm": u(0.02, 0.2)}
            given |= self.some(0.5, actrange=(-6, 7), actearly="true")
        gains = {"gainprm": u(-1, 3, 3) * [1, 0.3, 0.1], "biasprm": u(-1, 0, 3) * [1, 5, 0.5]}
        self.add("actuator", "general", name=f"actuator-{self.rng.integers(1e9)}", gear=u(-2, 2, 6), **gains, **given)

    def constraints(self):
        u, scalar = self.rng.uniform, self.joints["h"] + self.joints["s"]
        curve = {"polycoef": u(-0.5, 0.5, 5) * [0.05, 1, 1, 1, 1]} | self.some(0.2, active="false")
        fixed = [name for name, is_fixed in self.tendons if is_fixed]
        kind, names = ("tendon", fixed) if len(fixed) > 1 else ("joint", scalar)
        first, second = self.pick(names, 2)
        self.add("equality", kind, **{f"{kind}1": first}, **self.some(0.8, **{f"{kind}2": second}), **curve)
        for body in self.moving[:1]:
            other = self.some(0.7, body2=self.pick(["body-0", "body-1"]))
            self.add("equality", self.pick(["connect", "weld"]), body1=body, anchor=u(-0.2, 0.2, 3), **other)
        first, second = self.pick(self.geoms, 2)
        friction = np.repeat(u(0, 1, 3), (2, 1, 2))
        own = {"friction": friction, "condim": self.pick([1, 3, 6]), "margin": u(0, 0.02)}
        self.add("contact", "pair", geom1=first, geom2=second, **own)
        self.add("contact", "exclude", body1="body-3", body2=self.pick(["world", "body-0", "body-1"]))


def random_mjcf(seed):
    writer = Writer(seed)
    writer.options()
    writer.bodies()
    for _ in range(3):
        writer.tendon()
    for _ in range(6):
        writer.actuator()
    writer.constraints()
    return tostring(writer.root, "unicode")
