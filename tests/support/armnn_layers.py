"""A small network for each of Arm NN's layers and each field of its descriptor.

`tests/fixtures/cpuref.npz` has CpuRef's answers; `tests/importers/armnn/record.py` writes it.
"""

import itertools
import zlib
from functools import partial

import numpy as np

from tests.support.armnn import BOOL, FLOAT, INT32, SYMMETRIC_INT8, Graph, Type, stored

DTYPES = "float32", "float16", "uint8", "int8", "int16"
QUANTIZED = "uint8", "int8"
USUAL = "float32", *QUANTIZED
CASES = {}
"""By name, the function that adds a case to a `Maker`, and the type of its numbers."""


class Maker:
    """Seeded tensors of one type. Each quantized one has its own scale and zero point."""

    def __init__(self, graph, name, dtype):
        # Unlike a Generator, this gives the same numbers in every version of numpy.
        self.random = np.random.RandomState(zlib.crc32(name.encode()))
        self.graph, self.dtype = graph, dtype
        self.is_quantized = np.dtype(dtype).kind != "f" and dtype != "int32"

    def type(self, span=4.0):
        if not self.is_quantized:
            return Type(self.dtype)
        scale = span * self.random.uniform(1, 1.5) / 256 ** np.dtype(self.dtype).itemsize
        middle = 128 * (self.dtype == "uint8") + self.random.randint(-20, 20)
        return Type(self.dtype, scale, middle * (self.dtype != "int16"))

    def tensor(self, shape, low=-2.0, high=2.0):
        numbers, type = self.random.uniform(low, high, shape), self.type(2.5 * max(-low, high))
        if self.is_quantized:
            numbers = np.rint(numbers / type.scale) + type.zero_point
        return (numbers * (20 if self.dtype == "int32" else 1)).astype(self.dtype), type

    def input(self, shape, *bounds):
        """An array is a constant, unless it is of bools, which CpuRef lacks as constants."""
        if isinstance(shape, np.ndarray):
            return (self.graph.input if shape.dtype == bool else self.graph.constant)(shape)
        return self.graph.input(*self.tensor(shape, *bounds))

    def codes(self, shape, dtype, limit):
        return self.random.randint(-limit, limit + 1, shape).astype(dtype)


def case(name, build, dtypes=USUAL, **arguments):
    for dtype in dtypes:
        CASES[f"{name}-{dtype}"] = partial(build, **arguments), dtype


def add_case(graph, name):
    build, dtype = CASES[name]
    return graph.output(build(Maker(graph, name, dtype)))


def graph_of(name):
    return add_case(Graph(is_old=name.startswith("old_")), name)


def layer(name, kind, *shapes, dtypes=USUAL, bounds=(), result=None, span=6.0, **fields):
    def build(m):
        inputs = [m.input(shape, *bounds) for shape in shapes]
        return m.graph.add(kind, inputs, [result or m.type(span)], descriptor=fields or None)

    case(name, build, dtypes)


def alike(m, kind, shape, shapes=None, count=1, **fields):
    """A layer whose results have the quantization of its input."""
    x, type = m.tensor(shape)
    return m.graph.add(kind, [m.graph.input(x, type)], [type] * count, shapes, descriptor=fields)


def image(layout, channels, *extents, batch=1):
    return (batch, *extents, channels) if layout.endswith("c") else (batch, channels, *extents)


LAYOUTS, POSITIVE, FLOATS = ("nhwc", "nchw"), (0.5, 2), ("float32",)

# Elementwise

for each in [
    "sigmoid",
    "tanh",
    "linear",
    "relu",
    "clamp",
    "leaky_relu",
    "abs",
    "sqrt",
    "square",
    "elu",
    "hard_swish",
]:
    bounds = POSITIVE if each == "sqrt" else ()
    layer(each, "Activation", (2, 7), bounds=bounds, function=each, a=0.75, b=-0.5, dtypes=DTYPES)
layer("clamp_crossed", "Activation", (5,), function="clamp", a=-1, b=1)
for each in ["abs", "rsqrt", "sqrt", "exp", "neg", "log", "sin", "ceil"]:
    bounds = POSITIVE if each in ("rsqrt", "sqrt", "log") else ()
    layer(f"unary_{each}", "ElementwiseUnary", (9,), bounds=bounds, operation=each)
