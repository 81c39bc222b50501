"""NNAPI's operands and operations."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from layerfold.importers.nnapi.pools import Region
from layerfold.support.signature import Array, DType, Shape

if TYPE_CHECKING:
    from layerfold.importers.nnapi.model import Model


class OperandType(IntEnum):
    FLOAT32 = 0
    INT32 = 1
    UINT32 = 2
    TENSOR_FLOAT32 = 3
    TENSOR_INT32 = 4
    TENSOR_QUANT8_ASYMM = 5
    BOOL = 6
    TENSOR_QUANT16_SYMM = 7
    TENSOR_FLOAT16 = 8
    TENSOR_BOOL8 = 9
    FLOAT16 = 10
    TENSOR_QUANT8_SYMM_PER_CHANNEL = 11
    TENSOR_QUANT16_ASYMM = 12
    TENSOR_QUANT8_SYMM = 13
    TENSOR_QUANT8_ASYMM_SIGNED = 14
    SUBGRAPH = 15

    @property
    def is_tensor(self) -> bool:
        return self.name.startswith("TENSOR_")

    @property
    def dtype(self) -> DType:
        name = self.name.removeprefix("TENSOR_")
        return np.dtype(_STORAGE.get(name, name.lower()))


_STORAGE = {
    "BOOL8": "bool",
    "QUANT16_ASYMM": "uint16",
    "QUANT16_SYMM": "int16",
    "QUANT8_ASYMM": "uint8",
    "QUANT8_ASYMM_SIGNED": "int8",
    "QUANT8_SYMM": "int8",
    "QUANT8_SYMM_PER_CHANNEL": "int8",
    "SUBGRAPH": "int32",
}

OPERATIONS = tuple(
    """
ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU1 RELU6 RESHAPE
RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH BATCH_TO_SPACE_ND DIV MEAN PAD
SPACE_TO_BATCH_ND SQUEEZE STRIDED_SLICE SUB TRANSPOSE ABS ARGMAX ARGMIN AXIS_ALIGNED_BBOX_TRANSFORM
BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN BOX_WITH_NMS_LIMIT CAST CHANNEL_SHUFFLE
DETECTION_POSTPROCESSING EQUAL EXP EXPAND_DIMS GATHER GENERATE_PROPOSALS GREATER GREATER_EQUAL
GROUPED_CONV_2D HEATMAP_MAX_KEYPOINT INSTANCE_NORMALIZATION LESS LESS_EQUAL LOG LOGICAL_AND
LOGICAL_NOT LOGICAL_OR LOG_SOFTMAX MAXIMUM MINIMUM NEG NOT_EQUAL PAD_V2 POW PRELU QUANTIZE
QUANTIZED_16BIT_LSTM RANDOM_MULTINOMIAL REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD
REDUCE_SUM ROI_ALIGN ROI_POOLING RSQRT SELECT SIN SLICE SPLIT SQRT TILE TOPK_V2 TRANSPOSE_CONV_2D
UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN RESIZE_NEAREST_NEIGHBOR QUANTIZED_LSTM IF
WHILE ELU HARD_SWISH FILL RANK BATCH_MATMUL PACK MIRROR_PAD REVERSE
""".split()  # noqa: SIM905
)
"""The name of each operation, at the place of its code."""


class Lifetime(IntEnum):
    TEMPORARY_VARIABLE = 0
    SUBGRAPH_INPUT = 1
    SUBGRAPH_OUTPUT = 2
    CONSTANT_COPY = 3
    CONSTANT_REFERENCE = 4
    NO_VALUE = 5
    SUBGRAPH = 6


class ChannelQuant(NamedTuple):
    channel_dim: int
    scales: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Operand:
    """A 0 among its `dimensions` is an unknown size, and a tensor with none has an unknown rank."""

    type: OperandType
    dimensions: Shape = ()
    scale: float = 0.0
    zero_point: int = 0
    channel_quant: ChannelQuant | None = None
    lifetime: Lifetime = Lifetime.TEMPORARY_VARIABLE
    value: "Array | Region | Model | None" = None

    def __str__(self) -> str:
        return self.type.name + f"{list(self.dimensions)}" * self.type.is_tensor

    @property
    def shape(self) -> Shape | None:
        """None unless it is wholly known."""
        is_known = all(self.dimensions) and (self.dimensions or not self.type.is_tensor)
        return self.dimensions if is_known else None

    @property
    def length(self) -> int:
        return math.prod(self.dimensions) * self.type.dtype.itemsize

    def admits(self, shape: Shape) -> bool:
        pairs = zip(self.dimensions, shape, strict=False)
        fits = len(shape) == len(self.dimensions) and all(size in (0, n) for size, n in pairs)
        return fits or (self.type.is_tensor and not self.dimensions)

    @property
    def data(self) -> Array | None:
        """Of a constant."""
        if isinstance(self.value, Region):
            return self.value.array(self.dimensions, self.type.dtype)
        return self.value if isinstance(self.value, np.ndarray) else None


class Operation(NamedTuple):
    """`inputs` and `outputs` are the indexes of operands."""

    type: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
