"""Real models, against LiteRT and against the answers that are known for them."""

import json
import re
import wave

import numpy as np
import pytest
from PIL import Image

import layerfold as lf
from layerfold.dialect import Softmax
from layerfold.numerics.quantization import from_real, to_real
from tests.support.corpus import Layers, picture, sample
from tests.support.machine import ARM_CORES, CORPUS, corpus, needs_vulkan, run_as_mali, run_on_arm
from tests.support.networks import assert_close
from tests.support.tflite import call, litert

BENCHMARKED = [
    "mobilenet_v2_1.0_224_int8",
    "mobilenet_v2_1.0_224_uint8",
    "mobilenet_v1_0.25_224_float",
    "mlperf_resnet8_int8",
    "mlperf_resnet8_float",
    "mlperf_vww_mobilenet_v1_int8",
    "mlperf_vww_mobilenet_v1_float",
]
QUICK = [
    "mobilenet_v2_1.0_224_int8",
    "mobilenet_v1_0.25_128_uint8",
    "mlperf_resnet8_float",
    "arm_kws_dscnn_small_int16",
    "keyword_svdf_scrambled_int8",
    "mlperf_kws_dscnn_dynamic",
    "mnist_lstm_float",
    "mnist_lstm_int8",
    "wakeword_hey_jarvis_int8",
]
# LiteRT refuses the first, and runs the second only through XNNPACK, which keeps no tensors.
UNCUT = "person_detect_int8", "mediapipe_selfie_segmentation_fp16"


def swept(names):
    slow = sorted(set(names) - set(QUICK))
    quick = [name for name in QUICK if name in names or not names]
    return [*quick, *(pytest.param(name, marks=pytest.mark.conformance) for name in slow)]


def known_answers():
    listed = json.loads(corpus("inputs/known_answers.json").read_text())
    return [case for case in listed if case["model"].endswith(".tflite")]


EVERY_MODEL = sorted(path.stem for path in CORPUS.glob("tflite/*"))
MODELS = swept([name for name in EVERY_MODEL if name not in UNCUT])
ANSWERED = swept([case["model"][7:-7] for case in known_answers()] if CORPUS.is_dir() else [])


def load(name):
    """A model's path and network, and inputs for one call or, if it has state, for several."""
    network = lf.load(path := corpus(f"tflite/{name}.tflite"))
    seeds = range(4 if network.states else 1)
    return path, network, [[sample(x.type, i) for x in network.inputs.values()] for i in seeds]


def assert_layer_agrees(value, ours, theirs, feed):
    op, message = value.producer, repr(value)
    if isinstance(op, Softmax) and ours.dtype == "int16":  # LiteRT's table is many steps out.
        powers = np.exp(to_real(feed[op.input.index], op.input.type).astype(float) * op.beta)
        theirs = from_real(powers / powers.sum(-1, keepdims=True), value.type)
    if not value.type.is_float:
        return assert_close(ours, theirs, int(bool(value.type.quantization)), message)
    # Beside dynamic-range weights, LiteRT rounds its activations to 8 bits, and we do not.
    layers = (op, *(x.producer for x in op.operands[:1])) if op else ()
    share = 0.03 if any(getattr(each, "is_dynamic_range", False) for each in layers) else 2e-5
    bound = share * np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    return np.testing.assert_allclose(ours, theirs, 0, bound, err_msg=message, strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_each_layer_is_within_a_step_of_literts(name, tmp_path):
    path, _, calls = load(name)
    layers = Layers(path, calls, tmp_path / "layers.tflite")
    network, state = lf.load(tmp_path / "layers.tflite"), {}
    session = lf.Session(lf.compile(network, cache=False))
    for feed, expected in zip(layers.feeds, layers.results, strict=True):
        for results in session.run(feed), lf.evaluate(network, feed, state=state):
            for each in zip(network.outputs.values(), results, expected, strict=True):
                assert_layer_agrees(*each, feed)


@pytest.mark.parametrize("name", swept(BENCHMARKED))
@pytest.mark.sampled(1)
def test_the_whole_model_agrees_with_the_reference(name):
    path, network, (inputs,) = load(name)
    (ours,) = lf.Session(lf.compile(path)).run(inputs)
    assert_close(ours, lf.evaluate(network, inputs)[0], steps=int("softmax" in str(network.ops)))
    if ours.dtype.kind == "f":
        assert_close(ours, call(litert(path), inputs)[0])


def assert_like_the_hosts(results, network, inputs):
    """Integers have the same bits, but after a layer that is only defined to within a step."""
    expected = lf.Session(lf.compile(network)).run(inputs)
    inexact = re.search("softmax|normalization|bilinear|quantize", network.text(elide=True))
    for ours, theirs in zip(results, expected, strict=True):
        if not inexact and ours.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs)
        elif ours.dtype.kind != "f":
            assert np.mean(np.abs(ours.astype(int) - theirs) > 1) < 0.01
        else:
            assert np.linalg.norm(ours - theirs) <= 2e-4 * max(np.linalg.norm(theirs), 1e-3)


