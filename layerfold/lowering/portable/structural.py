from layerfold.dialect import Assertion, Constant, Debug, Marker
from layerfold.lowering.emit.builder import create, segments
from layerfold.lowering.emit.tensors import Tensor, open_extents
from layerfold.lowering.portable.registry import lower_op
from layerfold.lowering.portable.sizes import size_tensor
from layerfold.support.debugging import trace_key
from layerfold.support.dimensions import is_open


@lower_op.register
def constant(op: Constant) -> Tensor:
    return Tensor.constant(op.value)


@lower_op.register
def marker(op: Marker | Assertion, x: Tensor) -> Tensor:
    """An assertion is checked after the last layer."""
    return x


@lower_op.register
def debug(op: Debug, x: Tensor) -> Tensor:
    shown, extents = [x if x.size else Tensor.constant(False)], open_extents(x.shape)
    shown += [size_tensor(x.shape)] if is_open(x.shape) else []
    key = trace_key(op.name, None if shown[1:] else x.shape, op.input.type.dtype)
    operands, groups = (
        [*(each.mlir for each in shown), *extents],
        segments(len(shown), len(extents)),
    )
    create("flow.tensor.trace", operands, key=key, operandSegmentSizes=groups)
    return x
