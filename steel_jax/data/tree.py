"""Index tables that turn a topology's trees into array operations. All NumPy, built once per topology."""

import functools
from typing import NamedTuple

import numpy as np

from steel_jax.data.tables import derived, narrowed
from steel_jax.data.topology import JointType, Topology, Transmission

WIDEST_BLOCK, BLOCK_COST = 4, 8
"""For `_blocks`: the most columns in a block, and the cost of having one, in entries."""
FEW_DOFS = 48
"""Up to so many tree DOFs, dense products with the mass factor are the fastest."""
WINDOW_COST = 3
"""An entry of a row's window, whose place differs between worlds, costs about as much as so many dense ones."""


class Links(NamedTuple):
    """The tree with each D6 joint split into single hinges and slides. Entry `count` is the world.

    Tables that index joints, DOFs or coordinates point one past the end for "none".
    """

    parent: np.ndarray
    before: np.ndarray
    """The joint whose `joint_X_p` comes before this link's motion."""
    after: np.ndarray
    """The joint whose `joint_X_c` comes after it."""
    dof: np.ndarray
    slide: np.ndarray
    """The coordinate of a slide; `hinge` is that of a hinge."""
    hinge: np.ndarray
    pose: np.ndarray
    """[link, 7]: the coordinates of a free or ball joint; two past the end reads 1."""


def jumps(parent: np.ndarray) -> list[np.ndarray]:
    """Each node's ancestors 1, 2, 4, ... levels up. The last node is the root, and its own parent."""
    found = []
    while np.any(parent != len(parent) - 1):
        found.append(parent)
        parent = parent[parent]
    return found


def _lineage(parent: np.ndarray) -> np.ndarray:
    """[level, node]: each node itself, its parent, and so on. The last node is the root, and its own parent."""
    levels = [np.arange(len(parent) - 1), parent[:-1]]
    while np.any(parent[levels[-1]] != len(parent) - 1):
        levels.append(parent[levels[-1]])
    return np.array(levels)


def _depth_first(topology: Topology) -> list[int]:
    children: dict[int, list[int]] = {}
    for joint in np.flatnonzero(topology.joint_closes_loop == 0).tolist():
        children.setdefault(topology.joint_parent[joint], []).append(joint)
    order, pending = [], children.get(-1, [])[::-1]
    while pending:
        body = topology.joint_child[pending[-1]]
        order += [pending.pop(), *(joint for joint in children.get(body, []) if topology.joint_child[joint] == body)]
        pending += [joint for joint in children.get(body, []) if topology.joint_child[joint] != body][::-1]
    return order


def _pulled_bodies(topology: Topology) -> np.ndarray:
    """Those on which a tendon, an actuator's row or a passive ball or free joint acts."""
    _, kind, target, reference = topology.actuator_rows.T
    sites = [*topology.tendon_segments[:, 1:4].ravel(), *target[kind == Transmission.SITE], *reference]
    dofs = [*topology.tendon_terms[:, 1], *target[kind == Transmission.DOF]]
    joints = [*topology.passive_joints, *target[kind >= Transmission.JOINT], *topology.dof_joint[dofs]]
    bodies = {*topology.shape_body[[site for site in sites if site >= 0]], *topology.joint_child[joints]}
    return np.array(sorted(bodies - {-1}), int)


def _blocks(ends: np.ndarray) -> list[tuple[slice, slice]]:
    """Blocks (rows, columns) of least area that cover a matrix whose column d is zero outside rows d to `ends[d]`.

    That is the pattern of the mass factor. A block is narrow, so that a product's sums stay in registers.
    """
    best: list[tuple[int, list[tuple[slice, slice]]]] = [(0, [])]
    for stop in range(1, len(ends) + 1):
        options = []
        for start in range(max(stop - WIDEST_BLOCK, 0), stop):
            end = int(ends[start:stop].max())
            # Each row of a block also costs the loads of the other factor.
            cost = best[start][0] + (end - start) * (stop - start + 1) + BLOCK_COST
            options.append((cost, [*best[start][1], (slice(start, end), slice(start, stop))]))
        best.append(min(options, key=lambda option: option[0]))
    return best[-1][1]


