"""What users wrote or stored with a release keeps working. Fixtures are never regenerated."""

import inspect
from pathlib import Path

import numpy as np
import pytest

import layerfold as lf
from layerfold import nnapi, onnx_backend

FIXTURES = Path(__file__).parent / "fixtures"
OPTIONS = "shapes kernels signature float16 winograd plugins passes"

# What the manual shows of each. A later release may add to both sides of the `*`.
PUBLIC = {
    "load": "path shapes * signature stand_ins validate_shapes allow_expanded_dims",
    "optimize": "network passes * plugins check after_pass",
    "compile": f"network target threads * {OPTIONS} cache profile iree_flags dump",
    "export": f"network path target threads * {OPTIONS} iree_flags dump",
    "emit": f"network stage target threads * {OPTIONS} elide iree_flags",
    "evaluate": "network inputs * state debug",
    "place": f"network target threads * {OPTIONS}",
    "Session": "model threads * debug device",
    "precompile": "body inputs target *",
    "Tensor": "data type *",
    "Quantization": "scale zero_point axis *",
    "TensorType": "shape dtype quantization *",
    "TensorSpec": "name shape dtype scale zero_point axis *",
}


@pytest.mark.parametrize(("name", "parameters"), PUBLIC.items())
def test_public_signatures(name, parameters):
    positional, keywords = map(str.split, parameters.split("*"))
    signature = inspect.signature(getattr(lf, name))
    bound = signature.bind(*positional, **{each: each for each in keywords})
    assert name in lf.__all__
    assert all(parameter == given for parameter, given in bound.arguments.items())


def test_every_public_name_exists_and_is_no_module():
    assert all(callable(getattr(lf, name)) for name in lf.__all__)


@pytest.mark.parametrize(
    "name", ["version1.mlir", "version1.mlirbc", "version1.lfm", "version2.mlirbc", "version2.lfm"]
)
def test_a_stored_file_gives_the_answers_that_it_gave_then(name):
    stored = np.load((FIXTURES / name).with_suffix(".npz"))
    session = lf.Session(lf.compile(FIXTURES / name))
    results = session.run({spec.name: stored[spec.name] for spec in session.inputs})
    for spec, result in zip(session.outputs, results, strict=True):
        np.testing.assert_allclose(result, stored[spec.name], atol=1e-5)


def test_a_stored_model_gives_back_its_source_from_its_packed_weights():
    assert lf.load(FIXTURES / "version2.lfm").text() == lf.load(FIXTURES / "version2.mlirbc").text()


def test_a_stored_model_has_its_manifest_read():
    model = lf.Model.load(FIXTURES / "version1.lfm")
    assert (model.target.name, model.inputs[0].dtype) == ("cortex-a53", np.int8)


@pytest.mark.parametrize("suffix", [".mlir", ".mlirbc", ".lfm"])
def test_stored_state_loops_and_precompiled_layers(suffix):
    """The state doubles until it reaches 10, then has the input added."""
    session = lf.Session(lf.compile(FIXTURES / f"version1_control{suffix}"))
    assert [session.run([np.float32([x])])[0].item() for x in (-13, 1, 1)] == [3, 13, 14]


def test_a_stored_model_of_several_parts_keeps_its_wiring_and_its_hints():
    model = lf.Model.load(path := FIXTURES / "version1_parts.lfm")
    assert (model.plan.targets, model.fallback.targets) == (
        ["mali-g610", "cortex-a53"],
        ["cortex-a53"],
    )
    assert model.plan.carried[0].initial.tolist() == [10, 20]
    assert (model.placement[0].layer, lf.load(path).hints) == ("gpu", {"gpu": "gpu", "cpu": "cpu"})
    session = lf.Session(lf.compile(path))
    assert session.run([np.float32([1, 2]), np.zeros((0, 2), np.float32)])[0].tolist() == [41, 82]


def test_a_stored_model_keeps_how_it_was_compiled_and_its_labels():
    model = lf.Model.load(path := FIXTURES / "version1_recipe.lfm")
    stored = [["cortex-a53"], 2, True, False, False, ["cse"], ["idle.py"]]
    assert (list(model.recipe.values()), model.labels) == (stored, b"cat\ndog")
    with pytest.raises(lf.NetworkError, match=r"idle\.py"):
        lf.compile(path)


def test_the_public_names_of_the_driver_and_the_backend():
    names = """Capabilities ChannelQuant Driver DriverError Lifetime Model Operand OperandType
        Operation OutputShape Pool PreparedModel Region Request Result Status Timing"""
    assert set(names.split()) <= set(nnapi.__all__) <= set(dir(nnapi))
    names = "Backend Prepared is_compatible prepare run_model run_node supports_device"
    assert set(names.split()) <= set(onnx_backend.__all__) <= set(dir(onnx_backend))
    for function, parameters in {
        nnapi.Driver: "backends threads float16 unsupported_operations dump",
        nnapi.Driver.prepare_model: "self model backends deadline cache token",
        nnapi.Driver.prepare_model_from_cache: "self cache token backends deadline",
        nnapi.Model.add_operand: "self type dimensions scale zero_point channel_quant value",
        nnapi.PreparedModel.execute: "self inputs deadline loop_timeout",
        nnapi.PreparedModel.submit: "self request after deadline loop_timeout",
    }.items():
        assert " ".join(inspect.signature(function).parameters).startswith(parameters)
