"""The TFLite importer."""

from layerfold.importers.tflite import (  # noqa: F401  Each family registers its operators.
    blocks,
    control,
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
    recurrent,
    reduction,
    resize,
    segments,
    slicing,
    spectral,
    structural,
)
from layerfold.importers.tflite.model import import_tflite as import_tflite
from layerfold.importers.tflite.node import CONVERTERS as CONVERTERS
