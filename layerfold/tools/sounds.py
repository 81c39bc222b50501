"""A WAV file as a model's input."""

import wave
from typing import BinaryIO

import numpy as np

from layerfold.errors import FileError, InputError, quoted
from layerfold.signature import Array, TensorSpec, is_float


def read_sound(file: BinaryIO, spec: TensorSpec) -> tuple[Array, str]:
    """The array for the input `spec`, and in words what was done to make it."""
    if sum(size > 1 for size in spec.shape) > 1 or spec.dtype == bool:
        raise InputError(f"input {quoted(spec.name)} is {spec}, which is not one row of samples")
    try:
        with wave.open(file) as sound:
            channels, width, rate, total, *_ = sound.getparams()
            raw = np.frombuffer(sound.readframes(spec.size), np.uint8).reshape(-1, channels, width)
        words = np.pad(raw ^ np.uint8(0x80 * (width == 1)), [(0, 0), (0, 0), (4 - width, 0)])
    except (EOFError, RuntimeError, ValueError, wave.Error) as error:
        raise FileError(f"not a WAV file of integer samples, or a damaged one: {error}") from None
    samples = words.view("<i4")[..., 0].mean(1) / 2**31
    is_real = is_float(spec.dtype) or spec.scale is not None
    values = np.pad(samples, (0, spec.size - len(samples))) * (1 if is_real else 2**15)
    fitted = "cut" if total > spec.size else "padded with silence" if total < spec.size else "whole"
    how = f"{rate} Hz (not resampled), mono, {fitted}, {'from -1 to 1' if is_real else '16 bits'}"
    return spec.quantize(values.reshape(spec.shape)), how