class Tree:
    """The index tables of a topology's kinematic trees. `tree_of` builds them once.

    A free body is solved on its own six DOFs. All other DOFs are "tree DOFs". They are kept in depth-first order, and
    an index in that order is a "place". So the DOFs that move a body are those whose span of places holds the body's.

    Per-body tables have a last entry for the world, and so do `dof_parent` and `dof_place`.
    """

    def __init__(self, topology: Topology) -> None:
        bodies, dofs = topology.body_count, topology.dof_count
        order = _depth_first(topology)
        body_parent = np.full(bodies + 1, bodies)
        self.body_root = np.full(bodies + 1, bodies)
        self.body_dof = np.full(bodies + 1, dofs)
        """The last DOF on the way from the world to each body."""
        self.dof_parent = np.full(dofs + 1, dofs)
        for joint in order:
            parent, child = topology.joint_parent[joint], topology.joint_child[joint]
            if parent != child:
                body_parent[child] = parent % (bodies + 1)
            self.body_root[child] = child if parent < 0 else self.body_root[parent]
            chain = [self.body_dof[parent], *topology.dofs(joint)]
            self.dof_parent[chain[1:]] = chain[:-1]
            self.body_dof[child] = chain[-1]
        self.dof_jumps, self.body_jumps = jumps(self.dof_parent), jumps(body_parent)
        self.dof_body = topology.joint_child[topology.dof_joint]
        self.body_yields = ~np.append(topology.dof_is_kinematic, True)[self.body_dof]
        """Whether an impulse can move each body. Only roots are kinematic, so its last DOF decides."""
        self._split_free_bodies(topology, order)
        self._place_windows()
        self._build_links(topology, order)
        self._describe_dofs(topology)
        vars(self).update(narrowed(vars(self)))

    def _split_free_bodies(self, topology: Topology, order: list[int]) -> None:
        bodies, dofs = topology.body_count, topology.dof_count
        tied = (topology.joint_closes_loop != 0) | (topology.joint_type == JointType.DISTANCE)
        self.pulled_bodies = _pulled_bodies(topology)
        attached = {*topology.joint_parent, *topology.joint_child[tied], *self.pulled_bodies}
        self.anchored_joints = topology.passive_joints[topology.joint_is_free[topology.passive_joints]]
        """The passive free joints."""
        self.free_joints = np.array([j for j in order if topology.joint_is_free[j]], int)
        self.ball_joints = np.array([j for j in order if topology.joint_type[j] == JointType.BALL], int)
        self.free_body_joints = np.array([j for j in self.free_joints if topology.joint_child[j] not in attached], int)
        self.free_bodies = topology.joint_child[self.free_body_joints]
        self.free_body_dofs = topology.joint_qd_start[self.free_body_joints, None] + np.arange(6)
        self.free_body_index = np.full(bodies + 1, len(self.free_bodies))
        self.free_body_index[self.free_bodies] = np.arange(len(self.free_bodies))

        of_free_bodies = set(self.free_body_joints)
        self.dofs = np.array([d for j in order if j not in of_free_bodies for d in topology.dofs(j)], int)
        count = len(self.dofs)
        self.dof_place = np.full(dofs + 1, count)
        self.dof_place[self.dofs] = np.arange(count)
        self.place_parent = self.dof_place[self.dof_parent[self.dofs]]
        self.place_end = np.arange(count + 1) + 1
        for place in reversed(range(count)):
            parent = self.place_parent[place]
            self.place_end[parent] = max(self.place_end[parent], self.place_end[place])
        self.place_end = self.place_end[:count]
        self.lineage = _lineage(np.append(self.place_parent, count))
        """[level, place]: the tree DOFs that move each one's link, from itself up, and then `len(dofs)`."""
        self.body_place = self.dof_place[self.body_dof]
        self.bodies = np.flatnonzero(self.body_place < count)

    def _place_windows(self) -> None:
        count = len(self.dofs)
        firsts = np.flatnonzero(self.place_parent == count)
        sizes = self.place_end[firsts] - firsts
        self.largest_articulation = int(sizes.max(initial=0))
        """In DOFs. An articulation is a subtree that no other DOF moves."""
        self.is_windowed = count > max(FEW_DOFS, WINDOW_COST * self.largest_articulation)
        """Whether a row holds only a window of the tree DOFs, which covers one articulation."""
        self.width = self.largest_articulation if self.is_windowed else count
        self.window_start = np.append(np.minimum(np.repeat(firsts, sizes), count - self.width), 0).astype(np.int32)
        """[place + 1]: the first place in the window that covers each one's articulation."""

    @functools.cached_property
    def blocks(self) -> list[tuple[slice, slice]]:
        """The (rows, columns) of the blocks that cover the mass factor's nonzero entries."""
        return _blocks(self.place_end)

    @functools.cached_property
    def dof_moves(self) -> np.ndarray:
        """[dof + 1, dof]: for each DOF, itself and those between it and the world. The last row is the world's."""
        moves = np.eye(len(self.dof_parent), dtype=bool)
        for jump in self.dof_jumps:
            moves |= moves[jump]
        return moves[:, :-1]

    def levels_up(self, places: np.ndarray, *, windowed: bool) -> np.ndarray:
        """[place, column]: how far up each place's `lineage` a column's DOF is. `len(lineage)` if it is not in it."""
        starts, width = (self.window_start[places], self.width) if windowed else (0, len(self.dofs))
        levels = np.full((len(places), width + 1), len(self.lineage))
        columns = np.where(self.lineage[:, places] < len(self.dofs), self.lineage[:, places] - starts, width)
        levels[np.arange(len(places)), columns] = np.arange(len(self.lineage))[:, None]
        return levels[:, :width]

    def _build_links(self, topology: Topology, order: list[int]) -> None:
        none, no_joint, no_dof = topology.coord_count, topology.joint_count, topology.dof_count
        still = [none] * 6 + [none + 1]
        links: list[tuple] = []
        self.body_link = np.full(topology.body_count + 1, -1)
        self.dof_link = np.full(topology.dof_count, -1)
        for joint in order:
            start, dofs = topology.joint_q_start[joint], topology.dofs(joint)
            motions = [(no_dof, none, none, still)]
            if topology.joint_is_free[joint]:
                motions = [(no_dof, none, none, list(range(start, start + 7)))]
            elif topology.joint_type[joint] == JointType.BALL:
                motions = [(no_dof, none, none, [none] * 3 + list(range(start, start + 4)))]
            elif dofs:
                slides = topology.joint_dof_dim[joint, 0]
                motions = [
                    (dof, start + i, none, still) if i < slides else (dof, none, start + i, still)
                    for i, dof in enumerate(dofs)
                ]
            self.dof_link[dofs] = len(links) + np.minimum(np.arange(len(dofs)), len(motions) - 1)
            parent = self.body_link[topology.joint_parent[joint]]
            for i, motion in enumerate(motions):
                ends = (joint if i == 0 else no_joint, joint if i == len(motions) - 1 else no_joint)
                links.append((parent, *ends, *motion))
                parent = len(links) - 1
            self.body_link[topology.joint_child[joint]] = parent
        links.append((-1, no_joint, no_joint, no_dof, none, none, still))
        self.links = Links(*map(np.array, zip(*links)))
        for table in (self.links.parent, self.body_link, self.dof_link):
            table[table < 0] = len(links) - 1
        depth = np.sum(_lineage(self.links.parent) < len(links) - 1, 0)
        self.carried_links = np.argsort(depth, kind="stable")[np.sum(depth == 1) :]
        """Those on another link, level by level, so that one seldom waits for the one before."""

    def _describe_dofs(self, topology: Topology) -> None:
        joint, dof = topology.dof_joint, np.arange(topology.dof_count)
        offset = dof - topology.joint_qd_start[joint]
        self.dof_is_free = topology.joint_is_free[joint]
        self.dof_is_linear = offset < topology.joint_dof_dim[joint, 0]
        self.dof_fixed_axis = np.eye(3)[offset % 3]
        """The axis of a ball or free DOF."""
        self.dof_link_end = np.where(topology.dof_is_scalar, dof, topology.joint_qd_start[joint + 1] - 1)
        """The last DOF of the same link."""
        self.dof_is_damped = ~self.dof_is_free & ~topology.dof_closes_loop


@derived
def tree_of(topology: Topology) -> Tree:
    """The topology's `Tree`, from a cache."""
    return Tree(topology)
