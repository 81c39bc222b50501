"""What each op means, in plain numpy."""

from layerfold.reference import (  # noqa: F401  Each family registers its ops.
    attention,
    blocks,
    blockwise,
    convolution,
    detection,
    elementwise,
    indexing,
    logic,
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
    spectral,
    structural,
)
from layerfold.reference.control import evaluate
from layerfold.reference.interpreter import compute

__all__ = ["compute", "evaluate"]
