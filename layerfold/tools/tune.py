import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import layerfold as lf
from layerfold.tools import options
from layerfold.tools.inputs.feeding import Feeding
from layerfold.tools.terminal import counting_down, note, report


def tune(
    model: options.ModelFile,
    how: options.Compiling,
    feed: Feeding,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE.json", help="The schedule; it is resumed."),
    ],
    seconds: Annotated[float, typer.Option(min=0, help="How long to search.")] = 60.0,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Search for a faster schedule, by measuring on this machine. Ctrl-C keeps what it has found.

    Example: layerfold tune mobilenet.tflite --seconds 120 -o schedule.json
    """
    if output.suffix.lower() != ".json":
        raise typer.BadParameter("a schedule is a .json file", param_hint="--output")
    began = time.monotonic()
    if output.exists():
        if how.schedule and how.schedule.resolve() != output.resolve():
            raise typer.BadParameter(
                f"{output} would be resumed, so it cannot start from another",
                param_hint="--schedule",
            )
        how = replace(how, schedule=output)
        note(f"going on from {output}")
    inputs = feed.sets(how.model(model, device))[0] if feed.inputs else None
    source, keywords = how.resumed(model).source(model, device)
    found = list[lf.Schedule]()
    with counting_down(seconds, began) as show:

        def keep(schedule: lf.Schedule) -> None:
            schedule.save(output)
            found[:] = [schedule]
            show(_summary(schedule))

        try:
            left = max(seconds - (time.monotonic() - began), 0)
            lf.tune(source, seconds=left, inputs=inputs, after_round=keep, **keywords)
        except KeyboardInterrupt:
            if not found:
                raise
            note("interrupted; the same command goes on from here")
    (schedule,) = found
    facts = {"output": str(output), "ratio": schedule.tuning["ratio"], "layers": schedule.layers}
    report(f"wrote {output}: {_summary(schedule)}", facts, json)


def _summary(schedule: lf.Schedule) -> str:
    tried, ratio = sum(map(len, schedule.tuning["tried"].values())), schedule.tuning["ratio"]
    if ratio == 1:
        return f"{tried} alternatives tried, and no gain above the noise"
    changed = f"{len(schedule.layers)} layer(s) changed"
    return f"{tried} alternatives tried, {changed}, {ratio:.3f} of the time"
