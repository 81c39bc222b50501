"""The importer of Android NNAPI models."""

from layerfold.importers.nnapi import (  # noqa: F401  Each family registers its operations.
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
    regions,
    resize,
    slicing,
)
from layerfold.importers.nnapi.graph import import_nnapi as import_nnapi
from layerfold.importers.nnapi.model import Model as Model
from layerfold.importers.nnapi.node import CONVERTERS as CONVERTERS
