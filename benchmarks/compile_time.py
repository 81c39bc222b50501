"""Compare the CPU time of `layerfold compile -o x.lfm` with that of another checkout.

python benchmarks/compile_time.py OTHER_CHECKOUT MODEL[@NAME=SIZES]... [--again]

Each compilation is a process with an empty cache, and its children count. With --again, each model
is also compiled on the cache that it left: with one layer changed, and with other weights.
"""

import argparse
import compileall
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import layerfold as lf
from layerfold.dialect import Activation, Constant, Op
from layerfold.tools.options import Loading

HERE = Path(__file__).resolve().parent.parent


def cpu_seconds(checkout: Path, model: Path, cache: Path, shapes: Sequence[str] = ()) -> float:
    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    command = [sys.executable, "-m", "layerfold", "compile", model, "-o", cache / "model.lfm"]
    command += (f"--shape={each}" for each in shapes)
    environment, before = os.environ | {"LAYERFOLD_CACHE": str(cache)}, spent()
    subprocess.run(command, cwd=checkout, env=environment, check=True, capture_output=True)
    return spent() - before


def copied(network: lf.Network, changes: Callable[[Op], dict[str, Any]]) -> lf.Network:
    copy = lf.Network()
    values = {x: copy.input(name, x.type) for name, x in network.inputs.items()}
    for op in network.ops:
        built = copy.rebuild(op, [values[each] for each in op.operands], **changes(op))
        values.update(zip(op.results, built.results, strict=True))
    copy.add_outputs({name: values[y] for name, y in network.outputs.items()})
    return copy


def with_one_layer_changed(network: lf.Network) -> lf.Network:
    """The activation in its middle becomes a leaky ReLU."""
    activations = [op for op in network.ops if isinstance(op, Activation)]
    middle = activations[len(activations) // 2]
    leaky = {"function": "leaky_relu", "alpha": 0.1, "min": -math.inf, "max": math.inf}
    return copied(network, lambda op: leaky if op is middle else {})


def with_other_weights(network: lf.Network) -> lf.Network:
    def shuffled(op: Op) -> dict[str, Any]:
        if not isinstance(op, Constant) or op.value.ndim < 2 or op.value.size < 64:
            return {}
        return {"value": random.permutation(op.value.ravel()).reshape(op.value.shape)}

    random = np.random.default_rng(0)
    return copied(network, shuffled)


def measure(model: Path, shapes: list[str], other: Path, again: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as theirs, tempfile.TemporaryDirectory() as ours:
        row = {"other": cpu_seconds(other, model, Path(theirs), shapes)}
        row["cold"] = cpu_seconds(HERE, model, cache := Path(ours), shapes)
        edits = {"one layer": with_one_layer_changed, "weights": with_other_weights}
        for name, edit in edits.items() if again else ():
            edit(lf.load(model, shapes=Loading(shapes).shapes)).save(
                path := cache / "edited.mlirbc"
            )
            row[name] = cpu_seconds(HERE, path, cache)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("other", type=Path, metavar="OTHER_CHECKOUT")
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--again", action="store_true")
    options, ratios = parser.parse_args(), []
    for checkout in HERE, options.other:
        compileall.compile_dir(checkout / "layerfold", quiet=1)
    for name, *shapes in (each.split("@") for each in options.models):
        row = measure(model := Path(name).resolve(), shapes, options.other, options.again)
        ratios.append(row["cold"] / row["other"])
        times = (f"{name} {time:5.1f} s ({time / row['other']:.2f})" for name, time in row.items())
        print(f"{model.stem:36}", *times, sep="  ", flush=True)
    print(f"geometric mean of the cold ratios: {statistics.geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main()
