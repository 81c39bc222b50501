import numpy as np

from layerfold.dialect import Value, require
from layerfold.dialect.types import FLOAT32
from layerfold.importers.nnapi.node import Node, converts


@converts("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "T i2 [b [b [b > T | T f2 [b [b [b > T", "FQ")
def resize(node: Node) -> Value:
    """Its width and height are sizes if they are integers, and else scales."""
    given = node.scalar(2, "size"), node.scalar(1, "size")
    require(all(0 < each < 2**31 for each in given), "its sizes or scales must be positive")
    flags = [node.scalar(place, "flags", False) for place in (4, 5)]
    method = "bilinear" if node.operator == "RESIZE_BILINEAR" else "nearest"

    def layer(x: Value) -> Value:
        scaled = np.floor(np.array(x.shape[1:3], FLOAT32) * np.array(given, FLOAT32))
        size = given if isinstance(given[0], int) else list(map(int, scaled))
        return node.network.resize(x, size, method, *flags)

    return node.in_nhwc(3, layer)
