"""What the schema has that changes a result is followed, or refused by name."""

import inspect

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import layerfold as lf
from layerfold.importers.tflite.flatbuffer import enumeration
from tests.support.tflite import Graph


def dense(name="FULLY_CONNECTED", options=None, **fields):
    """The graph, and the table of its weights, which have these `fields`."""
    graph = Graph()
    weights = graph.constant(np.int8([[1, 2], [3, 4]]), 0.5, **fields)
    inputs = {
        "DEQUANTIZE": lambda: [weights],
        "EMBEDDING_LOOKUP": lambda: [graph.input([1], "int32"), weights],
    }.get(name, lambda: [graph.input([1, 2]), weights])()
    kind = "FullyConnected" if name == "FULLY_CONNECTED" else None
    graph.operator(name, inputs, graph.tensor([1, 2]), kind, **options or {})
    return graph, graph.graph.tensors[weights]


@pytest.fixture
def missing(tmp_path):
    def load(graph):
        with pytest.raises(lf.UnsupportedError) as caught:
            lf.load(graph.save(tmp_path / "model.tflite"))
        return "; ".join(caught.value.missing)

    return load


DETAILS = {
    "custom": "CustomQuantization",
    "multi-axis": "MultiAxisQuantization",
}


@pytest.mark.parametrize(
    "name", ["BATCH_MATMUL", "DEQUANTIZE", "EMBEDDING_LOOKUP", "FULLY_CONNECTED"]
)
@pytest.mark.parametrize("scale", [None, [0.5]])
@pytest.mark.parametrize("kind", DETAILS)
def test_quantization_details(kind, scale, name, missing):
    graph, weights = dense(name)
    weights.quantization.scale = scale
    weights.quantization.detailsType = getattr(schema.QuantizationDetails, DETAILS[kind])
    weights.quantization.details = getattr(schema, f"{DETAILS[kind]}T")()
    assert missing(graph) == f"{name} with {kind} quantization"


@pytest.mark.parametrize("type", ["INT2", "UINT4", "FLOAT8_E4M3FN", "FLOAT8_E5M2"])
def test_the_later_types(type, missing):
    graph, _ = dense(type=getattr(schema.TensorType, type))
    assert missing(graph) == f"FULLY_CONNECTED with {type.lower()} tensors"


@pytest.mark.parametrize("fields", [{}, {"buffer": 0}])
def test_an_external_buffer(fields, missing):
    graph, weights = dense(externalBuffer=1)
    vars(weights).update(fields)
    assert missing(graph) == "FULLY_CONNECTED with weights in an external buffer"


def test_an_external_buffer_that_is_an_attribute_or_an_output(missing):
    graph = Graph()
    order = graph.constant(np.int32([0, 1]), externalBuffer=1)
    graph.operator("TRANSPOSE", [graph.input([2, 2]), order], graph.tensor([]))
    assert missing(graph) == "TRANSPOSE with weights in an external buffer"
    graph.graph.operators, graph.graph.outputs = [], [order]
    assert missing(graph) == "a model with weights in an external buffer"


@pytest.mark.parametrize(
    ("options", "what"),
    [
        ({"quantSpec": [1, 2]}, "a quant_spec"),
        ({"quantizedBiasType": schema.TensorType.INT16}, "a quantized_bias_type of int16"),
        ({"fusedActivationFunction": 9}, "an unknown ActivationFunctionType (9)"),
    ],
)
def test_options(options, what, missing):
    assert missing(dense(options=options)[0]) == f"FULLY_CONNECTED with {what}"


@pytest.mark.parametrize(
    ("name", "type"),
    [("EMBEDDING_LOOKUP", "INT8"), ("EMBEDDING_LOOKUP", "UINT8"), ("FULLY_CONNECTED", "UINT8")],
)
def test_a_zero_point_is_not_dropped(name, type, missing):
    graph, weights = dense(name, type=getattr(schema.TensorType, type))
    weights.quantization.zeroPoint = [1]
    assert missing(graph).startswith(f"{name} with a zero point")


