import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import layerfold as lf
from tests.support.machine import corpus
from tests.support.tflite import Graph
from tests.tools.echo import fed, identity


def test_the_main_job(layerfold):
    photo, labels = corpus("inputs/grace_hopper.bmp"), corpus("inputs/imagenet_labels.txt")
    model = corpus("tflite/mobilenet_v2_1.0_224_int8.tflite")
    assert layerfold("run", model, "-i", photo, "--labels", labels).out.startswith(
        "military uniform"
    )


@pytest.mark.parametrize(
    ("type", "flags", "expected"),
    [
        (((1, 1, 1, 3), "uint8"), [], [255, 0, 51]),
        (((1, 1, 1, 3), "int8", lf.Quantization(0.1, 3)), [], [127, -128, -77]),
        (((1, 1, 1, 3), "int8", lf.Quantization(0.1, 3)), ["--scale", 255], [13, 3, 5]),
        (((1, 1, 1, 3),), [], [1, -1, -0.6]),
        (((1, 1, 1, 3),), ["--mean", "5,0,1", "--scale", 10], [25, 0, 5]),
        (((1, 3, 1, 2), "uint8"), [], [255, 255, 0, 0, 51, 51]),
        (((1, 1, 1, 1), "uint8"), [], [82]),
        (((1, 1, 1, 3), "bfloat16"), [], [1, -1, -0.6015625]),
        (((1, 1, 1, 3), "int16", lf.Quantization(0.001)), [], [1000, -1000, -600]),
        (((1, 1, 1, 3), "int32"), [], [255, 0, 51]),
    ],
)
def test_an_image_is_prepared_for_the_input(layerfold, type, flags, expected):
    identity(lf.TensorType(*type))
    Image.new("RGBA", (7, 5), (255, 0, 51, 255)).save("photo.png")
    assert np.ravel(fed(layerfold, "-i", "photo.png", *flags)).tolist() == pytest.approx(expected)


def test_exif_rotation_and_sixteen_bit_grey(layerfold):
    identity(lf.TensorType((1, 2, 1, 1), "uint8"))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.uint16([[10 * 257, 200 * 257]])).save("photo.png", exif=exif)
    assert np.ravel(fed(layerfold, "-i", "photo.png")).tolist() == [10, 200]


def test_a_sixteen_bit_pgm_is_scaled_and_pixels_of_no_known_range_are_refused(layerfold):
    identity(lf.TensorType((1, 1, 2, 1), "uint8"))
    for white in 1023, 65535:
        pixels = np.array([white // 4 + 1, white], ">u2")
        Path("photo.pgm").write_bytes(b"P5 2 1 %d\n" % white + pixels.tobytes())
        assert np.ravel(fed(layerfold, "-i", "photo.pgm")).tolist() == [64, 255]
    for dtype in np.float32, np.int32:
        Image.fromarray(dtype([[0, 1]])).save("photo.tiff")
        assert "white is unknown" in layerfold("run", "model.mlir", "-i", "photo.tiff", code=1).err


@pytest.mark.parametrize("kind", ["WAV PCM_U8", "WAVEX PCM_24", "WAV FLOAT", "WAVEX DOUBLE"])
def test_every_usual_kind_of_wav(layerfold, kind):
    identity(lf.TensorType((1, 3)))
    format, subtype = kind.split()
    soundfile.write("a.wav", [[0.5, 0.0], [-0.5, -0.5]], 16000, subtype, format=format)
    assert fed(layerfold, "-i", "a.wav") == [[[0.25, -0.5, 0]]]
    Path("a.wav").write_bytes(Path("a.wav").read_bytes()[:20])
    assert "a.wav: not a WAV file" in layerfold("run", "model.mlir", "-i", "a.wav", code=1).err


def test_numbers_as_numpy_saves_them_with_a_header(layerfold):
    identity(lf.TensorType((1, 2)))
    np.savetxt("a.tsv", [[1.5, 2]], delimiter="\t", header="run 7: x, y")
    assert fed(layerfold, "-i", "a.tsv") == [[[1.5, 2]]]


def test_labels_rank_a_segmentations_classes_by_their_share(layerfold):
    identity(lf.TensorType((1, 2, 2, 3)))
    np.save("a.npy", np.eye(3, dtype="f")[[[[2, 0], [2, 2]]]].reshape(1, 2, 2, 3))
    Path("labels.txt").write_text("sky\ncat\nbird\n")
    done = layerfold("run", "model.mlir", "-i", "a.npy", "--labels", "labels.txt", "--top", 2)
    assert done.out.split() == ["bird", "0.7500", "#2", "sky", "0.2500", "#0"]


def test_numpy_files_in_and_out(layerfold):
    identity(lf.TensorType((2,)), lf.TensorType((2,)))
    a, b = np.float32([1, 2]), np.float32([3, np.nan])
    np.save("a.npy", a)
    np.save("b.npy", b)
    np.savez("named.npz", b=b, a=a)
    np.savez_compressed("ordered.npz", a, b)
    for flags in ["-i", "a.npy", "-i", "b.npy"], ["-i", "named.npz"], ["-i", "ordered.npz"]:
        assert fed(layerfold, *flags, "-o", "out.npz") == [[1, 2], [3, None]]
        np.testing.assert_equal(dict(np.load("out.npz")), {"out/a": a, "out/b": b})
    assert "filled with 0" in layerfold("run", "model.mlir").err


@pytest.mark.parametrize("text", ["x\n\x1b[1my\nzé", "\ufeffx \r\n\x1b[1my\r\nzé\r\n\r\n"])
def test_labels_rank_the_dequantized_scores(layerfold, text):
    identity(lf.TensorType((1, 3), "int8", lf.Quantization(0.5, -128)))
    np.save("a.npy", np.int8([[-128, 127, 0]]))
    Path("labels.txt").write_bytes(text.encode())
    lines = layerfold("run", "model.mlir", "-i", "a.npy", "--labels", "labels.txt").out.splitlines()
    expected = [[r"\x1b[1my", "127.5000", "#1"], ["zé", "64.0000", "#2"], ["x", "0.0000", "#0"]]
    assert [line.split() for line in lines] == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-i missing.npy", "missing.npy: cannot read it"),
        ("-i wide.npy", 'wide.npy: input "a" must be an array of float32[1x2x2x3], not float32[5]'),
        ("-i double.npy", "float32[1x2x2x3], which cannot hold 1e+39"),
        ("-i cut.npy", "cut.npy: not a numpy file"),
        ("-i pickled.npy", "pickled.npy: not a numpy file"),
        ("-i other.npz", 'other.npz: it holds "p", "q"'),
        ("-i labels.txt", 'labels.txt: line 1: "cat" is not a number'),
        ("-i cut.png", "cut.png: cannot read the image"),
        ("-i fitting.npy --mean 1", "--mean and --scale apply to images"),
        ("-i fitting.npy --rate 8000", "--rate applies to sounds"),
        ("-i fitting.npy --background 0", "--background applies to images"),
        ("--labels labels.txt", "labels.txt: it has 2 labels"),
        ("--labels utf16.txt", "utf16.txt: byte 0 is not UTF-8"),
        ("--target cortex-m0", 'unknown target "cortex-m0"'),
        ("--shape a=1x9x9x3", 'input "a" is fixed as'),
    ],
)
def test_a_fault_is_one_line_and_exit_code_1(layerfold, flags, message):
    identity(lf.TensorType((1, 2, 2, 3)))
    np.save("wide.npy", np.zeros(5, "f"))
    np.save("fitting.npy", np.zeros((1, 2, 2, 3), "f"))
    np.save("double.npy", np.full((1, 2, 2, 3), 1e39))
    np.save("pickled.npy", np.array([{}]))
    np.savez("other.npz", p=0, q=0)
    Image.effect_noise((64, 64), 50).save("photo.png")
    Path("cut.png").write_bytes(Path("photo.png").read_bytes()[:900])
    Path("cut.npy").write_bytes(Path("double.npy").read_bytes()[:-9])
    Path("labels.txt").write_text("cat\ndog\n")
    Path("utf16.txt").write_text("a\nb\nc\n", encoding="utf-16")
    captured = layerfold("run", "model.mlir", *flags.split(), code=1)
    assert captured.out == ""
    assert captured.err.splitlines()[-1].startswith("error: ")
    assert message in captured.err.splitlines()[-1]


