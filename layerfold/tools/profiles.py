"""A profile as a table, as JSON and as a Chrome trace."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from layerfold.errors import printable
from layerfold.runtime.profiling import Step
from layerfold.support.files import replacing
from layerfold.tools.terminal import table

_LONGEST_NAME = 70


def described(steps: Sequence[Step]) -> tuple[str, list[dict[str, Any]]]:
    """Layers that are fused share a row."""
    total = sum(step.microseconds for step in steps) or 1
    facts = [asdict(step) | {"share": step.microseconds / total} for step in steps]
    rows = [("us", "share", "of peak", "kernel", "layers")]
    for step in steps:
        first, *others = step.layers or ("",)
        name = first if len(first) <= _LONGEST_NAME else f"...{first[-_LONGEST_NAME:]}"
        peak = "" if step.of_peak is None else f"{step.of_peak:7.0%}"
        layers = printable(name) + f" and {len(others)} more" * bool(others)
        times = f"{step.microseconds:9.1f}", f"{step.microseconds / total:6.1%}"
        rows.append((*times, peak, printable(step.kernel), layers))
    return table(rows), facts


def write_trace(path: Path, steps: Sequence[Step]) -> None:
    """The median time of each dispatch, end to end."""
    events = [
        {
            "name": ", ".join(step.layers) or step.kernel,
            "cat": step.kernel,
            "ph": "X",
            "ts": step.start_us,
            "dur": step.microseconds,
            "pid": 0,
            "tid": 0,
            "args": {"multiply_adds": step.multiply_adds, "of_peak": step.of_peak},
        }
        for step in steps
    ]
    with replacing(path) as file:
        file.write(json.dumps({"traceEvents": events}).encode())
