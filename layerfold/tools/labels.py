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
from layerfold.files import reading, text_of
from layerfold.signature import Array, Shape, TensorSpec

_LARGEST_PACKED = 16 << 20


class Prediction(NamedTuple):
    label: str
    position: int
    score: float


def read_labels(path: Path, outputs: Sequence[TensorSpec]) -> tuple[list[str], int]:
    """A label for each class, one a line, and the index of the output that they fit."""
    with reading(path) as file:
        labels = _lines(file.read())
        if (index := _fitting(labels, outputs)) is not None:
            return labels, index
        # One label too many or too few is usually "background", and would shift every answer.
        found = ", ".join(f"{quoted(spec.name)} is {spec}" for spec in outputs)
        raise InputError(f"it has {len(labels)} labels, one a line, which fit no output: {found}")


def packed_labels(model: Path, outputs: Sequence[TensorSpec]) -> tuple[list[str], int] | None:
    """Those of the first text that fits an output, in a `.lfm` or in a TFLite model's own zip."""
    damage = EOFError, FileError, OSError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error
    with suppress(*damage), zipfile.ZipFile(model) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".txt") and member.file_size <= _LARGEST_PACKED:
                labels = _lines(archive.read(member))
                if len(labels) > 1 and (index := _fitting(labels, outputs)) is not None:
                    return labels, index
    return None


def _lines(content: bytes) -> list[str]:
    return [line.strip() for line in text_of(content).rstrip().splitlines()]


def _fitting(labels: Sequence[str], outputs: Sequence[TensorSpec]) -> int | None:
    sizes = ((spec.size, *spec.shape[-1:]) if spec.size else () for spec in outputs)
    return next((index for index, each in enumerate(sizes) if len(labels) in each), None)


def is_map(shape: Shape, labels: Sequence[str]) -> bool:
    """Whether each item of the batch has several rows of scores, as a segmentation does."""
    return shape[-1:] == (len(labels),) and math.prod(shape[1:-1]) > 1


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
