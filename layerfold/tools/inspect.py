import subprocess
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

import layerfold as lf
from layerfold.errors import FileError, NetworkError, printable, quoted
from layerfold.support.dimensions import typical
from layerfold.support.files import replacing
from layerfold.tools import options
from layerfold.tools.terminal import report, table, working


def inspect(
    model: options.ModelFile,
    how: options.Compiling,
    graph: Annotated[
        Path | None, typer.Option(metavar="OUT.svg", help="Draw it, as .svg, .png, .pdf or .dot.")
    ] = None,
    optimized: Annotated[
        bool, typer.Option("--optimized", help="Count and draw it after optimizing.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Show a model's inputs and outputs, its size, where each layer runs, and why not elsewhere.

    Example: layerfold inspect detector.tflite --target mali-g610,cortex-a76 --graph detector.svg
    """
    if graph and graph.suffix.lower() not in (".svg", ".png", ".pdf", ".dot"):
        raise typer.BadParameter("name a .svg, .png, .pdf or .dot file", param_hint="--graph")
    network = None
    if how.is_as_compiled(model):
        compiled = lf.Model.load(model)
        inputs, outputs, placement = compiled.inputs, compiled.outputs, compiled.placement
        if graph or optimized:
            network = how.network(model)
        elif options.has_compiler():
            with suppress(NetworkError, FileError):  # It may need a plugin, or be lowered text.
                network = how.network(model)
    else:
        how = how.resumed(model)
        source, keywords = how.source(network := how.network(model))
        with working("placing"):
            placement = lf.place(source, **keywords)
        inputs, outputs = (
            tuple(x.type.spec(name) for name, x in side.items())
            for side in (network.inputs, network.outputs)
        )
    if network and optimized:
        network = lf.optimize(network, how.pipeline, plugins=how.plugin or ())
    if network and graph:
        _draw(network, graph)
    totals = _totals(network) if network else {}
    sides = {"input": inputs, "output": outputs}
    sections = [
        "\n".join(f"{role} {quoted(x.name)}: {x}" for role, side in sides.items() for x in side)
    ]
    if totals:
        counted = "\nwhere each open size counts as 256" * bool(network and network.open_sizes)
        rows = [(key.replace("_", " "), f"{n:,}") for key, n in totals.items()]
        sections.append(table(rows) + counted)
    for (part, target), group in groupby(placement, lambda row: (row.part, row.target)):
        layers = [
            (f"  {row.op}", printable(row.layer), "; ".join(map(_declined, row.declined.items())))
            for row in group
        ]
        sections.append(f"part {part}, on {target}: {len(layers)} layer(s)\n{table(layers)}")
    facts = {f"{role}s": [x.to_json() for x in side] for role, side in sides.items()}
    report(
        "\n\n".join(sections),
        facts | {"layers": list(map(vars, placement)), "totals": totals},
        json,
    )


def _declined(reason: tuple[str, str]) -> str:
    return printable("not {}: {}".format(*reason))


def _totals(network: "lf.Network") -> dict[str, int]:
    from layerfold.dialect.ops.matrix import multiply_adds

    ops, memory = network.ops, network.memory()
    return {
        "layers": sum(op.mnemonic != "constant" for op in ops),
        "multiply_adds": typical(sum(map(multiply_adds, ops))),
        "weight_bytes": memory.constants,
        "peak_bytes": memory.peak,
    }


def _draw(network: "lf.Network", path: Path) -> None:
    import graphviz  # A board has none.

    kind, content = path.suffix.lower()[1:], network.dot().encode()
    try:
        content = content if kind == "dot" else graphviz.pipe("dot", kind, content, quiet=True)
    except (graphviz.ExecutableNotFound, subprocess.CalledProcessError):
        raise FileError(
            f"{path}: Graphviz's `dot` is missing or failed; name a .dot file"
        ) from None
    with replacing(path) as file:
        file.write(content)
