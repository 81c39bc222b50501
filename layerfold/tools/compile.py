from pathlib import Path
from typing import Annotated

import typer

from layerfold import pipeline
from layerfold.tools import options
from layerfold.tools.terminal import deliver, elides, report


def compile(
    model: options.ModelFile,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A .lfm or a bare .vmfb; with --emit, text."
        ),
    ] = None,
    emit: Annotated[
        pipeline.Stage | None, typer.Option(help="Stop after this stage, and print the program.")
    ] = None,
    target: options.TargetName = None,
    threads: options.Threads = 1,
    shape: options.Shapes = None,
    kernels: options.Kernels = True,
    json: options.Json = False,
) -> None:
    """Compile a model, for this machine or for another.

    Example: layerfold compile mobilenet.tflite -o mobilenet.lfm --target cortex-a76
    """
    targets, shapes = options.targets(target), options.shapes(shape)
    suffix = output.suffix.lower() if output else ""
    if emit:
        if suffix in (".lfm", ".vmfb", ".tflite", ".mlirbc"):
            raise typer.BadParameter(f"--emit writes text, not {suffix}", param_hint="--output")
        elide = elides(output, json)
        text = pipeline.emit(
            model, emit, targets, threads, shapes=shapes, kernels=kernels, elide=elide
        )
        deliver(text, output, {"stage": emit}, json)
        return
    if output is None or suffix not in (".lfm", ".vmfb"):
        raise typer.BadParameter(
            "name a .lfm or a .vmfb file, or use --emit", param_hint="--output"
        )
    if suffix == ".lfm":
        pipeline.compile(model, targets, threads, shapes=shapes, kernels=kernels).save(output)
    else:
        pipeline.export(model, output, targets, threads, shapes=shapes, kernels=kernels)
    size = output.stat().st_size
    facts = {"output": str(output), "target": targets[0], "bytes": size}
    report(f"wrote {output} for {targets[0]} ({size:,} bytes)", facts, json)
