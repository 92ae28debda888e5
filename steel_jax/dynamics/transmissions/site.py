"""Actuators that push at a site, such as thrusters, or between two sites."""

import jax.numpy as jnp
import numpy as np

from steel_jax.data.tree import tree_of
from steel_jax.dynamics.kinematics import shape_poses
from steel_jax.dynamics.lengths import Lengths
from steel_jax.dynamics.mass_factor import tree_jacobian
from steel_jax.dynamics.transmissions.targets import Targets
from steel_jax.math import rotations
from steel_jax.math.indexing import choose, take
from steel_jax.math.vectors import dot


def on_site(of: Targets) -> Lengths:
    """A wrench in the site's axes. With a reference site it is in that one's axes, and acts between the two."""
    model, frames, sites, references, wrench = of.model, of.frames, of.target, of.reference, of.wrench
    topology, tree, relative = model.topology, tree_of(model.topology), references >= 0
    ends = np.stack([sites, np.where(relative, references, sites)])
    bodies = topology.shape_body[ends] % (topology.body_count + 1)
    site, frame = (take(shape_poses(model, frames), end) for end in ends)
    force, torque = (rotations.rotate(frame.rotation, part)[:, None] for part in (wrench[:, :3], wrench[:, 3:]))
    jacobian = tree_jacobian(model, frames, bodies[0], site.position[:, None], force, torque)[:, 0]
    if not relative.any():
        return Lengths(jnp.zeros_like(wrench[:, 0]), jacobian)
    jacobian -= choose(
        relative, tree_jacobian(model, frames, bodies[1], frame.position[:, None], force, torque)[:, 0], 0.0
    )
    place = tree.body_place[bodies][..., None]
    moves_both = np.all((np.arange(len(tree.dofs)) <= place) & (place < tree.place_end), 0)
    offset = frame.inverse().compose(site)
    length = dot(wrench[:, :3], offset.position) + dot(wrench[:, 3:], rotations.to_rotation_vector(offset.rotation))
    return Lengths(jnp.where(relative, length, 0), jnp.where(relative[:, None] & moves_both, 0, jacobian))
