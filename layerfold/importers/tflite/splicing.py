"""`concat(x[:i], row, x[i + 1:])`, which is how TFLite writes one item of a tensor list.

Keras's loops gather their outputs so. As it stands, each turn would copy all of them.
"""

from layerfold.dialect import ElementwiseBinary, ScatterNd, Value, constant_value
from layerfold.importers.sizes import Element, Unknown
from layerfold.importers.tflite.flatbuffer import Operator, Subgraph, Tensor
from layerfold.importers.tflite.node import Node
from layerfold.importers.values import reshaped


def find_splices(graph: Subgraph) -> dict[Tensor, Operator]:
    """The slices of one tensor that come first and last of three in a concatenation."""
    slices: dict[Tensor | None, Operator] = {}
    found: dict[Tensor, Operator] = {}
    for operator in graph.operators:
        inputs, outputs = operator.inputs, operator.outputs
        if len(inputs) != 3 or len(outputs) != 1 or operator.unsupported:
            continue
        if not all(x and not x.is_variable and not x.unsupported for x in (*inputs, *outputs)):
            continue
        if operator.name == "SLICE" and not any(x in slices for x in inputs):
            slices[outputs[0]] = operator
        elif operator.name == "CONCATENATION":
            head, tail = slices.get(inputs[0]), slices.get(inputs[2])
            if head and tail and head.inputs[0] is tail.inputs[0] and _is_moving(tail):
                found |= {head.outputs[0]: head, tail.outputs[0]: tail}
    return found


def _is_moving(cut: Operator) -> bool:
    return (begin := cut.inputs[1]) is not None and begin.data is None


def spliced(node: Node) -> Value | None:
    """The concatenation as one `scatter_nd`, if all that it does is to replace a row."""
    found = [node.graph.postponed.get(x) for x in node.operator.inputs[::2] if x]
    cuts = [Node(node.graph, each) for each in found if each]
    if len(node.operator.inputs) != 3 or len(cuts) != 2 or cuts[0].tensor(0) != cuts[1].tensor(0):
        return None
    x, row = cuts[0].input(0), node.input(1)
    begins, sizes = ([cut.elements(i, "bounds") for cut in cuts] for i in (1, 2))
    if row.shape[:1] != (1,) or {row.rank, *map(len, begins + sizes)} != {x.rank}:
        return None
    place, zeros = sizes[0][0], [0] * x.rank
    is_whole = all(
        size in (-1, extent)
        for each in sizes
        for size, extent in zip(each[1:], x.shape[1:], strict=True)
    )
    is_around = begins[0] == zeros and begins[1][1:] == zeros[1:] and sizes[1][0] == -1
    types = x.type, row.type, *(each.result_type for each in (node, *cuts))
    is_alike = len({(type.dtype, type.quantization) for type in types}) == 1
    if not (is_whole and is_around and is_alike and node.option("Axis") in (0, -x.rank)):
        return None
    if not isinstance(place, Unknown) or not _follows(node, begins[1][0], place):
        return None
    updates = reshaped(row, row.shape[1:])
    return node.move(ScatterNd, reshaped(place.value, (1,)), updates, x, bounds="strict")


def _follows(node: Node, later: Element, earlier: Unknown) -> bool:
    """Whether `later` is computed as `earlier + 1`."""
    op = later.tensor.producer if isinstance(later, Unknown) else None
    if not isinstance(op, ElementwiseBinary) or op.kind != "add" or op.result.type.size != 1:
        return False
    return any(
        (one := constant_value(step)) is not None
        and one.item() == 1
        and node.evaluator.elements(start, "bounds") == [earlier]
        for start, step in (op.operands, op.operands[::-1])
    )
