"""The layout of Arm NN's files. A table is a dict of its fields, in the order of their numbers.

A numpy scalar stands for a field of its type, and is its default; `str` stands for text, and a
list for a vector of what it holds. Fields and members have the dialect's names where it has them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

Table = dict[str, Any]


@dataclass(frozen=True)
class Enum:
    """A byte that numbers `members` from 0."""

    name: str
    members: list[str]
    default: int = 0


@dataclass(frozen=True)
class Union:
    """Two fields: a byte that numbers `tables` from 1, and a table of that kind."""

    tables: dict[str, Table]


def _enum(name: str, members: str, default: int = 0) -> Enum:
    return Enum(name, members.split(), default)


def _each(names: str, kind: Any) -> Table:
    return dict.fromkeys(names.split(), kind)


_UINT, _INT, _FLOAT, _FLAG = np.uint32(0), np.int32(0), np.float32(0), np.bool_(False)
# Most axes and sizes are unsigned in the schema, but Arm NN's parsers put negative ones there.
_INTS = [_INT]
CONNECTION = np.zeros((), [("layer", "<u4"), ("slot", "<u4")])[()]

_LAYOUTS = "nhwc nchw ndhwc ncdhw"
_NHWC, _NCHW, _NDHWC = (_enum("DataLayout", _LAYOUTS, default) for default in range(3))

TENSOR_INFO: Table = {
    "shape": [_UINT],
    # Each quantized type that was renamed got a second number, and so did symmetric int8.
    "dtype": _enum(
        "DataType", "float16 float32 uint8 int32 bool int16 uint8 int16 int8 int8 int64"
    ),
    "scale": np.float32(1),
    "zero_point": _INT,
    "scales": [_FLOAT],
    "axis": _UINT,
    "dimensionality": np.uint32(1),
    "is_specified": [_FLAG],
    "is_constant": _FLAG,
}
CONSTANT: Table = {
    "info": TENSOR_INFO,
    "data": Union({x: {"words": [np.dtype(x).type(0)]} for x in ("i1", "i2", "i4", "i8")}),
}
BASE: Table = {
    "index": _UINT,
    "name": str,
    "type": _UINT,
    "inputs": [{"index": _UINT, "source": CONNECTION, "is_overridden": _FLAG, "info": TENSOR_INFO}],
    "outputs": [{"index": _UINT, "info": TENSOR_INFO}],
}
BINDABLE: Table = {"base": {"base": BASE, "binding_id": _INT}}


def _layer(descriptor: Table | None = None, **others: Table) -> Table:
    return {"base": BASE} | ({"descriptor": descriptor} if descriptor else {}) | others


_PADS_2D = _each("pad_left pad_right pad_top pad_bottom", _UINT)
_PADS_3D = _PADS_2D | _each("pad_front pad_back", _UINT)
_STRIDES_2D = _each("stride_x stride_y", _UINT)
_STRIDES_3D = _STRIDES_2D | {"stride_z": _UINT}
_WEIGHTS = _each("weights bias", CONSTANT)
_UNDILATED = _layer(_PADS_2D | _STRIDES_2D | {"has_bias": _FLAG, "layout": _NCHW}, **_WEIGHTS)
_CONVOLUTION_2D = _layer(
    _PADS_2D
    | _STRIDES_2D
    | _each("dilation_x dilation_y", np.uint32(1))
    | {"has_bias": _FLAG, "layout": _NCHW},
    **_WEIGHTS,
)


def _pooling(window: Table) -> Table:
    return _layer(
        {"function": _enum("PoolingAlgorithm", "max average l2")}
        | window
        | {
            "rounding": _enum("OutputShapeRounding", "floor ceiling"),
            "padding_method": _enum("PaddingMethod", "ignore_value exclude"),
            "layout": _NHWC,
        }
    )


_VIEWS = [{"values": _INTS}]
_ORIGINS = {"axis": _INT} | _each("count rank", _UINT) | {"origins": _VIEWS}
_BLOCK = _layer({"block": _UINT, "layout": _NHWC})
_SAMPLING = {"layout": _NHWC} | _each("align_corners half_pixel_centers", _FLAG)

_LSTM_FLAGS = {"cifg": np.bool_(True)} | _each("has_peepholes has_projection has_norms", _FLAG)
_LSTM_CLIPS = _each("cell_clip projection_clip", _FLOAT)
_LSTM = {"activation": _UINT} | _LSTM_CLIPS | _LSTM_FLAGS


def _gates(roles: str, gates: str) -> Table:
    """The tensors of an LSTM, such as `recurrent_weights.forget`."""
    return {f"{role}.{gate}": CONSTANT for role in roles.split() for gate in gates.split()}


_GATE_ROLES = "input_weights recurrent_weights biases"
_PROJECTION = _each("projection_weights projection_bias", CONSTANT)
_NORMS = _gates("norm_weights", "input forget cell output")
_LSTM_TENSORS = (
    _gates(_GATE_ROLES, "forget cell output")
    | _gates("input_weights recurrent_weights peephole_weights biases", "input")
    | _PROJECTION
    | _gates("peephole_weights", "forget output")
    | _NORMS
)

LAYERS: dict[str, Table] = {
    "Activation": _layer(
        {
            "function": _enum(
                "ActivationFunction",
                "sigmoid tanh linear relu clamp soft_relu leaky_relu abs sqrt square elu "
                "hard_swish gelu",
            )
        }
        | _each("a b", _FLOAT)
    ),
    "Addition": _layer(),
    "BatchToSpaceNd": _layer({"block": _INTS, "margins": _INTS, "layout": _NHWC}),
    "BatchNormalization": _layer(
        {"epsilon": _FLOAT, "layout": _NHWC}, **_each("mean variance beta gamma", CONSTANT)
    ),
    "Constant": _layer(value=CONSTANT),
    "Convolution2d": _CONVOLUTION_2D,
    "DepthwiseConvolution2d": _CONVOLUTION_2D,
    "FullyConnected": _layer(
        _each("has_bias transpose_weights", _FLAG) | {"has_constant_weights": np.bool_(True)},
        **_WEIGHTS,
    ),
    "Input": BINDABLE,
    "Multiplication": _layer(),
    "Output": BINDABLE,
    "Permute": _layer({"mapping": _INTS}),
    "Pooling2d": _pooling(_PADS_2D | _each("size_x size_y", _UINT) | _STRIDES_2D),
    "Reshape": _layer({"shape": _INTS}),
    "Softmax": _layer({"beta": _FLOAT, "axis": np.int32(-1)}),
    "SpaceToBatchNd": _layer({"block": _INTS, "margins": _INTS, "layout": _NHWC}),
    "Division": _layer(),
    "Minimum": _layer(),
    "Equal": _layer(),
    "Maximum": _layer(),
    "Normalization": _layer(
        {
            "neighbourhood": _enum("NormalizationAlgorithmChannel", "across within"),
            "method": _enum("NormalizationAlgorithmMethod", "local_brightness local_contrast"),
            "size": _UINT,
        }
        | _each("alpha beta k", _FLOAT)
        | {"layout": _NCHW}
    ),
    "Pad": _layer(
        {
            "padding": _INTS,
            "value": _FLOAT,
            "mode": _enum("PaddingMode", "constant reflect symmetric"),
        }
    ),
    "Rsqrt": _layer(),
    "Floor": _layer(),
    "Greater": _layer(),
    "ResizeBilinear": _layer(_each("width height", _UINT) | _SAMPLING),
    "Subtraction": _layer(),
    "StridedSlice": _layer(
        _each("begin end stride", _INTS)
        | _each("begin_mask end_mask shrink_axis_mask ellipsis_mask new_axis_mask", _INT)
        | {"layout": _NHWC}
    ),
    "Gather": _layer({"axis": _INT}),
    "Mean": _layer({"axes": _INTS, "keep_dims": _FLAG}),
    "Merger": _layer(_ORIGINS),
    "L2Normalization": _layer({"layout": _NCHW, "epsilon": np.float32(1e-12)}),
    "Splitter": _layer({"views": _ORIGINS, "sizes": _VIEWS, "has_axis": _FLAG, "axis": _INT}),
    "DetectionPostProcess": _layer(
        _each("max_detections classes_per_detection detections_per_class", _UINT)
        | _each("score_threshold iou_threshold", _FLOAT)
        | {"classes": _UINT, "regular": _FLAG}
        | _each("scale_x scale_y scale_w scale_h", _FLOAT),
        anchors=CONSTANT,
    ),
    "Lstm": _layer(_LSTM, tensors=_LSTM_TENSORS),
    "QuantizedLstm": _layer(tensors=_gates(_GATE_ROLES, "input forget cell output")),
    "Quantize": _layer(),
    "Dequantize": _layer(),
    "Merge": _layer(),
    "Switch": _layer(),
    "Concat": _layer(_ORIGINS),
    "SpaceToDepth": _BLOCK,
    "Prelu": _layer(),
    "TransposeConvolution2d": _UNDILATED,
    "Resize": _layer(
        _each("height width", _UINT)
        | {"method": _enum("ResizeMethod", "nearest bilinear")}
        | _SAMPLING
    ),
    "Stack": _layer({"axis": _INT, "count": _UINT, "shape": _INTS}),
    "Abs": _layer(),
    "ArgMinMax": _layer({"function": _enum("ArgMinMaxFunction", "min max"), "axis": _INT}),
    "Slice": _layer(_each("begin size", _INTS)),
    "DepthToSpace": _BLOCK,
    "InstanceNormalization": _layer(_each("gamma beta epsilon", _FLOAT) | {"layout": _NHWC}),
    "LogSoftmax": _layer({"beta": np.float32(1), "axis": np.int32(-1)}),
    "Comparison": _layer(
        {
            "operation": _enum(
                "ComparisonOperation", "equal greater greater_equal less less_equal not_equal"
            )
        }
    ),
    "StandIn": _layer(_each("input_count output_count", _UINT)),
    "ElementwiseUnary": _layer(
        {"operation": _enum("UnaryOperation", "abs rsqrt sqrt exp neg logical_not log sin ceil")}
    ),
    "Transpose": _layer({"perm": _INTS}),
    "QLstm": _layer(
        _LSTM_FLAGS
        | _LSTM_CLIPS
        | _each("input_scale forget_scale cell_scale output_scale", _FLOAT)
        | {"hidden_zero_point": _INT, "hidden_scale": _FLOAT},
        tensors=_gates(_GATE_ROLES, "forget cell output")
        | _gates(_GATE_ROLES, "input")
        | _PROJECTION
        | _gates("peephole_weights", "input forget output")
        | _NORMS,
    ),
    "Fill": _layer({"value": _FLOAT}),
    "Rank": _layer(),
    "LogicalBinary": _layer({"operation": _enum("LogicalBinaryOperation", "and or")}),
    "Reduce": _layer(
        {
            "keep_dims": _FLAG,
            "axes": _INTS,
            "operation": _enum("ReduceOperation", "sum max mean min prod"),
        }
    ),
    "Cast": _layer(),
    "Shape": _layer(),
    "UnidirectionalSequenceLstm": _layer(_LSTM | {"time_major": _FLAG}, tensors=_LSTM_TENSORS),
    "ChannelShuffle": _layer({"axis": _INT, "groups": _UINT}),
    "Convolution3d": _layer(
        _PADS_3D
        | _STRIDES_3D
        | _each("dilation_x dilation_y dilation_z", np.uint32(1))
        | {"has_bias": _FLAG, "layout": _NDHWC}
    ),
    "Pooling3d": _pooling(_PADS_3D | _each("size_x size_y size_z", _UINT) | _STRIDES_3D),
    "GatherNd": _layer(),
    "BatchMatMul": _layer(
        _each("transpose_left transpose_right adjoint_left adjoint_right", _FLAG)
        | _each("layout right_layout", _NCHW)
    ),
    "ElementwiseBinary": _layer(
        {
            "operation": _enum(
                "BinaryOperation",
                "add div maximum minimum mul sub squared_difference power floor_div",
            )
        }
    ),
    "ReverseV2": _layer(),
    "Tile": _layer({"multiples": _INTS}),
    "ScatterNd": _layer(
        {
            "function": _enum("ScatterNdFunction", "update add sub maximum minimum"),
            "has_input": np.bool_(True),
            "axis": _INT,
            "has_axis": _FLAG,
        }
    ),
}
"""Each kind of layer, in the order that numbers them from 1."""

LAYERS_19_05 = {kind: table for kind, table in LAYERS.items() if kind != "QuantizedLstm"}
"""The next release put QuantizedLstm in the middle, which moved the numbers after it."""

LAYERS_19_02 = {
    kind: _UNDILATED if table is _CONVOLUTION_2D else table
    for kind, table in list(LAYERS.items())[:15]
    if kind not in ("BatchToSpaceNd", "BatchNormalization", "Constant")
}
"""The first release to have the format."""


def graph(layers: dict[str, Table]) -> Table:
    """The root. Each layer has its binding id too, so the lists of them are not needed."""
    return {
        "layers": [{"layer": Union(layers)}],
        "input_ids": _INTS,
        "output_ids": _INTS,
        "versions": _each("binding_ids weights_layout constants_as_inputs", _UINT),
    }
