"""A model's inputs from files, and its outputs to one."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from layerfold.errors import FileError, InputError, printable, quoted, unknown
from layerfold.runtime.metadata import InputMetadata
from layerfold.support.debugging import storable
from layerfold.support.files import reading, replacing
from layerfold.support.signature import Array, TensorSpec, is_float, match
from layerfold.tools.inputs.images import Colour, Normalization, read_image
from layerfold.tools.inputs.numbers import read_numbers
from layerfold.tools.inputs.sounds import read_sound
from layerfold.tools.terminal import note

_DAMAGE = (EOFError, MemoryError, TokenError, ValueError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Preparation:
    """What the user asks to be done to inputs. With `quantize`, numbers are real ones."""

    normalization: Normalization
    background: Colour | None
    rate: int | None
    quantize: bool


def read_inputs(
    paths: Sequence[Path],
    specs: Sequence[TensorSpec],
    metadata: Mapping[str, InputMetadata],
    asked: Preparation,
) -> list[list[Array]]:
    """Each file fills the next input, or the one that it names. Then another set begins.

    A `.npz` fills several: by name, or else in its order.
    """
    sets: list[dict[str, Array]] = [{}]
    has_image = has_sound = False
    for given in paths:
        sets += [{}] * (len(sets[-1]) == len(specs) > 0)
        path, waiting = _addressed(
            given, [spec for spec in specs if spec.name not in sets[-1]], specs
        )
        with reading(path) as file:
            if not waiting:
                raise InputError(f"the model has only {len(specs)} input(s)")
            if (suffix := path.suffix.lower()) in (".npy", ".npz"):
                sets[-1] |= _assign(read_numpy(file), waiting, asked.quantize)
                continue
            spec = waiting[0]
            declared = metadata.get(spec.name, InputMetadata())
            if suffix in (".txt", ".csv", ".tsv"):
                array, how = read_numbers(file, spec, asked.quantize)
                array = _as_stored(spec, array, asked.quantize)
            elif suffix == ".wav":
                array, how = read_sound(file, spec, declared, asked.rate)
                has_sound = True
            else:
                array, how = read_image(file, spec, declared, asked.normalization, asked.background)
                has_image = True
        sets[-1][spec.name] = array
        if how:
            note(f"{path}: {how}")
    if asked.normalization != Normalization() and not has_image:
        raise InputError("--mean and --scale apply to images, and no input is one")
    if asked.background and not has_image:
        raise InputError("--background applies to images, and no input is one")
    if asked.rate and not has_sound:
        raise InputError("--rate applies to sounds, and no input is one")
    return [match(specs, each) for each in sets]


def _addressed(
    given: Path, waiting: list[TensorSpec], specs: Sequence[TensorSpec]
) -> tuple[Path, list[TensorSpec]]:
    """NAME=FILE, unless a file has that whole name."""
    name, equals, rest = str(given).partition("=")
    if not equals or given.exists():
        return given, waiting
    named = [spec for spec in specs if str(Path(spec.name or ".")) == str(Path(name or "."))]
    if not named:
        raise InputError(unknown("input", name, (spec.name for spec in specs)))
    if named[0] not in waiting:
        raise InputError(f"input {quoted(name)} is given twice in one set")
    return Path(rest), named


def read_numpy(file: BinaryIO) -> dict[str, Array]:
    try:
        loaded = np.load(file)
        return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except _DAMAGE:
        raise FileError("not a numpy file of numbers, or a damaged one") from None


def are_unnamed(found: dict[str, Array]) -> bool:
    """Whether they are from a `.npy`, or from a `.npz` that was saved without names."""
    return list(found) in ([""], [f"arr_{index}" for index in range(len(found))])


def _assign(found: dict[str, Array], waiting: list[TensorSpec], quantize: bool) -> dict[str, Array]:
    named = [spec for spec in waiting if spec.name in found]
    if len(named) == len(found):
        specs, arrays = named, [found[spec.name] for spec in named]
    elif (are_unnamed(found) and len(found) <= len(waiting)) or len(found) == len(waiting) == 1:
        specs, arrays = waiting[: len(found)], list(found.values())
    else:
        has, wants = (", ".join(map(quoted, names)) for names in (found, (s.name for s in waiting)))
        raise InputError(f"it holds {has}, but the inputs still to fill are {wants}")
    arrays = [_as_stored(*pair, quantize) for pair in zip(specs, arrays, strict=True)]
    return {spec.name: array for spec, array in zip(specs, match(specs, arrays), strict=True)}


def _as_stored(spec: TensorSpec, array: Array, quantize: bool) -> Array:
    """Any float stands for another, and numpy's default integer for any that can hold it."""
    if not spec.fits(array.shape) or array.dtype == spec.dtype:
        return array
    if array.dtype.kind == "f" and spec.scale is not None:
        if not quantize:
            raise InputError(
                f"input {quoted(spec.name)} is {spec}, not {array.dtype.name}; "
                "for real numbers, give --quantize"
            )
        return spec.quantize(array)
    if array.dtype.kind == "f" and is_float(spec.dtype):
        with np.errstate(over="ignore"):
            stored = array.astype(spec.dtype)
        lost = np.isinf(stored) & np.isfinite(array)
    elif array.dtype.name == "int64" and spec.dtype.kind in "iu":
        lost = (stored := array.astype(spec.dtype)) != array
    else:
        return array
    if lost.any():
        raise InputError(f"input {quoted(spec.name)} is {spec}, which cannot hold {array[lost][0]}")
    return stored


def write_outputs(path: Path, specs: Sequence[TensorSpec], arrays: Sequence[Array]) -> None:
    """A `.npz` by output name. `np.savez` would take some names for its own arguments."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for spec, array in zip(specs, arrays, strict=True):
            with archive.open(f"{printable(spec.name)}.npy", "w", force_zip64=True) as member:
                np.save(member, storable(array))
