"""Images and sounds are prepared as a TFLite model declares."""

from pathlib import Path

import flatbuffers
import numpy as np
import pytest
import soundfile
from ai_edge_litert import schema_py_generated as schema
from PIL import Image

import layerfold as lf
from tests.support.machine import corpus
from tests.support.tflite import Graph
from tests.tools.echo import fed, identity

PIXEL = 1, 1, 1, 3


def packed(builder, value):
    """A table is a dict by the places of its fields. In it, bytes are the kind of a union."""
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [packed(builder, each) for each in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    inner = {k: packed(builder, v) for k, v in value.items() if not isinstance(v, int | bytes)}
    builder.StartObject(8)
    for place, each in value.items():
        if place in inner:
            builder.PrependUOffsetTRelativeSlot(place, inner[place], 0)
        elif isinstance(each, bytes):
            builder.PrependUint8Slot(place, each[0], 0)
        else:
            builder.PrependUint32Slot(place, each, 0)
    return builder.EndObject()


def normalized(mean, deviation):
    return {4: [{0: b"\1", 1: {0: np.float32(mean), 1: np.float32(deviation)}}]}


def audio(rate, channels=1):
    return {3: {0: b"\4", 1: {0: rate, 1: channels}}}


def metadata(*graphs):
    builder = flatbuffers.Builder()
    builder.Finish(packed(builder, {3: [{2: inputs} for inputs in graphs]}), b"M001")
    return bytes(builder.Output())


def save(graph, content):
    graph.model.metadata = [schema.MetadataT("TFLITE_METADATA", len(graph.model.buffers))]
    graph.model.buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))
    graph.save(Path("model.tflite"))


def declaring(declared, shape, *type):
    """A model that gives back its input."""
    graph = Graph()
    x = graph.input(shape, *type)
    graph.operator("RESHAPE", [x, graph.integers(shape)], graph.tensor(shape, *type))
    save(graph, declared if isinstance(declared, bytes) else metadata([declared]))


def seen(layerfold, *arguments, model="model.tflite"):
    return np.ravel(fed(layerfold, *arguments, model=model)).tolist()


@pytest.fixture(autouse=True)
def _photo(layerfold):
    Image.new("RGB", (2, 2), (255, 0, 51)).save("photo.png")


@pytest.mark.parametrize(
    ("mean", "deviation", "type", "flags", "expected"),
    [
        ([0], [255], (), "", [1, 0, 0.2]),
        ([5, 0, 1], [10, 1, 2], (), "", [25, 0, 25]),
        ([0], [255], (), "--mean 1 --scale 2", [127, -0.5, 25]),
        ([0], [255], ("int8", 0.01, -20), "", [80, -20, 0]),
        ([0], [255], ("uint8", 0.01, 7), "", [107, 7, 27]),
        ([0], [255], ("int16", 0.001), "", [1000, 0, 200]),
        ([127.5], [127.5], ("uint8", 1 / 128, 128), "", [255, 0, 51]),
        ([127.5], [127.5], ("uint8",), "", [255, 0, 51]),
        ([100], [1], ("int32",), "", [155, -100, -49]),
    ],
)
def test_an_image_is_normalized_as_declared(layerfold, mean, deviation, type, flags, expected):
    declaring(normalized(mean, deviation), PIXEL, *type)
    assert seen(layerfold, "-i", "photo.png", *flags.split()) == pytest.approx(expected)


def test_it_is_kept_however_the_model_is_compiled(layerfold):
    declaring(normalized([0], [255]), PIXEL)
    lf.compile("model.tflite").save("a.lfm")
    lf.compile("a.lfm").save("b.lfm")
    layerfold("compile", "model.tflite", "-o", "c.lfm")
    layerfold("compile", "c.lfm", "-o", "d.lfm", "--hint", "t2=cpu")
    for line in "a.lfm", "b.lfm", "c.lfm", "d.lfm", "a.lfm --layer t2", "model.tflite --layer t2":
        model, *flags = line.split()
        values = seen(layerfold, "-i", "photo.png", *flags, model=model)
        assert values == pytest.approx([1, 0, 0.2]), line
    for command in "check --hint t2=cpu", "bench --seconds 0":
        assert "(pixel - 0) / 255" in layerfold(*command.split(), "a.lfm", "-i", "photo.png").err


