"""Open sizes and sizes from data. A model is imported once; LiteRT is resized for each call."""

import numpy as np
import pytest

import layerfold as lf
from layerfold.dialect.ops.control import walk
from tests.support.networks import assert_close
from tests.support.tflite import Graph, litert

SAME = 0


class Model(Graph):
    """`calls` has, for each input, its array in each call."""

    def __init__(self, beside=None):
        super().__init__(beside)
        self.random, self.shapes, self.calls = np.random.default_rng(0), {}, []

    def given(self, *arrays, dtype="int32", shape=None):
        self.calls.append(arrays := [np.array(each, dtype) for each in arrays])
        x = self.input(arrays[0].shape, dtype)
        self.shapes |= {f"t{x}": shape} if shape else {}
        return x

    def x(self, *shape, **sizes):
        """Noise, with a call for each of the numbers that are given for the names in `shape`."""
        calls = [dict(zip(sizes, each, strict=True)) for each in zip(*sizes.values(), strict=True)]
        arrays = (self.noise(*(call.get(n, n) for n in shape)) for call in calls or [{}])
        return self.given(*arrays, dtype="float32", shape=shape)

    def noise(self, *shape):
        return self.random.standard_normal(shape, "float32")

    def op(self, name, *inputs, dtype="float32", options=None, rank=1, **fields):
        """A list or a tuple is a constant."""
        inputs = [self.integers(x) if isinstance(x, list | tuple) else x for x in inputs]
        return self.operator(name, inputs, self.tensor([1] * rank, dtype), options, **fields)

    def cut(self, x, begin, size):
        """LiteRT holds a slice to its declared shape, but for the sizes that are open."""
        rank = len(self.graph.tensors[x].shape)
        y = self.op("SLICE", x, begin, size, rank=rank)
        self.graph.tensors[y].shapeSignature = [-1] * rank
        return y

    def whole(self, name, *inputs, **fields):
        return self.op(name, *inputs, dtype="int32", **fields)

    def shape(self, x):
        return self.whole("SHAPE", x, options="Shape", outType=2)

    def size(self, x, axis):
        bounds, fields = ([axis], [axis + 1], [1]), {"options": "StridedSlice", "shrinkAxisMask": 1}
        return self.whole("STRIDED_SLICE", self.shape(x), *bounds, rank=0, **fields)

    def plus(self, x, number, name="ADD"):
        return self.whole(name, x, self.integers(number), options=name.title(), rank=0)

    def pack(self, *items):
        """A string is a number."""
        items = [self.integers(int(x)) if isinstance(x, str) else x for x in items]
        return self.whole("PACK", *items, options="Pack", valuesCount=len(items))


def flattened(m):
    x = m.x("n", "w", 4, n=(2, 1, 3), w=(3, 5, 1))
    rows = m.op("RESHAPE", x, m.pack(m.size(x, 0), "-1", "2"))
    m.op("FULLY_CONNECTED", rows, m.constant(m.noise(3, 2)), -1, options="FullyConnected")


def filled_tiled_and_broadcast(m):
    n = m.size(x := m.x("n", 3, n=(2, 5, 1)), 0)
    ones = m.op("FILL", m.pack(m.plus(n, 2, "MUL"), "3"), m.constant(np.array(1.5, "f")))
    tiled = m.op("TILE", x, m.pack("2", n))
    shape = m.whole("BROADCAST_ARGS", m.shape(x), m.pack(n, "1", "1"))
    m.graph.outputs = [ones, tiled, m.op("BROADCAST_TO", x, shape), m.op("ZEROS_LIKE", x)]


def padded_to_a_multiple(m):
    n = m.size(x := m.x("n", n=(3, 8, 5)), 0)
    short = m.whole("FLOOR_MOD", m.whole("NEG", n, rank=0), m.integers(4), rank=0)
    m.op("RESHAPE", m.op("PAD", x, m.whole("RESHAPE", m.pack("0", short), [1, 2])), [-1, 4])


def image(m):
    return m.x(1, "h", "w", 2, h=(4, 7, 1), w=(6, 3, 2))


