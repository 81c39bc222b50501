from layerfold.dialect import Pooling2d, Value
from layerfold.importers.nnapi.node import Node, converts
from layerfold.importers.nnapi.window import down_and_across, explicit_padding, implicit_padding


@converts("AVERAGE_POOL_2D MAX_POOL_2D", "T i9 [b > T | T i6 [b > T", "FQ")
@converts("L2_POOL_2D", "T i9 [b > T | T i6 [b > T", "F")
def pooling(node: Node) -> Value:
    first, function = 5 if node.count >= 10 else 2, node.operator.partition("_")[0].lower()
    stride, size = down_and_across(node, first, "stride"), down_and_across(node, first + 2, "size")

    def layer(x: Value) -> Value:
        if first == 5:
            padding = explicit_padding(node, 1)
        else:
            padding = implicit_padding(node, 1, x.shape, size, stride)
        return node.activated(
            node.compute(Pooling2d, x, function, size, stride, padding), first + 4
        )

    return node.in_nhwc(first + 5, layer)