def test_a_signature_has_its_own_graphs_metadata_in_its_own_order(layerfold):
    main = Graph()
    for graph in main, Graph(main):
        a, b = graph.input(PIXEL), graph.input(PIXEL)
        y = graph.operator("SUB", [a, b], graph.tensor(PIXEL), "Sub")
        graph.sign(f"g{graph.index}", {"b": b, "a": a}, {"y": y})
    save(main, metadata(*([normalized([0], [n]), normalized([0], [255])] for n in (1, 51))))
    files = "-i", "photo.png", "-i", "photo.png"
    assert seen(layerfold, *files) == pytest.approx([254, 0, 50.8])
    assert seen(layerfold, *files, "--signature", "g1") == pytest.approx([4, 0, 0.8])


@pytest.mark.parametrize(
    "content",
    [
        b"not a flatbuffer",
        metadata([normalized([0], [255])])[:-12],
        metadata([normalized([0], [0])]),
        metadata([normalized([np.nan], [1])]),
        metadata([normalized([0, 0], [1, 1])]),
        metadata([{}, {}]),
    ],
    ids=["foreign", "cut", "zero", "nan", "channels", "inputs"],
)
def test_damage_stops_only_what_depends_on_it(layerfold, content):
    declaring(content, PIXEL)
    layerfold("compile", "model.tflite", "-o", "a.lfm")
    assert "metadata is damaged" in layerfold("run", "a.lfm", "-i", "photo.png", code=1).err
    assert seen(layerfold, "-i", "photo.png", "--scale", 51) == [5, 0, 1]
    assert seen(layerfold) == [0, 0, 0]


def tone(rate, count):
    return np.sin(np.arange(count) * 2 * np.pi * 440 / rate) / 2


@pytest.mark.parametrize("recorded", [8000, 22050, 48000])
def test_a_sound_is_resampled_to_the_declared_rate_or_the_given_one(layerfold, recorded):
    declaring(audio(22050), (1, 2000))
    soundfile.write("a.wav", tone(recorded, recorded), recorded, "FLOAT")
    for rate, flags in (22050, ()), (12000, ("--rate", 12000)):
        values = seen(layerfold, "-i", "a.wav", *flags)
        np.testing.assert_allclose(values[300:], tone(rate, 2000)[300:], atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((1, 6), [1, 2, 3, 4, 0, 0]), ((3, 2), [1, 2, 3, 4, 0, 0]), ((1, 2, 3), [1, 3, 0, 2, 4, 0])],
)
def test_declared_channels_stay_apart(layerfold, shape, expected):
    declaring(audio(8000, 2), shape)
    soundfile.write("a.wav", np.array([[1, 2], [3, 4]]) / 8, 8000)
    assert seen(layerfold, "-i", "a.wav") == [n / 8 for n in expected]
    soundfile.write("a.wav", np.full(3, 0.5), 8000)
    assert seen(layerfold, "-i", "a.wav") == [0.5] * 6
    soundfile.write("a.wav", np.zeros((2, 3)), 8000)
    assert "it has 3 channels" in layerfold("run", "model.tflite", "-i", "a.wav", code=1).err


def test_a_rate_that_is_unknown_must_be_given(layerfold):
    identity(lf.TensorType((2,)))
    declaring(b"not a flatbuffer", (2,))
    for model, rate, cause in ("model.mlir", 48000, "no rate"), ("model.tflite", 16000, "damaged"):
        soundfile.write("a.wav", [0.5, 0.25], rate)
        said = layerfold("run", model, "-i", "a.wav", code=1).err
        assert (cause in said, "--rate" in said) == (True, True)
        assert seen(layerfold, "-i", "a.wav", "--rate", rate, model=model) == [0.5, 0.25]


def test_yamnet_hears_speech_at_48_khz(layerfold):
    samples, rate = soundfile.read(corpus("inputs/speech.wav"))
    soundfile.write("a.wav", np.repeat(samples, 3), 3 * rate)
    model = corpus("tflite/yamnet_waveform.tflite")
    assert layerfold("run", model, "-i", "a.wav").out.startswith("Speech")


def test_models_that_differ_only_in_metadata_do_not_share_a_cache_entry():
    for deviation in 2, 4:
        declaring(normalized([0], [deviation]), PIXEL)
        lf.compile("model.tflite").save("a.lfm")
        for model in lf.compile("a.lfm"), lf.compile("model.tflite", passes=["cse"]):
            assert model.metadata["t0"].deviation == (deviation,)
