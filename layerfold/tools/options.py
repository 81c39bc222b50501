"""The arguments that the subcommands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

import layerfold as lf
from layerfold.errors import quoted
from layerfold.signature import Shape, check_shapes
from layerfold.targets import MOST_THREADS

ModelFile = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A .tflite, .mlir, .mlirbc or .lfm file.")
]
InputFiles = Annotated[
    list[Path] | None,
    typer.Option("--input", "-i", metavar="FILE", help="An image, .npy or .npz; repeatable."),
]
TargetName = Annotated[
    str | None,
    typer.Option("--target", metavar="NAME", help="host (the default), or a CPU: cortex-a76..."),
]
Threads = Annotated[int, typer.Option(min=1, max=MOST_THREADS, help="Threads to split work over.")]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="NAME=1x224x224x3", help="The shape of an input."),
]
Kernels = Annotated[bool, typer.Option(help="Use generated kernels, or only portable linalg.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def targets(names: str | None) -> list[str]:
    return [name.strip() for name in (names or "host").split(",")]


def shapes(settings: list[str] | None) -> dict[str, Shape]:
    parsed = {}
    for setting in settings or ():
        if not (found := re.fullmatch(r"(.+)=(\d+(?:x\d+)*)", setting, re.DOTALL)):
            raise typer.BadParameter(
                f"{quoted(setting)} is not NAME=1x224x224x3", param_hint="--shape"
            )
        parsed[found[1]] = tuple(map(int, found[2].split("x")))
    return parsed


def open_session(
    model: Path, target: str | None, threads: int, shape: list[str] | None, kernels: bool
) -> "lf.Session":
    """A `.lfm` runs as it is, unless the options ask for other code."""
    if model.suffix.lower() == ".lfm" and target is None and kernels:
        session = lf.Session(model, threads)
        check_shapes(session.inputs, shapes(shape))
        return session
    compiled = lf.compile(model, targets(target), threads, shapes=shapes(shape), kernels=kernels)
    return lf.Session(compiled, threads)
