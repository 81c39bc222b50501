from layerfold.dialect import Resize, Value
from layerfold.importers.refusals import supports
from layerfold.importers.tflite.node import Node, converts


@converts("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(node: Node) -> Value:
    bilinear = node.operator.name == "RESIZE_BILINEAR"
    x, method = (node.number(0), "bilinear") if bilinear else (node.input(0), "nearest")
    flags = bool(node.option("AlignCorners")), bool(node.option("HalfPixelCenters"))
    supports(not all(flags), "with both aligned corners and half-pixel centres")
    return node.move(Resize, x, node.sizes(1, "size"), method, *flags)
