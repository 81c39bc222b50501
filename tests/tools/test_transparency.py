import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import layerfold as lf
from tests.tools.echo import fed, identity


def png(depth, kind, row, key=None):
    """Two pixels, in forms that Pillow does not write."""
    chunks = [(b"IHDR", struct.pack(">IIBBxxx", 2, 1, depth, kind))]
    chunks += [(b"PLTE", bytes(6))] * (kind == 3) + [(b"tRNS", bytes.fromhex(key or ""))] * bool(
        key
    )
    chunks += [(b"IDAT", zlib.compress(b"\0" + bytes.fromhex(row))), (b"IEND", b"")]
    parts = (
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks
    )
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))


def seen(layerfold, *flags, file="a.png"):
    return np.ravel(fed(layerfold, "-i", file, *flags)).tolist()


@pytest.mark.parametrize(
    "form",
    [
        (8, 6, "000000ff 00000000"),
        (16, 6, "000000000000ffff 0000000000000000"),
        (8, 4, "00ff 0000"),
        (16, 4, "0000ffff 00000000"),
        (8, 3, "00 01", "ff00"),
        (1, 0, "40", "0001"),
        (2, 0, "10", "0001"),
        (4, 0, "03", "0003"),
        (8, 0, "00 07", "0007"),
        (16, 0, "0000 0007", "0007"),
        (8, 2, "000000 010203", "000100020003"),
        (16, 2, "000000000000 120034005600", "120034005600"),
    ],
)
def test_a_black_pixel_and_a_clear_one_in_every_form_of_png(layerfold, form):
    png(*form)
    identity(lf.TensorType((1, 1, 2, 1), "uint8"))
    assert seen(layerfold) == [0, 255]
    assert seen(layerfold, "--background", 100) == [0, 100]


@pytest.mark.parametrize("file", ["a.gif", "a.tiff", "a.webp"])
def test_other_formats(layerfold, file):
    Image.fromarray(np.uint8([[[0, 0, 0, 255], [0, 0, 0, 0]]])).save(file, lossless=True)
    identity(lf.TensorType((1, 1, 2, 1), "uint8"))
    assert seen(layerfold, file=file) == [0, 255]


@pytest.mark.parametrize("colour", ["blue", "#0000ff", "0, 0, 255"])
def test_a_translucent_colour_is_blended(layerfold, colour):
    Image.new("RGBA", (3, 3), (255, 0, 0, 51)).save("a.png")
    identity(lf.TensorType((1, 1, 1, 3), "uint8"))
    assert seen(layerfold) == [255, 204, 204]
    assert seen(layerfold, "--background", colour) == [51, 0, 204]


@pytest.mark.parametrize("colour", ["nocolour", "256", "1,2", "#00000000"])
def test_a_background_must_be_an_opaque_colour(layerfold, colour):
    assert "R,G,B" in layerfold("run", "m.mlir", "-i", "a.png", "--background", colour, code=2).err


def test_an_image_that_would_be_blank_is_refused(layerfold):
    identity(lf.TensorType((1, 1, 2, 1), "uint8"))
    png(8, 4, "feff 0000")
    assert "--background black" in layerfold("run", "model.mlir", "-i", "a.png", code=1).err
    assert seen(layerfold, "--background", "black") == [254, 0]
    png(8, 4, "0000 ff00")
    assert "wholly transparent" in layerfold("run", "model.mlir", "-i", "a.png", code=1).err
    png(8, 4, "ffff ffff")
    assert seen(layerfold) == [255, 255]


def test_four_channels_keep_the_alpha(layerfold):
    Image.new("RGBA", (2, 2), (9, 8, 7, 51)).save("a.png")
    identity(lf.TensorType((1, 2, 2, 4), "uint8"))
    assert seen(layerfold) == [9, 8, 7, 51] * 4
    identity(lf.TensorType((1, 4, 2, 2), "uint8"))
    assert seen(layerfold)[::4] == [9, 8, 7, 51]
