import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import layerfold as lf
from layerfold.errors import InputError, printable, quoted
from layerfold.support.debugging import storable
from layerfold.support.files import make_folder
from layerfold.support.noise import require_sizes
from layerfold.support.signature import Array, TensorSpec
from layerfold.tools import options
from layerfold.tools.inputs.arrays import write_outputs
from layerfold.tools.inputs.feeding import Feeding
from layerfold.tools.inputs.labels import Prediction, best, is_map, packed_labels, read_labels
from layerfold.tools.layers import expose
from layerfold.tools.terminal import note, report


def run(
    model: options.ModelFile,
    how: options.Compiling,
    feed: Feeding,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT.npz", help="Save the outputs.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Class names, one a line: print the best.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes to print.")] = 5,
    dequantize: Annotated[
        bool,
        typer.Option("--dequantize", help="Save and report quantized outputs as real numbers."),
    ] = False,
    layer: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also output this layer; repeatable.")
    ] = None,
    debug: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Save what debug layers show, as .npy.")
    ] = None,
    seed: options.Seed = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Run a model on files.

    Example: layerfold run mobilenet.tflite -i photo.jpg --labels labels.txt
    """
    if output and output.suffix.lower() != ".npz":
        raise typer.BadParameter("outputs are saved as .npz", param_hint="--output")
    source: Path | lf.Network = model
    if layer:
        how = how.resumed(model)
        expose(source := how.network(model), layer)
    compiled = how.described(how.model(source, device), source, model)
    session = how.opened(compiled, source, device, debug and make_folder(debug), seed)
    specs = session.outputs
    classes = read_labels(labels, specs) if labels else packed_labels(model, specs)
    if classes and not labels:
        note(f"the labels are those packed in {model}")
    if classes and is_map(specs[classes[1]].sizes, classes[0]):
        note("it labels many places, so a class's score is the share of them that it wins")
    if not (sets := feed.sets(compiled)):
        require_sizes(session.inputs)
        note("no input was given with -i, so every input is filled with 0")
        sets = [[np.zeros(spec.shape, spec.dtype) for spec in session.inputs]]
    results = list(map(session.run, sets))
    if dequantize:
        results = [list(map(TensorSpec.dequantize, specs, each)) for each in results]
        specs = [
            TensorSpec(s.name, s.shape, y.dtype) for s, y in zip(specs, results[0], strict=True)
        ]
    if output:
        for spec, arrays in zip(specs, zip(*results, strict=True), strict=True):
            if len({array.shape for array in arrays}) > 1:
                raise InputError(
                    f"output {quoted(spec.name)} differs in shape among the sets of inputs, "
                    "so they cannot be stacked in one file; run each by itself"
                )
        write_outputs(
            output,
            specs,
            [*map(np.stack, zip(*results, strict=True))] if results[1:] else results[0],
        )

    texts, facts = zip(
        *(_described(specs, each, classes, top, json) for each in results), strict=True
    )
    whole = ({"sets": facts} if results[1:] else facts[0]) | {"targets": session.targets}
    report("\n\n".join(texts), whole, json)


def _described(
    specs: list[TensorSpec],
    results: list[Array],
    classes: tuple[list[str], int] | None,
    top: int,
    json: bool,
) -> tuple[str, dict[str, Any]]:
    pairs = [(spec.sized(y.shape), y) for spec, y in zip(specs, results, strict=True)]
    facts: dict[str, Any] = {"outputs": [_facts(*pair) for pair in pairs] if json else []}
    if not classes:
        return "\n".join(_summary(*pair) for pair in pairs), facts
    names, scored = classes
    ranked = best(storable(specs[scored].dequantize(results[scored])), names, top)
    facts["top"] = [
        [{"label": label, "index": i, "score": _finite(score)} for label, i, score in item]
        for item in ranked
    ]
    return "\n\n".join(map(_table, ranked)), facts


def _finite(number: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return number if math.isfinite(number) else None


def _facts(spec: TensorSpec, array: Array) -> dict[str, Any]:
    array = storable(array)
    values = np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()
    return spec.to_json() | {"shape": array.shape, "values": values}


def _summary(spec: TensorSpec, array: Array) -> str:
    real = " (dequantized)" * (spec.scale is not None)
    values = np.array2string(storable(spec.dequantize(array)), threshold=64, precision=5)
    return f"{printable(spec.name)}: {spec}{real}\n{values}"


def _table(predictions: list[Prediction]) -> str:
    width = max(len(each.label) for each in predictions)
    return "\n".join(f"{label:{width}}  {score:7.4f}  #{i}" for label, i, score in predictions)
