"""TFLite's spelling of a sliding window."""

from collections.abc import Sequence
from typing import Any

from layerfold.dialect import require
from layerfold.importers.tflite.node import Node
from layerfold.signature import Shape


def sliding(
    node: Node, image: Shape, size: Sequence[int], dilation: Sequence[int] = (1, 1)
) -> dict[str, Any]:
    """The `stride` and the explicit `padding` of a builtin, with as many axes as `dilation`."""
    stride = [node.option(f"Stride{axis}") for axis in "DHW"[-len(dilation) :]]
    return explicit(image, size, stride, dilation, node.member("Padding", "Padding") == "SAME")


def explicit(
    image: Shape, size: Sequence[int], stride: Sequence[int], dilation: Sequence[int], same: bool
) -> dict[str, Any]:
    """SAME puts the odd cell of padding last."""
    fits = len(image) - 2 == len(size) == len(stride) == len(dilation)
    require(fits, f"its input and its window must be N{'DHW'[-len(dilation) :]}C")
    require(min(stride) > 0, "its strides must be positive")
    padding = []
    for extent, taps, step, gap in zip(image[1:-1], size, stride, dilation, strict=True):
        reach = (extent - 1) // step * step + (taps - 1) * gap + 1
        total = max(reach - extent, 0) if same else 0
        padding.append((total // 2, total - total // 2))
    return {"stride": stride, "padding": padding}
