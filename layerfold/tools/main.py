"""The command's entry point. It exits with 0, with 1 for a fault in the input, or 2 for usage."""

import gc
import io
import signal
import sys
import warnings
from typing import Annotated, cast

import typer

import layerfold as lf
from layerfold.errors import FallbackWarning, LayerfoldError
from layerfold.runtime.model import IREE_VERSION
from layerfold.tools import (
    bench,
    cache,
    check,
    compile,
    demo,
    inspect,
    opt,
    options,
    run,
    schedule,
    targets,
    tune,
)
from layerfold.tools.terminal import note

app = typer.Typer(
    help="Compile and run neural networks, through MLIR and IREE.",
    add_completion=False,
    context_settings={"help_option_names": ["--help", "-h"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    run.run,
    compile.compile,
    opt.opt,
    inspect.inspect,
    check.check,
    bench.bench,
    schedule.schedule,
    tune.tune,
    targets.targets,
    cache.cache,
    demo.demo,
):
    app.command()(options.spread(command))


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"layerfold {lf.__version__}, with IREE {IREE_VERSION}")
        raise typer.Exit


@app.callback()
def _before_any(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(50_000)  # A build makes many objects, and few cycles.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    # As an exception, it stops the compiler and removes any half-written file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", FallbackWarning)
            warnings.showwarning = lambda message, *_, **__: note(f"note: {message}")
            app(prog_name="layerfold")
    except LayerfoldError as error:
        note(f"error: {error}")
    except MemoryError as error:
        note(f"error: there is not enough memory. {error}".rstrip())
    except ModuleNotFoundError as error:
        note(f"error: that needs the module {error.name}; install layerfold with its dependencies")
    sys.exit(1)
