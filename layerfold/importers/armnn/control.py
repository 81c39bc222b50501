from collections.abc import Sequence

from layerfold.dialect import Switch, Value
from layerfold.importers.armnn.node import Node, converts, real
from layerfold.importers.values import cast


@converts("Switch")
def switch(node: Node) -> Sequence[Value]:
    """Arm NN wants the predicate in the data's type. Any number but zero is true."""
    x, predicate = node.pair
    predicate = cast(real(predicate) if predicate.type.quantization else predicate, bool)
    return node.network.build(Switch, x, predicate).results


@converts("Merge")
def merge(node: Node) -> Value:
    return node.network.merge(*map(node.encoded, node.pair))
