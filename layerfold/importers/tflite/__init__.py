"""The TFLite importer."""

from layerfold.importers.tflite import (  # noqa: F401  Each family registers its operators.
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
from layerfold.importers.tflite.graph import import_tflite as import_tflite
from layerfold.importers.tflite.node import CONVERTERS as CONVERTERS
