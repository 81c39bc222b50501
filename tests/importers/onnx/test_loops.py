import numpy as np
import pytest
from onnx import TensorProto, helper

import layerfold as lf
from tests.support.onnx import Graph, check_at, imported, opened

FLOAT, INT, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def body(g, inputs, build):
    """What `build` adds to `g`, as a subgraph. `inputs` has the type and the shape of each."""
    first = len(g.nodes)
    outputs = [g.Identity(y) for y in build(*inputs)]
    nodes, g.nodes[first:] = g.nodes[first:], []
    # The outer graph names its tensors by counting its nodes.
    for _ in nodes:
        g.Constant(value_int=0)
    for node in g.nodes[first:]:
        node.output[0] += "_unused"
    declared = [helper.make_tensor_value_info(name, *type) for name, type in inputs.items()]
    results = list(map(helper.make_empty_tensor_value_info, outputs))
    return helper.make_graph(nodes, "body", declared, results)


def growing(g, x, trips, stops):
    """Adds `x` up, until the sum is large if it `stops`."""

    def turn(i, holds, total):
        total = g.Add(total, x)
        small = g.Less(g.ReduceMax(total, keepdims=0), 6.0)
        return small if stops else holds, total, g.Mul(total, g.Cast(i, to=FLOAT)), i

    inputs = {"i": (INT, ()), "holds": (BOOL, ()), "total": (FLOAT, None)}
    return g.Loop(trips, np.array(True), x, body=body(g, inputs, turn), outputs=3)


@pytest.mark.parametrize("stops", [False, True])
@pytest.mark.parametrize("trips", ["known", "open", "data"])
def test_a_loop_with_scan_outputs(trips, stops):
    g = Graph()
    x, count = g.input(3), g.input(data=np.int64(2))
    given = {"known": lambda: np.int64(5), "open": lambda: g.Size(x), "data": lambda: count}
    model = opened(g.model(growing(g, x, given[trips](), stops)), x0=("n",))
    cases = [([0.5], 1), ([0.1, 2.5, 1, 1], 9), ([0.25, 0.5], 4)]
    check_at(model, [{"x0": np.float32(x), "x1": np.array(count)} for x, count in cases])


@pytest.mark.parametrize("trips", ["", np.int64(2**63 - 1)])
def test_a_loop_that_only_its_condition_ends(trips):
    g = Graph()
    model = g.model(growing(g, g.input(2), trips, stops=True))
    check_at(model, [{"x0": np.float32([step, 0])} for step in (7, 0.3)])


def test_a_loop_of_no_turns_gives_empty_outputs():
    g = Graph()
    network = imported(g.model(growing(g, g.input(3), g.input(data=np.int64(0)), stops=False)))
    session = lf.Session(lf.compile(network))
    for count in 0, -2:
        feed = g.feed | {"x1": np.array(count)}
        for total, rows, times in session.run(feed), lf.evaluate(network, feed):
            assert (total.tolist(), rows.shape, times.shape) == (feed["x0"].tolist(), (0, 3), (0,))


def test_a_loop_that_nothing_stops_early_has_fixed_shapes():
    g = Graph()
    assert (
        not imported(g.model(growing(g, g.input(3), np.int64(5), stops=False)))
        .sinks[1]
        .type.is_open
    )


def test_a_carried_value_cannot_grow():
    g = Graph()
    inputs = {"i": (INT, ()), "holds": (BOOL, ()), "row": (FLOAT, None)}
    graph = body(g, inputs, lambda i, holds, row: [holds, g.Concat(row, row, axis=0)])
    with pytest.raises(lf.UnsupportedError, match="shape changes from turn to turn"):
        imported(g.model(g.Loop(np.int64(3), "", g.input(2), body=graph)))


def test_a_scan_along_any_axis_in_either_direction():
    g = Graph()

    def turn(h, a, b):
        h = g.Tanh(g.Add(g.MatMul(h, g.noise(3, 3) / 2), g.Mul(a, b)))
        return h, h, g.Neg(a)

    state, a, b = g.input(3), g.input(4, 3), g.input(3, 4)
    outputs = g.Scan(
        *(state, a, b),
        body=body(g, dict.fromkeys("hab", (FLOAT, (3,))), turn),
        num_scan_inputs=2,
        scan_input_axes=[0, -1],
        scan_input_directions=[1, 0],
        scan_output_axes=[1, 0],
        scan_output_directions=[0, 1],
        outputs=3,
    )
    model = opened(g.model(outputs), x1=("steps",), x2=(3, "steps"))
    check_at(model, [g.feed | {"x1": g.noise(n, 3), "x2": g.noise(3, n)} for n in (1, 7)])
