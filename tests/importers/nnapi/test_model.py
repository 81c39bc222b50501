"""Building and validating NNAPI models."""

import json

import numpy as np
import pytest

import layerfold as lf
from layerfold import nnapi
from tests.support.nnapi import X, adder, counter


def test_a_model_loads_from_json_like_any_other(tmp_path):
    (path := tmp_path / "model.json").write_text(json.dumps(counter().to_dict()), "utf-8-sig")
    network = lf.load(path)
    assert lf.evaluate(network, {"input0": np.float32([5]), "input1": np.float32([2])}) == [6]
    path.write_text(json.dumps(adder(dimensions=(0, 0)).to_dict()))
    assert lf.load(path, {"input0": (3, 2)}).outputs["output0"].shape == (3, 2)


def test_constants_in_a_mapped_file(tmp_path):
    np.float32([0, 5, 6]).tofile(path := tmp_path / "pool")
    model = adder(nnapi.Pool.map(path).region(4, 8))
    (y,) = nnapi.Driver(["reference"]).prepare_model(model).execute([X])
    assert y.tolist() == [[6, 4], [8, 10]]
    with pytest.raises(nnapi.DriverError, match="8 bytes at 8 lie outside a pool of 12"):
        adder(nnapi.Pool.map(path).region(8, 8))
    with pytest.raises(nnapi.DriverError, match="takes 8 bytes, but its region has 12"):
        adder(nnapi.Pool.map(path).region()).validate()


def changed(path, value):
    stored = json.loads(json.dumps(adder().to_dict()))
    place = stored
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return stored


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("operations", 0, "inputs", 1), 9, r"operation 0 \(ADD\): there is no operand 9"),
        (("operations", 0, "inputs", 1), -1, "there is no operand -1"),
        (("operations", 0, "inputs", 1), 3, r"the operations \[0\] form a cycle"),
        (("operations", 0, "inputs"), [0, 1], "no form of it has 2 inputs"),
        (("operations", 0, "outputs"), [1], "it writes operand 1, a CONSTANT_COPY"),
        (("operations", 0, "type"), "ADDD", 'did you mean "ADD"'),
        (
            ("operands", 1, "type"),
            "TENSOR_INT32",
            "input 1 must be TENSOR_FLOAT32, not TENSOR_INT32",
        ),
        (("operands", 0, "type"), "TENSOR_QUANT8_ASYMM", "operand 0: a scale must be positive"),
        (("operands", 0, "scale"), 0.5, "TENSOR_FLOAT32 cannot have the scale 0.5"),
        (("operands", 0, "dimensions"), [1, 1, 1, 2, 2], "at most 4 axes"),
        (("operands", 0, "dimensions"), [2, 3], "do not broadcast"),
        (("operands", 3, "dimensions"), [4], r"but operand 3 is TENSOR_FLOAT32\[4\]"),
        (("operands", 1, "value"), [1], "has 2 element"),
        (("operands", 1, "value"), None, "a constant has a value"),
        (("operands", 2, "value"), [7], "there is no fused activation 7"),
        (("operands", 2, "value"), [0.5], "INT32 cannot hold its value"),
        (("input_indexes",), [], r"the inputs are \[\], but the SUBGRAPH_INPUTs are \[0\]"),
        (("operands",), None, "malformed"),
    ],
)
def test_an_invalid_model_is_refused_with_its_cause(path, value, message):
    with pytest.raises(nnapi.DriverError, match=message) as caught:
        nnapi.Driver().get_supported_operations(nnapi.Model.from_dict(changed(path, value)))
    assert caught.value.status == nnapi.Status.INVALID_ARGUMENT


def test_a_subgraph_cannot_call_itself():
    model = counter()
    model.set_value(model.operations[0].inputs[1], model)
    with pytest.raises(nnapi.DriverError, match="call themselves"):
        model.validate()
