"""Compare layerfold with LiteRT/XNNPACK or ONNX Runtime on any models: time, memory and compiling.

    python benchmarks/versus_peers.py MODEL[@NAME=1x3x48x192]... [--threads N] [--chart OUT.svg]

Run it on an otherwise idle Linux machine. Every figure is taken in a fresh process.
"""

import argparse
import html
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
from layerfold.support.noise import random_inputs
from layerfold.support.signature import Array
from layerfold.tools.bench import time_calls
from layerfold.tools.options import Loading

Engine = Callable[[list[Array]], list[Array]]

# The engines take turns, so that a slow spell of the machine falls on both.
ROUNDS, SECONDS_A_ROUND = 11, 0.1


def import_engine(suffix: str) -> Callable[[Path, int], Engine]:
    """Importing is apart from opening a model, because only the second counts as its memory."""
    if suffix == ".lfm":
        session = lf.Session
        return lambda path, threads: session(path, threads).run
    if suffix == ".onnx":
        import onnxruntime

        def open_onnx(path: Path, threads: int) -> Engine:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = threads, 3
            session = onnxruntime.InferenceSession(path, options)
            names = [each.name for each in session.get_inputs()]
            return lambda arrays: session.run(None, dict(zip(names, arrays, strict=True)))

        return open_onnx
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


def compiling(model: Path, compiled: Path, options: dict[str, Any]) -> dict[str, float]:
    """From the file to a saved model, with no cache. The peak adds Python's to the compiler's."""
    start = time.perf_counter()
    lf.compile(model, cache=False, **options).save(compiled)
    seconds = time.perf_counter() - start
    processes = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    peak = sum(resource.getrusage(each).ru_maxrss for each in processes) * 1024
    return {"compile_s": seconds, "compile_mb": peak / 1e6}


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def memory(path: Path, threads: int, arrays: list[Array]) -> float:
    """The growth of the resident set in MB, from after the import to after the first call."""
    opener = import_engine(path.suffix)
    before = resident()
    run = opener(path, threads)
    run(arrays)
    return (resident() - before) / 1e6


def speed(model: Path, compiled: Path, threads: int, arrays: list[Array]) -> dict[str, float]:
    ours, peer = (import_engine(each.suffix)(each, threads) for each in (compiled, model))
    pairs = zip(ours(arrays), peer(arrays), strict=True)
    gap = max(float(np.abs(a.astype(float) - b).max(initial=0)) for a, b in pairs)

    def milliseconds(engine: Engine) -> float:
        time.sleep(SECONDS_A_ROUND / 2)  # The other engine's workers spin for a while.
        return time_calls(lambda: engine(arrays), SECONDS_A_ROUND).median_ms

    rounds = [(milliseconds(ours), milliseconds(peer)) for _ in range(ROUNDS)]
    ours_ms, peer_ms = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(a / b for a, b in rounds)
    return {"ms": ours_ms, "peer_ms": peer_ms, "ratio": ratio, "largest_gap": gap}


def afresh(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(given: str, flags: argparse.Namespace) -> dict[str, float]:
    path, *shapes = given.split("@")
    peer, threads = Path(path), flags.threads
    options = {"target": flags.target, "threads": threads, "shapes": Loading(shapes).shapes}
    with tempfile.TemporaryDirectory() as folder:
        compiled = Path(folder) / "model.lfm"
        cost = afresh(compiling, peer, compiled, options | {"kernels": flags.kernels})
        if flags.portable:
            peer = Path(folder) / "portable.lfm"
            afresh(compiling, Path(path), peer, options | {"kernels": False})
        arrays = random_inputs(lf.Model.load(compiled).inputs)
        return {
            **afresh(speed, peer, compiled, threads, arrays),
            "mb": afresh(memory, compiled, threads, arrays),
            "peer_mb": afresh(memory, peer, threads, arrays),
            **cost,
        }


def chart(ratios: dict[str, float]) -> str:
    """A bar for each model, against a line at the peer's time."""
    left, unit, height = 290, 360, 18 * len(ratios) + 30
    bars = "".join(
        f'<g transform="translate({left} {18 * index + 22})">'
        f'<text x="-6" y="11" text-anchor="end">{html.escape(name)}</text>'
        f'<rect width="{ratio * unit:.0f}" height="14" fill="#4878a8"/>'
        f'<text x="4" y="11" fill="white">{ratio:.2f}</text></g>\n'
        for index, (name, ratio) in enumerate(ratios.items())
    )
    width = left + unit * max([*ratios.values(), 1.2])
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        'font-family="sans-serif" font-size="12">\n'
        '<rect width="100%" height="100%" fill="white"/>\n'
        f'{bars}<path d="M{left + unit} 18V{height}" stroke="black"/>\n'
        f'<text x="{left + unit}" y="13" text-anchor="middle">the peer\'s time</text>\n</svg>\n'
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--chart", type=Path, metavar="OUT.svg")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--kernels", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--target", default="host")
    parser.add_argument("--portable", action="store_true", help="the peer is our portable lowering")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    rows = {}
    for model in options.models:
        try:
            rows[str(model)] = measure(model, options)
        except lf.LayerfoldError as error:
            print(f"error: {error}", file=sys.stderr)
    if options.chart:
        options.chart.write_text(
            chart({Path(name.partition("@")[0]).stem: row["ratio"] for name, row in rows.items()})
        )
    if options.json:
        print(json.dumps(rows, indent=2))
    elif rows:
        columns = list(next(iter(rows.values())))
        print(f"{'model':36}", *(f"{column:>11}" for column in columns))
        for name, row in rows.items():
            print(
                f"{Path(name.partition('@')[0]).stem:36}",
                *(f"{row[column]:11.4g}" for column in columns),
            )
        mean = statistics.geometric_mean(row["ratio"] for row in rows.values())
        print(f"geometric mean of the time ratios: {mean:.2f}")
    return int(len(rows) < len(set(options.models)))


if __name__ == "__main__":
    sys.exit(main())