layer("Abs", "Abs", (9,))
layer("Rsqrt", "Rsqrt", (9,), bounds=POSITIVE)
layer("Floor", "Floor", (9,), dtypes=("float32", "float16"))
for each in ["add", "div", "maximum", "minimum", "mul", "sub", "squared_difference", "power"]:
    bounds = POSITIVE if each in ("div", "power") else ()
    dtypes = (*DTYPES, "int32") if each != "power" else USUAL
    layer(
        each, "ElementwiseBinary", (2, 1, 3), (4, 3), bounds=bounds, operation=each, dtypes=dtypes
    )
for each in ["Addition", "Division", "Maximum", "Minimum", "Multiplication", "Subtraction"]:
    layer(each, each, (2, 3), (1, 3), bounds=POSITIVE)
layer("Prelu", "Prelu", (1, 2, 3, 2), (1, 1, 1, 2))


def comparison(m, kind, **fields):
    """Some are equal."""
    (left, type), right = m.tensor((3, 4)), m.tensor((3, 4))[0]
    inputs = m.graph.input(left, type), m.graph.input(np.where(np.eye(3, 4), left, right), type)
    return m.graph.add(kind, inputs, [BOOL], descriptor=fields or None)


for each in ["equal", "greater", "greater_equal", "less", "less_equal", "not_equal"]:
    case(each, comparison, (*USUAL, "int32"), kind="Comparison", operation=each)
case("Equal", comparison, kind="Equal")
case("Greater", comparison, kind="Greater")
TRUTHS = np.array([[True, False]])
for each in "and", "or":
    layer(each, "LogicalBinary", TRUTHS, TRUTHS.T, result=BOOL, operation=each, dtypes=FLOATS)
layer("not", "ElementwiseUnary", TRUTHS, result=BOOL, operation="logical_not", dtypes=FLOATS)

# Types

for each in Type("uint8", 0.02, 100), Type("int8", 0.01, -3), Type("int16", 1e-4):
    layer(f"quantize_{each.dtype}", "Quantize", (9,), result=each, dtypes=DTYPES)
layer("dequantize", "Dequantize", (9,), result=FLOAT, dtypes=DTYPES[1:])
for each in FLOAT, Type("float16"), INT32, Type("uint8", 0.5, 3), Type("int8", 2.0, -1):
    dtypes = (*USUAL, "int32")
    layer(f"cast_{each.dtype}", "Cast", (12,), bounds=(-20, 20), result=each, dtypes=dtypes)
HALVES = np.float32([-300, -2.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 300])
layer("cast_halves", "Cast", HALVES, result=Type("int8", 1.0), dtypes=FLOATS)

# Weights


def weighted(m, kind, x, shape, axis, form="constants", per_axis=False, bias_unit=1.0, **fields):
    """`form` is how the layer gets its weights: as `fields`, `constants` or `inputs`."""
    graph, (data, type) = m.graph, m.tensor(x)
    is_old_depthwise = graph.is_old and kind.startswith("Depthwise")
    channels = shape[0] * shape[1] if is_old_depthwise else shape[axis]
    tensors = {"weights": m.tensor(shape, -0.5, 0.5), "bias": m.tensor((channels,))}
    if per_axis:
        scales = tuple(m.random.uniform(0.002, 0.004, channels))
        tensors["weights"] = m.codes(shape, "int8", 127), Type(SYMMETRIC_INT8, scales, axis=axis)
    if m.is_quantized:
        unit = np.multiply(tensors["weights"][1].scale, type.scale * bias_unit)
        limit = int(min(1 / unit.max(), 2**30))
        unit = tuple(unit) if per_axis else unit
        tensors["bias"] = m.codes(channels, "int32", limit), Type("int32", unit)
    if not fields.setdefault("has_bias", True):
        del tensors["bias"]
    inputs, parts = [graph.input(data, type)], {}
    if form == "fields":
        parts = {key: stored(*each) for key, each in tensors.items()}
    else:
        add = graph.constant if form == "constants" else graph.input
        inputs += [add(*each) for each in tensors.values()]
    return graph.add(kind, inputs, [m.type(10)], descriptor=fields, **parts)


