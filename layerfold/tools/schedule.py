import json as encoding
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import layerfold as lf
from layerfold.errors import InputError, printable, unknown
from layerfold.support.schedule import LAYER
from layerfold.tools import options
from layerfold.tools.terminal import report, table

if TYPE_CHECKING:
    from layerfold.lowering.scheduling import LayerPlan


def schedule(
    model: options.ModelFile,
    how: options.Compiling,
    layer: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this one, with its alternatives; repeatable."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.json", help="Save a schedule to edit."),
    ] = None,
    json: options.Json = False,
) -> None:
    """List what is chosen for each layer's kernel, and what else could be.

    Example: layerfold schedule yunet.onnx --layer Conv_12
    """
    if output and output.suffix.lower() != ".json":
        raise typer.BadParameter("a schedule is a .json file", param_hint="--output")
    source, keywords = how.resumed(model).source(model)
    plans = lf.plans(source, **keywords)
    hosts = {name: plan for plan in plans.values() for name in plan.layers} | plans
    for name in (each for each in layer or () if each not in hosts):
        raise InputError(f"among those with kernels, it has an {unknown('layer', name, plans)}")
    shown = [hosts[name] for name in layer or plans]
    if output:  # With every choice fixed, a change to one could make the later ones illegal.
        entries = {
            x.name: {LAYER: x.layer, "kernel": x.choices["kernel"], **x.overrides} for x in shown
        }
        lf.Schedule(entries).save(output)
    text = "\n\n".join(map(_in_full, shown)) if layer else _listed(shown)
    report(text, {"plans": list(map(asdict, shown))}, json)


def _listed(plans: "list[LayerPlan]") -> str:
    rows = [("kernel", "choices", "layer")]
    for plan in plans:
        (_, kernel), *others = plan.choices.items()
        choices = " ".join(f"{name}={encoding.dumps(x).strip(chr(34))}" for name, x in others)
        rows.append((printable(str(kernel)), printable(choices), printable(plan.name)))
    return table(rows)


def _in_full(plan: "LayerPlan") -> str:
    rows = [("choice", "now", "alternatives, the planner's favourite first")]
    for name, values in plan.alternatives.items():
        rows.append(
            (name, encoding.dumps(plan.choices[name]), " ".join(map(encoding.dumps, values)))
        )
    return f"{printable(plan.name)}: {plan.layer}\n{table(rows)}"
