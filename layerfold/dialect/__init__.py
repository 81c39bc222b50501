"""The `nn` dialect: its types, its ops by family, and the Network that holds them."""

from layerfold.dialect.blocks import BatchToSpaceNd, DepthToSpace, SpaceToBatchNd, SpaceToDepth
from layerfold.dialect.convolution import Convolution, Convolution2d, DepthwiseConvolution2d
from layerfold.dialect.elementwise import (
    Activation,
    ActivationFunction,
    BinaryOperation,
    ElementwiseBinary,
    ElementwiseUnary,
    Floor,
    Prelu,
    Unary,
    UnaryOperation,
)
from layerfold.dialect.matrix import FullyConnected, MultiplyAccumulate
from layerfold.dialect.movement import (
    Concat,
    Pad,
    PaddingMode,
    Permutation,
    Permute,
    Reshape,
    Stack,
    Transpose,
)
from layerfold.dialect.network import Network
from layerfold.dialect.normalization import Softmax
from layerfold.dialect.op import OPS, Op, Operand, Value
from layerfold.dialect.pooling import Pooling2d, PoolingFunction
from layerfold.dialect.quantization import Dequantize, Quantize
from layerfold.dialect.reduction import Mean, Reduce, ReduceOperation, Reduction
from layerfold.dialect.resize import Resize, ResizeMethod
from layerfold.dialect.rewriting import Rule, apply_rules, rule
from layerfold.dialect.slicing import Selection, Slice, Splitter, StridedSlice
from layerfold.dialect.structural import Constant, constant_value
from layerfold.dialect.types import Quantization, TensorType, require
from layerfold.dialect.window import Slide

__all__ = [
    "OPS",
    "Activation",
    "ActivationFunction",
    "BatchToSpaceNd",
    "BinaryOperation",
    "Concat",
    "Constant",
    "Convolution",
    "Convolution2d",
    "DepthToSpace",
    "DepthwiseConvolution2d",
    "Dequantize",
    "ElementwiseBinary",
    "ElementwiseUnary",
    "Floor",
    "FullyConnected",
    "Mean",
    "MultiplyAccumulate",
    "Network",
    "Op",
    "Operand",
    "Pad",
    "PaddingMode",
    "Permutation",
    "Permute",
    "Pooling2d",
    "PoolingFunction",
    "Prelu",
    "Quantization",
    "Quantize",
    "Reduce",
    "ReduceOperation",
    "Reduction",
    "Reshape",
    "Resize",
    "ResizeMethod",
    "Rule",
    "Selection",
    "Slice",
    "Slide",
    "Softmax",
    "SpaceToBatchNd",
    "SpaceToDepth",
    "Splitter",
    "Stack",
    "StridedSlice",
    "TensorType",
    "Transpose",
    "Unary",
    "UnaryOperation",
    "Value",
    "apply_rules",
    "constant_value",
    "require",
    "rule",
]
