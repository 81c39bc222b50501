import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from layerfold.debugging import storable
from layerfold.errors import printable
from layerfold.signature import Array, TensorSpec
from layerfold.tools import options
from layerfold.tools.arrays import read_inputs, write_outputs
from layerfold.tools.images import Normalization
from layerfold.tools.labels import Prediction, best, read_labels
from layerfold.tools.terminal import note, report


def run(
    model: options.ModelFile,
    how: options.Compiling,
    inputs: options.InputFiles = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT.npz", help="Save the outputs.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Class names, one a line: print the best.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes to print.")] = 5,
    mean: Annotated[
        str | None, typer.Option(metavar="M[,M,M]", help="Subtract this from an image's pixels...")
    ] = None,
    scale: Annotated[
        str | None, typer.Option(metavar="S[,S,S]", help="...then divide them by this.")
    ] = None,
    debug: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Save what debug layers show, as .npy.")
    ] = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Run a model on files.

    Example: layerfold run mobilenet.tflite -i photo.jpg --labels labels.txt
    """
    normalization = Normalization(_numbers(mean, "--mean"), _numbers(scale, "--scale"))
    if 0 in (normalization.scale or ()):
        raise typer.BadParameter("pixels cannot be divided by 0", param_hint="--scale")
    if output and output.suffix.lower() != ".npz":
        raise typer.BadParameter("outputs are saved as .npz", param_hint="--output")
    session = how.session(model, device, debug)
    names, scored = read_labels(labels, session.outputs) if labels else ([], 0)
    if inputs or not session.inputs:
        arrays = read_inputs(inputs or [], session.inputs, normalization)
    else:
        note("no input was given with -i, so every input is filled with 0")
        arrays = [np.zeros(spec.shape, spec.dtype) for spec in session.inputs]
    results = session.run(arrays)
    if output:
        write_outputs(output, session.outputs, results)

    pairs = list(zip(session.outputs, results, strict=True))
    facts: dict[str, Any] = {"outputs": [_facts(*pair) for pair in pairs] if json else []}
    facts["targets"] = session.targets
    text = "\n".join(_summary(*pair) for pair in pairs)
    if labels:
        ranked = best(storable(session.outputs[scored].dequantize(results[scored])), names, top)
        facts["top"] = [
            [{"label": label, "index": i, "score": _finite(score)} for label, i, score in item]
            for item in ranked
        ]
        text = "\n\n".join(map(_table, ranked))
    report(text, facts, json)


def _numbers(text: str | None, flag: str) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        return tuple(np.asarray_chkfinite(text.split(","), float).tolist())
    except ValueError:
        raise typer.BadParameter("expected numbers, separated by commas", param_hint=flag) from None


def _finite(number: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return number if math.isfinite(number) else None


def _facts(spec: TensorSpec, array: Array) -> dict[str, Any]:
    array = storable(array)
    values = np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()
    return vars(spec) | {"dtype": spec.dtype.name, "values": values}


def _summary(spec: TensorSpec, array: Array) -> str:
    real = " (dequantized)" * (spec.scale is not None)
    values = np.array2string(storable(spec.dequantize(array)), threshold=64, precision=5)
    return f"{printable(spec.name)}: {spec}{real}\n{values}"


def _table(predictions: list[Prediction]) -> str:
    width = max(len(each.label) for each in predictions)
    return "\n".join(f"{label:{width}}  {score:7.4f}  #{i}" for label, i, score in predictions)
