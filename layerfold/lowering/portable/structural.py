from layerfold.dialect import Constant
from layerfold.lowering.portable.registry import lower_op
from layerfold.lowering.tensors import Tensor


@lower_op.register
def constant(op: Constant) -> Tensor:
    return Tensor.constant(op.value)
