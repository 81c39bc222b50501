"""Drawing classes by their logits."""

from numpy.typing import DTypeLike

from layerfold.dialect import Value
from layerfold.importers.values import cast, reshaped


def drawn_classes(logits: Value, uniform: Value, dtype: DTypeLike) -> Value:
    """For `logits[N, C]`, how many cumulative chances each of `uniform[N, samples, 1]` passes."""
    network, (rows, classes) = logits.network, logits.shape
    bounds = network.cumulative_sum(network.softmax(reshaped(logits, (rows, 1, classes))), 2)
    points = uniform * network.reduce(bounds, [2], True, "max")
    return network.reduce(cast(network.comparison(bounds, points, "less"), dtype), [2])
