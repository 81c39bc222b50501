from layerfold.dialect import CumulativeSum, Mean, Reduce, Value
from layerfold.importers.tflite.node import Node, converts

_OPERATIONS = {
    "REDUCE_ALL": "min",
    "REDUCE_ANY": "max",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_PROD": "prod",
    "SUM": "sum",
}


@converts("MEAN", *_OPERATIONS)
def reduction(node: Node) -> Value:
    fields = node.input(0), node.integers(1, "axes"), bool(node.option("KeepDims"))
    if node.operator.name == "MEAN":
        return node.compute(Mean, *fields)
    return node.compute(Reduce, *fields, _OPERATIONS[node.operator.name])


@converts("CUMSUM")
def cumulative_sum(node: Node) -> Value:
    flags = bool(node.option("Exclusive")), bool(node.option("Reverse"))
    return node.move(CumulativeSum, node.input(0), node.integer(1, "axis"), *flags)
