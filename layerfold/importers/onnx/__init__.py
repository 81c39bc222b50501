"""The ONNX importer."""

from layerfold.importers.onnx import (  # noqa: F401  Each family registers its operators.
    attention,
    blocks,
    blockwise,
    control,
    convolution,
    detection,
    einsum,
    elementwise,
    fused,
    indexing,
    logic,
    loops,
    matrix,
    movement,
    normalization,
    pooling,
    quantization,
    quantized,
    random,
    ranking,
    recurrent,
    reduction,
    resize,
    sampling,
    slicing,
    spectral,
    structural,
)
from layerfold.importers.onnx.model import import_onnx as import_onnx
from layerfold.importers.onnx.node import CONVERTERS as CONVERTERS
from layerfold.importers.onnx.source import Source as Source
