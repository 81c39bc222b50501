from collections.abc import Sequence

from layerfold.dialect import Value, require
from layerfold.importers.random import drawn_classes
from layerfold.importers.tflite.node import Node, converts

_DISTRIBUTIONS = {"RANDOM_STANDARD_NORMAL": "normal", "RANDOM_UNIFORM": "uniform"}


def _drawn(node: Node, shape: Sequence[int], distribution: str) -> Value:
    """If both of TFLite's seeds are 0, it has none."""
    first, second = node.option("Seed"), node.option("Seed2")
    seed = ((first << 31) + second) % 2**63 if first or second else -1
    return node.network.random(shape, distribution, seed)


@converts(*_DISTRIBUTIONS)
def random(node: Node) -> Value:
    return _drawn(node, node.sizes(0, "shape"), _DISTRIBUTIONS[node.operator.name])


@converts("MULTINOMIAL")
def multinomial(node: Node) -> Value:
    x, samples = node.number(0), node.size(1, "count")
    require(x.rank == 2, "its logits must be a matrix")
    uniform = _drawn(node, (x.shape[0], samples, 1), "uniform")
    return drawn_classes(x, uniform, node.result_type.dtype)
