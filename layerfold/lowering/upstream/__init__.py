"""A whole network in upstream MLIR's dialects, for tools other than IREE.

Convolutions, matrix products and pools are `linalg`'s named operations. Sequential layers, whose
portable lowering works on memory, are loops over tensors. Every other layer is portable.
"""

from layerfold.lowering.upstream import (  # noqa: F401  Each family registers its lowerings.
    detection,
    lstm,
    movement,
    pooling,
    products,
    recurrence,
    scans,
)
