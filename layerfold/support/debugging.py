"""Where the values that Debug layers show end up."""

import json
import os
import sys
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import quote

import numpy as np

from layerfold.errors import InputError
from layerfold.support.files import PathLike, replacing
from layerfold.support.signature import BFLOAT16, Array, DType, Shape

Observer = Callable[[str, Array], object]
Debugging = Observer | PathLike | None

_LONGEST_STEM = 200


def observer(debug: Debugging) -> Observer:
    """`debug` itself, or what writes into that folder; by default, what prints on stderr."""
    if debug is None:
        return _print
    if callable(debug):
        return debug
    if not isinstance(debug, str | os.PathLike) or not Path(debug).is_dir():
        raise InputError(f"debug must be a function or a folder that exists, not {debug!r}")
    return partial(_save, Path(debug))


def trace_key(layer: str, shape: Shape | None, dtype: DType) -> str:
    """What a compiled Debug layer gives IREE with its bytes, whose type there has no sign."""
    return json.dumps([layer, dtype.name, shape])


def traced(key: str, content: bytes, sizes: bytes = b"") -> tuple[str, Array]:
    """An open shape is not in the key, but follows the content."""
    layer, dtype, shape = json.loads(key)
    shape = np.frombuffer(sizes, np.int64).tolist() if shape is None else shape
    return layer, np.ndarray(shape, dtype, bytearray(content))


def _print(layer: str, array: Array) -> None:
    line = {"layer": layer, "dtype": array.dtype.name, "shape": array.shape, "data": array.tolist()}
    print(json.dumps(line), file=sys.stderr)


def _save(folder: Path, layer: str, array: Array) -> None:
    stem = quote(layer, safe="")
    if len(stem) > _LONGEST_STEM:
        stem = f"{stem[:_LONGEST_STEM]}~{zlib.crc32(stem.encode()):08x}"
    with replacing(folder / f"{stem}.npy") as file:
        np.save(file, storable(array))


def storable(array: Array) -> Array:
    """numpy's files have no bfloat16, and float32 holds it exactly."""
    return array.astype(np.float32) if array.dtype == BFLOAT16 else array
