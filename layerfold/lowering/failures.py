"""What a failure of `iree-compile` leaves behind: the layers to blame, and a way to repeat it."""

import re
import shlex
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from iree.compiler import ir

from layerfold.errors import CompileError, printable, quoted
from layerfold.lowering.builder import new_context

_MOST_NAMED = 5


class Failure(CompileError):
    """The compiler failed on the bytecode `source`, with these `flags`."""

    source: bytes = b""
    flags: Sequence[str] = ()


def named_in(locations: str, layers: Collection[str]) -> list[str]:
    with new_context():
        return [name for name in layers if str(ir.StringAttr.get(name)) in locations]


def blamed(error: CompileError, layers: Collection[str]) -> list[str]:
    return named_in("".join(re.findall(r"error: loc\(.*?\): ", error.report)), layers)


def explained(failure: Failure, layers: Collection[str]) -> CompileError:
    """Where the compiler points at no layer, as when it crashes, all of `layers` are involved."""
    message = str(failure)
    if names := blamed(failure, layers) or list(layers):
        rest = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        message += f" (layers {', '.join(map(quoted, names[:_MOST_NAMED]))}{rest})"
    with suppress(OSError):  # A full disk must not hide the failure itself.
        folder = Path(tempfile.mkdtemp(prefix="layerfold-failure-"))
        (folder / "input.mlirbc").write_bytes(failure.source)
        (folder / "report.txt").write_text(failure.report)
        command = shlex.join(["iree-compile", "input.mlirbc", *failure.flags, "-o", "output"])
        (folder / "repeat.sh").write_text(f'cd "$(dirname "$0")" && {command}\n')
        message += f"; to repeat it: sh {printable(str(folder))}/repeat.sh"
    error = CompileError(message)
    error.report = failure.report
    return error
