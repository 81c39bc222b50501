"""Every op as `linalg` and `tensor`, for any target that IREE has."""

from layerfold.lowering.portable import (  # noqa: F401  Each family registers its ops.
    convolution,
    elementwise,
    matrix,
    movement,
    normalization,
    pooling,
    quantization,
    reduction,
    resize,
    slicing,
    structural,
)
from layerfold.lowering.portable.registry import lower_op as lower_op
