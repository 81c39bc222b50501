"""The options of every command that gives a model inputs."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import ImageColor

from layerfold.runtime import Model
from layerfold.runtime.metadata import HIGHEST_RATE
from layerfold.support.signature import Array
from layerfold.tools.inputs.arrays import Preparation, read_inputs
from layerfold.tools.inputs.images import Colour, Normalization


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
    background: Annotated[
        str | None,
        typer.Option(metavar="COLOUR", help="Lay a transparent image over this, and not white."),
    ] = None
    rate: Annotated[
        int | None,
        typer.Option(
            metavar="HZ", min=1, max=HIGHEST_RATE, help="The sample rate that the model takes."
        ),
    ] = None
    quantize: Annotated[
        bool, typer.Option("--quantize", help="The inputs are real numbers: quantize them.")
    ] = False

    def __post_init__(self) -> None:
        if 0 in (self.normalization.scale or ()):
            raise typer.BadParameter("pixels cannot be divided by 0", param_hint="--scale")
        if self.normalization != Normalization() and not self.inputs:
            raise typer.BadParameter("--mean and --scale need an image", param_hint="--input")
        if _colour(self.background) and not self.inputs:
            raise typer.BadParameter("--background needs an image", param_hint="--input")
        if self.rate and not self.inputs:
            raise typer.BadParameter("--rate needs a sound", param_hint="--input")

    @property
    def normalization(self) -> Normalization:
        return Normalization(_numbers(self.mean, "--mean"), _numbers(self.scale, "--scale"))

    def sets(self, model: Model) -> list[list[Array]]:
        """The inputs of each call. With no files, there are none, unless the model takes none."""
        if model.inputs and not self.inputs:
            return []
        asked = Preparation(self.normalization, _colour(self.background), self.rate, self.quantize)
        return read_inputs(self.inputs or [], model.inputs, model.metadata, asked)


def _colour(text: str | None) -> Colour | None:
    if text is None:
        return None
    try:
        if re.fullmatch(r"[\d\s,]+", text):
            text = f"rgb({text if ',' in text else ','.join([text] * 3)})"
        red, green, blue = bytes(ImageColor.getrgb(text))
    except ValueError:
        raise typer.BadParameter(
            "expected a name, #RRGGBB, or R,G,B or a grey from 0 to 255", param_hint="--background"
        ) from None
    return red, green, blue


def _numbers(text: str | None, flag: str) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        return tuple(np.asarray_chkfinite(text.split(","), float).tolist())
    except ValueError:
        raise typer.BadParameter("expected numbers, separated by commas", param_hint=flag) from None
