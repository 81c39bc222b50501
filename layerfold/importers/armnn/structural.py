from collections.abc import Sequence

from layerfold.dialect import StandIn, Value, constant_value, require
from layerfold.importers.armnn.node import Node, converts, full_shape, tensor_type
from layerfold.importers.refusals import supports
from layerfold.support.signature import Shape


@converts("StandIn")
def stand_in(node: Node) -> Sequence[Value]:
    tensors = node.layer.outputs.values()
    supports(tensors and all(map(full_shape, tensors)), "without the shapes of its results")
    types = [tensor_type(each, full_shape(each) or ()) for each in tensors]
    return node.network.build(StandIn, node.inputs(), node.layer.kind, types).results


def given_shape(node: Node) -> Shape:
    """Of the result, for a layer whose first input lists it. Arm NN goes by the declared one."""
    if (sizes := constant_value(node.input(0))) is not None and not node.result_shape:
        require(sizes.dtype.kind == "i", "its shape must be integers")
        return tuple(sizes.ravel().tolist())
    supports(node.result_shape, "with its shape computed at run time")
    return node.result_shape or ()


@converts("Fill")
def fill(node: Node) -> Value:
    type, value = tensor_type(node.result()), node.fields["value"]
    if type.is_integer:
        return node.encoded(node.network.fill(given_shape(node), value))
    return node.network.fill(
        given_shape(node), value, dtype=type.dtype, quantization=type.quantization
    )


@converts("Rank")
def rank(node: Node) -> Value:
    return node.network.rank(node.x)


@converts("Shape")
def shape(node: Node) -> Value:
    return node.network.shape(node.x, dtype=node.result().dtype)
