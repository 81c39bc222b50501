"""Each converter, and the reference behind it, against LiteRT on a model of one operator."""

from pathlib import Path

import numpy as np
import pytest

import layerfold as lf
from layerfold.importers.tflite import CONVERTERS
from tests.support.networks import DTYPES, Cases, assert_close
from tests.support.tflite import Graph, litert, outputs

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3


INT16, INTEGERS = ["int16"], ["int32", "int64"]
QUANTIZED = [*DTYPES, *INT16]


class Model(Graph):
    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.cases, self.values = dtype, Cases(0, dtype), {}

    def element(self, scale=0.03, zero_point=-5):
        if not self.cases.quantized:
            return (self.dtype,)
        if self.dtype == "int16":
            return self.dtype, scale / 256, 0
        return self.dtype, scale, zero_point + 128 * (self.dtype == "uint8")

    def x(self, *shape, **quantization):
        return self.input(shape, *self.element(**quantization))

    def y(self, **quantization):
        """LiteRT infers a result's shape, whatever the file says."""
        return self.tensor([], *self.element(**quantization))

    def given(self, values, dtype=None):
        """An input that has these values at run time."""
        self.values[len(self.graph.inputs)] = array = np.asarray(values, dtype or self.dtype)
        return self.input(array.shape, array.dtype)

    def weights_and_bias(self, shape, axis):
        channels = shape[axis]
        if self.dtype == "int16":
            scale, bias = np.linspace(0.001, 0.002, channels), np.arange(channels) * 99_000
            weights = self.constant(self.cases.data(shape, "int8") | 1, scale, 0, axis)
            return [weights, self.constant(bias, scale * 0.03 / 256)]
        weights = self.cases.data(shape)
        if self.dtype == "float32":
            return [self.constant(weights), self.constant(self.cases.data(channels))]
        per_axis = self.dtype == "int8"
        scale = np.linspace(0.001, 0.002, channels) if per_axis else 0.001
        bias = np.arange(channels, dtype=np.int32) * 900
        zero_point = 0 if per_axis else 140
        return [self.constant(weights, scale, zero_point, axis), self.constant(bias, scale * 0.03)]


def convolution(m, name):
    options, shape, axis = {
        "CONV_2D": ("Conv2D", (5, 3, 2, 4), 0),
        "DEPTHWISE_CONV_2D": ("DepthwiseConv2D", (1, 3, 2, 8), 3),
    }[name]
    inputs = [m.x(2, 9, 8, 4), *m.weights_and_bias(shape, axis)]
    fields = {"strideH": 1, "strideW": 2, "dilationHFactor": 2, "fusedActivationFunction": RELU6}
    m.operator(name, inputs, m.y(), options, padding=SAME, **fields)


def strided_convolution(m, name):
    inputs = [m.x(1, 10, 8, 4), *m.weights_and_bias((5, 3, 3, 4), 0)]
    m.operator(name, inputs, m.y(), "Conv2D", padding=SAME, strideH=2, strideW=3)


def fully_connected(m, name):
    inputs = [m.x(2, 3, 4), *m.weights_and_bias((5, 12), 0)]
    m.operator(name, inputs, m.y(), "FullyConnected", fusedActivationFunction=RELU)


def fully_connected_keeping_dims(m, name):
    inputs = [m.x(2, 3, 4), m.weights_and_bias((5, 4), 0)[0], -1]
    m.operator(name, inputs, m.y(), "FullyConnected", keepNumDims=True)


def pooling(m, name):
    fields = {"filterHeight": 3, "filterWidth": 2, "strideH": 2, "strideW": 1, "padding": SAME}
    m.operator(name, [m.x(1, 8, 7, 3)], m.y(), "Pool2D", fusedActivationFunction=RELU, **fields)


def unary(m, name):
    result = {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}.get(name, (0.02, -20))
    options = {"LEAKY_RELU": {"options": "LeakyRelu", "alpha": 0.2}}.get(name, {})
    m.operator(name, [m.x(4, 60)], m.tensor([], *m.element(*result)), **options)


