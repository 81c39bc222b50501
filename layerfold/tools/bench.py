import statistics
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import typer

import layerfold as lf
from layerfold.errors import InputError
from layerfold.runtime import profiling
from layerfold.support.noise import random_inputs
from layerfold.tools import options
from layerfold.tools.inputs.feeding import Feeding
from layerfold.tools.profiles import described, write_trace
from layerfold.tools.terminal import report, working

_WARM_UP, _FEWEST_CALLS = 3, 5


@dataclass(frozen=True)
class Timing:
    calls: int
    median_ms: float
    fastest_ms: float
    slowest_ms: float

    def __str__(self) -> str:
        spread = f"from {self.fastest_ms:.3f} to {self.slowest_ms:.3f}"
        return f"{self.median_ms:.3f} ms a call (the median of {self.calls}, {spread})"


def time_calls(call: Callable[[], object], seconds: float) -> Timing:
    for _ in range(_WARM_UP):
        call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < _FEWEST_CALLS:
        call()
        times.append((time.perf_counter() - start) * 1e3)
    return Timing(len(times), statistics.median(times), min(times), max(times))


def bench(
    model: options.ModelFile,
    how: options.Compiling,
    feed: Feeding,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="How long to measure.")] = 2.0,
    profile: Annotated[
        bool, typer.Option("--profile", help="Also time each layer; on a CPU, against its peak.")
    ] = False,
    trace: Annotated[
        Path | None, typer.Option(metavar="OUT.json", help="Save the profile as a Chrome trace.")
    ] = None,
    layer: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Time only this layer, by itself; repeatable."),
    ] = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Time a model, from arrays in to arrays out. Without -i, its inputs are random.

    Example: layerfold bench mobilenet.tflite --threads 2 --profile
    """
    if layer:
        if feed.inputs or trace:
            reason = "it takes no -i or --trace; give any open sizes with --shape"
            raise typer.BadParameter(reason, param_hint="--layer")
        source, keywords = how.resumed(model).source(model, device)
        with working("compiling"):
            listing, rows = described([lf.time_layer(source, name, **keywords) for name in layer])
        return report(listing, {"profile": rows}, json)
    compiled = how.model(model, device, profile=profile or bool(trace))
    session = how.opened(compiled, model, device)
    arrays, *_ = feed.sets(compiled) or [random_inputs(session.inputs)]
    timing = time_calls(lambda: session.run(arrays), seconds)
    targets = ",".join(session.targets)
    facts = {"target": targets, "threads": how.session_threads} | asdict(timing)
    text = f"{timing}, on {targets} with {how.session_threads} thread(s)"
    if profile or trace:
        if session.targets != compiled.plan.targets:
            raise InputError(f"to profile it on {targets}, compile it for that alone")
        steps = profiling.profile(compiled, arrays, how.session_threads, device)
        listing, facts["profile"] = described(steps)
        text = f"{listing}\n\n{text}"
        if trace:
            write_trace(trace, steps)
    return report(text, facts, json)