def each_form(name, forms=("constants", "inputs"), dtypes=USUAL, per_axis=True, **given):
    for form in forms:
        named = f"old_{name}" if form == "old" else f"{name}_{form}"
        given["form"] = "fields" if form == "old" else form
        case(named, weighted, dtypes if form == "constants" else USUAL, **given)
        if per_axis and form != "inputs":
            case(f"{named}_per_axis", weighted, QUANTIZED, per_axis=True, **given)


PADS = {"pad_left": 2, "pad_right": 0, "pad_top": 0, "pad_bottom": 1}
STRIDES = {"stride_x": 1, "stride_y": 2}
WINDOW = PADS | STRIDES | {"dilation_x": 2}
DEEP = {"pad_front": 1, "pad_back": 0, "stride_z": 2}
EVERY_FORM = "constants", "inputs", "old"
for layout in LAYOUTS:
    x, filters = image(layout, 2, 5, 4), image(layout, 2, 2, 3, batch=3)
    given = {"x": x, "layout": layout}
    convolution = given | WINDOW | {"kind": "Convolution2d", "shape": filters, "axis": 0}
    each_form(f"convolution_{layout}", EVERY_FORM, DTYPES, **convolution)
    case(f"dilated_{layout}", weighted, has_bias=False, dilation_y=3, **convolution)
    depthwise = given | WINDOW | {"kind": "DepthwiseConvolution2d"}
    each_form(f"depthwise_{layout}", shape=(1, 2, 3, 6), axis=3, **depthwise)
    each_form(f"depthwise_{layout}", ["old"], shape=(3, 2, 2, 3), axis=0, **depthwise)
    transposed = given | PADS | STRIDES | {"kind": "TransposeConvolution2d", "axis": 0}
    each_form(f"transposed_{layout}", ["fields", "old"], shape=filters, **transposed)
for layout in "ndhwc", "ncdhw":
    given = WINDOW | DEEP | {"x": image(layout, 2, 4, 3, 4), "layout": layout, "dilation_z": 2}
    each_form(f"convolution_{layout}", kind="Convolution3d", shape=(2, 1, 3, 2, 3), axis=4, **given)
for flag, shape in (True, (4, 6)), (False, (6, 4)):
    given = {"kind": "FullyConnected", "shape": shape, "axis": int(not flag)}
    given |= {"x": (2, 1, 3, 2), "transpose_weights": flag}
    each_form(f"connected_{flag}", EVERY_FORM, DTYPES, per_axis=False, **given)
for form in "constants", "inputs":
    case(f"bias_of_own_scale_{form}", weighted, QUANTIZED, form=form, bias_unit=3.7, **given)

for name, left, right, fields in [
    ("plain", (2, 1, 2, 3), (1, 3, 3, 2), {}),
    ("left", (2, 3, 2), (1, 3, 4), {"transpose_left": True}),
    ("right", (2, 3), (4, 3), {"transpose_right": True}),
    ("nhwc", (1, 2, 3, 2), (1, 3, 4, 2), {"layout": "nhwc", "right_layout": "nhwc"}),
    ("adjoint_left", (1, 3, 3), (1, 3, 2), {"adjoint_left": True}),
    ("adjoint_right", (1, 3, 2), (1, 2, 2), {"adjoint_right": True}),
]:
    dtypes = FLOATS if "adjoint" in name else USUAL
    fields = {"transpose_left": False} | fields
    layer(f"matmul_{name}", "BatchMatMul", left, right, span=16, dtypes=dtypes, **fields)

# Pooling and resizing

for function, method, rounding, layout in itertools.product(
    ("max", "average", "l2"), ("ignore_value", "exclude"), ("floor", "ceiling"), LAYOUTS
):
    name = f"{function}_{method}_{rounding}"
    given = {"function": function, "padding_method": method, "rounding": rounding} | PADS
    given |= {"size_x": 3, "size_y": 2, "stride_x": 2, "stride_y": 3}
    dtypes = ("float32", "uint8") if layout == "nhwc" else FLOATS
    x = image(layout, 2, 6, 4)
    layer(f"pool_{name}_{layout}", "Pooling2d", x, layout=layout, dtypes=dtypes, **given)
    layout = layout.replace("h", "dh")
    given |= DEEP | {"size_z": 2, "layout": layout}
    layer(f"pool_{name}_{layout}", "Pooling3d", image(layout, 2, 4, 3, 4), dtypes=FLOATS, **given)
