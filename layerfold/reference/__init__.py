"""What each op means, in plain numpy. The lowerings take only tables and multipliers from it."""

from layerfold.reference import (  # noqa: F401  Each family registers its ops.
    blocks,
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
from layerfold.reference.interpreter import compute, evaluate

__all__ = ["compute", "evaluate"]