@pytest.mark.parametrize(
    "flags", ["--threads 0", "--shape 1x2", "--scale 0", "--mean x", "-o y.txt", "--rate 0"]
)
def test_misuse_is_exit_code_2(layerfold, flags):
    assert "Usage" in layerfold("run", "model.mlir", *flags.split(), code=2).err


def test_bfloat16_is_float32_in_files_and_bools_stay_bools(layerfold):
    identity(lf.TensorType((2,), "bfloat16"), lf.TensorType((2,), "bool"))
    np.savez("in.npz", a=np.float32([1.5, np.inf]), b=[True, False])
    assert fed(layerfold, "-i", "in.npz", "-o", "out.npz") == [[1.5, None], [True, False]]
    np.testing.assert_array_equal(
        np.load("out.npz")["out/a"], np.float32([1.5, np.inf]), strict=True
    )
    assert "inf" in layerfold("run", "model.mlir", "-i", "in.npz").out
    assert "ms a call" in layerfold("bench", "model.mlir", "--seconds", 0).out


def test_debug_layers_write_into_a_folder(layerfold):
    network = lf.Network()
    network.output("y", network.debug(network.input("x", lf.TensorType((2,))) + 1, name="sum"))
    network.save("model.mlir")
    layerfold("run", "model.mlir", "--debug", "new/folder")
    assert np.load("new/folder/sum.npy").tolist() == [1, 1]
    assert "cannot make it" in layerfold("run", "model.mlir", "--debug", "model.mlir", code=1).err


def test_a_signature_is_chosen_by_its_key(layerfold):
    main = Graph()
    for graph, name in (main, "EXP"), (Graph(main), "SIN"):
        x = graph.input([1])
        graph.sign(name, {"x": x}, {"y": graph.operator(name, [x], graph.tensor([1]))})
    path = main.save(Path("model.tflite"))
    for key, expected in ("EXP", 1), ("SIN", 0):
        (y,) = json.loads(layerfold("run", path, "--signature", key, "--json").out)["outputs"]
        assert (y["name"], y["values"]) == ("y", [expected])
    assert '"sin"' in layerfold("opt", path, "--signature", "SIN").out


@pytest.mark.parametrize(
    "line", ["p.tflite", "p.onnx", "p.lfm", "model.mlir -i p.png", "model.mlir --labels p.txt"]
)
def test_a_git_lfs_pointer_is_named_as_one(layerfold, line):
    identity(lf.TensorType((1, 3)))
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    Path(line.split()[-1]).write_text(pointer)
    assert "git lfs pull" in layerfold("run", *line.split(), code=1).err
