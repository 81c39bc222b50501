import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import layerfold as lf
from layerfold.compiler.sources import ModelFile, read_source
from layerfold.importers.options import ImportOptions
from layerfold.importers.registry import FORMATS, MLIR
from layerfold.support.files import reading
from layerfold.tools import options
from layerfold.tools.pass_report import PassReport
from layerfold.tools.terminal import deliver, elides, report

_STANDARD, _SEPARATOR = Path("-"), "// -----"


def _flag(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text)


def opt(
    how: options.Loading,
    model: Annotated[
        Path, typer.Argument(metavar="[MODEL]", help="A model's file; by default, MLIR on stdin.")
    ] = _STANDARD,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A .mlir, .mlirbc, .onnx or .dot file."
        ),
    ] = None,
    check: Annotated[bool, _flag("Name any rule that changes an answer.", "--check")] = False,
    print_after_all: Annotated[
        bool,
        _flag("Show the IR after each pass.", "--print-after-all", "--mlir-print-ir-after-all"),
    ] = False,
    timing: Annotated[bool, _flag("Show each pass's time.", "--timing", "--mlir-timing")] = False,
    statistics: Annotated[
        bool, _flag("Show how often each rule fired.", "--statistics", "--mlir-pass-statistics")
    ] = False,
    split: Annotated[
        bool, _flag(f"Take each part between lines of {_SEPARATOR} alone.", "--split-input-file")
    ] = False,
    list_passes: Annotated[bool, _flag("List the passes and the rules.", "--list-passes")] = False,
    irdl: Annotated[bool, _flag("Print the dialect's IRDL, for iree-opt.", "--irdl")] = False,
    json: options.Json = False,
) -> None:
    """Optimize a model, and print it in the nn dialect or write it as ONNX.

    Example: layerfold opt model.mlir -p fold-transposes,cse --statistics
    """
    from layerfold import dialect
    from layerfold.compiler import plugins

    plugin, output = plugins.combined(how.plugin or ()), None if output == _STANDARD else output
    if list_passes:
        return _list(plugin, json)
    if irdl:
        return deliver(dialect.irdl(), output, {}, json)
    networks, log = _read(model, how, split), PassReport(print_after_all)
    results = [
        lf.optimize(network, how.pipeline, plugins=plugin, check=check, after_pass=log)
        for network in networks
    ]
    facts: dict[str, object] = {
        "layers_before": sum(len(network.ops) for network in networks),
        "layers": sum(len(network.ops) for network in results),
        "fired": log.fired,
    }
    if timing:
        facts["timing"] = log.timing
        log.note_timing()
    if statistics:
        log.note_statistics()
    return _write(results, output, facts, json)


def _read(model: Path, how: options.Loading, split: bool) -> "list[lf.Network]":
    given = ImportOptions(shapes=how.shapes, signature=how.signature)
    if model == _STANDARD and sys.stdin.isatty():
        raise typer.BadParameter("name a file, or pipe MLIR in", param_hint="MODEL")
    if model == _STANDARD:
        name, content = "stdin", sys.stdin.buffer.read()
    elif split and FORMATS.get(model.suffix.lower()) is MLIR:
        with reading(model) as file:
            name, content = str(model), file.read()
    else:
        return [read_source(model, given).network]
    networks, lines = [], 0
    for part in re.split(rb"(?m)^// -----\r?$", content) if split else [content]:
        # Blank lines keep the numbers in errors those of the whole file.
        networks.append(ModelFile(name, b"\n" * lines + part, MLIR, given).network)
        lines += part.count(b"\n")
    return networks


def _write(
    networks: "list[lf.Network]", output: Path | None, facts: dict[str, object], json: bool
) -> None:
    suffix = output.suffix.lower() if output else ".mlir"
    if output and suffix in (".mlirbc", ".onnx") and len(networks) == 1:
        networks[0].save(output)
        report(f"wrote {output}", facts | {"output": str(output)}, json)
    elif suffix == ".dot":
        deliver("".join(network.dot() for network in networks), output, facts, json)
    elif suffix == ".mlir":
        texts = (network.text(elides(output, json)) for network in networks)
        deliver(f"{_SEPARATOR}\n".join(texts), output, facts, json)
    else:
        kinds = "name a .mlir or a .dot file or, for one network, a .mlirbc or an .onnx"
        raise typer.BadParameter(kinds, param_hint="--output")


def _list(plugin: "lf.Plugin", json: bool) -> None:
    from layerfold.passes.pipelines import PASSES, RULES

    groups = {"passes": PASSES, "rules": RULES, "plugins": plugin.named}
    facts = {
        title: {name: each.summary for name, each in group.items()}
        for title, group in groups.items()
    }
    sections = (
        "\n".join([f"{title}:", *(f"  {name:34}{text}" for name, text in group.items())])
        for title, group in facts.items()
        if group
    )
    report("\n\n".join(sections), facts, json)