layer("pool_global", "Pooling2d", (1, 3, 4, 2), function="average", size_x=4, size_y=3)
for flag, layout in itertools.product(("", "align_corners", "half_pixel_centers"), LAYOUTS):
    given = {"height": 2, "width": 7, "layout": layout} | ({flag: True} if flag else {})
    x = image(layout, 2, 5, 3)
    for method in "nearest", "bilinear":
        layer(f"{method}_{flag}_{layout}", "Resize", x, method=method, span=4, **given)
    layer(f"ResizeBilinear_{flag}_{layout}", "ResizeBilinear", x, dtypes=FLOATS, **given)

# Normalization and reduction


def batch_normalization(m, layout):
    tensors = {
        key: stored(*m.tensor((3,), *POSITIVE)) for key in ["mean", "variance", "beta", "gamma"]
    }
    x, fields = m.input(image(layout, 3, 2, 2)), {"epsilon": 0.5, "layout": layout}
    return m.graph.add("BatchNormalization", [x], [m.type(12)], descriptor=fields, **tensors)


for layout in LAYOUTS:
    x = image(layout, 4, 3, 3)
    case(f"batch_norm_{layout}", batch_normalization, layout=layout)
    given = {"gamma": 1.5, "beta": 0.25, "epsilon": 0.1, "layout": layout}
    layer(f"instance_norm_{layout}", "InstanceNormalization", x, dtypes=FLOATS, **given)
    for shape in x, (2, 3, 4), (2, 3), (3,):
        layer(f"l2_{len(shape)}_{layout}", "L2Normalization", shape, epsilon=2, layout=layout)
    for each, size in [("across", 3), ("across", 4)] + [("within", 3)] * (layout == "nchw"):
        given = {"neighbourhood": each, "size": size, "alpha": 0.5, "beta": 0.75, "k": 2}
        case(
            f"lrn_{each}_{size}_{layout}",
            alike,
            kind="Normalization",
            shape=x,
            layout=layout,
            **given,
        )
for axis in -1, 0:
    layer(f"softmax_{axis}", "Softmax", (3, 4), beta=0.7, axis=axis, span=2, dtypes=DTYPES)
    layer(f"log_softmax_{axis}", "LogSoftmax", (3, 4), beta=0.7, axis=axis, dtypes=FLOATS)
    for each, type in ("min", INT32), ("max", Type("int64")):
        layer(f"arg_{each}_{axis}", "ArgMinMax", (3, 4), function=each, axis=axis, result=type)
layer("arg_of_vector", "ArgMinMax", (5,), function="max", result=INT32)
for name, axes, keeps in ("some", [0, 2], False), ("kept", [1], True), ("all", [], False):
    given = {"axes": axes, "keep_dims": keeps}
    layer(f"Mean_{name}", "Mean", (2, 3, 2), **given)
    for each in ["sum", "max", "mean", "min", "prod"]:
        layer(f"reduce_{each}_{name}", "Reduce", (2, 3, 2), operation=each, span=12, **given)

# Movement

layer("Reshape", "Reshape", (2, 3, 2), shape=[4, -1])
layer("Permute", "Permute", (1, 2, 3, 4), mapping=[0, 2, 3, 1])
layer("Transpose", "Transpose", (1, 2, 3, 4), perm=[0, 2, 3, 1])
layer("Stack", "Stack", (2, 3), (2, 3), axis=1, count=2, shape=[2, 3])
layer("Tile", "Tile", (2, 3), multiples=[2, 3])
layer("ChannelShuffle", "ChannelShuffle", (1, 6, 2, 1), axis=1, groups=2)
layer("ReverseV2", "ReverseV2", (2, 3, 2), np.int32([0, -1]))
layer("Slice", "Slice", (3, 4), begin=[1, 2], size=[2, 1])
for name, masks in {
    "plain": {},
    "ends": {"begin_mask": 1, "end_mask": 6},
    "shrunk": {"shrink_axis_mask": 1},
    "shrunk_from_start": {"shrink_axis_mask": 1, "begin_mask": 1, "end": [1, 0, 4]},
    "ignored": {"new_axis_mask": 1, "shapes": [(1, 3, 2)]},
}.items():
    given = {"begin": [1, -1, 0], "end": [2, 0, 4], "stride": [1, -1, 2]} | masks
    case(f"strided_{name}", alike, kind="StridedSlice", shape=(3, 4, 5), **given)
