"""Numbers in a text file as a model's input."""

import re
from typing import BinaryIO

import numpy as np

from layerfold.errors import InputError, quoted
from layerfold.files import text_of
from layerfold.signature import Array, TensorSpec, is_float


def read_numbers(file: BinaryIO, spec: TensorSpec, are_real: bool) -> Array:
    """In row-major order, between white space, commas, semicolons or brackets; # ends a line.

    They are as the input stores them, unless it is quantized and they `are_real`.
    """
    is_real = is_float(spec.dtype) or (are_real and spec.scale is not None)
    numbers: list[float] = []
    for line, text in enumerate(text_of(file.read()).splitlines(), 1):
        for word in re.findall(r'[^\s,;\[\]"]+', text.partition("#")[0]):
            try:
                numbers.append(float(word) if is_real else _whole(word, spec))
            except (OverflowError, ValueError):
                hint = "; for real numbers, give --quantize" * (spec.scale is not None)
                kind = "a number" if is_real else f"a value of {spec.dtype.name}{hint}"
                raise InputError(f"line {line}: {quoted(word[:40])} is not {kind}") from None
    if len(numbers) != spec.size:
        wanted = f"input {quoted(spec.name)} is {spec}, and takes {spec.size}"
        raise InputError(f"it has {len(numbers)} numbers, but {wanted}")
    dtype = float if is_real and spec.scale is not None else spec.dtype
    with np.errstate(over="ignore"):
        return np.array(numbers, dtype).reshape(spec.shape)


def _whole(word: str, spec: TensorSpec) -> int:
    """numpy saves even integers as 1.000e+00."""
    number = float(word)
    whole = int(word) if word.lstrip("+-").isdecimal() else int(number)
    low, high = (
        (0, 1) if spec.dtype == bool else (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    )
    if not number.is_integer() or not low <= whole <= high:
        raise ValueError
    return whole