def binary(m, name):
    scales = (0.03, 0.03) if name.endswith("IMUM") else (0.02, 0.05)
    fused = {"options": name.title(), "fusedActivationFunction": RELU_N1_TO_1}
    inputs = [m.x(5, 1), m.x(2, 5, 7, scale=scales[0])]
    m.operator(
        name, inputs, m.y(scale=scales[1]), **(fused if name in ("ADD", "SUB", "MUL") else {})
    )


def prelu(m, name):
    m.operator(name, [m.x(1, 5, 4, 7), m.x(1, 1, 7, scale=0.004)], m.y(scale=0.02))


def resize(m, name, **flags):
    options = name.title().replace("_", "")
    m.operator(name, [m.x(2, 5, 14, 3), m.integers([9, 6])], m.y(), options, **flags)


def resize_aligning_corners(m, name):
    resize(m, name, alignCorners=True)


def resize_from_half_pixels(m, name):
    resize(m, name, halfPixelCenters=True)


def box(m, name):
    m.operator(name, [m.x(3, 4, 5), m.integers([1, 0, 2]), m.integers([2, -1, 1])], m.y())


def strided_slice(m, name, **masks):
    bounds = map(m.integers, ([1, -2, 4], [99, 1, -9], [2, 1, -2]))
    masks = masks or {"endMask": 2}
    m.operator(name, [m.x(4, 3, 5, 6), *bounds], m.y(), "StridedSlice", **masks)


def strided_slice_with_an_ellipsis(m, name):
    strided_slice(m, name, newAxisMask=1, ellipsisMask=2, beginMask=4)


def strided_slice_that_shrinks(m, name):
    strided_slice(m, name, shrinkAxisMask=2, beginMask=1)


def split(m, name):
    x, axis = m.x(2, 3, 6), m.integers(-1)
    inputs, options = {
        "SPLIT": ([axis, x], {"options": "Split", "numSplits": 3}),
        "SPLIT_V": ([x, m.integers([1, -1, 2]), axis], {"options": "SplitV", "numSplits": 3}),
        "UNPACK": ([x], {"options": "Unpack", "num": 3, "axis": -2}),
    }[name]
    m.operator(name, inputs, [m.y() for _ in range(3)], **options)


def pack(m, name):
    m.operator(name, [m.x(2, 3), m.x(2, 3)], m.y(), "Pack", valuesCount=2, axis=-2)


def blocks_and_depth(m, name):
    m.operator(name, [m.x(2, 4, 6, 8)], m.y(), name.title().replace("_", ""), blockSize=2)


def blocks_and_batch(m, name):
    m.operator(name, [m.x(12, 3, 4, 2), *map(m.integers, ([2, 3], [[1, 0], [0, 2]]))], m.y())


def blocks_and_batch_of_a_sequence(m, name):
    m.operator(name, [m.x(4, 5, 3), *map(m.integers, ([2], [[1, 2]]))], m.y())


def shape_arithmetic(m, name):
    x = m.x(2, 3, 4)
    shape = m.operator("SHAPE", [x], m.tensor([3], "int32"), "Shape", outType=2)
    sizes = m.operator("UNPACK", [shape], [m.tensor([], "int32") for _ in "abc"], "Unpack", num=3)
    parts = [sizes[2], m.operator("RANK", [x], m.tensor([], "int32")), sizes[0]]
    shape = m.operator("PACK", parts, m.tensor([3], "int32"), "Pack", valuesCount=3)
    m.operator(name, [shape, m.constant(np.float32(7))] if name == "FILL" else [x, shape], m.y())


def mean(m, name):
    inputs = [m.x(2, 3, 4, 5), m.integers([-1, 1])]
    m.operator(name, inputs, m.y(scale=0.01, zero_point=9), "Reducer", keepDims=False)


def reduce(m, name):
    result = m.y() if name.startswith("REDUCE") else m.y(scale=0.1)
    m.operator(name, [m.x(2, 3, 4), m.integers([-1, 0])], result, "Reducer", keepDims=True)


