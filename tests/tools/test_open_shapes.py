import numpy as np
import pytest
import soundfile
from PIL import Image

import layerfold as lf
from tests.support.open import H, W


def doubler(folder, *shape):
    network = lf.Network()
    network.output("y", network.input("x", lf.TensorType(shape)) * 2)
    network.save(path := folder / "open.mlir")
    return path


@pytest.mark.parametrize(
    ("name", "shape", "write", "expected"),
    [
        ("x.npy", (1, W), lambda path: np.save(path, np.ones((1, 7))), (1, 7)),
        ("x.csv", (W, 2), lambda path: path.write_text("1,2\n3,4\n5,6\n"), (3, 2)),
        ("x.wav", (1, W), lambda path: soundfile.write(path, np.ones(90) / 2, 16000), (1, 90)),
        ("x.png", (1, 3, H, W), lambda path: Image.new("RGB", (5, 9)).save(path), (1, 3, 9, 5)),
    ],
)
def test_a_file_gives_an_open_input_its_size(layerfold, tmp_path, name, shape, write, expected):
    write(given := tmp_path / name)
    layerfold("run", doubler(tmp_path, *shape), "-i", given, "-o", saved := tmp_path / "y.npz")
    assert np.load(saved)["y"].shape == expected


def test_open_sizes_are_shown_and_fixed_by_name(layerfold, tmp_path):
    path = doubler(tmp_path, H, W)
    assert "float32[h, w]" in layerfold("inspect", path).out
    assert "float32[2, w]" in layerfold("inspect", path, "--shape", "h=2").out
    assert "float32[2, n]" in layerfold("inspect", path, "--shape", "x=2,n").out
    assert "agrees" in layerfold("check", path, "--shape", "h=2", "--shape", "w=3").out
    assert "--shape h=N --shape w=N" in layerfold("bench", path, code=1).err
