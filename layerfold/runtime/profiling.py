"""Timing each dispatch of a model, with the tools that come with IREE's runtime."""

import json
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from layerfold.errors import InputError, LayerfoldError, printable
from layerfold.runtime.model import Dispatched, Model
from layerfold.runtime.module import exports, parameter_index
from layerfold.support.constraints import bound_sizes
from layerfold.support.dimensions import as_size, substituted, typical
from layerfold.support.memory import WEIGHTS_SCOPE
from layerfold.support.probing import PROBE, PROBE_PRODUCTS, UNBATCHED
from layerfold.support.seeds import first_key
from layerfold.support.signature import Array, TensorSpec

_CALLS = 30
_ELEMENTS = {"bfloat16": "bf16", "bool": "i1", "uint8": "ui8"}


@dataclass(frozen=True)
class Step:
    """One dispatch: when it starts in a call, its median time, and its fraction of a CPU's peak."""

    layers: tuple[str, ...]
    kernel: str
    start_us: float
    microseconds: float
    multiply_adds: int
    of_peak: float | None


def profile(
    model: Model,
    inputs: Sequence[Array],
    threads: int = 1,
    device: int | str | None = None,
    *,
    calls: int = _CALLS,
    with_peaks: bool = True,
) -> list[Step]:
    """In the order that they run. One in a loop appears once, with the time of all its turns."""
    part, *others = (plan := model.plan).parts
    if others:
        raise InputError("a profile is of a model that runs whole on one CPU or one GPU")
    if plan.carried:
        raise InputError("a profile is of a model without feedback, whose sizes its inputs give")
    gpu = part.target.require_runnable(device)
    sizes = bound_sizes(model.inputs, [array.shape for array in inputs])
    dispatches = [
        each._replace(multiply_adds=typical(substituted(as_size(each.multiply_adds), sizes)))
        for each in model.dispatches
    ]
    threads = 1 if part.is_small else threads
    given = dict(zip(plan.sources, [*inputs, *[first_key(0)] * plan.is_random], strict=True))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        modules = [*filter(None, (model.probe, model.clock)), *part.imports, part.module]
        for index, module in enumerate(modules):
            (folder / f"{index}.vmfb").write_bytes(bytes(module))
        loads = [f"--module={index}.vmfb" for index in range(len(modules))]
        if part.weights:
            parameter_index(part).create_archive_file(str(folder / "weights.irpa"))
            loads.append(f"--parameters={WEIGHTS_SCOPE}=weights.irpa")
        flags = [*loads, f"--task_topology_group_count={threads}"]
        for index in (i for i in part.inputs if (x := plan.tensors[i]).size or x.is_open):
            given[index].tofile(folder / f"{index}.bin")
            flags.append(f"--input={_spelled(given[index])}=@{index}.bin")
        if not plan.is_open:
            flags += (
                f"--input=&{_spelled(y)}" for i in part.outputs if (y := plan.tensors[i]).size
            )
        sinks = [y for i in plan.sinks if (y := plan.tensors[i]).size or y.is_open]
        for y in map(sinks.__getitem__, part.fills):
            flags.append(f"--input=&{_spelled(y.sized(substituted(y.sizes, sizes)))}")
        cpu = "local-sync" if threads == 1 else "local-task"
        main = UNBATCHED if exports(part, UNBATCHED) else "main"
        events = _events(folder, f"vulkan://{gpu.path}" if gpu else cpu, main, flags, calls)
        peaks = {
            kind: _peak(folder, kind, loads[:1] if model.probe else loads) * threads
            for kind in {
                each.arithmetic
                for each in model.dispatches
                if each.multiply_adds and with_peaks and not gpu
            }
        }
    return _steps(events, dispatches, peaks, calls)


def _peak(folder: Path, arithmetic: str, loads: list[str]) -> float:
    """One core's multiply-adds in a microsecond."""
    events = _events(folder, "local-sync", arithmetic, [*loads, "--input=1xi32"], _CALLS)
    least: float = min(each["duration_ns"] for each in events if each["key"].startswith(PROBE))
    return PROBE_PRODUCTS / least * 1e3


def _spelled(spec: TensorSpec | Array) -> str:
    element = _ELEMENTS.get(spec.dtype.name, f"{spec.dtype.kind}{8 * spec.dtype.itemsize}")
    return "x".join([*map(str, spec.shape), element])


def _tool(folder: Path, name: str, *arguments: str) -> str:
    command = [str(files("iree._runtime_libs") / name), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=folder)
    if done.returncode:
        raise LayerfoldError(f"{name} failed: {printable(done.stderr.strip()[-400:])}")
    return done.stdout


def _events(
    folder: Path, device: str, function: str, flags: list[str], calls: int
) -> list[dict[str, Any]]:
    is_gpu = device.startswith("vulkan")
    mode, start = (
        ("dispatch-events", "start_tick") if is_gpu else ("host-execution", "start_host_time_ns")
    )
    _tool(
        folder,
        "iree-benchmark-module",
        f"--device={device}",
        *["--device_allocator=caching"] * (not is_gpu),
        f"--function={function}",
        f"--benchmark_min_time={calls}x",
        f"--device_profiling_mode={mode},executable-metadata",
        "--device_profiling_output=profile",
        *flags,
    )
    text = _tool(
        folder, "iree-profile", "export", "--format=ireeperf-jsonl", "--output=-", "profile"
    )
    rows = map(json.loads, text.splitlines())
    timed = (row for row in rows if start in row and "duration_ns" in row)
    events = (row for row in timed if row.get("op", row["record_type"]).startswith("dispatch"))
    return sorted(events, key=lambda event: event[start])


def _steps(
    events: list[dict[str, Any]],
    dispatches: Sequence[Dispatched],
    peaks: dict[str, float],
    calls: int,
) -> list[Step]:
    """Layers that are alike share their code, and so its name. They take turns with it."""
    known, durations = defaultdict(list), defaultdict(list)
    for each in dispatches:
        known[each.name].append(each)
    for event in events:
        durations[event["key"]].append(event["duration_ns"] / 1e3)
    turns, steps, clock = dict.fromkeys(durations, 0), list[Step](), 0.0
    for name in (event["key"] for event in events[: len(events) // calls]):
        sharing = known[name] or [Dispatched(name=name, layers=(name,), kernel="unknown")]
        if turns[name] < len(sharing):
            each, own = sharing[turns[name]], durations[name][turns[name] :: len(sharing)]
            turns[name] += 1
            time = statistics.median(own) * len(own) / calls
            rate = int(each.multiply_adds) * len(own) / calls / max(time, 1e-3)
            of_peak = rate / peaks[each.arithmetic] if each.multiply_adds and peaks else None
            steps.append(
                Step(
                    layers=each.layers,
                    kernel=each.kernel,
                    start_us=clock,
                    microseconds=time,
                    multiply_adds=int(each.multiply_adds),
                    of_peak=of_peak,
                )
            )
            clock += time
    return steps
