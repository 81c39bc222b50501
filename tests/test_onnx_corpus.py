"""Real ONNX models, against ONNX Runtime and against the answers that are known for them."""

import json
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import layerfold as lf
from layerfold.dialect import MultiplyAccumulate, Permutation
from tests.support.corpus import picture, sample
from tests.support.machine import CORPUS, corpus
from tests.support.onnx import onnx_runtime

SHAPES = {
    "ppocr_cls_mobilenet_v3": {"x": (1, 3, 48, 192)},
    "ppocr_v4_det": {"x": (1, 3, 320, 320)},
    "silero_vad_16k": {"input": (1, 576), "state": (2, 1, 128)},
}
QUICK = "mnist", "silero_vad_16k", "dtln_stage1"
MODELS = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.conformance] * is_slow)
    for path in sorted(CORPUS.glob("*/*.onnx"))
    for is_slow in [path.parent.name == "onnx" and path.stem not in QUICK]
]


def assert_agrees(path, shapes=None, **given):
    network = lf.load(path, shapes)
    feed = {name: given.get(name, sample(x.type)) for name, x in network.inputs.items()}
    rounds = b"QuantizeLinear" in path.read_bytes() or "fp16" in path.name
    results = lf.Session(lf.compile(network)).run(feed)
    for ours, theirs in zip(results, onnx_runtime(path).run(None, feed), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        gap, size = (np.linalg.norm(x.astype(float)) for x in (ours - theirs, theirs))
        assert gap <= (0.08 if rounds else 2e-4) * max(size, 1e-3)


@pytest.mark.parametrize("path", MODELS)
def test_it_agrees_with_onnx_runtime(path):
    assert_agrees(path, SHAPES.get(path.stem), sr=np.array(16000))


@pytest.mark.conformance
@pytest.mark.parametrize("name", ["model.onnx", "model_quantized.onnx"])
def test_minilm(name):
    path, ones = (
        Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}")),
        np.ones((1, 128), int),
    )
    assert_agrees(path, {"input_ids": (1, 128)}, attention_mask=ones, token_type_ids=0 * ones)


@pytest.mark.parametrize(
    "name", ["mnist", pytest.param("shufflenet_v2_int8_qoperator", marks=pytest.mark.conformance)]
)
def test_the_known_answers(name):
    session = lf.Session(lf.compile(corpus(f"onnx/{name}.onnx")))
    listed = json.loads(corpus("inputs/known_answers.json").read_text())
    cases = [case for case in listed if case["model"] == f"onnx/{name}.onnx"]
    assert cases
    for case in cases:
        x = picture(case["input"], session.inputs[0].shape) / 255
        if "[.485" in case["prepare"]:
            mean, deviation = np.reshape([0.485, 0.456, 0.406, 0.229, 0.224, 0.225], (2, 3, 1, 1))
            x = (x - mean) / deviation
        assert session.run([np.float32(x)])[0].argmax() == case["argmax"]


def test_a_qdq_detector_has_no_float_convolution_and_one_transpose():
    ops = lf.optimize(lf.load(corpus("onnx/yunet_n_320_int8_qdq.onnx"))).ops
    convolutions = [op for op in ops if isinstance(op, MultiplyAccumulate)]
    assert len(convolutions) == 59
    assert all(op.input.type.quantization for op in convolutions)
    assert sum(isinstance(op, Permutation) for op in ops) == 1
