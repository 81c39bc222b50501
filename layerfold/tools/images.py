"""Pictures as a model's input."""

from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from layerfold.errors import FileError, InputError, quoted
from layerfold.signature import Array, TensorSpec, is_float

# TFLite's image models mostly take floats from -1 to 1.
_DEFAULT_MEAN = _DEFAULT_SCALE = 127.5


@dataclass(frozen=True)
class Normalization:
    """A pixel becomes `(pixel - mean) / scale`. Each has one number, or one for each channel."""

    mean: tuple[float, ...] | None = None
    scale: tuple[float, ...] | None = None


def read_image(file: BinaryIO, spec: TensorSpec, given: Normalization) -> tuple[Array, str]:
    """The array for the input `spec`, and in words what was done to make it."""
    height, width, channels, planar = _layout(spec)
    try:
        image = ImageOps.exif_transpose(stored := Image.open(file))
        # Pillow would clip these to 8 bits, rather than scale them.
        if image.mode.startswith("I;16") or (image.mode, stored.format) == ("I", "PPM"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode in ("F", "I"):
            raise FileError("its pixels are 32-bit or signed, so white is unknown; give a .npy")
        image = image.convert("RGB" if channels == 3 else "L")
    except UnidentifiedImageError:
        raise FileError("not an image, a .npy or a .npz file; numbers go in a .txt") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise FileError(f"cannot read the image: {error}") from None
    pixels = np.atleast_3d(np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)))
    values, how = _normalize(pixels, spec, given)
    values = values.transpose(2, 0, 1) if planar else values
    colours = "RGB" if channels == 3 else "grey"
    return values.reshape(spec.shape).astype(spec.dtype), f"{colours}, {width}x{height}, {how}"


def _layout(spec: TensorSpec) -> tuple[int, int, int, bool]:
    """Height, width, channels, and whether the channels come first."""
    match spec.shape:
        case (1, h, w, 1 | 3 as c) | (h, w, 1 | 3 as c) if h * w:
            return h, w, c, False
        case (1, 1 | 3 as c, h, w) | (1 | 3 as c, h, w) if h * w:
            return h, w, c, True
    raise InputError(
        f"input {quoted(spec.name)} is {spec}, which is not one image; give a .npy file"
    )


def _normalize(pixels: Array, spec: TensorSpec, given: Normalization) -> tuple[Array, str]:
    real = is_float(spec.dtype)
    if spec.dtype == bool:
        raise InputError(f"input {quoted(spec.name)} is {spec}; give a .npy file")
    if given == Normalization():
        # An 8-bit model's codes span the pixels' range, whatever reals they stand for.
        if spec.dtype == np.int8:
            return pixels.astype(np.int32) - 128, "pixel - 128"
        if spec.dtype == np.uint8 or not (real or spec.scale):
            return pixels, "pixels as they are"
        given = Normalization((_DEFAULT_MEAN,), (_DEFAULT_SCALE,))
    mean, scale = given.mean or (0.0,), given.scale or (1.0,)
    if not {len(mean), len(scale)} <= {1, pixels.shape[2]}:
        raise InputError(f"--mean and --scale take 1 number or {pixels.shape[2]}, one a channel")
    values = (pixels - np.array(mean)) / np.array(scale)
    how = "(pixel - {}) / {}".format(*(",".join(f"{n:g}" for n in each) for each in (mean, scale)))
    if real:
        return values, how
    if spec.axis is not None:
        raise InputError(f"input {quoted(spec.name)} is quantized per axis; give a .npy file")
    return spec.quantize(values), f"{how}, quantized"
