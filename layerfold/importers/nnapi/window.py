"""NNAPI's spelling of a sliding window, which has the width before the height."""

from layerfold.dialect import require
from layerfold.importers.nnapi.node import Node
from layerfold.importers.padding import same_padding
from layerfold.support.signature import Shape


def down_and_across(node: Node, first: int, role: str) -> tuple[int, int]:
    pair = node.scalar(first + 1, role, 1), node.scalar(first, role, 1)
    require(min(pair) > 0, f"its {role} must be positive")
    return pair


def explicit_padding(node: Node, first: int) -> list[tuple[int, int]]:
    left, right, top, bottom = (node.scalar(first + place, "padding") for place in range(4))
    return [(top, bottom), (left, right)]


def implicit_padding(
    node: Node, place: int, image: Shape, taps: Shape, stride: Shape, dilation: Shape = (1, 1)
) -> list[tuple[int, int]]:
    scheme = node.scalar(place, "padding")
    require(scheme in (1, 2), f"its padding must be 1 (SAME) or 2 (VALID), not {scheme}")
    require(len(image) == 4 and len(taps) == 2, "its tensors must have 4 axes")
    axes = zip(image[1:3], taps, stride, dilation, strict=True)
    return [same_padding(*axis) if scheme == 1 else (0, 0) for axis in axes]
