"""The options of every command that gives a model inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from layerfold.signature import Array, TensorSpec
from layerfold.tools.arrays import read_inputs
from layerfold.tools.images import Normalization


@dataclass(frozen=True)
class Feeding:
    inputs: Annotated[
        list[Path] | None,
        typer.Option(
            "--input",
            "-i",
            metavar="[NAME=]FILE",
            help="An image, .wav, .npy, .npz, .txt or .csv; repeatable.",
        ),
    ] = None
    mean: Annotated[
        str | None, typer.Option(metavar="M[,M,M]", help="Subtract this from an image's pixels...")
    ] = None
    scale: Annotated[
        str | None, typer.Option(metavar="S[,S,S]", help="...then divide them by this.")
    ] = None
    quantize: Annotated[
        bool, typer.Option("--quantize", help="The inputs are real numbers: quantize them.")
    ] = False

    def __post_init__(self) -> None:
        if 0 in (self.normalization.scale or ()):
            raise typer.BadParameter("pixels cannot be divided by 0", param_hint="--scale")
        if self.normalization != Normalization() and not self.inputs:
            raise typer.BadParameter("--mean and --scale need an image", param_hint="--input")

    @property
    def normalization(self) -> Normalization:
        return Normalization(_numbers(self.mean, "--mean"), _numbers(self.scale, "--scale"))

    def sets(self, specs: Sequence[TensorSpec]) -> list[list[Array]]:
        """The inputs of each call. With no files, there are none, unless the model takes none."""
        if specs and not self.inputs:
            return []
        return read_inputs(self.inputs or [], specs, self.normalization, self.quantize)


def _numbers(text: str | None, flag: str) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        return tuple(np.asarray_chkfinite(text.split(","), float).tolist())
    except ValueError:
        raise typer.BadParameter("expected numbers, separated by commas", param_hint=flag) from None
