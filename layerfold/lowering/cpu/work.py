"""A rough measure of a layer's time, in float multiply-adds, for deciding what threads share."""

from layerfold.dialect import Constant, Gather, Network, Op, Reshape, WhileLoop, walk
from layerfold.dialect.ops.matrix import multiply_adds
from layerfold.support.dimensions import typical

# Loading, finishing and storing an element; and how many products of bytes equal one of floats.
_ELEMENT, _BYTES_TO_A_FLOAT = 12, 4
# For each lane of a vector: about 30 microseconds. A worker that sleeps takes longer to come.
_WORTH_THREADS = 150_000
# Handing out a layer and waiting for it takes about a microsecond.
_LAYERS_IN_THAT_TIME = 30


def work_of(op: Op) -> int:
    if isinstance(op, Constant | Reshape):
        return 0
    touched = op.results if isinstance(op, Gather) else (*op.operands[:1], *op.results)
    products = typical(multiply_adds(op)) // (
        _BYTES_TO_A_FLOAT if touched[0].type.quantization else 1
    )
    return products + _ELEMENT * max(typical(x.type.size) for x in touched)


def is_too_small_to_share(network: Network, lanes: int) -> bool:
    """How long a loop takes is not known."""
    ops = list(walk(network))
    if any(isinstance(op, WhileLoop) for op in ops):
        return False
    work = list(map(work_of, ops))
    return min(sum(work), _LAYERS_IN_THAT_TIME * max(work, default=0)) < _WORTH_THREADS * lanes
