"""A WAV file as a model's input."""

import math
import os
from typing import BinaryIO

import numpy as np

from layerfold.errors import FileError, InputError, quoted
from layerfold.runtime.metadata import InputMetadata
from layerfold.support.signature import Array, TensorSpec, is_float
from layerfold.tools.inputs.lengths import holding

_USUAL_RATE = 16_000
# The resampler's filter reaches less far than this, in samples of the lower rate.
_MARGIN = 1000


def read_sound(
    file: BinaryIO, spec: TensorSpec, declared: InputMetadata, rate: int | None
) -> tuple[Array, str]:
    """The array for the input `spec`, and in words what was done to make it.

    `rate` is the one that the model takes, whatever it has declared.
    """
    import soundfile  # A board may have none.

    channels = declared.channels or 1
    frames, planar = _layout(holding(spec, 5 * channels), channels)
    try:
        with soundfile.SoundFile(os.fsencode(file.name)) as sound:
            recorded = sound.samplerate
            rate = rate or _rate(declared, recorded)
            wanted = math.ceil((frames + _MARGIN) * recorded / rate) + _MARGIN
            samples = sound.read(-1 if spec.is_open else wanted, always_2d=True)
    except soundfile.LibsndfileError as error:
        raise FileError(f"not a WAV file, or a damaged one: {error.error_string}") from None
    if channels == 1:
        samples = samples.mean(1, keepdims=True)
    elif samples.shape[1] not in (1, channels):
        raise InputError(
            f"it has {samples.shape[1]} channels, but the model takes {channels}; mix it to those"
        )
    if recorded != rate:
        import soxr  # type: ignore[import-untyped]

        samples = soxr.resample(samples, recorded, rate)
    if spec.is_open:
        spec = holding(spec, len(samples) * channels)
        frames = spec.size // channels
    total, is_real = len(samples), is_float(spec.dtype) or spec.scale is not None
    values = np.zeros((frames, channels))
    values[:total] = samples[:frames] * (1 if is_real else 2**15)
    steps = (
        f"{recorded} Hz" + f" resampled to {rate}" * (recorded != rate),
        "mono" if channels == 1 else f"{channels} channels",
        "cut" if total > frames else "padded with silence" if total < frames else "whole",
        "from -1 to 1" if is_real else "16 bits",
    )
    return spec.quantize((values.T if planar else values).reshape(spec.shape)), ", ".join(steps)


def _layout(spec: TensorSpec, channels: int) -> tuple[int, bool]:
    """The samples of a channel, and whether the channels come first. In one row, they alternate."""
    sizes = [size for size in spec.shape if size != 1]
    is_row = len(sizes) < 2 and spec.size % channels == 0
    if spec.dtype == bool or not (is_row or (len(sizes) == 2 and channels in sizes)):
        what = "one row" if channels == 1 else f"{channels} channels"
        raise InputError(f"input {quoted(spec.name)} is {spec}, which is not {what} of samples")
    return spec.size // channels, not is_row and sizes[-1] != channels


def _rate(declared: InputMetadata, recorded: int) -> int:
    if declared.is_damaged:
        raise FileError("the model's metadata is damaged; give the rate that it takes with --rate")
    if not declared.rate and recorded != _USUAL_RATE:
        raise InputError(
            f"it is at {recorded} Hz, and the model declares no rate; "
            f"give the one that the model takes, such as --rate {_USUAL_RATE}"
        )
    return declared.rate or _USUAL_RATE