def same_padding(m):
    window = {"padding": SAME, "strideH": 2, "strideW": 3}
    weights = m.constant(m.noise(3, 3, 3, 2)), m.constant(m.noise(3))
    y = m.op("CONV_2D", image(m), *weights, options="Conv2D", **window)
    m.op("AVERAGE_POOL_2D", y, options="Pool2D", filterHeight=2, filterWidth=2, **window)


def resized(m):
    x = image(m)
    size = m.pack(m.plus(m.size(x, 1), 2, "MUL"), m.plus(m.size(x, 2), 3))
    kinds = {
        "RESIZE_BILINEAR": "ResizeBilinear",
        "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor",
    }
    m.graph.outputs = [m.op(name, x, size, options=kind) for name, kind in kinds.items()]


def down_and_up(m):
    x, window = image(m), {"padding": SAME, "strideH": 2, "strideW": 2}
    low = m.op("MAX_POOL_2D", x, options="Pool2D", filterHeight=2, filterWidth=2, **window)
    twice = m.pack("1", *(m.plus(m.size(low, axis), 2, "MUL") for axis in (1, 2)), "2")
    weights = m.constant(m.noise(2, 3, 3, 2))
    m.graph.outputs = [
        m.op("TRANSPOSE_CONV", shape, weights, low, options="TransposeConv", **window)
        for shape in (twice, m.shape(x))
    ]


def cut_by_its_size(m):
    n = m.size(x := m.x("n", 4, n=(2, 6, 4)), 0)
    last = m.plus(n, -1)
    strided = {"options": "StridedSlice", "ellipsisMask": 4, "newAxisMask": 1}
    bounds = m.pack("0", last, "0"), m.pack("0", "0", "0")
    parts = [m.tensor([1]) for _ in range(4)]
    m.operator("SPLIT", [m.integers(0), x], parts[:2], "Split", numSplits=2)
    m.operator("SPLIT_V", [x, m.pack(last, "-1"), m.integers(0)], parts[2:], "SplitV", numSplits=2)
    m.graph.outputs = [
        m.cut(x, m.pack("1", "1"), m.pack(last, "-1")),
        m.op("STRIDED_SLICE", x, *bounds, [1, -2, 1], **strided),
        m.op("STRIDED_SLICE", x, *bounds, [1, 1, 1], shrinkAxisMask=2, **strided),
        m.op("STRIDED_SLICE", x, [1, 0], [-1, 3], [1, 2], options="StridedSlice"),
        *parts,
    ]


def counted_by_its_size(m):
    n = m.size(x := m.x("n", 2, n=(3, 1, 6)), 0)
    steps = m.whole("RANGE", m.integers(0), n, m.integers(1))
    values = (m.constant(np.array(each, "f")) for each in (1, 0))
    hot = m.op("ONE_HOT", steps, n, *values, options="OneHot", axis=-1)
    wide = m.op("PAD", x, [[2, 1], [0, 0]])
    m.graph.outputs = [hot, m.op("DYNAMIC_UPDATE_SLICE", wide, x, m.given([1, 0], [9, 0], [0, 0]))]


def where(m):
    masks = [[0, 1, 1], [1, 0, 0]], [[0, 0]], [[1], [1], [1]]
    places = m.op("WHERE", m.given(*masks, dtype="bool", shape=("n", "w")), dtype="int64")
    picked = m.op("GATHER_ND", m.x(3, 3), places)
    m.graph.outputs = [places, picked, m.op("WHERE", m.op("RELU", m.x(5)), dtype="int64")]


def ranges(m):
    ends = (1, 4, 9), (7, 4, 2), (2, 1, -3)
    m.graph.outputs = [
        m.op("RANGE", *(m.given(*each, dtype=dtype) for each in ends), dtype=dtype)
        for dtype in ("int32", "float32")
    ]


