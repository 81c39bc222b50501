"""The geometry of convolution and pooling."""

from collections.abc import Sequence

from layerfold.dialect import Slide, Value, require
from layerfold.dialect.window import slides
from layerfold.importers.onnx.node import Node
from layerfold.support.dimensions import greatest


def per_axis(node: Node, name: str, count: int, default: int = 1) -> list[int]:
    values = list(node.attribute(name) or [default] * count)
    require(len(values) == count, f"it needs {count} {name}, not {len(values)}")
    return values


def shared_out(total: int, node: Node) -> tuple[int, int]:
    """Before and after. The odd cell comes before, unless `auto_pad` is SAME_UPPER."""
    before = total // 2 if node.attribute("auto_pad") == "SAME_UPPER" else total - total // 2
    return before, total - before


def explicit_padding(node: Node, count: int) -> list[tuple[int, int]]:
    pads = per_axis(node, "pads", 2 * count, 0)
    return list(zip(pads[:count], pads[count:], strict=True))


def window_of(node: Node, x: Value, size: Sequence[int]) -> tuple[Slide, ...]:
    extents, mode = x.shape[2:], node.attribute("auto_pad") or "NOTSET"
    require(extents and len(size) == len(extents), f"a window of {size} does not fit {x.type}")
    stride, dilation = (per_axis(node, name, len(size)) for name in ("strides", "dilations"))
    padding, ceil = explicit_padding(node, len(size)), bool(node.attribute("ceil_mode"))
    if mode.startswith("SAME"):
        axes = zip(extents, size, stride, dilation, strict=True)
        totals = (((n - 1) // s) * s + (k - 1) * d + 1 - n for n, k, s, d in axes)
        padding, ceil = [shared_out(greatest(total, 0), node) for total in totals], False
    elif mode == "VALID":
        padding = [(0, 0)] * len(size)
    return slides(extents, size, stride, dilation, tuple(padding), ceil)


def as_image(x: Value) -> Value:
    """A sequence, or its weights, with a height of 1."""
    return x.network.reshape(x, (*x.shape[:2], 1, x.shape[2])) if x.rank == 3 else x


def fields_of(window: Sequence[Slide]) -> dict[str, object]:
    """The stride and the padding, for `as_image`."""
    window = [Slide(1, 1)] * (len(window) == 1) + list(window)
    return {"stride": [a.stride for a in window], "padding": [(a.before, a.after) for a in window]}
