"""Naming the classes that a classifier scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from layerfold.errors import FileError, InputError, quoted
from layerfold.files import reading
from layerfold.signature import Array, TensorSpec


class Prediction(NamedTuple):
    label: str
    position: int
    score: float


def read_labels(path: Path, outputs: Sequence[TensorSpec]) -> tuple[list[str], int]:
    """A label for each class, one a line, and the index of the output that they fit."""
    with reading(path) as file:
        try:
            text = file.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise FileError(f"byte {error.start} is not UTF-8; save the file as UTF-8") from None
        labels = [line.strip() for line in text.rstrip().splitlines()]
        for index, spec in enumerate(outputs):
            if spec.size and len(labels) in (spec.size, *spec.shape[-1:]):
                return labels, index
        # One label too many or too few is usually "background", and would shift every answer.
        found = ", ".join(f"{quoted(spec.name)} is {spec}" for spec in outputs)
        raise InputError(f"it has {len(labels)} labels, one a line, which fit no output: {found}")


def best(scores: Array, labels: Sequence[str], count: int) -> list[list[Prediction]]:
    """The highest scores of each item of the batch. Of equal ones, the earlier class wins."""
    return [
        [
            Prediction(labels[i], i, float(row[i]))
            for i in np.argsort(-row, stable=True)[:count].tolist()
        ]
        for row in scores.astype(np.float64).reshape(-1, len(labels))
    ]
