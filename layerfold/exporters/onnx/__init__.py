"""Networks as standard ONNX. `forms` rewrites one, and each family's file writes its layers."""

from layerfold.exporters.onnx import (  # noqa: F401
    control,
    convolution,
    detection,
    elementwise,
    indexing,
    logic,
    matrix,
    movement,
    normalization,
    quantization,
    random,
    recurrence,
    recurrent,
    reduction,
    regions,
    resize,
    structural,
)
from layerfold.exporters.onnx.model import save

__all__ = ["save"]
