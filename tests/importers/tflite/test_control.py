"""Graphs that call others, variables and signatures, against LiteRT."""

import numpy as np
import pytest

import layerfold as lf
from tests.support.tflite import Graph, litert

X = np.float32([1, -2, 3])


def binary(graph, name, left, right, dtype="float32"):
    options = name.title() if name in ("ADD", "MUL") else None
    return graph.operator(name, [left, right], graph.tensor([], dtype), options)


def handle(graph, name="total"):
    return graph.operator(
        "VAR_HANDLE", [], graph.tensor([], "resource"), "VarHandle", sharedName=name
    )


def add_to(graph, variable, x):
    before = graph.operator("READ_VARIABLE", [variable], graph.tensor([3]))
    after = graph.operator("ADD", [before, x], graph.tensor([3]), "Add")
    graph.operator("ASSIGN_VARIABLE", [variable, after], [])
    graph.graph.outputs = [before]


def with_a_variable():
    main = Graph()
    start = Graph(main)
    start.operator("ASSIGN_VARIABLE", [handle(start), start.constant(X * 10)], [])
    main.operator("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start.index)
    return main


def branch(main, condition, inputs, then, otherwise):
    indices = {"thenSubgraphIndex": then.index, "elseSubgraphIndex": otherwise.index}
    return main.operator("IF", [condition, *inputs], main.tensor([3]), "If", **indices)


def test_if(agrees):
    main = Graph()
    then, otherwise = Graph(main), Graph(main)
    for graph, name in (then, "ADD"), (otherwise, "MUL"):
        binary(graph, name, graph.input([3]), graph.input([3]))
    branch(main, main.input([1], "bool"), [main.input([3]), main.constant(X)], then, otherwise)
    agrees(main, [np.bool_([1]), X * 5], [np.bool_([0]), X * 7])


def test_a_variable_starts_as_call_once_leaves_it(agrees):
    main = with_a_variable()
    add_to(main, handle(main), main.input([3]))
    assert list(agrees(main, [X], [X * 2], [X]).states) == ["total"]


def test_a_variable_that_only_one_branch_assigns(agrees):
    main = with_a_variable()
    then, otherwise = Graph(main), Graph(main)
    add_to(then, handle(then), then.input([3]))
    otherwise.operator("NEG", [otherwise.input([3])], otherwise.tensor([3]))
    y = branch(main, main.input([1], "bool"), [main.input([3])], then, otherwise)
    main.graph.outputs = [y, main.operator("READ_VARIABLE", [handle(main)], main.tensor([3]))]
    agrees(main, *([np.bool_([flag]), X] for flag in (1, 0, 1, 1)))


def test_while_over_a_sequence_as_keras_writes_it(agrees):
    """h = tanh(h @ weights + x[i]) and y[i] = h, for as many steps as the caller says."""
    kinds = ([], "int32"), ([], "int32"), ([1, 3],), ([5, 3],), ([5, 3],), ([3, 3],)
    main = Graph()
    test, body = Graph(main), Graph(main)
    i, count, *_ = (test.input(*kind) for kind in kinds)
    binary(test, "LESS", i, count, "bool")
    i, count, h, x, y, weights = (body.input(*kind) for kind in kinds)
    h = body.operator("FULLY_CONNECTED", [h, weights, -1], body.tensor([1, 3]), "FullyConnected")
    h = binary(body, "ADD", h, body.operator("GATHER", [x, i], body.tensor([3]), "Gather"))
    h = body.operator("TANH", [h], body.tensor([1, 3]))
    place = body.tensor([2], "int32")
    body.operator("PACK", [i, body.integers(0)], place, "Pack", valuesCount=2)
    y = body.operator("DYNAMIC_UPDATE_SLICE", [y, h, place], body.tensor([5, 3]))
    following = binary(body, "ADD", i, body.integers(1), "int32")
    body.graph.outputs = [following, count, h, x, y, weights]
    random = np.random.default_rng(0)
    h, y, weights = (main.constant(random.random(s, "f")) for s in ((1, 3), (5, 3), (3, 3)))
    inputs = [main.integers(0), main.input([], "int32"), h, main.input([5, 3]), y, weights]
    results = [main.tensor(*kind) for kind in kinds]
    indices = {"condSubgraphIndex": test.index, "bodySubgraphIndex": body.index}
    main.operator("WHILE", inputs, results, "While", **indices)
    main.graph.outputs = [results[0], results[2], results[4]]
    agrees(main, *([np.array(n, "int32"), random.random((5, 3), "f") - 1] for n in (5, 0, 2)))


def test_a_composite_is_its_decomposition(agrees):
    main = Graph()
    inner = Graph(main)
    binary(inner, "MUL", inner.input([3]), inner.constant(X))
    fields = {"name": "scale", "decompositionSubgraphIndex": inner.index, "compositeAttributes": []}
    x, y = main.input([3]), main.tensor([3])
    main.operator("STABLEHLO_COMPOSITE", [x], y, "StableHLOComposite", **fields)
    agrees(main, [X])


def test_a_graph_that_calls_itself(tmp_path):
    main = Graph()
    inner = Graph(main)
    for graph in main, inner:
        inputs = [graph.input([1], "bool"), graph.input([3])]
        branch(graph, inputs[0], inputs, inner, inner)
    with pytest.raises(lf.NetworkError, match="call themselves"):
        lf.load(main.save(tmp_path / "model.tflite"))


def test_each_signature_has_its_own_names_and_graph(tmp_path):
    main = Graph()
    for graph, key, name in (main, "add", "ADD"), (Graph(main), "subtract", "SUB"):
        a, b = graph.input([3]), graph.input([3])
        graph.sign(key, {"b": b, "a": a}, {key: binary(graph, name, a, b)})
    peer = litert(path := main.save(tmp_path / "model.tflite"))
    for key in "add", "subtract":
        network, inputs = lf.load(path, signature=key), {"a": X, "b": X * 3}
        ours = dict(zip(network.outputs, lf.evaluate(network, inputs), strict=True))
        np.testing.assert_equal(ours, peer.get_signature_runner(key)(**inputs))
    assert list(lf.load(path).inputs) == ["t0", "t1"]
    with pytest.raises(lf.InputError, match='did you mean "subtract"'):
        lf.load(path, signature="subtrac")
