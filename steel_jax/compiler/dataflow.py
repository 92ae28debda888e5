"""Dataflow analysis of a graph: dead-code elimination, fused multiply-adds, updates in place, and dependences."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from steel_jax.compiler.graph import Block, Graph, Node, Operand, dense
from steel_jax.compiler.opcodes import CONTROL, EXTERNAL, IN_MEMORY, UNSCHEDULED, Op

_NOT_IN_REGISTERS = IN_MEMORY | UNSCHEDULED | CONTROL
SHORTEST_RUN = 8
"""Elements. Fewer are gathered one by one, in the nest that uses them."""


def analyse(graph: Graph) -> list[Node]:
    """The live nodes, with their `users`, `is_varying`, `home` and `needs` filled in."""
    live = _fuse_multiplies(_live(graph))
    for node in live:
        node.users = []
    for node in live:
        for source in _reads(node):
            source.users.append(node)
    _spread_varying(live)
    live = _gather_from_buffers(live)
    _overwrite_dead_values(graph, live)
    live += _protect_carries(graph, live)
    for node in live:
        if node.op not in UNSCHEDULED:
            _note_needs(node)
    return live


def is_rowwise(user: Node, operand: Operand) -> bool:
    """Whether `user` reads, at each index, the value that was just computed for that index."""
    node, offset, strides = operand
    return (
        node.domain == user.domain and not offset and strides == dense(node.domain) and node.op not in _NOT_IN_REGISTERS
    )


def is_transfer(node: Node) -> bool:
    """Whether `node` only copies a run of numbers that lies at another place for each world."""
    if node.op is Op.LOAD:
        return node.args[0][0].is_compact and _reads_run(node)
    if node.op is not Op.COPY or node.dtype == "i1":
        return node.op is Op.OUTPUT
    source = node.args[0][0]
    return source.op is Op.INPUT and source.is_varying and node.args[0] == source.whole() and node.shape == source.shape


def _reads_run(load: Node) -> bool:
    (_, _, along), (offset, _, moves), *_ = load.args
    return (along, moves) == ((1,), (0,)) and load.size >= SHORTEST_RUN and offset.is_varying


def mark_compact(live: list[Node]) -> None:
    """Finds the shared tables of which each world reads a run of its own, such as a hull's vertices."""
    # A view, and a node that takes another's memory over, need the usual layout.
    barred = {source for node in live for x, _, _ in node.args if x.op is Op.VIEW for source in x.sources()}
    barred |= {node.home for node in live if node.home is not node}
    for load in (node for node in live if node.op is Op.LOAD and _reads_run(node)):
        table = load.args[0][0]
        is_plain = table.dtype != "i1" and table.op not in _NOT_IN_REGISTERS and not table.start
        table.is_compact = is_plain and table.block.parent is None and table not in barred
        for user in load.users if table.is_compact else ():
            if user.op is Op.OUTPUT:  # transfers pass no values within a nest
                user.needs.append((load, False))


def lifted(node: Node, block: Block) -> Node | None:
    """`node`, or the loop or branch of `block` that it is in."""
    found: Node | None = node
    while found is not None and found.block is not block:
        found = found.block.owner
    return found


def _reads(node: Node) -> Iterator[Node]:
    for source, _, _ in node.args:
        if source.op is Op.VIEW:
            yield from source.data[1]
        else:
            yield source
    if node.op in (Op.VAR, Op.RESULT):
        yield from node.data


def _live(graph: Graph) -> Counter[Node]:
    """How often each live node is read."""
    reads, pending = Counter(graph.outputs), list(graph.outputs)
    while pending:
        for source in _reads(pending.pop()):
            if source not in reads:
                pending.append(source)
            reads[source] += 1
    return reads


def _fuse_multiplies(reads: Counter[Node]) -> list[Node]:
    """Fusing here, and not in LLVM, gives every vector width and device the same roundings."""
    for node in list(reads):
        if node.dtype[0] == "f" and (node.op in (Op.ADD, Op.SUB) or (node.op is Op.REDUCE and node.data[0] == Op.ADD)):
            for place in reversed(range(len(node.args))):
                product = node.args[place][0]
                if product.op is Op.MUL and reads[product] == 1 and is_rowwise(node, node.args[place]):
                    del reads[product]
                    node.args = [*product.args, *node.args[:place], *node.args[place + 1 :]]
                    if node.op is not Op.REDUCE:
                        # Which operand, if any, is negated.
                        node.op, node.data = Op.FMA, None if node.op is Op.ADD else 0 if place else 2
                    break
    return sorted(reads, key=lambda node: node.index)


def _spread_varying(live: list[Node]) -> None:
    """Divergence analysis: whatever reads a varying node is varying, except `tile_min`."""
    pending = [node for node in live if node.is_varying]
    while pending:
        for user in pending.pop().users:
            if user.op in CONTROL:
                raise NotImplementedError(
                    "a loop or branch inside a kernel must be the same in all worlds: take its bound from tile_min or "
                    "tile_any, or run it as plain JAX with Options(cpu_kernels=False, gpu_kernels=False)"
                )
            if not user.is_varying and user.op is not Op.TILE_MIN:
                user.is_varying = True
                pending.append(user)


