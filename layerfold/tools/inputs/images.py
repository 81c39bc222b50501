"""Pictures as a model's input."""

from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageChops, ImageOps, UnidentifiedImageError

from layerfold.errors import FileError, InputError, quoted
from layerfold.runtime.metadata import InputMetadata
from layerfold.support.signature import Array, TensorSpec, is_float

Colour = tuple[int, ...]

# TFLite's image models mostly take floats from -1 to 1.
_DEFAULT_MEAN = _DEFAULT_SCALE = 127.5
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_WHITE = 255, 255, 255
# What is within so many levels of the background cannot be seen on it.
_FAINTEST = 2
# Pillow scales a PNG's samples to 8 bits, but not the one colour that it names as transparent.
_KEY_SCALES = {"1": 255, "L;2": 85, "L;4": 17, "RGB;16B": 1 / 256}


@dataclass(frozen=True)
class Normalization:
    """A pixel becomes `(pixel - mean) / scale`. Each has one number, or one for each channel."""

    mean: tuple[float, ...] | None = None
    scale: tuple[float, ...] | None = None

    def __str__(self) -> str:
        parts = (",".join(f"{n:g}" for n in each) for each in (self.mean or [0], self.scale or [1]))
        return "(pixel - {}) / {}".format(*parts)

    def fits(self, channels: int) -> bool:
        return all(len(each) in (1, channels) for each in (self.mean, self.scale) if each)

    def apply(self, pixels: Array) -> Array:
        return np.asarray((pixels - np.array(self.mean or 0.0)) / np.array(self.scale or 1.0))


def read_image(
    file: BinaryIO,
    spec: TensorSpec,
    declared: InputMetadata,
    given: Normalization,
    background: Colour | None,
) -> tuple[Array, str]:
    """The array for the input `spec`, and in words what was done to make it."""
    height, width, channels, planar = _layout(spec)
    image, mode = _decoded(file), _MODES[channels]
    # Where its size is open, the picture keeps its own.
    height = image.height if isinstance(height, str) else height
    width = image.width if isinstance(width, str) else width
    steps = ["grey" if mode == "L" else mode, f"{width}x{height}"]
    if image.getchannel("A").getextrema() != (255, 255) and (background or mode != "RGBA"):
        image = _laid_over(image, background or _WHITE, mode)
        steps.append(f"laid over {_named(background or _WHITE)}")
    image = image.convert(mode).resize((width, height), Image.Resampling.BILINEAR)
    values, how = _normalize(np.atleast_3d(np.asarray(image)), spec, declared, given)
    values = values.transpose(2, 0, 1) if planar else values
    return values.reshape((1,) * (len(spec.shape) - 3) + values.shape).astype(
        spec.dtype
    ), ", ".join([*steps, how])


def _layout(spec: TensorSpec) -> tuple[int, int, int, bool]:
    """Height, width, channels, and whether the channels come first."""
    for counts in (1, 3), (4,):
        match tuple(
            1 if spec.shape[3:] and not i and isinstance(n, str) else n
            for i, n in enumerate(spec.shape)
        ):
            case (1, h, w, c) | (h, w, c) if c in counts and h and w:
                return h, w, c, False
            case (1, c, h, w) | (c, h, w) if c in counts and h and w:
                return h, w, c, True
    raise InputError(
        f"input {quoted(spec.name)} is {spec}, which is not one image; give a .npy file"
    )


def _decoded(file: BinaryIO) -> Image.Image:
    """The picture upright, in RGBA of 8 bits."""
    try:
        stored = Image.open(file)
        packing = str(stored.tile[0][3]) if stored.format == "PNG" and stored.tile else ""
        image = ImageOps.exif_transpose(stored)
        key = image.info.get("transparency")
        # Pillow would clip these to 8 bits, rather than scale them.
        if image.mode.startswith("I;16") or (image.mode, stored.format) == ("I", "PPM"):
            grey = np.asarray(image)
            image = Image.fromarray(np.dstack([grey >> 8, (grey != key) * 255]).astype(np.uint8))
        elif image.mode in ("F", "I"):
            raise FileError("its pixels are 32-bit or signed, so white is unknown; give a .npy")
        elif key is not None and packing in _KEY_SCALES:
            key = np.multiply(key, _KEY_SCALES[packing]).clip(0, 255).astype(int).tolist()
            image.info["transparency"] = tuple(key) if image.mode == "RGB" else key
        return image.convert("RGBA")
    except UnidentifiedImageError:
        raise FileError("not an image, a .npy or a .npz file; numbers go in a .txt") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise FileError(f"cannot read the image: {error}") from None


def _laid_over(image: Image.Image, background: Colour, mode: str) -> Image.Image:
    page = Image.new("RGBA", image.size, background)
    laid = Image.alpha_composite(page, image).convert(mode)
    if np.max(ImageChops.difference(laid, page.convert(mode)).getextrema()) <= _FAINTEST:
        if image.getchannel("A").getextrema() == (0, 0):
            raise InputError("it is wholly transparent, which leaves nothing to see")
        other = "black" if sum(background) > sum(_WHITE) / 2 else "white"
        raise InputError(
            f"laying its transparent parts over {_named(background)} leaves nothing to see; "
            f"give another colour, such as --background {other}"
        )
    return laid


def _named(colour: Colour) -> str:
    return "white" if colour == _WHITE else f"#{bytes(colour).hex()}"


def _normalize(
    pixels: Array, spec: TensorSpec, declared: InputMetadata, given: Normalization
) -> tuple[Array, str]:
    real, channels, source = is_float(spec.dtype), pixels.shape[2], ""
    if spec.dtype == bool:
        raise InputError(f"input {quoted(spec.name)} is {spec}; give a .npy file")
    if given == Normalization():
        given = Normalization(declared.mean or None, declared.deviation or None)
        if declared.is_damaged or not given.fits(channels):
            raise FileError(
                "the model's metadata is damaged; say how it takes pixels with --mean and --scale"
            )
        shift = 128 * (spec.dtype == np.int8)
        if _takes_pixels(spec, given, shift):
            return pixels.astype(np.int32) - shift, "pixel - 128" if shift else "pixels as they are"
        if given == Normalization():
            given = Normalization((_DEFAULT_MEAN,), (_DEFAULT_SCALE,))
        else:
            source = " as the model declares"
    elif not given.fits(channels):
        raise InputError(f"--mean and --scale take 1 number or {channels}, one a channel")
    if real:
        return given.apply(pixels), f"{given}{source}"
    if spec.axis is not None:
        raise InputError(f"input {quoted(spec.name)} is quantized per axis; give a .npy file")
    return spec.quantize(given.apply(pixels)), f"{given}{source}, quantized"


def _takes_pixels(spec: TensorSpec, declared: Normalization, shift: int) -> bool:
    """Whether the input's integers are the pixels themselves, less `shift`."""
    if is_float(spec.dtype):
        return False
    if declared == Normalization():
        # An 8-bit model's codes span the pixels' range, whatever reals they stand for.
        return spec.dtype.itemsize == 1 or not spec.scale
    reals = declared.apply(levels := np.arange(256)[:, None])
    if not spec.scale:  # If the integers cannot hold these, the graph itself normalizes.
        return not np.array_equal(spec.quantize(reals), reals)
    # Quantizing usually undoes the normalization, and would only add its rounding.
    return spec.axis is None and bool(np.all(abs(spec.quantize(reals) - (levels - shift)) <= 1))