given = {"begin": [2], "end": [3], "stride": [1], "shrink_axis_mask": 1}
case("strided_scalar", alike, kind="StridedSlice", shape=(4,), **given)
for mode in "constant", "reflect", "symmetric":
    layer(f"pad_{mode}", "Pad", (2, 3), padding=[1, 0, 2, 1], value=7.5, mode=mode, dtypes=DTYPES)
for axis in 0, -1:
    layer(f"gather_{axis}", "Gather", (3, 4), np.int32([[2, 0], [-1, 1]]), axis=axis)
layer("GatherNd", "GatherNd", (3, 2, 2), np.int32([[2, 0], [1, 1]]))
layer("Shape", "Shape", (2, 3), result=INT32)
case("Rank", lambda m: m.graph.add("Rank", [m.input((2, 3))], [INT32], [()]))
layer("Fill", "Fill", np.int32([2, 3]), value=-1.5, dtypes=("float32", "float16", "int32"))
for layout in LAYOUTS:
    given = {"layout": layout}
    layer(f"to_depth_{layout}", "SpaceToDepth", image(layout, 2, 2, 4), block=2, **given)
    layer(f"from_depth_{layout}", "DepthToSpace", image(layout, 8, 1, 2), block=2, **given)
    lines = [((5,), [2], [1, 0])] * (layout == "nhwc")
    for extents, block, margins in [((3, 4), [2, 3], [0, 1, 2, 0]), *lines]:
        given |= {"block": block, "margins": margins}
        name = f"batch_{len(block)}_{layout}"
        layer(f"to_{name}", "SpaceToBatchNd", image(layout, 2, *extents, batch=2), **given)
        x = image(layout, 2, *[2] * len(block), batch=6)
        layer(f"from_{name}", "BatchToSpaceNd", x, **given)


def reverse_at_run_time(m):
    return m.graph.add(
        "ReverseV2", [m.input((2, 3, 2)), m.graph.input(np.int32([-2, 0]))], [m.type()]
    )


case("reverse_at_run_time", reverse_at_run_time)


def views(origins):
    listed = [{"values": each} for each in origins]
    return {"axis": 1, "count": len(origins), "rank": len(origins[0]), "origins": listed}


for kind in "Concat", "Merger":
    layer(kind, kind, (2, 3), (1, 3), **views([(0, 0), (2, 0)]))
layer("concat_backwards", "Concat", (2, 1), (2, 3), **views([(0, 3), (0, 0)]))
layer("concat_boxes", "Concat", (2, 1), (1, 2), (1, 2), **views([(0, 0), (0, 1), (1, 1)]))
given = {"sizes": [{"values": each} for each in [(2, 1), (1, 3), (1, 3)]]}
given["views"] = views([(0, 0), (0, 1), (1, 1)])
case("Splitter", alike, kind="Splitter", shape=(2, 4), count=3, **given)

# Detection


def detection(m, **fields):
    fields |= {"max_detections": 4, "classes_per_detection": 1, "classes": 2}
    fields |= {"score_threshold": 0.3, "iou_threshold": 0.4}
    fields |= {"scale_y": 10, "scale_x": 8, "scale_h": 5, "scale_w": 4}
    inputs, anchors = [m.input((1, 8, 4)), m.input((1, 8, 3), 0, 1)], m.tensor((8, 4), *POSITIVE)
    return m.graph.add(
        "DetectionPostProcess", inputs, [FLOAT] * 4, descriptor=fields, anchors=stored(*anchors)
    )


case("detection_fast", detection)
case("detection_regular", detection, regular=True, detections_per_class=2)

# LSTMs

GATES = "input", "forget", "cell", "output"


