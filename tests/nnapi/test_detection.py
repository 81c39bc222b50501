"""Detectors, whose number of boxes comes from their data, and the other operations on indices."""

import numpy as np
import pytest

from layerfold import nnapi
from layerfold.nnapi import DriverError, Status
from tests.support.machine import needs_vulkan
from tests.support.networks import assert_close
from tests.support.nnapi import TOKEN

REAL, WHOLE = "TENSOR_FLOAT32", "TENSOR_INT32"


class Graph:
    """`graph.ADD(x, y, 0, gives=...)` adds an operation. An operand is a list of its index."""

    def __init__(self):
        self.model, self.inputs = nnapi.Model(), []

    def input(self, *dimensions, type=REAL, **fields):
        self.inputs.append(self.model.add_operand(type, dimensions, **fields))
        return self.inputs[-1:]

    def _index(self, given):
        if isinstance(given, list):
            return given[0]
        if isinstance(given, np.ndarray):
            type = REAL if given.dtype.kind == "f" else WHOLE
            return self.model.add_operand(type, given.shape, value=given)
        type = (
            "BOOL" if isinstance(given, bool) else "INT32" if isinstance(given, int) else "FLOAT32"
        )
        return self.model.add_operand(type, value=given)

    def __getattr__(self, name):
        def add(*inputs, gives=((REAL,),)):
            outputs = [self.model.add_operand(*each) for each in gives]
            self.model.add_operation(name, list(map(self._index, inputs)), outputs)
            return [[each] for each in outputs]

        return add

    def prepared(self, outputs, backend="reference", **options):
        self.model.identify_inputs_and_outputs(self.inputs, [y for (y,) in outputs])
        return nnapi.Driver([backend]).prepare_model(self.model, **options)


def two_stages(height, width):
    """As Faster R-CNN: proposals, their features, a score and a move a class, and suppression."""
    g, random = Graph(), np.random.default_rng(0)
    scores, deltas, features = (g.input(2, height, width, depth) for depth in (2, 8, 5))
    images, anchors = g.input(2, 2), np.float32([[-4, -2, 4, 2], [-3, -5, 3, 5]])
    fields = 4.0, 4.0, 30, 12, 0.5, 2.0, False
    _, boxes, indices = g.GENERATE_PROPOSALS(
        scores, deltas, anchors, images, *fields, gives=[(REAL,), (REAL,), (WHOLE,)]
    )
    (cells,) = g.ROI_ALIGN(features, boxes, indices, 2, 2, 4.0, 4.0, 0, 0, False)
    weights = (random.standard_normal((units, 20), np.float32) / 9 for units in (3, 12))
    (logits,), (moves,) = (g.FULLY_CONNECTED(cells, w, w[:, 0].copy(), 0) for w in weights)
    (moved,) = g.AXIS_ALIGNED_BBOX_TRANSFORM(boxes, moves, indices, images)
    fields = 0.3, 9, 2, 0.5, 0.5, 0.2
    found = g.BOX_WITH_NMS_LIMIT(
        *g.SOFTMAX(logits, 1.0), moved, indices, *fields, gives=[(REAL,)] * 2 + [(WHOLE,)] * 2
    )
    (maps,) = g.ROI_POOLING(features, found[1], found[3], 4, 4, 4.0, 4.0, False)
    return g, [*found, *g.HEATMAP_MAX_KEYPOINT(maps, found[1], False, gives=[(REAL,)] * 2)]


@pytest.mark.parametrize("size", [(6, 7), pytest.param((0, 0), marks=pytest.mark.conformance)])
def test_one_compilation_serves_any_number_of_boxes(size, tmp_path):
    (g, outputs), random, counts = two_stages(*size), np.random.default_rng(1), []
    reference = g.prepared(outputs)
    g.prepared(outputs, "host", cache=tmp_path, token=TOKEN)
    compiled = nnapi.Driver(dump=tmp_path / "dump").prepare_model_from_cache(tmp_path, TOKEN)
    for images in [[24, 28], [20, 9]], [[1, 1], [1, 1]], [[1, 1], [5, 5]]:
        inputs = [random.standard_normal((2, 6, 7, depth), np.float32) for depth in (2, 8, 5)]
        inputs = [inputs[0], inputs[1] / 4, inputs[2], np.float32(images)]
        for ours, theirs in zip(compiled.execute(inputs), reference.execute(inputs), strict=True):
            assert_close(ours, theirs)
        counts.append(len(theirs))
    assert counts[0] > counts[2] > counts[1] == 0
    assert len(list(tmp_path.glob("dump/*/*.mlirbc"))) == 1


