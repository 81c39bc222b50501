"""Compare layerfold with LiteRT/XNNPACK on any TFLite models: time, memory and compiling.

    python benchmarks/versus_litert.py MODEL.tflite... [--threads N] [--no-kernels] [--json]

Run it on an otherwise idle Linux machine. Every figure is taken in a fresh process.
"""

import argparse
import json
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import layerfold as lf
from layerfold.signature import Array
from layerfold.tools.arrays import random_inputs
from layerfold.tools.bench import time_calls

Engine = Callable[[list[Array]], list[Array]]

# The engines take turns, so that a slow spell of the machine falls on both.
ROUNDS, SECONDS_A_ROUND = 11, 0.1


def import_engine(name: str) -> Callable[[Path, int], Engine]:
    """Importing is apart from opening a model, because only the second counts as its memory."""
    if name == "layerfold":
        session = lf.Session
        return lambda path, threads: session(path, threads).run
    from ai_edge_litert.interpreter import Interpreter

    def open_litert(path: Path, threads: int) -> Engine:
        interpreter = Interpreter(str(path), num_threads=threads)
        interpreter.allocate_tensors()
        sources = [each["index"] for each in interpreter.get_input_details()]
        sinks = [each["index"] for each in interpreter.get_output_details()]

        def run(arrays: list[Array]) -> list[Array]:
            for source, array in zip(sources, arrays, strict=True):
                interpreter.set_tensor(source, array)
            interpreter.invoke()
            return list(map(interpreter.get_tensor, sinks))

        return run

    return open_litert


def compiling(model: Path, compiled: Path, threads: int, kernels: bool) -> dict[str, float]:
    """From the file to a saved model, with no cache. The peak adds Python's to the compiler's."""
    start = time.perf_counter()
    lf.compile(model, threads=threads, kernels=kernels, cache=False).save(compiled)
    seconds = time.perf_counter() - start
    processes = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    peak = sum(resource.getrusage(each).ru_maxrss for each in processes) * 1024
    return {"compile_s": seconds, "compile_mb": peak / 1e6}


def memory(engine: str, path: Path, threads: int, arrays: list[Array]) -> float:
    """The growth of the resident set in MB, from after the import to after the first call."""

    def resident() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    opener = import_engine(engine)
    before = resident()
    run = opener(path, threads)
    run(arrays)
    return (resident() - before) / 1e6


def speed(model: Path, compiled: Path, threads: int, arrays: list[Array]) -> dict[str, float]:
    ours, peer = (
        import_engine("layerfold")(compiled, threads),
        import_engine("litert")(model, threads),
    )
    pairs = zip(ours(arrays), peer(arrays), strict=True)
    gap = max(float(np.abs(a.astype(float) - b).max(initial=0)) for a, b in pairs)

    def milliseconds(engine: Engine) -> float:
        time.sleep(SECONDS_A_ROUND / 2)  # The other engine's workers spin for a while.
        return time_calls(lambda: engine(arrays), SECONDS_A_ROUND).median_ms

    rounds = [(milliseconds(ours), milliseconds(peer)) for _ in range(ROUNDS)]
    ours_ms, litert_ms = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(a / b for a, b in rounds)
    return {"ms": ours_ms, "litert_ms": litert_ms, "ratio": ratio, "largest_gap": gap}


def afresh(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(model: Path, threads: int, kernels: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        compiled = Path(folder) / "model.lfm"
        cost = afresh(compiling, model, compiled, threads, kernels)
        arrays = random_inputs(lf.Model.load(compiled).inputs)
        return {
            **afresh(speed, model, compiled, threads, arrays),
            "mb": afresh(memory, "layerfold", compiled, threads, arrays),
            "litert_mb": afresh(memory, "litert", model, threads, arrays),
            **cost,
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL.tflite")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--kernels", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    rows = {}
    for model in options.models:
        try:
            rows[str(model)] = measure(model, options.threads, options.kernels)
        except lf.LayerfoldError as error:
            print(f"error: {error}", file=sys.stderr)
    if options.json:
        print(json.dumps(rows, indent=2))
    elif rows:
        columns = list(next(iter(rows.values())))
        print(f"{'model':36}", *(f"{column:>11}" for column in columns))
        for name, row in rows.items():
            print(f"{Path(name).stem:36}", *(f"{row[column]:11.4g}" for column in columns))
        mean = statistics.geometric_mean(row["ratio"] for row in rows.values())
        print(f"geometric mean of the time ratios: {mean:.2f}")
    return int(len(rows) < len(set(options.models)))


if __name__ == "__main__":
    sys.exit(main())
