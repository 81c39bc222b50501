from layerfold.dialect import Constant, Debug, Marker
from layerfold.lowering.emit.builder import create, segments
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.registry import lower_op
from layerfold.support.debugging import trace_key


@lower_op.register
def constant(op: Constant) -> Tensor:
    return Tensor.constant(op.value)


@lower_op.register
def marker(op: Marker, x: Tensor) -> Tensor:
    return x


@lower_op.register
def debug(op: Debug, x: Tensor) -> Tensor:
    shown = x if x.size else Tensor.constant(False)
    key = trace_key(op.name, op.input.shape, op.input.type.dtype)
    create("flow.tensor.trace", [shown.mlir], key=key, operandSegmentSizes=segments(1, 0))
    return x