def softmax(m, name):
    m.operator(name, [m.x(3, 9)], m.y(scale=1 / 256, zero_point=-128), "Softmax", beta=0.7)


def quantize(m, name):
    m.operator(name, [m.x(9, 9)], m.tensor([], "int8", 0.04, 3))


def dequantize(m, name):
    m.operator(name, [m.x(9, 9)], m.tensor([]))


def with_integers(m, name):
    values = {"RESHAPE": [4, -1], "EXPAND_DIMS": -2, "TRANSPOSE": [2, 0, 1]}
    values |= {"REVERSE_V2": [-1], "TILE": [2, 1, 3], "BROADCAST_TO": [2, 2, 3, 4]}
    inputs = [m.x(2, 3, 4), m.integers(values.get(name, [[0, 1], [2, 0], [1, 3]]))]
    if name == "PADV2":
        inputs.append(m.constant(np.array(7, m.dtype), *m.element()[1:]))
    m.operator(
        name, inputs, m.y(), **({"options": "MirrorPad", "mode": 1} if "MIRROR" in name else {})
    )


def reshape_that_relabels_its_codes(m, name):
    m.operator(name, [m.x(16, 40)], m.y(scale=0.011, zero_point=40), "Reshape", newShape=[-1])


def squeeze(m, name):
    m.operator(name, [m.x(1, 3, 1, 1)], m.y(), "Squeeze", squeezeDims=[0, -1])


def concatenation(m, name):
    other = m.x(2, 4, scale=0.02 if m.dtype == "uint8" else 0.03)
    m.operator(name, [m.x(2, 3), other], m.y(), "Concatenation", axis=-1)


def grouped_convolution(m, name):
    inputs = [m.x(1, 5, 5, 6), *m.weights_and_bias((4, 2, 2, 3), 0)]
    m.operator(name, inputs, m.y(), "Conv2D", padding=VALID, strideH=1, strideW=1)


def convolution3d(m, name):
    fields = {"strideD": 2, "strideH": 1, "strideW": 3, "dilationHFactor": 2, "padding": SAME}
    inputs = [m.x(2, 5, 6, 7, 3), *m.weights_and_bias((2, 3, 2, 3, 4), 4)]
    m.operator(name, inputs, m.y(), "Conv3D", fusedActivationFunction=RELU, **fields)


def transpose_convolution(m, name, padding=SAME, size=(7, 15)):
    weights, bias = m.weights_and_bias((5, 3, 4, 2), 0)
    inputs = [m.integers([2, *size, 5]), weights, m.x(2, 4, 5, 2), bias]
    m.operator(name, inputs, m.y(), "TransposeConv", padding=padding, strideH=2, strideW=3)


def transpose_convolution_with_cells_that_no_window_reaches(m, name):
    transpose_convolution(m, name, VALID, (10, 18))


def batch_mat_mul(m, name):
    inputs = [m.x(2, 1, 5, 3), m.x(3, 4, 5, scale=0.01)]
    m.operator(name, inputs, m.y(scale=0.1), "BatchMatMul", adjX=True, adjY=True)


def rounding(m, name):
    m.operator(name, [m.given([-2.5, -0.5, 0, 0.5, 1.5, 2.4, 1e9])], m.y())


def division(m, name):
    m.operator(name, [m.given([[7], [-7], [0], [6]]), m.given([2, -2, 3, -9])], m.y())


def power(m, name):
    m.operator(name, [m.given([[7], [-2], [0]]), m.given([0, 1, 5])], m.y())


def add_n(m, name):
    m.operator(name, [m.x(2, 3) for _ in range(3)], m.y())


def comparison(m, name):
    inputs = [m.x(70), m.x(9, 1, 1, scale=0.06)]
    m.operator(name, inputs, m.tensor([], "bool"))


def logical(m, name):
    m.operator(name, [m.x(3, 4), m.x(4)][: 1 if name.endswith("NOT") else 2], m.y())


