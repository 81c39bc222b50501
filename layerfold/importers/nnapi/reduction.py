from layerfold.dialect import Reduce, Value
from layerfold.importers.nnapi.node import Node, converts

_OF_BOOLS = {"all": "min", "any": "max"}


@converts("MEAN", "T I i > T", "FQ", rank=4)
@converts("REDUCE_MAX REDUCE_MIN", "T I b > T", "FQ", rank=4)
@converts("REDUCE_PROD REDUCE_SUM", "T I b > T", "F", rank=4)
@converts("REDUCE_ALL REDUCE_ANY", "T I b > T", "B", rank=4)
def reduction(node: Node) -> Value:
    name, keeps = node.operator.removeprefix("REDUCE_").lower(), node.scalar(2, "keep_dims") > 0
    operation = _OF_BOOLS.get(name, name)
    return node.compute(Reduce, node.input(0), node.integers(1, "axes"), keeps, operation)
