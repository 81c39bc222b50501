from layerfold.dialect import Activation, Reduce, Rfft2d, StridedSlice, Value, require
from layerfold.importers.tflite.node import Node, converts


@converts("RFFT2D")
def rfft2d(node: Node) -> Value:
    return node.move(Rfft2d, node.input(0), node.integers(1, "lengths"))


@converts("REAL", "IMAG")
def part(node: Node) -> Value:
    index, masks = int(node.operator.name == "IMAG"), {"ellipsis_mask": 1, "shrink_axis_mask": 2}
    return node.move(StridedSlice, _complex(node), (0, index), (0, 0), (1, 1), **masks)


@converts("COMPLEX_ABS")
def complex_abs(node: Node) -> Value:
    squares = node.move(Activation, _complex(node), "square")
    return node.move(Activation, node.move(Reduce, squares, [-1]), "sqrt")


def _complex(node: Node) -> Value:
    require(node.tensor(0).type == "complex64", "its input must be complex")
    return node.input(0)