@pytest.mark.parametrize(
    ("before", "after", "overlap", "kept"),
    [
        (-1, -1, 0.5, [3, 1]),
        (-1, -1, 0.51, [3, 2, 1]),
        (-1, -1, 0.0, [3]),
        (2, -1, 0.5, [3]),
        (0, 2, 1.5, [3, 2]),
        (0, 0, 0.5, []),
    ],
)
def test_the_limits_of_proposals(before, after, overlap, kept):
    """The best two overlap by a half."""
    g, anchors = Graph(), np.float32([[0, 0, 4, 4], [0, 0, 4, 2], [5, 5, 8, 8]])
    tensors = g.input(1, 1, 1, 3), np.zeros((1, 1, 1, 12), "f"), anchors, np.float32([[9, 9]])
    fields = 1.0, 1.0, before, after, overlap, 1.0, False
    outputs = g.GENERATE_PROPOSALS(*tensors, *fields, gives=[(REAL,), (REAL,), (WHOLE,)])
    assert g.prepared(outputs).execute([np.float32([[[[3, 2, 1]]]])])[0].tolist() == kept


@pytest.mark.parametrize("backend", ["reference", "host"])
def test_a_declared_number_of_boxes_is_checked(backend):
    g, boxes = Graph(), np.float32([[0, 0, 1, 1] * 2, [2, 2, 3, 3] * 2])
    given = g.input(2, 2), boxes, np.int32([0, 0]), 0.5, -1, 0, 0.5, 1.0, 0.1
    outputs = g.BOX_WITH_NMS_LIMIT(*given, gives=[(REAL, [1]), (REAL,), (WHOLE,), (WHOLE,)])
    prepared = g.prepared(outputs, backend)
    assert prepared.execute([np.float32([[1, 0], [0, 1]])])[1].tolist() == [[2, 2, 3, 3]]
    with pytest.raises(DriverError, match="BOX_WITH_NMS_LIMIT_0") as caught:
        prepared.execute([np.ones((2, 2), np.float32)])
    assert caught.value.status == Status.INVALID_ARGUMENT


@pytest.mark.parametrize("backend", ["reference", "host", "vulkan"])
def test_boxes_are_checked_in_each_execution(backend):
    if backend == "vulkan":
        needs_vulkan()
    g, image = Graph(), np.arange(6, dtype=np.float32).reshape(1, 2, 3, 1)
    given = image, g.input(1, 4), g.input(1, type=WHOLE), 1, 1, 2.0, 1.0, 0, 0, False
    prepared = g.prepared(g.ROI_ALIGN(*given), backend)
    assert prepared.execute([np.float32([[3, 4, 3, 4]]), np.int32([0])])[0].item() == 5
    for box, index, message in (
        ([2, 0, 1, 1], 0, "ends before it starts"),
        ([0, 0, 3.5, 1], 0, "outside its image"),
        ([0, -1, 1, 1], 0, "outside its image"),
        ([0, 0, 1, 1], 1, "out of range"),
    ):
        with pytest.raises(DriverError, match=message):
            prepared.execute([np.float32([box]), np.int32([index])])


def test_boxes_of_16_bits_use_them_all():
    g, eighths = Graph(), {"type": "TENSOR_QUANT16_ASYMM", "scale": 0.125}
    boxes, deltas = g.input(1, 4, **eighths), g.input(1, 4, type="TENSOR_QUANT8_ASYMM", scale=0.5)
    given = boxes, deltas, np.int32([0]), g.input(1, 2, **eighths)
    outputs = g.AXIS_ALIGNED_BBOX_TRANSFORM(*given, gives=[(eighths["type"], [], 0.125)])
    inputs = [[[30000, 8, 40000, 65535]], [[2, 0, 0, 0]], [[65535, 45000]]]
    inputs = list(map(np.array, inputs, ["uint16", "uint8", "uint16"]))
    assert g.prepared(outputs, "host").execute(inputs)[0].tolist() == [[40000, 8, 45000, 65535]]


@pytest.mark.parametrize("count", [1, 2, 7, 8, 100])
def test_a_hashtable_finds_each_key_and_no_other(count):
    g, keys = Graph(), np.arange(count, dtype=np.int32) * 2
    given = g.input(0, type=WHOLE), keys, np.float32(keys + 1)
    outputs = g.HASHTABLE_LOOKUP(*given, gives=[(REAL,), ("TENSOR_QUANT8_ASYMM", [], 1.0)])
    wanted = np.int32([-(2**31), *range(-2, 2 * count + 2), 2**31 - 1])
    rows, hits = g.prepared(outputs).execute([wanted])
    assert hits.tolist() == np.isin(wanted, keys).tolist()
    assert rows.tolist() == ((wanted + 1) * hits).tolist()


def test_samples_follow_their_chances_and_their_seeds():
    g, chances = Graph(), np.float32([[0.1, 0.2, 0.7], [0.5, 1e-30, 0.5]])
    given = g.input(2, 3), 4000, g.input(2, type=WHOLE)
    prepared = g.prepared(g.RANDOM_MULTINOMIAL(*given, gives=[(WHOLE,)]), "host")
    first, again, other, *unseeded = (
        prepared.execute([np.log(chances), np.int32(seeds)])[0].tolist()
        for seeds in ([1, 2], [1, 2], [0, 2], [0, 0], [0, 0])
    )
    assert first == again != other
    assert unseeded[0] != unseeded[1]
    shares = [np.bincount(row, minlength=3) / 4000 for row in first]
    np.testing.assert_allclose(shares, chances, atol=0.025)
