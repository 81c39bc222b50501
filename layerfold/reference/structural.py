from layerfold.dialect import Constant
from layerfold.reference.interpreter import compute
from layerfold.signature import Array


@compute.register
def constant(op: Constant) -> Array:
    return op.value
