"""Each converter, and the reference behind it, against LiteRT on a model of one operator."""

import numpy as np
import pytest

import layerfold as lf
from layerfold.importers.tflite import CONVERTERS
from tests.support.networks import DTYPES, Cases, assert_close
from tests.support.tflite import Graph, litert, outputs

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3


class Model(Graph):
    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.cases = dtype, Cases(0, dtype)

    def element(self, scale=0.03, zero_point=-5):
        if self.dtype == "float32":
            return (self.dtype,)
        return self.dtype, scale, zero_point + 128 * (self.dtype == "uint8")

    def x(self, *shape, **quantization):
        return self.input(shape, *self.element(**quantization))

    def y(self, **quantization):
        """LiteRT infers a result's shape, whatever the file says."""
        return self.tensor([], *self.element(**quantization))

    def weights_and_bias(self, shape, axis):
        weights, channels = self.cases.data(shape), shape[axis]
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
]
CASES = [
    (b, name, dtype) for b, names, dtypes in MODELS for name in names.split() for dtype in dtypes
]


@pytest.mark.parametrize(("build", "name", "dtype"), CASES)
def test_within_a_step_of_litert(build, name, dtype, tmp_path):
    build(model := Model(dtype), name)
    network = lf.load(path := model.save(tmp_path / "model.tflite"))
    inputs = [model.cases.data(x.shape, x.type.dtype) for x in network.inputs.values()]
    for pair in zip(lf.evaluate(network, inputs), outputs(litert(path, inputs)), strict=True):
        assert_close(*pair, steps=1)


def test_every_converter_has_a_case():
    """Two are steps of `shape_arithmetic`."""
    assert {name for _, name, _ in CASES} | {"SHAPE", "RANK"} == set(CONVERTERS)
