"""Real models, against LiteRT."""

import numpy as np
import pytest
from PIL import Image

import layerfold as lf
from layerfold.dialect import Constant
from tests.support.machine import corpus, run_on_arm
from tests.support.networks import Cases, assert_close
from tests.support.tflite import litert, outputs

QUICK = [
    "mobilenet_v2_1.0_224_int8",
    "mobilenet_v2_1.0_224_uint8",
    "mobilenet_v1_0.25_224_float",
    "mlperf_resnet8_int8",
    "mlperf_resnet8_float",
    "mlperf_vww_mobilenet_v1_int8",
    "mlperf_vww_mobilenet_v1_float",
]
SWEEP = [
    "arm_har_cnn_int8",
    "micro_speech_int8",
    "mlperf_autoencoder_float",
    "mlperf_autoencoder_int8",
    "mlperf_kws_dscnn_int8",
    "mobilenet_v1_0.25_128_uint8",
    "mobilenet_v1_0.75_192_uint8",
    "mobilenet_v2_pytorch_int8",
    "person_detect_int8_fixed_axis",
]
MODELS = [*QUICK, *(pytest.param(name, marks=pytest.mark.conformance) for name in SWEEP)]


def load(name):
    """A model's path and network, and a photograph for it if it takes one."""
    network = lf.load(path := corpus(f"tflite/{name}.tflite"))
    (type,) = (value.type for value in network.inputs.values())
    if type.rank != 4 or type.shape[3] != 3:
        return path, network, [Cases(0).data(type.shape, type.dtype)]
    photo = Image.open(corpus("inputs/grace_hopper.bmp")).resize(type.shape[2:0:-1])
    pixels = np.asarray(photo, np.int32)[None]
    values = pixels / 255 if type.dtype.kind == "f" else pixels + type.limits[0]
    return path, network, [values.astype(type.dtype)]


def cut_at_every_tensor(network, tensors):
    """Each source layer on its own: it reads the arrays in `tensors`, and writes an output."""
    cases, copies, results = Cases(0), {}, {}
    for op in network.ops:
        operands = []
        for value in op.operands:
            source = value.producer.name if value.producer else next(iter(network.inputs))
            within = source == op.name or isinstance(value.producer, Constant)
            operands.append(
                copies[value] if within else cases.feed(tensors[source], value.type.quantization)
            )
        declared = {"dtype": op.result.type.dtype, "quantization": op.result.type.quantization}
        operands = [operands] if op.mnemonic == "concat" else operands
        copy = cases.network.build(type(op), *operands, name=op.name, **declared, **op.attributes)
        copies[op.result] = copy.result
        if op.operands:
            results[op.name] = copy.result
    for name, value in results.items():
        cases.network.output(name, value)
    return cases


@pytest.mark.parametrize("name", MODELS)
def test_each_layer_is_within_a_step_of_literts(name):
    path, network, inputs = load(name)
    peer = litert(path, inputs)
    names = {op.name for op in network.ops} | set(network.inputs)
    details = [each for each in peer.get_tensor_details() if each["name"] in names]
    tensors = {each["name"]: peer.get_tensor(each["index"]) for each in details}
    cases = cut_at_every_tensor(network, tensors)
    for results in cases.compiled(), lf.evaluate(cases.network, cases.inputs):
        for layer, ours in zip(cases.network.outputs, results, strict=True):
            assert_close(ours, tensors[layer], steps=1, message=layer)


@pytest.mark.parametrize("name", MODELS)
def test_the_whole_model_agrees_with_the_reference(name):
    path, network, inputs = load(name)
    (ours,) = lf.Session(lf.compile(path)).run(inputs)
    assert_close(ours, lf.evaluate(network, inputs)[0], steps=int("softmax" in str(network.ops)))
    if ours.dtype.kind == "f":
        assert_close(ours, outputs(litert(path, inputs))[0])


@pytest.mark.conformance
@pytest.mark.parametrize("name", QUICK)
def test_the_whole_model_on_cortex_a76_under_qemu(name, tmp_path):
    _, network, inputs = load(name)
    (ours,) = run_on_arm(network, inputs, "cortex-a76", tmp_path)
    assert_close(ours, lf.evaluate(network, inputs)[0], steps=1)