def box_from_data(m):
    x, begin = m.x(5, 4), m.given([1, 2], [5, 0], [0, 1])
    size = m.given([2, -1], [0, 4], [-1, 1])
    m.graph.outputs = [
        m.cut(x, *bounds) for bounds in ((begin, size), (begin, [-1, 2]), ([0, 0], size))
    ]


def subscript_from_data(m):
    x, bounds = m.x(5, 4), (m.given([1, -1], [3, 2], [-9, 1]), m.given([4, 0], [2, -9], [9, -4]))
    m.graph.outputs = [
        m.op("STRIDED_SLICE", x, *bounds, strides, options="StridedSlice", **masks)
        for strides, masks in (([2, -1], {}), ([1, 1], {"shrinkAxisMask": 2, "endMask": 1}))
    ]


def ends_as_offsets(m):
    x, fields = m.x(6), {"options": "StridedSlice", "offset": True}
    m.graph.outputs = [
        m.op("STRIDED_SLICE", x, begin, [2], [1], **fields) for begin in (m.given([1], [4]), [-3])
    ]


def shapes_from_data(m):
    x, shape = m.x(6), m.given([2, 6], [0, 6], [1, 6])
    best = [m.tensor([1]), m.tensor([1], "int32")]
    m.operator("TOPK_V2", [x, m.given(2, 0, 6)], best)
    m.graph.outputs = [
        *best,
        m.op("BROADCAST_TO", x, shape),
        m.op("FILL", shape, m.constant(np.array(2, "f"))),
        m.op("RESHAPE", x, m.given([2, 3], [-1, 2], [6, -1])),
        m.whole("BROADCAST_ARGS", shape, m.given([3, 1, 1])),
    ]


def suppression(m, name="NON_MAX_SUPPRESSION_V4", overlap=0.5):
    """The second box overlaps the first by just 0.5, and the last has its corners swapped."""
    boxes = [[0, 0, 2, 2], [0, 0, 2, 1], [0, 1.5, 2, 4], [5, 5, 6, 6], [9, 9, 7, 7]]
    scores = [0.9, 0.8, 0.7, 0.25, 0.95]
    inputs = [
        m.given(boxes, boxes[:2], boxes, dtype="float32", shape=("n", 4)),
        m.given(scores, scores[:2], scores, dtype="float32", shape=("n",)),
        m.given(7, 2, 2),
        m.constant(np.array(overlap, "f")),
        m.given(0.25, 1, 0, dtype="float32"),
    ]
    outputs = [m.tensor([1], "int32"), m.tensor([], "int32")]
    if name.endswith("V5"):
        inputs.append(m.constant(np.array(0, "f")))
        outputs.insert(1, m.tensor([1]))
    m.operator(name, inputs, outputs)


def suppression_with_scores(m):
    suppression(m, "NON_MAX_SUPPRESSION_V5")


def suppression_of_all_but_one(m):
    suppression(m, overlap=0)


def keras_loop(m, read="GATHER", gap=1):
    """h = tanh(h + x[i]), and y[i] = h as a concatenation of slices."""
    x = m.x("steps", 1, 3, steps=(4, 1, 7))
    kinds = ([], "int32"), ([], "int32"), ([1, 3],), ([1, 1, 3],), ([1, 1, 3],)
    test, body = Model(m), Model(m)
    test.op("LESS", *[test.input(*kind) for kind in kinds][:2], dtype="bool", rank=0)
    i, count, h, given, y = (body.input(*kind) for kind in kinds)
    following = body.plus(i, 1)
    if read == "GATHER":
        item = body.op(read, given, i, options="Gather")
    else:
        bounds = body.pack(i, "0", "0"), body.pack(following, "0", "0"), [1, 1, 1]
        masks = {"beginMask": 6, "endMask": 6, "shrinkAxisMask": 1}
        item = body.op(read, given, *bounds, options="StridedSlice", **masks)
    h = body.op("TANH", body.op("ADD", h, item, options="Add"))
    row = body.op("EXPAND_DIMS", h, [0], rank=3)
    head = body.cut(y, [0, 0, 0], body.pack(i, "-1", "-1"))
    tail = body.cut(y, body.pack(body.plus(i, gap), "0", "0"), [-1, -1, -1])
    y = body.op("CONCATENATION", head, row, tail, options="Concatenation", rank=3)
    if gap == 0:
        y = body.cut(y, [0, 0, 0], body.pack(count, "-1", "-1"))
    body.graph.outputs = [following, count, h, given, y]
    inputs = [m.integers(0), m.size(x, 0), m.constant(m.noise(1, 3)), x, m.op("NEG", x)]
    results = [m.tensor(*kind) for kind in kinds]
    indices = {"condSubgraphIndex": test.index, "bodySubgraphIndex": body.index}
    m.operator("WHILE", inputs, results, "While", **indices)
    m.graph.outputs = [results[2], results[4]]