def select(m, name):
    m.operator(name, [m.given([1, 0, 1], "bool"), m.x(3, 3), m.x(3, 3)], m.y())


def one_hot(m, name):
    on, off = (m.constant(np.array(each, m.dtype)) for each in (5, -1))
    inputs = [m.given([[0, 3], [-1, 7]], "int32"), m.integers(4), on, off]
    m.operator(name, inputs, m.y(), "OneHot", axis=1)


def gather(m, name):
    inputs = [m.x(2, 3, 4), m.given([[3, 0, 0], [1, 2, 3]], "int32")]
    m.operator(name, inputs, m.y(), "Gather", axis=-1, batchDims=1)


def gather_nd(m, name):
    m.operator(name, [m.x(2, 3, 4), m.given([[[1, 2]], [[0, 1]]], "int64")], m.y())


def embedding_lookup(m, name):
    scale = 0.1 if m.dtype == "float32" else np.linspace(1, 2, 5)
    table = m.constant(m.cases.data((5, 4), "int8"), scale)
    m.operator(name, [m.given([4, 0, 4], "int32"), table], m.tensor([]))


def scatter_nd(m, name):
    inputs = [m.given([[3], [1], [3]], "int32"), m.x(3, 2), m.integers([5, 2])]
    m.operator(name, inputs, m.y())


def dynamic_update_slice(m, name):
    m.operator(name, [m.x(4, 5, 3), m.x(2, 3, 3), m.given([1, 9, -1], "int32")], m.y())


def box_that_moves(m, name):
    m.operator(name, [m.x(4, 5, 3), m.given([1, 2, 0], "int32"), m.integers([2, 1, 3])], m.y())


def subscript_that_moves(m, name):
    bounds = m.given([0, 2], "int32"), m.given([0, 3], "int32"), m.integers([1, 1])
    masks = {"beginMask": 1, "endMask": 1, "shrinkAxisMask": 2}
    m.operator(name, [m.x(4, 5, 3), *bounds], m.y(), "StridedSlice", **masks)


def arg_min_max(m, name):
    inputs, options = [m.x(4, 300, 2), m.integers([-2])], name.title().replace("_", "")
    m.operator(name, inputs, m.tensor([], "int64"), options, outputType=4)


def top_k(m, name):
    m.operator(name, [m.x(3, 200), m.integers(9)], [m.y(), m.tensor([], "int32")])


def cast(m, name):
    x, dtypes = m.given([0, 1, 2.9, 100]), ("float32", "int32", "int64", "uint8", "int16", "bool")
    m.graph.outputs = [m.operator(name, [x], m.tensor([], dtype)) for dtype in dtypes]


def log_softmax(m, name):
    m.operator(name, [m.x(3, 9)], m.y(scale=1 / 16, zero_point=127))


def l2_normalization(m, name):
    m.operator(name, [m.x(3, 9)], m.y(scale=1 / 128, zero_point=0), "L2Norm")


def local_response_normalization(m, name):
    fields = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.7}
    m.operator(name, [m.x(1, 2, 3, 7)], m.y(), "LocalResponseNormalization", **fields)


def spectrum(m, name):
    inputs = [m.x(2, 3, 20), m.integers([4, 16])]
    m.operator(name, [m.operator("RFFT2D", inputs, m.tensor([], "complex64"))], m.y())


def zeros_like(m, name):
    m.operator(name, [m.x(2, 3)], m.y())


def range_(m, name):
    m.operator(name, [m.constant(np.array(each, m.dtype)) for each in (9, -3, -4)], m.y())


def broadcast_args(m, name):
    m.operator(name, [m.integers([4, 1, 2]), m.integers([3, 1])], m.y())


def detection(m, name, regular=False):
    random, options = m.cases.random, {"use_regular_nms": regular, "detections_per_class": 3}
    options |= {"max_detections": 6, "num_classes": 3, "max_classes_per_detection": 1}
    options |= {"nms_score_threshold": 0.2, "nms_iou_threshold": 0.3}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    anchors = m.constant(random.uniform(0.2, 0.6, (40, 4)).astype("f"))
    inputs = [m.x(1, 40, 4), m.given(random.random((1, 40, 4))), anchors]
    m.operator(name, inputs, [m.y() for _ in range(4)], options)


