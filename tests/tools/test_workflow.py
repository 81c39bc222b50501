"""Profiles, pictures, the cache, and the kinds of input."""

import json
import wave
import zipfile
from pathlib import Path

import numpy as np
import pytest

import layerfold as lf
from layerfold.tools.inputs.labels import packed_labels
from tests.support.networks import small_classifier


@pytest.fixture
def pair(layerfold):
    network = lf.Network()
    network.output("c", network.input("a", lf.TensorType((2,), "int8", lf.Quantization(0.5, 1))))
    network.output("d", network.input("b", lf.TensorType((1, 3))) * 2)
    network.save("pair.mlir")


def test_a_profile_of_a_saved_model(layerfold):
    small_classifier().network.save("model.mlir")
    layerfold("compile", "model.mlir", "-o", "model.lfm")
    done = layerfold("bench", "model.lfm", "--seconds=0", "--trace", "trace.json", "--json")
    steps = json.loads(done.out)["profile"]
    assert [step["kernel"] for step in steps[:3]] == ["gemm", "depthwise", "gemm"]
    assert steps[0]["multiply_adds"] == 9 * 8 * 12 * 27
    assert len(steps[0]["layers"]) == 2
    assert steps[0]["of_peak"] > 0
    assert sum(step["share"] for step in steps) == pytest.approx(1)
    assert len(json.loads(Path("trace.json").read_text())["traceEvents"]) == len(steps)


@pytest.mark.usefixtures("chain")
def test_inspect_counts_and_draws(layerfold):
    done = layerfold("inspect", "chain.mlir", "--optimized", "--graph", "chain.dot", "--json")
    totals = {"layers": 4, "multiply_adds": 0, "weight_bytes": 0, "peak_bytes": 32}
    assert json.loads(done.out)["totals"] == totals
    assert "fourth" in Path("chain.dot").read_text()


@pytest.mark.usefixtures("chain", "pair")
def test_the_cache_keeps_to_its_limit_and_to_its_own_files(layerfold, monkeypatch, tmp_path):
    monkeypatch.setenv("LAYERFOLD_CACHE", str(tmp_path))
    lf.compile("chain.mlir").save("mine.lfm")
    assert json.loads(layerfold("cache", "--json").out)["entries"] == 1
    assert "0 entries" in layerfold("cache", "--clear").out
    monkeypatch.setenv("LAYERFOLD_CACHE_MEGABYTES", "0")
    lf.compile("pair.mlir")
    assert [path.name for path in tmp_path.glob("*.lfm")] == ["mine.lfm"]


@pytest.mark.usefixtures("pair")
def test_named_inputs_in_sets_as_text_and_as_sound(layerfold):
    Path("a.csv").write_text('"1.0", -2\r\n', "utf-8-sig")
    Path("b.txt").write_text("[[1 2.5\n 1e1]]")
    with wave.open("b.wav", "wb") as sound:
        sound.setparams((2, 2, 8000, 0, "NONE", ""))
        sound.writeframes(np.int16([16384, 0, -32768, -32768]).tobytes())
    files = "-i", "b=b.txt", "-i", "a=a.csv", "-i", "a.csv", "-i", "b.wav", "--rate", 8000
    assert "8000 Hz" in layerfold("run", "pair.mlir", *files, "--quantize", "-o", "y.npz").err
    assert np.load("y.npz")["c"].tolist() == [[3, -3]] * 2
    assert np.load("y.npz")["d"].tolist() == [[[2, 5, 20]], [[0.5, -2, 0]]]
    layerfold("run", "pair.mlir", *files[:4], "--dequantize", "-o", "y.npz")
    assert np.load("y.npz")["c"].tolist() == [0, -1.5]
    for text, cause in (
        ("1 0.5", "give --quantize"),
        ("1 200", '"200" is not'),
        ("1", "has 1 numbers"),
    ):
        Path("a.csv").write_text(text)
        assert cause in layerfold("run", "pair.mlir", "-i", "a.csv", code=1).err


def test_labels_packed_at_the_end_of_a_model(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(b"a model")
    outputs = [lf.TensorSpec("y", (1, 2), np.dtype("f"))]
    assert packed_labels(path, outputs) is None
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("vocabulary.txt", "a\nb\nc\n")
        archive.writestr("labels.txt", "cat\ndog\n")
    assert packed_labels(path, outputs) == (["cat", "dog"], 0)


def test_a_layers_name_cannot_drive_the_terminal_or_leave_a_folder(layerfold, tmp_path):
    network, name = lf.Network(), '../"a"\n\x1b[2J[bold]<b>&/'
    x = network.input(name, lf.TensorType((2, 40)))
    network.output(name, network.debug(network.softmax(x, name=name), name=name))
    network.save("net.mlir")
    (tmp_path / "shown").mkdir()
    for command in "run --debug shown -o y.npz", "inspect --graph g.dot", "opt --print-after-all":
        said = "".join(layerfold(*command.split(), "net.mlir"))
        assert ("[bold]<b>" in said, "\x1b" in said) == (True, False)
    assert "\x1b" not in (tmp_path / "g.dot").read_text()
    assert len(list((tmp_path / "shown").iterdir())) == 1