def keras_loop_with_subscripts(m):
    keras_loop(m, "STRIDED_SLICE")


def loop_that_inserts_a_row(m):
    keras_loop(m, gap=0)


MODELS = [
    flattened,
    filled_tiled_and_broadcast,
    padded_to_a_multiple,
    same_padding,
    resized,
    down_and_up,
    cut_by_its_size,
    counted_by_its_size,
    where,
    ranges,
    box_from_data,
    subscript_from_data,
    ends_as_offsets,
    shapes_from_data,
    suppression,
    suppression_with_scores,
    suppression_of_all_but_one,
    keras_loop,
    keras_loop_with_subscripts,
    loop_that_inserts_a_row,
]


def resized_call(path, inputs):
    peer = litert(path)
    places = [each["index"] for each in peer.get_input_details()]
    for index, array in zip(places, inputs, strict=True):
        peer.resize_tensor_input(index, array.shape)
    peer.allocate_tensors()
    for index, array in zip(places, inputs, strict=True):
        peer.set_tensor(index, array)
    peer.invoke()
    # LiteRT does not hand out an empty tensor.
    return [
        peer.get_tensor(y["index"]) if y["shape"].all() else np.empty(y["shape"], y["dtype"])
        for y in peer.get_output_details()
    ]


def loaded(build, tmp_path):
    build(model := Model())
    return model, lf.load(model.save(tmp_path / "model.tflite"), model.shapes)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.conformance)])
@pytest.mark.parametrize("build", MODELS)
def test_one_import_serves_every_size(build, compiled, tmp_path):
    model, network = loaded(build, tmp_path)
    network.verify()
    session = lf.Session(lf.compile(network)) if compiled else None
    for turn in range(max(map(len, model.calls))):
        inputs = [arrays[turn % len(arrays)] for arrays in model.calls]
        ours = session.run(inputs) if session else lf.evaluate(network, inputs)
        for pair in zip(ours, resized_call(tmp_path / "model.tflite", inputs), strict=True):
            assert_close(*pair)


@pytest.mark.parametrize("build", [flattened, resized, cut_by_its_size, down_and_up, keras_loop])
def test_arithmetic_on_shapes_needs_no_size_from_data(build, tmp_path):
    assert "define_size" not in {op.mnemonic for op in walk(loaded(build, tmp_path)[1])}


@pytest.mark.parametrize("build", [keras_loop, keras_loop_with_subscripts])
def test_a_loop_writes_its_row_with_one_scatter(build, tmp_path):
    layers = [op.mnemonic for op in walk(loaded(build, tmp_path)[1])]
    assert layers.count("scatter_nd") == 1
    assert not {"concat", "define_size"} & set(layers)


def test_a_box_from_data_that_does_not_fit_is_an_error(tmp_path):
    model, network = loaded(box_from_data, tmp_path)
    with pytest.raises(lf.LayerfoldError):
        lf.evaluate(network, [model.noise(5, 4), np.int32([4, 0]), np.int32([2, 1])])


def test_squeezing_needs_its_axes_if_a_size_is_open(tmp_path):
    with pytest.raises(lf.UnsupportedError, match="SQUEEZE without axes"):
        loaded(lambda m: m.op("SQUEEZE", m.x("n", 1, n=[2]), options="Squeeze"), tmp_path)
