"""A model's inputs from files, and its outputs to one."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from layerfold.debugging import storable
from layerfold.errors import FileError, InputError, printable, quoted
from layerfold.files import reading, replacing
from layerfold.signature import BFLOAT16, Array, TensorSpec, is_float, match
from layerfold.tools.images import Normalization, read_image
from layerfold.tools.terminal import note

_DAMAGE = (EOFError, MemoryError, TokenError, ValueError, zipfile.BadZipFile, zlib.error)


def read_inputs(
    paths: Sequence[Path], specs: Sequence[TensorSpec], normalization: Normalization
) -> list[Array]:
    """Each file fills the next input. A `.npz` fills several: by name, or else in its order."""
    arrays: dict[str, Array] = {}
    for path in paths:
        waiting = [spec for spec in specs if spec.name not in arrays]
        with reading(path) as file:
            if not waiting:
                raise InputError(f"the model has only {len(specs)} input(s)")
            if path.suffix.lower() in (".npy", ".npz"):
                arrays |= _assign(_read_numpy(file), waiting)
            else:
                arrays[waiting[0].name], how = read_image(file, waiting[0], normalization)
                note(f"{path}: {how}")
    return match(specs, arrays)


def _read_numpy(file: BinaryIO) -> dict[str, Array]:
    try:
        loaded = np.load(file)
        return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except _DAMAGE:
        raise FileError("not a numpy file of numbers, or a damaged one") from None


def _assign(found: dict[str, Array], waiting: list[TensorSpec]) -> dict[str, Array]:
    named = [spec for spec in waiting if spec.name in found]
    unnamed = list(found) == [f"arr_{index}" for index in range(len(found))]
    if len(named) == len(found):
        specs, arrays = named, [found[spec.name] for spec in named]
    elif (
        (unnamed and len(found) <= len(waiting))
        or list(found) == [""]
        or len(found) == len(waiting) == 1
    ):
        specs, arrays = waiting[: len(found)], list(found.values())
    else:
        has, wants = (", ".join(map(quoted, names)) for names in (found, (s.name for s in waiting)))
        raise InputError(f"it holds {has}, but the inputs still to fill are {wants}")
    arrays = list(map(_as_stored, specs, arrays))
    return {spec.name: array for spec, array in zip(specs, match(specs, arrays), strict=True)}


def _as_stored(spec: TensorSpec, array: Array) -> Array:
    """numpy's files have no bfloat16, so float32 stands for it."""
    return array.astype(BFLOAT16) if spec.dtype == BFLOAT16 and array.dtype == "f" else array


def random_inputs(specs: Sequence[TensorSpec]) -> list[Array]:
    """The same on every call: floats from 0 to 1, integers from 0 to 127, or bools."""
    random = np.random.default_rng(0)

    def noise(spec: TensorSpec) -> Array:
        real = random.random(spec.shape)
        if spec.dtype == bool:
            return np.asarray(real < 0.5)
        return np.asarray(real if is_float(spec.dtype) else real * 128, spec.dtype)

    return list(map(noise, specs))


def write_outputs(path: Path, specs: Sequence[TensorSpec], arrays: Sequence[Array]) -> None:
    """A `.npz` by output name. `np.savez` would take some names for its own arguments."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for spec, array in zip(specs, arrays, strict=True):
            with archive.open(f"{printable(spec.name)}.npy", "w", force_zip64=True) as member:
                np.save(member, storable(array))
