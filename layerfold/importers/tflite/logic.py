from layerfold.dialect import (
    Comparison,
    ComparisonOperation,
    LogicalBinary,
    Pad,
    Reshape,
    Select,
    Value,
    require,
)
from layerfold.importers.tflite.node import Node, converts, relabelled
from layerfold.importers.values import by_channel, plain, reshaped
from layerfold.support.dimensions import is_open, least


@converts(*(each.name for each in ComparisonOperation))
def comparison(node: Node) -> Value:
    return node.move(Comparison, node.input(0), node.input(1), node.operator.name.lower())


@converts("LOGICAL_AND", "LOGICAL_OR")
def logical_binary(node: Node) -> Value:
    operation = node.operator.name.removeprefix("LOGICAL_").lower()
    return node.move(LogicalBinary, node.input(0), node.input(1), operation)


@converts("SELECT", "SELECT_V2")
def select(node: Node) -> Value:
    condition = node.input(0)
    chosen, otherwise = (relabelled(node.input(i), node.result_type, node.name) for i in (1, 2))
    if node.operator.name == "SELECT" and condition.rank == 1 < chosen.rank:  # It picks rows.
        condition = node.move(Reshape, condition, condition.shape + (1,) * (chosen.rank - 1))
    return node.move(Select, condition, chosen, otherwise)


@converts("ONE_HOT")
def one_hot(node: Node) -> Value:
    indices, depth, axis = node.input(0), node.size(1, "depth"), node.option("Axis")
    require(
        -1 <= axis <= indices.rank and (is_open(depth) or 0 <= depth < 2**24),
        f"it cannot add an axis {axis} of {depth}",
    )
    axis %= indices.rank + 1
    places = node.counting(depth, indices.type.dtype)
    places = node.move(Reshape, places, (depth, *[1] * (indices.rank - axis)))
    spaced = node.move(Reshape, indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    hot = node.move(Comparison, spaced, places, "equal")
    return node.move(Select, hot, *(node.move(Reshape, node.input(i), ()) for i in (2, 3)))


def _with_diagonal(node: Node, diagonal: Value, columns: int, rest: Value) -> Value:
    """`diagonal` has an element for each row."""
    down, across = (node.counting(count, "int32") for count in (diagonal.shape[-1], columns))
    is_on = node.move(Comparison, by_channel(down, 2, 0), across, "equal")
    return node.move(Select, is_on, reshaped(diagonal, (*diagonal.shape, 1)), rest)


@converts("MATRIX_DIAG")
def matrix_diag(node: Node) -> Value:
    x = plain(node.input(0))
    require(x.rank, "its input needs an axis")
    return _with_diagonal(node, x, x.shape[-1], x.like(0))


@converts("MATRIX_SET_DIAG")
def matrix_set_diag(node: Node) -> Value:
    x, diagonal = plain(node.input(0)), plain(node.input(1))
    require(x.rank == diagonal.rank + 1 > 1, "it needs matrices, and a diagonal for each")
    rows, columns = x.shape[-2:]
    padding = [*[(0, 0)] * (x.rank - 2), (0, rows - least(rows, columns))]
    return _with_diagonal(node, node.move(Pad, diagonal, padding), columns, x)
