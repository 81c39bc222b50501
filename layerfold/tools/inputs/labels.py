"""Naming the classes that a classifier scores."""

import math
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from layerfold.errors import FileError, InputError, quoted
from layerfold.support.dimensions import is_open
from layerfold.support.files import reading, text_of
from layerfold.support.signature import Array, Shape, TensorSpec
from layerfold.tools.inputs.label_files import class_names

_LARGEST_PACKED = 16 << 20


class Prediction(NamedTuple):
    label: str
    position: int
    score: float


def read_labels(path: Path, outputs: Sequence[TensorSpec]) -> tuple[list[str], int]:
    """A label for each class, and the index of the output that they fit."""
    with reading(path) as file:
        labels = _names(file.read(), outputs)
        if (index := _fitting(labels, outputs)) is not None:
            return labels, index
        # One label too many or too few is usually "background", and would shift every answer.
        found = ", ".join(f"{quoted(spec.name)} is {spec}" for spec in outputs)
        raise InputError(f"it has {len(labels)} labels, one a line, which fit no output: {found}")


def packed_labels(model: Path, outputs: Sequence[TensorSpec]) -> tuple[list[str], int] | None:
    """Those of the first text that fits an output, in a `.lfm` or in a TFLite model's own zip."""
    damage = EOFError, OSError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error
    with suppress(*damage), zipfile.ZipFile(model) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".txt") and member.file_size <= _LARGEST_PACKED:
                with suppress(FileError, InputError):  # It may be any other text.
                    labels = _names(archive.read(member), outputs)
                    if len(labels) > 1 and (index := _fitting(labels, outputs)) is not None:
                        return labels, index
    return None


def _names(content: bytes, outputs: Sequence[TensorSpec]) -> list[str]:
    return class_names(text_of(content), {count for spec in outputs for count in _counts(spec)})


def _counts(spec: TensorSpec) -> Shape:
    """How many classes an output may be scoring."""
    return tuple(n for n in (spec.size, *spec.sizes[-1:]) if spec.size and not is_open(n))


def _fitting(labels: Sequence[str], outputs: Sequence[TensorSpec]) -> int | None:
    return next((index for index, spec in enumerate(outputs) if len(labels) in _counts(spec)), None)


def is_map(shape: Shape, labels: Sequence[str]) -> bool:
    """Whether each item of the batch has several rows of scores, as a segmentation does."""
    return shape[-1:] == (len(labels),) and math.prod(shape[1:-1]) not in (0, 1)


def best(scores: Array, labels: Sequence[str], count: int) -> list[list[Prediction]]:
    """The highest scores of each item of the batch. Of equal ones, the earlier class wins."""
    if is_map(scores.shape, labels):
        winners = scores.argmax(-1).reshape(len(scores), -1)
        scores = np.array([np.bincount(row, minlength=len(labels)) / row.size for row in winners])
    return [
        [
            Prediction(labels[i], i, float(row[i]))
            for i in np.argsort(-row, stable=True)[:count].tolist()
        ]
        for row in scores.astype(np.float64).reshape(-1, len(labels))
    ]
