"""From the `nn` dialect to an IREE module. What is public serves a lowering of your own."""

from layerfold.lowering.custom import Lowering, lowering
from layerfold.lowering.emit.builder import create
from layerfold.lowering.emit.expressions import Expr, constant, where
from layerfold.lowering.emit.quantization import from_real, to_real
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.hooks import Hook, hook
from layerfold.lowering.portable import lower_op as portable_lowering
from layerfold.lowering.portable.generic import (
    Access,
    Loops,
    element,
    elementwise,
    fold_axes,
    position,
    sum_axes,
)

__all__ = [
    "Access",
    "Expr",
    "Hook",
    "Loops",
    "Lowering",
    "Tensor",
    "constant",
    "create",
    "element",
    "elementwise",
    "fold_axes",
    "from_real",
    "hook",
    "lowering",
    "portable_lowering",
    "position",
    "sum_axes",
    "to_real",
    "where",
]
