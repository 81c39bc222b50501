"""TFLite's spelling of a sliding window."""

from collections.abc import Sequence
from typing import Any

from layerfold.dialect import Value, require
from layerfold.importers.tflite.node import Node


def sliding(
    node: Node, x: Value, size: Sequence[int], dilation: Sequence[int] = (1, 1)
) -> dict[str, Any]:
    """The `stride` and the explicit `padding`. SAME puts the odd cell of padding last."""
    stride = node.option("StrideH"), node.option("StrideW")
    require(x.rank == 4 and len(size) == 2, "its input and its window must be NHWC")
    require(min(stride) > 0, "its strides must be positive")
    padding = []
    for extent, taps, step, gap in zip(x.shape[1:3], size, stride, dilation, strict=True):
        reach = (extent - 1) // step * step + (taps - 1) * gap + 1
        total = max(reach - extent, 0) if node.member("Padding", "Padding") == "SAME" else 0
        padding.append((total // 2, total - total // 2))
    return {"stride": stride, "padding": padding}
