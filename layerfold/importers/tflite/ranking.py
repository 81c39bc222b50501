from collections.abc import Sequence

from layerfold.dialect import ArgMinMax, Cast, TopK, Value
from layerfold.importers.tflite.node import Node, converts, tensor_type


@converts("ARG_MAX", "ARG_MIN")
def arg_min_max(node: Node) -> Value:
    function = node.operator.name.removeprefix("ARG_").lower()
    return node.compute(ArgMinMax, node.input(0), function, node.integer(1, "axis"))


@converts("TOPK_V2")
def top_k(node: Node) -> Sequence[Value]:
    values, indices = node.build(TopK, node.input(0), node.size(1, "k"))
    for tensor in node.operator.outputs[1:]:
        if (dtype := tensor_type(tensor).dtype) != indices.type.dtype:
            indices = node.move(Cast, indices, dtype=dtype)
    return values, indices