def detection_with_regular_nms(m, name):
    detection(m, name, regular=True)


# The last column has the types that LiteRT itself takes.
MODELS = [
    (convolution, "CONV_2D DEPTHWISE_CONV_2D", DTYPES),
    (strided_convolution, "CONV_2D", DTYPES),
    (fully_connected, "FULLY_CONNECTED", DTYPES),
    (fully_connected_keeping_dims, "FULLY_CONNECTED", ["float32", "int8"]),
    (pooling, "AVERAGE_POOL_2D MAX_POOL_2D", DTYPES),
    (pooling, "L2_POOL_2D", ["float32"]),
    (unary, "RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LOGISTIC TANH HARD_SWISH LEAKY_RELU", DTYPES),
    (unary, "ABS ELU GELU", ["float32", "int8"]),
    (unary, "SQRT SQUARE CEIL EXP FLOOR LOG NEG RSQRT SIN", ["float32"]),
    (binary, "ADD SUB MUL MAXIMUM MINIMUM", DTYPES),
    (binary, "SQUARED_DIFFERENCE", ["float32", "int8"]),
    (binary, "DIV POW", ["float32"]),
    (prelu, "PRELU", DTYPES),
    (resize, "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", DTYPES),
    (resize_aligning_corners, "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", DTYPES),
    (resize_from_half_pixels, "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", DTYPES),
    (box, "SLICE", DTYPES),
    (strided_slice, "STRIDED_SLICE", DTYPES),
    (strided_slice_with_an_ellipsis, "STRIDED_SLICE", ["float32"]),
    (strided_slice_that_shrinks, "STRIDED_SLICE", ["float32"]),
    (split, "SPLIT SPLIT_V UNPACK", DTYPES),
    (pack, "PACK", DTYPES),
    (blocks_and_depth, "SPACE_TO_DEPTH DEPTH_TO_SPACE", DTYPES),
    (blocks_and_batch, "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", DTYPES),
    (blocks_and_batch_of_a_sequence, "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", ["float32"]),
    (shape_arithmetic, "RESHAPE FILL", ["float32"]),
    (reduce, "SUM REDUCE_MAX REDUCE_MIN", DTYPES),
    (reduce, "REDUCE_PROD", ["float32"]),
    (mean, "MEAN", DTYPES),
    (softmax, "SOFTMAX", DTYPES),
    (quantize, "QUANTIZE", DTYPES),
    (dequantize, "DEQUANTIZE", ["uint8", "int8"]),
    (with_integers, "RESHAPE EXPAND_DIMS TRANSPOSE PAD PADV2 MIRROR_PAD", DTYPES),
    (reshape_that_relabels_its_codes, "RESHAPE", DTYPES),
    (squeeze, "SQUEEZE", DTYPES),
    (concatenation, "CONCATENATION", DTYPES),
    (grouped_convolution, "CONV_2D", ["float32", "int8"]),
    (convolution3d, "CONV_3D", ["float32"]),
    (transpose_convolution, "TRANSPOSE_CONV", QUANTIZED),
    (transpose_convolution_with_cells_that_no_window_reaches, "TRANSPOSE_CONV", ["float32"]),
    (batch_mat_mul, "BATCH_MATMUL", ["float32", "int8", "int16"]),
    (rounding, "ROUND SIGN COS", ["float32"]),
    (division, "FLOOR_DIV FLOOR_MOD", ["float32", "int32"]),
    (division, "DIV ADD SUB MUL MAXIMUM SQUARED_DIFFERENCE", ["int32"]),
    (power, "POW", ["int32"]),
    (add_n, "ADD_N", ["float32", "int32"]),
    (comparison, "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", DTYPES + INTEGERS),
    (logical, "LOGICAL_AND LOGICAL_OR LOGICAL_NOT", ["bool"]),
    (select, "SELECT SELECT_V2", QUANTIZED + INTEGERS),
    (one_hot, "ONE_HOT", ["float32", "int32"]),
    (gather, "GATHER", [*QUANTIZED, *INTEGERS, "bool"]),
    (gather_nd, "GATHER_ND", QUANTIZED),
    (embedding_lookup, "EMBEDDING_LOOKUP", ["float32", "int8"]),
    (scatter_nd, "SCATTER_ND", [*DTYPES, "int32"]),
    (dynamic_update_slice, "DYNAMIC_UPDATE_SLICE", ["float32", "int8"]),
    (box_that_moves, "SLICE", ["float32"]),
    (subscript_that_moves, "STRIDED_SLICE", ["float32"]),
    (arg_min_max, "ARG_MAX ARG_MIN", [*DTYPES, "int32"]),
    (top_k, "TOPK_V2", DTYPES + INTEGERS),
    (cast, "CAST", ["float32", "float16", "int32", "uint8", "bool"]),
    (log_softmax, "LOG_SOFTMAX", DTYPES),
    (l2_normalization, "L2_NORMALIZATION", DTYPES),
    (local_response_normalization, "LOCAL_RESPONSE_NORMALIZATION", ["float32"]),
    (spectrum, "REAL IMAG COMPLEX_ABS", ["float32"]),
    (zeros_like, "ZEROS_LIKE", ["float32", "int64"]),
    (range_, "RANGE", ["float32", "int32"]),
    (broadcast_args, "BROADCAST_ARGS", ["int32"]),
    (with_integers, "REVERSE_V2 TILE BROADCAST_TO", [*DTYPES, "int32", "bool"]),
    (reduce, "REDUCE_ANY REDUCE_ALL", ["bool"]),
    (reduce, "SUM REDUCE_MAX REDUCE_PROD", INTEGERS),
    (detection, "TFLite_Detection_PostProcess", ["float32"]),
    (detection_with_regular_nms, "TFLite_Detection_PostProcess", ["float32"]),
    (convolution, "CONV_2D DEPTHWISE_CONV_2D", INT16),
    (fully_connected, "FULLY_CONNECTED", INT16),
    (pooling, "AVERAGE_POOL_2D MAX_POOL_2D", INT16),
    (unary, "RELU RELU6 LEAKY_RELU ABS", INT16),
    (binary, "ADD SUB MUL MAXIMUM MINIMUM", INT16),
    (resize, "RESIZE_NEAREST_NEIGHBOR", INT16),
    (mean, "MEAN", INT16),
    (quantize, "QUANTIZE", INT16),
    (dequantize, "DEQUANTIZE", INT16),
    (with_integers, "PAD TRANSPOSE", INT16),
]
CASES = [
    (b, name, dtype) for b, names, dtypes in MODELS for name in names.split() for dtype in dtypes
]


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.conformance)])
@pytest.mark.parametrize(("build", "name", "dtype"), CASES)
def test_within_a_step_of_litert(build, name, dtype, compiled, tmp_path):
    build(model := Model(dtype), name)
    network = lf.load(path := model.save(tmp_path / "model.tflite"))
    inputs = [model.cases.data(x.shape, x.type.dtype) for x in network.inputs.values()]
    inputs = [model.values.get(index, noise) for index, noise in enumerate(inputs)]
    ours = lf.Session(lf.compile(path)).run(inputs) if compiled else lf.evaluate(network, inputs)
    expected = outputs(litert(path, inputs))
    for value, *pair in zip(network.outputs.values(), ours, expected, strict=True):
        assert_close(*pair, steps=int(bool(value.type.quantization)))


def test_every_converter_has_a_case():
    """Here, or as a step of a larger model in the files beside this one."""
    beside = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    names = {name.removeprefix("custom operator ").strip('"') for name in CONVERTERS}
    assert [name for name in names - {case[1] for case in CASES} if f'"{name}"' not in beside] == []
