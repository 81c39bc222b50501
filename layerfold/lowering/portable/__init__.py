"""Every core op as `linalg` and `tensor` or, where it is sequential, as plain loops."""

from layerfold.lowering.portable import (  # noqa: F401  Each family registers its ops.
    convolution,
    detection,
    elementwise,
    indexing,
    logic,
    lstm,
    matrix,
    movement,
    normalization,
    pooling,
    quantization,
    random,
    ranking,
    recurrence,
    recurrent,
    reduction,
    regions,
    resize,
    sizes,
    slicing,
    structural,
)
from layerfold.lowering.portable.registry import lower_op as lower_op
