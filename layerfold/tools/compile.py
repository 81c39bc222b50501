from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from layerfold.compiler import api
from layerfold.runtime.plan import PLAN, listed_files
from layerfold.tools import options
from layerfold.tools.inputs.labels import packed_labels
from layerfold.tools.terminal import deliver, elides, report, working


def compile(
    model: options.ModelFile,
    how: options.Compiling,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A .lfm, a bare .vmfb or a folder of them; or text.",
        ),
    ] = None,
    emit: Annotated[
        api.Stage | None,
        typer.Option(metavar="STAGE", help=f"Print the program after: {', '.join(api.Stage)}."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Compile a model, for this machine or for another.

    Example: layerfold compile mobilenet.tflite -o mobilenet.lfm --target cortex-a76
    """
    suffix = output.suffix.lower() if output else ""
    if emit:
        if suffix in (".lfm", ".vmfb", ".tflite", ".onnx", ".armnn", ".json", ".mlirbc"):
            raise typer.BadParameter(f"--emit writes text, not {suffix}", param_hint="--output")
        source, keywords = how.resumed(model).source(model)
        text = api.emit(source, emit, elide=elides(output, json), **keywords)
        deliver(text, output, {"stage": emit}, json)
        return
    if output is None or suffix not in (".lfm", ".vmfb", ""):
        raise typer.BadParameter(
            "name a .lfm, a .vmfb or a folder, or use --emit", param_hint="--output"
        )
    source, keywords = how.resumed(model).source(model)
    with working("compiling"):
        if suffix == ".lfm":  # A board has no compiler to make what a profile needs.
            compiled = api.compile(source, profile=True, **keywords)
            compiled = how.described(compiled, source, model)
            labels, _ = packed_labels(model, compiled.outputs) or ([], 0)
            replace(compiled, labels="\n".join(labels).encode()).save(output)
        else:
            api.export(source, output, **keywords)
    names = [""] if suffix else [PLAN, *listed_files((output / PLAN).read_bytes())]
    size = sum((output / name).stat().st_size for name in names)
    target = ",".join(keywords["target"])
    facts = {"output": str(output), "target": target, "bytes": size}
    report(f"wrote {output} for {target} ({size:,} bytes)", facts, json)
