"""A WAV file as a model's input."""

import os
from typing import BinaryIO

import numpy as np

from layerfold.errors import FileError, InputError, quoted
from layerfold.signature import Array, TensorSpec, is_float


def read_sound(file: BinaryIO, spec: TensorSpec) -> tuple[Array, str]:
    """The array for the input `spec`, and in words what was done to make it."""
    import soundfile  # A board may have none.

    if sum(size > 1 for size in spec.shape) > 1 or spec.dtype == bool:
        raise InputError(f"input {quoted(spec.name)} is {spec}, which is not one row of samples")
    try:
        with soundfile.SoundFile(os.fsencode(file.name)) as sound:
            rate, total = sound.samplerate, sound.frames
            samples = sound.read(spec.size, always_2d=True).mean(1)
    except soundfile.LibsndfileError as error:
        raise FileError(f"not a WAV file, or a damaged one: {error.error_string}") from None
    is_real = is_float(spec.dtype) or spec.scale is not None
    values = np.pad(samples, (0, spec.size - len(samples))) * (1 if is_real else 2**15)
    fitted = "cut" if total > spec.size else "padded with silence" if total < spec.size else "whole"
    how = f"{rate} Hz (not resampled), mono, {fitted}, {'from -1 to 1' if is_real else '16 bits'}"
    return spec.quantize(values.reshape(spec.shape)), how
