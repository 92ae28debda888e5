"""Rewrites that let a table be updated in place. Reverse mode writes each row's cotangent as a whole new table."""

from collections import Counter

from steel_jax.compiler.operations import Operation, Value

ADD_TO_SLICE = "dynamic_add_slice"
"""`dynamic_update_slice` that adds. JAX has no such primitive."""
_ADDING = {"dynamic_update_slice": ADD_TO_SLICE, "scatter-add": "scatter-add"}


def is_update(operation: Operation) -> bool:
    """Whether the result is the first operand with some entries changed."""
    return operation.name in ("dynamic_update_slice", ADD_TO_SLICE) or operation.name.startswith("scatter")


def _is_zero(value: Value) -> bool:
    if value.producer and value.producer.name == "broadcast_in_dim":
        return _is_zero(value.producer.inputs[0])
    return value.constant is not None and not value.constant.any()


def in_place(operations: list[Operation], outputs: list[Value]) -> list[Operation]:
    """Adds rows straight to the table that they are summed with, and puts each update off until it is needed.

    The reads of the old table then come first.
    """
    uses = Counter([*outputs, *(value for operation in operations for value in operation.inputs)])
    waiting: dict[Value, Operation] = {}
    ordered: list[Operation] = []

    def flush(values: list[Value]) -> None:
        for value in values:
            if update := waiting.pop(value, None):
                flush(update.inputs)
                ordered.append(update)

    for operation in operations:
        for rows, table in (operation.inputs[::-1], operation.inputs) if operation.name == "add_any" else ():
            update = waiting.get(rows)
            if update and update.name in _ADDING and uses[rows] == 1 and _is_zero(update.inputs[0]):
                del waiting[rows]
                operation.name, operation.params = _ADDING[update.name], update.params
                operation.inputs = [table, *update.inputs[1:]]
                break
        if is_update(operation):
            waiting[operation.outputs[0]] = operation
        else:
            flush(operation.inputs)
            ordered.append(operation)
    flush(outputs)
    return ordered
