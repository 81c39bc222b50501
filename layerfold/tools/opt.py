from pathlib import Path
from typing import Annotated

import typer

import layerfold as lf
from layerfold.tools import options
from layerfold.tools.terminal import deliver, elides, report


def opt(
    model: options.ModelFile,
    how: options.Loading,
    passes: Annotated[
        str | None,
        typer.Option("--passes", "-p", metavar="PASS,PASS", help="Run just these, once each."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="A .mlir or .mlirbc file.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Optimize a model, and print it in the nn dialect.

    Example: layerfold opt model.mlir -p fold-transposes,cse
    """
    network = lf.load(model, how.shapes, signature=how.signature)
    names = None if passes is None else options.listed(passes)
    optimized = lf.optimize(network, names)
    facts: dict[str, object] = {"layers_before": len(network.ops), "layers": len(optimized.ops)}
    if output is None:
        deliver(optimized.text(elides(output, json)), None, facts, json)
    else:
        optimized.save(output)
        report(f"wrote {output}", facts | {"output": str(output)}, json)
