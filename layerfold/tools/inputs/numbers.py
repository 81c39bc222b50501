"""Numbers in a text file as a model's input."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import BinaryIO

import numpy as np

from layerfold.errors import InputError, quoted
from layerfold.support.files import text_of
from layerfold.support.signature import Array, TensorSpec, is_float
from layerfold.tools.inputs.lengths import holding
from layerfold.tools.inputs.tables import read_table


def read_numbers(file: BinaryIO, spec: TensorSpec, are_real: bool) -> tuple[Array, str]:
    """The array for the input `spec`, in row-major order, and in words what was assumed.

    The numbers are as the input stores them, unless it is quantized and they `are_real`.
    """
    is_real = is_float(spec.dtype) or (are_real and spec.scale is not None)
    table = read_table(text_of(file.read()))
    cells, how = [cell for row in table.rows for cell in row], ", and ".join(table.remarks)
    numbers: list[float] = []
    for line, word in cells:
        try:
            numbers.append(float(word) if is_real else _whole(word, spec))
        except (OverflowError, ValueError):
            hint = "; for real numbers, give --quantize" * (spec.scale is not None)
            kind = "a number" if is_real else f"a value of {spec.dtype.name}{hint}"
            raise InputError(f"line {line}: {quoted(word[:40])} is not {kind}") from None
    widths, wanted = list(map(len, table.rows)), f"input {quoted(spec.name)} is {spec}"
    spec = holding(spec, len(numbers))
    if len(numbers) != spec.size:
        cause = f" ({how})" if how else _hint(widths, spec)
        raise InputError(
            f"it has {len(numbers)} numbers{cause}, but {wanted}, and takes {spec.size}"
        )
    if not _fits(widths, spec):
        found = " to ".join(map(str, sorted({min(widths), max(widths)})))
        raise InputError(
            f"it has {len(widths)} rows of {found} numbers, but {wanted}; if it is transposed, "
            "swap its rows and columns, and if it is in order, put it all on one line"
        )
    dtype = float if is_real and spec.scale is not None else spec.dtype
    with np.errstate(over="ignore"):
        array = np.array(numbers, dtype)
    for line, word in (cells[index] for index in np.flatnonzero(np.isinf(array))):
        if "inf" not in word.lower():
            raise InputError(f"line {line}: {quoted(word[:40])} is too large for {spec.dtype.name}")
    return array.reshape(spec.shape), how


def _hint(widths: Sequence[int], spec: TensorSpec) -> str:
    """What the rows suggest, if there are too many numbers."""
    if len(widths) == spec.size and max(widths, default=0) == 2:
        return " (if it has decimal commas, make sep=; its first line)"
    if sum(widths[1:]) == spec.size:
        return " (if its first row is a heading, begin that with #)"
    return f" in {len(widths)} rows" * (len(widths) > 1)


def _fits(widths: Sequence[int], spec: TensorSpec) -> bool:
    """Whether rows of these widths can only be the input's numbers in row-major order."""
    sizes = [size for size in spec.shape if size != 1]
    if len(sizes) < 2 or max(widths, default=1) == 1:
        return True
    if len(set(widths)) == 1:
        return widths[0] in {math.prod(sizes[axis:]) for axis in range(len(sizes))}
    # Long lines are wrapped: each of the input's rows by itself, or all of them as one.
    ends = set(accumulate(widths))
    is_wrapped = len(set(widths[:-1])) == 1 and widths[-1] < widths[0]
    is_in_rows = all(end % sizes[-1] == 0 for end in ends)
    return is_wrapped or is_in_rows or ends.issuperset(range(sizes[-1], spec.size, sizes[-1]))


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