def _gather_from_buffers(live: list[Node]) -> list[Node]:
    """Drops the copy of an input that is only gathered from. A gather takes a load for each world either way."""

    def gathers(user: Node, table: Node) -> bool:
        if user.op is not Op.LOAD or user.args[0][0] is not table:
            return False
        return all(source.is_varying and source is not table for source in user.args[1][0].sources())

    copies = {x for x in live if x.op is Op.COPY and is_transfer(x) and all(gathers(user, x) for user in x.users)}
    for copy in sorted(copies, key=lambda copy: copy.index):
        buffer = copy.args[0][0]
        buffer.users.remove(copy)
        buffer.users += copy.users
        for load in copy.users:
            load.args = [(buffer, *load.args[0][1:]), *load.args[1:]]
    return [node for node in live if node not in copies]


def _is_whole(user: Node) -> bool:
    source, offset, strides = user.args[0]
    return source.size == user.size and not offset and (strides == dense(user.domain) or source.size == 1)


def _overwrite_dead_values(graph: Graph, live: list[Node]) -> None:
    """Copy elision: the memory of a value that nothing reads later is taken over, once its readers are done."""
    for node in live:
        if node.op is Op.OWN:
            source = node.args[0][0]
            if source is graph.unset.get(source.dtype):
                node.op, node.args, node.domain = Op.BLANK, (), ()
            elif source.op not in {Op.VIEW, *EXTERNAL} and source.block is node.block and _is_whole(node):
                readers = [lifted(user, node.block) for user in source.users if user.op not in (Op.VAR, Op.RESULT)]
                if all(reader and reader.index <= node.index for reader in readers):
                    node.op, node.domain, node.home, source.is_stored = Op.ALIAS, (), source.home, True
                    node.needs += [
                        (reader, _are_scalar(reader, node)) for reader in readers if reader and reader is not node
                    ]
        elif node.op is Op.PUT:
            node.home = node.args[0][0].home
        elif node.op is Op.VAR or (node.op is Op.RESULT and node.data[0].op is Op.VAR):
            node.home = node.data[0].home


def _are_scalar(first: Node, second: Node) -> bool:
    return not first.domain and not second.domain and first.op not in CONTROL and second.op not in CONTROL


def _protect_carries(graph: Graph, live: list[Node]) -> list[Node]:
    """A turn's results overwrite the loop's variables, so each waits for all readers of what it overwrites.

    One that itself reads a variable goes through a copy, lest two wait for each other. Returns those copies.
    """
    sharing: dict[Node, list[Node]] = defaultdict(list)
    for node in live:
        sharing[node.home].append(node)
    overwritten = {(node.block, node.home) for node in live if node.op is Op.VAR}
    carries, copies = [node for node in live if node.op is Op.CARRY], []
    for carry in carries:
        carry.home = carry.data.home
        if carry.args[0][0].home is carry.home and _is_whole(carry):
            carry.op, carry.domain = Op.ALIAS, ()
        elif any((carry.block, source.home) in overwritten for source in _reads(carry)):
            copy = graph.add(Op.COPY, carry.dtype, carry.domain, carry.args, carry.block)
            for source in _reads(carry):
                source.users[source.users.index(carry)] = copy
            copy.users, copy.is_varying, carry.args = [carry], carry.is_varying, [copy.whole()]
            copies.append(copy)
    for carry in carries:
        for version in sharing[carry.home] if carry.op is Op.CARRY and carry.data.op is Op.VAR else ():
            for user in version.users:
                if user.op is not Op.VAR and (reader := lifted(user, carry.block)):
                    in_step = reader is user and _reads_in_step(user, version, carry)
                    carry.needs.append((reader, in_step or _are_scalar(reader, carry)))
    return copies


def _reads_in_step(user: Node, version: Node, carry: Node) -> bool:
    """Whether `user` reads only the row of `version` that `carry` is about to overwrite."""
    mine = [operand for operand in user.args if version in operand[0].sources()]
    return (
        user.domain == carry.domain
        and user.op not in (Op.LOAD, Op.PUT, Op.ALIAS, *CONTROL)
        and all(operand == (version, 0, dense(carry.domain)) for operand in mine)
    )


def _note_needs(node: Node) -> None:
    """Lists what must come before `node` in its block, and whether that may be in the same loop."""
    for place, operand in enumerate(node.args):
        is_address = place == 0 and node.op in (Op.LOAD, Op.PUT)
        for source in operand[0].sources():
            if source.op in UNSCHEDULED:
                continue
            if source.block is node.block:
                joins = _are_scalar(source, node) or (not is_address and is_rowwise(node, operand))
                node.needs.append((source, joins))
            elif control := lifted(node, source.block):
                control.needs.append((source, False))
    if node.op in (Op.OWN, Op.ALIAS, Op.BLANK):
        for user in node.users:
            if user.op is Op.VAR and user.data[0] is node:
                assert user.block.owner is not None
                user.block.owner.needs.append((node, False))