@pytest.mark.conformance
@pytest.mark.parametrize("name", BENCHMARKED)
@pytest.mark.parametrize("cpu", ARM_CORES)
def test_the_hosts_bits_under_qemu(name, cpu, tmp_path):
    _, network, (inputs,) = load(name)
    for index, op in enumerate(op for op in network if isinstance(op, Softmax)):
        network.output(f"logits{index}", op.input)
    *_, ours = results = run_on_arm(network, inputs, cpu, tmp_path)
    assert_like_the_hosts(results, network, inputs)
    if ours.dtype.kind != "f":
        np.testing.assert_array_equal(ours, lf.Session(lf.compile(network)).run(inputs)[-1])


@pytest.mark.conformance
@pytest.mark.parametrize("name", sorted(set(EVERY_MODEL) - set(BENCHMARKED)))
def test_every_other_model_on_cortex_a76_under_qemu(name, tmp_path):
    _, network, (inputs, *_) = load(name)
    assert_like_the_hosts(run_on_arm(network, inputs, "cortex-a76", tmp_path), network, inputs)


@pytest.mark.conformance
@pytest.mark.parametrize("name", EVERY_MODEL)
def test_mali_takes_whatever_this_gpu_does(name):
    path = corpus(f"tflite/{name}.tflite")
    here, mali = (lf.place(path, [gpu, "host"]) for gpu in (needs_vulkan(), "mali-g610"))
    assert [row.target == "host" for row in mali] == [row.target == "host" for row in here]


@pytest.mark.parametrize("name", swept([*BENCHMARKED[::2], "mediapipe_face_detection_short_fp16"]))
@pytest.mark.sampled(1)
def test_as_mali_on_a_lavapipe_with_its_subgroups(name, tmp_path):
    _, network, (inputs, *_) = load(name)
    results = run_as_mali(lf.compile(network, "mali-g610"), inputs, tmp_path)
    assert_like_the_hosts(results, network, inputs)


def test_a_bias_with_a_quantized_axis_that_it_lacks_is_harmless():
    names = "person_detect_int8", "person_detect_int8_fixed_axis"
    published, mended = (str(lf.load(corpus(f"tflite/{name}.tflite"))) for name in names)
    assert published == mended


def prepared(case, type):
    """The input that a known answer's recipe describes."""
    path, recipe = corpus(case["input"]), case["prepare"]
    if path.suffix == ".npy":
        return np.load(path).reshape(type.shape)
    if path.suffix == ".wav":
        with wave.open(str(path)) as sound:
            samples = np.frombuffer(sound.readframes(type.size), "<i2")
        return np.float32(samples / 32768).reshape(type.shape)
    pixels = picture(case["input"], type.shape)
    if "pixel/" not in recipe:
        return pixels.astype(type.dtype)
    return from_real(pixels / 255 if "pixel/255" in recipe else pixels / 127.5 - 1, type)


@pytest.mark.parametrize("name", ANSWERED)
def test_the_known_answers(name):
    path, network, _ = load(name)
    session, (x,) = lf.Session(lf.compile(path)), network.inputs.values()
    for case in (each for each in known_answers() if corpus(each["model"]) == path):
        session.reset()
        results = session.run([prepared(case, x.type)])
        if "argmax" in case:
            assert results[0].argmax() == case["argmax"], case
        elif "first_detection_class" in case:
            assert results[1][0, 0] == case["first_detection_class"]
        else:
            mask = np.asarray(Image.open(corpus(case["reference"])))
            assert np.mean(results[0][0] == mask) > case["litert_pixel_agreement"] - 0.005


@pytest.mark.parametrize("path", sorted(CORPUS.glob("reported/*.tflite")), ids=lambda p: p.stem)
def test_models_that_other_engines_got_wrong(path):
    inputs = [sample(x.type, i) for i, x in enumerate(lf.load(path).inputs.values())]
    results = lf.Session(lf.compile(path)).run(inputs)
    for pair in zip(results, call(litert(path), inputs), strict=True):
        assert_close(*pair)
