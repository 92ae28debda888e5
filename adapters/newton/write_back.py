"""Fitted parameters back into a Newton model."""

from typing import Any

import jax
import numpy as np

from steel_jax.adapters.common.physical import IGNORABLE, refuse_unphysical
from steel_jax.adapters.newton import actuators, equalities
from steel_jax.adapters.newton.layout import host, write
from steel_jax.adapters.newton.models import PER_ITEM, STEEL_ATTRIBUTES, Converter, first_world
from steel_jax.collision.extent import outer_radius
from steel_jax.data.model import Model
from steel_jax.data.record import field_kinds
from steel_jax.data.topology import FrictionMix

_GEOMETRY = ("hull_vertices", "hfield_heights", "mesh_velocity")


def model_to_newton(model: Model, target: Any, *, worlds: Any = None) -> None:
    """Write a model's numbers, such as fitted ones, into the Newton model that it was converted from.

    Afterwards, call `notify_model_changed` on solvers, and make a new `CollisionPipeline` if shapes changed.

    Args:
        model: One world, which is written to every world, or a batch, which is written world by world.
        target: The `newton.Model` to change.
        worlds: Newton's numbers of the worlds to write. By default, all.

    Raises:
        ValueError: The model does not fit `target`, or has a change that Newton cannot store, such as new hull
            vertices or terrain heights. Nothing is written then.
    """
    if model.topology.friction_mix != FrictionMix.STEEL:
        raise ValueError(
            "this model came from MuJoCo, and Newton orders its parts differently; convert the Newton model with "
            "model_from_newton, and write that back"
        )
    has_geometry = any(getattr(model, name).size for name in _GEOMETRY)
    converter = Converter(target, worlds, ignore=IGNORABLE, collision=has_geometry)
    layout, old = converter.layout, jax.tree.map(np.asarray, converter.batch(every_leaf=True))
    new = {}
    for name in field_kinds(model):
        if not name.startswith("key_"):
            value, shape = np.asarray(getattr(model, name), np.float32), getattr(old, name).shape
            if value.shape not in (shape, shape[1:]):
                raise ValueError(
                    f"{name} has shape {value.shape}, and the Newton model needs {shape[1:]}; "
                    "was it converted from another?"
                )
            new[name] = np.broadcast_to(value, shape)
    refuse_unphysical(converter.topology, new)
    changed = {name: value for name, value in new.items() if not np.array_equal(value, getattr(old, name))}
    if reshaped := [name for name in _GEOMETRY[:2] if name in changed]:
        raise ValueError(f"{reshaped[0]} has changed, and a finished Newton model cannot take that; build a new one")
    # Everything is checked before anything is written.
    writes = []
    for name, value in changed.items():
        if name in STEEL_ATTRIBUTES and not hasattr(target, "steel"):
            raise ValueError(f"to store {name}, call SolverSteelJax.register_custom_attributes before finalize")
        if name in PER_ITEM:
            owner, attribute = (target.steel, STEEL_ATTRIBUTES[name][0]) if name in STEEL_ATTRIBUTES else (target, name)
            index = getattr(layout, PER_ITEM[name])
            if PER_ITEM[name] == "shape" and layout.world_count > 1:
                shared = value[:, layout.shape_world[index[0]] < 0]
                if np.any(shared != shared[:1]):
                    raise ValueError(f"the worlds differ in {name} of a shape that they share; give them one value")
            writes.append((getattr(owner, attribute), index, value))
    if "mesh_velocity" in changed and converter.geometry:
        for meshes, velocity in zip(converter.geometry.moving, new["mesh_velocity"]):
            parts = np.split(velocity, np.cumsum([len(mesh.velocities) for mesh in meshes]))
            writes += [(mesh.velocities, np.arange(len(part)), part) for mesh, part in zip(meshes, parts)]
    if "gravity" in changed:
        writes.append(
            (
                target.gravity,
                host(target, "body_world")[layout.body],
                np.repeat(new["gravity"][:, None], layout.body.shape[1], 1),
            )
        )
    if any(name.startswith("mimic_") for name in changed):
        writes += equalities.mimic_writes(target, converter.mimics, new)
    if any(name.startswith("actuator_") for name in changed):
        writes += actuators.actuator_writes(target, converter.actuators, converter.actuator_dofs, new)
    if changed.keys() & {"body_mass", "body_inertia"}:
        inverse_mass = np.divide(1, new["body_mass"], out=np.zeros(layout.body.shape), where=new["body_mass"] > 0)
        writes.append((target.body_inv_mass, layout.body, inverse_mass))
        writes.append((target.body_inv_inertia, layout.body, np.linalg.pinv(new["body_inertia"].astype(float))))
    if "shape_scale" in changed:
        radii = jax.vmap(lambda scale: outer_radius(first_world(old).replace(shape_scale=scale)))(new["shape_scale"])
        sized = np.any(new["shape_scale"] != old.shape_scale, -1)
        writes.append((target.shape_collision_radius, layout.shape[sized], np.asarray(radii)[sized]))
    for array, index, value in writes:
        write(array, index, value)
