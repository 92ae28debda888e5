"""Instruction scheduling within a nest, for low register pressure and few repeated loads."""

from collections import defaultdict

from steel_jax.compiler.graph import Node, Operand
from steel_jax.compiler.opcodes import Op

MOST_SHARERS = 8
"""Up to this many nodes that load the same value go together, as the rows of a matrix-vector product do."""


def in_register_order(group: list[Node]) -> list[Node]:
    """Depth first, with the longest chain first (after Sethi and Ullman). A node that frees a register goes at once.

    `group` must be in an order that is valid.
    """
    needs: dict[Node, list[Node]] = {}
    users: dict[Node, list[Node]] = {node: [] for node in group}
    readers: dict[Operand, list[Node]] = defaultdict(list)
    height: dict[Node, int] = {}
    for node in group:
        needs[node] = mine = list({need: None for need, _ in node.needs if need in users})
        mine.sort(key=height.__getitem__)
        height[node] = 1 + height[mine[-1]] if mine else 0
        for need in mine:
            users[need].append(node)
        for operand in node.args if node.op in (Op.MUL, Op.FMA) else ():
            if operand[0].scalar is None and (operand[0] not in users or operand[0].op is Op.LOAD):
                readers[operand].append(node)
    # Reading a row of a table is no reason to wait: it happens when its first user goes.
    missing = {node: sum(need.op is not Op.LOAD or node.op is Op.LOAD for need in mine) for node, mine in needs.items()}
    unread = {node: len(mine) for node, mine in users.items()}
    done: dict[Node, None] = {}
    pending = sorted((node for node in group if not users[node]), key=lambda node: -node.index)

    def is_ready(node: Node) -> bool:
        return node not in done and not missing[node] and all(n in done or not missing[n] for n in needs[node])

    def place(node: Node) -> None:
        for need in needs[node]:
            if need not in done:
                place(need)
            unread[need] -= 1
        done[node] = None
        for need in needs[node]:
            if unread[need] == 1:
                pending.extend(user for user in users[need] if is_ready(user))
        for user in users[node]:
            if node.op is Op.LOAD and user.op is not Op.LOAD:
                continue
            missing[user] -= 1
            if is_ready(user) and (not users[user] or any(unread[n] == 1 and n in done for n in needs[user])):
                pending.append(user)

    while pending:
        node = pending[-1]
        if node in done:
            pending.pop()
        elif not is_ready(node):
            pending += [need for need in needs[node] if need.op is not Op.LOAD or missing[need] or node.op is Op.LOAD]
        else:
            place(pending.pop())
            shared = [readers[x] for x in node.args if 1 < len(readers.get(x, ())) <= MOST_SHARERS]
            for sharer in min(shared, key=len, default=()):
                if is_ready(sharer):
                    place(sharer)
    return list(done)
