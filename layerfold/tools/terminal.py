"""Results go to stdout and remarks to stderr. Users' text cannot drive the terminal."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TimeElapsedColumn

from layerfold.errors import printable
from layerfold.support.files import replacing

_RESULTS = ContextVar[TextIO]("results")


@contextmanager
def prints_aside() -> Iterator[None]:
    """Meanwhile, what a plugin prints is a remark, and cannot spoil the results."""
    _RESULTS.set(sys.stdout)
    with redirect_stdout(sys.stderr):
        yield


def _safe(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def note(text: str) -> None:
    print(_safe(text), file=sys.stderr)


@contextmanager
def working(task: str) -> Iterator[None]:
    """Meanwhile, a terminal on stderr shows the task and its time."""
    columns, console = (SpinnerColumn(), task, TimeElapsedColumn()), Console(stderr=True)
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    ) as progress:
        progress.add_task(task)
        yield


@contextmanager
def counting_down(seconds: float, began: float) -> Iterator[Callable[[str], None]]:
    """Gives a function that shows the progress: on a terminal beside a bar, and else as lines."""
    columns = SpinnerColumn(), BarColumn(), TimeElapsedColumn(), "{task.description}"
    is_live = sys.stderr.isatty()
    with Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not is_live,
    ) as progress:
        task = progress.add_task("compiling", total=seconds)

        def show(text: str) -> None:
            progress.update(task, completed=(spent := time.monotonic() - began), description=text)
            if not is_live:
                note(f"{spent:.0f} of {seconds:.0f} s: {text}")

        yield show


def report(text: str, facts: object, as_json: bool) -> None:
    """A command's result, for people or for scripts."""
    print(json.dumps(facts, indent=2) if as_json else _safe(text), file=_RESULTS.get(), flush=True)


def elides(output: Path | None, as_json: bool) -> bool:
    """Weights would flood a terminal. A file or a pipe gets them, so that it can be read back."""
    return output is None and not as_json and _RESULTS.get().isatty()


def deliver(program: str, output: Path | None, facts: dict[str, object], as_json: bool) -> None:
    """Write a program's text to `output`, or print it."""
    if output is not None:
        with replacing(output) as file:
            file.write(program.encode())
        report(f"wrote {output}", facts | {"output": str(output)}, as_json)
    elif as_json:
        report("", facts | {"text": program}, as_json)
    else:
        print(program, end="", file=_RESULTS.get())


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