def lstm_tensors(fields, make):
    """For 3 inputs and 4 units. `make` gives an array and its type, from a role and a shape."""
    gates, outputs = GATES[fields["cifg"] :], 2 if fields.get("has_projection") else 4
    shapes = {"input_weights": (4, 3), "recurrent_weights": (4, outputs), "biases": (4,)}
    # Arm NN reads the input gate's peephole even if there are none.
    shapes["peephole_weights"] = (4,)
    shapes |= {"norm_weights": (4,)} if fields.get("has_norms") else {}
    listed = {f"{role}.{gate}": shape for role, shape in shapes.items() for gate in gates}
    del listed["peephole_weights.cell"]
    if fields.get("has_projection"):
        listed |= {"projection_weights": (2, 4), "projection_bias": (2,)}
    return {key: stored(*make(key.split(".")[0], shape)) for key, shape in listed.items()}, outputs


def lstm(m, hybrid=False, **fields):
    def make(role, shape):
        if hybrid and len(shape) == 2:
            return m.codes(shape, "int8", 127), Type("int8", 0.008)
        return m.tensor(shape, -1, 1)

    tensors, outputs = lstm_tensors(fields, make)
    step = {None: (2, 3), False: (2, 5, 3), True: (5, 2, 3)}[fields.get("time_major")]
    inputs = [m.input(shape) for shape in (step, (2, outputs), (2, 4))]
    parts = {"descriptor": fields, "tensors": tensors}
    if len(step) == 2:
        return m.graph.add("Lstm", inputs, [FLOAT] * 4, **parts)
    # CpuRef does not write the states, and demands the sequence's shape of the first.
    shapes = [(*step[:2], outputs), (2, 4), (*step[:2], outputs)]
    return m.graph.add("UnidirectionalSequenceLstm", inputs, [FLOAT] * 3, shapes, **parts)[2]


def q_lstm(m, **fields):
    def make(role, shape):
        if len(shape) == 2:
            return m.codes(shape, "int8", 127), Type(SYMMETRIC_INT8, 0.008)
        if role == "projection_bias":
            return m.codes(shape, "int32", 2000), Type("int32", 0.008 / 128)
        if role == "biases":  # CpuRef drops them, unless there is a normalization.
            return m.codes(shape, "int32", 10**7 * fields.get("has_norms", 0)), INT32
        return m.codes(shape, "int16", 30000), Type("int16", 2**-15)

    tensors, outputs = lstm_tensors(fields, make)
    codes, cell = Type("int8", 1 / 128), Type("int16", 2**-12)
    inputs = [m.graph.input(m.codes((2, size), "int8", 127), codes) for size in (3, outputs)]
    inputs.append(m.graph.input(m.codes((2, 4), "int16", 4000), cell))
    fields |= {f"{gate}_scale": 2e-4 + 1e-4 * index for index, gate in enumerate(GATES)}
    fields["hidden_scale"] = 1 / 128
    return m.graph.add("QLstm", inputs, [codes, cell, codes], descriptor=fields, tensors=tensors)


EVERY_PART = dict.fromkeys(("has_peepholes", "has_projection", "has_norms"), True)
for cifg, (name, parts) in itertools.product(
    (False, True),
    {
        "plain": {},
        "peepholes": {"has_peepholes": True},
        "whole": EVERY_PART | {"cell_clip": 0.9, "projection_clip": 0.6},
    }.items(),
):
    name, given = f"{name}{'_cifg' * cifg}", parts | {"cifg": cifg}
    case(f"lstm_{name}", lstm, FLOATS, activation=4, **given)
    case(f"sequence_{name}", lstm, FLOATS, activation=4, time_major=cifg, **given)
    case(f"q_lstm_{name}", q_lstm, ["int8"], **given)
for each in 1, 3, 6:
    case(f"lstm_activation_{each}", lstm, FLOATS, activation=each, cifg=False)
case("sequence_hybrid", lstm, FLOATS, hybrid=True, activation=4, time_major=False, cifg=False)

SERIALIZED = {
    dtype: [name for name in CASES if name.endswith(f"-{dtype}") and not name.startswith("old_")]
    for dtype in ("float32", "int8")
}
"""The cases that the fixture also has as Arm NN writes them, side by side, a file a type."""