def test_a_wide_table_is_not_cut_to_bytes(missing):
    graph, _ = dense("EMBEDDING_LOOKUP", type=schema.TensorType.INT16, shape=[1, 2])
    assert missing(graph) == "EMBEDDING_LOOKUP with a table of int16"


def test_what_means_nothing_or_is_never_read_is_no_obstacle(tmp_path):
    graph, _ = dense(options={"quantSpec": [], "asymmetricQuantizeInputs": True})
    graph.tensor([2], externalBuffer=1)
    network = lf.load(graph.save(tmp_path / "model.tflite"))
    assert lf.evaluate(network, [np.float32([[2, 4]])])[0].tolist() == [[5, 11]]


def test_an_unknown_padding_is_not_taken_for_valid(missing):
    graph, window = Graph(), {"strideH": 1, "strideW": 1, "filterHeight": 1, "filterWidth": 1}
    x = graph.input([1, 2, 2, 1])
    graph.operator("MAX_POOL_2D", [x], graph.tensor([]), "Pool2D", padding=2, **window)
    assert missing(graph) == "MAX_POOL_2D with an unknown Padding (2)"


@pytest.mark.parametrize(
    ("change", "what"),
    [({"padding": "EXPLICIT"}, "EXPLICIT padding"), ({"ksize": [1, 1, 1, 1, 2]}, "channels")],
)
def test_a_pool_in_three_dimensions_ignores_no_option(change, what, missing):
    graph, options = Graph(), {"ksize": [1] * 5, "strides": [1] * 5, "padding": "SAME"}
    graph.operator("MaxPool3D", [graph.input([2] * 5)], graph.tensor([]), options | change)
    assert missing(graph).endswith(what)


@pytest.mark.parametrize(
    "table", ["Buffer", "FullyConnectedOptions", "Operator", "QuantizationParameters", "Tensor"]
)
def test_a_field_of_a_later_schema(table, missing, monkeypatch):
    def end(builder):
        builder.PrependInt32Slot(20, 1, 0)
        return builder.EndObject()

    monkeypatch.setattr(schema, f"{table}Start", lambda builder: builder.StartObject(21))
    monkeypatch.setattr(schema, f"{table}End", end)
    assert f"with an unknown field 20 in its {table}" in missing(dense()[0])


def test_other_things_of_a_later_schema(missing):
    graph, _ = dense()
    graph.graph.operators[0].builtinOptions2Type = 200
    assert "options of an unknown kind" in missing(graph)
    graph.model.version = 4
    assert missing(graph) == "schema version 4"
    levels = [schema.DimensionMetadataT(0, 2), schema.DimensionMetadataT(2, 2)]
    graph, _ = dense(sparsity=schema.SparsityParametersT([0, 1], None, levels))
    assert missing(graph) == "FULLY_CONNECTED with an unknown sparse format (2)"


def test_a_variable_tensor_does_not_lose_its_data(missing):
    graph = Graph()
    graph.operator("RELU", [graph.constant(np.float32([1]), isVariable=True)], graph.tensor([]))
    assert "with initial data in a variable tensor" in missing(graph)


def test_custom_options_after_the_flatbuffer(tmp_path):
    graph, place = Graph(), 4096
    packed = flexbuffers.Dumps({"ksize": [1, 2, 2, 2, 1], "strides": [1] * 5, "padding": "VALID"})
    graph.operator("MaxPool3D", [graph.input([1, 2, 2, 2, 1])], graph.tensor([]))
    (operator,) = graph.graph.operators
    operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = place, len(packed)
    path = graph.save(tmp_path / "model.tflite")
    path.write_bytes(path.read_bytes().ljust(place, b"\0") + packed)
    x = np.arange(8, dtype="f").reshape(1, 2, 2, 2, 1)
    assert lf.evaluate(lf.load(path), [x])[0].item() == 7


@pytest.mark.parametrize("enum", ["ActivationFunctionType", "BuiltinOperator", "TensorType"])
def test_each_member_that_litert_has_has_its_name(enum):
    members = inspect.getmembers(getattr(schema, enum), lambda value: isinstance(value, int))
    assert enumeration(enum) == {value: name for name, value in members if name.isupper()}
