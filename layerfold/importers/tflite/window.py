"""TFLite's spelling of a sliding window."""

from collections.abc import Sequence
from typing import Any

from layerfold.dialect import require
from layerfold.importers.padding import same_padding
from layerfold.importers.tflite.node import Node
from layerfold.support.signature import Shape


def sliding(
    node: Node, image: Shape, size: Sequence[int], dilation: Sequence[int] = (1, 1)
) -> dict[str, Any]:
    """The `stride` and the explicit `padding` of a builtin, with as many axes as `dilation`."""
    stride = [node.option(f"Stride{axis}") for axis in "DHW"[-len(dilation) :]]
    return explicit(image, size, stride, dilation, node.member("Padding", "Padding") == "SAME")


def explicit(
    image: Shape, size: Sequence[int], stride: Sequence[int], dilation: Sequence[int], same: bool
) -> dict[str, Any]:
    fits = len(image) - 2 == len(size) == len(stride) == len(dilation)
    require(fits, f"its input and its window must be N{'DHW'[-len(dilation) :]}C")
    require(min(stride) > 0, "its strides must be positive")
    axes = zip(image[1:-1], size, stride, dilation, strict=True)
    return {"stride": stride, "padding": [same_padding(*axis) if same else (0, 0) for axis in axes]}
