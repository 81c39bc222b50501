"""What a failure of IREE's compiler leaves behind: the layers to blame, and a way to repeat it."""

import re
import shlex
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from iree.compiler import ir

from layerfold.dialect import storage
from layerfold.errors import CompileError, printable, quoted
from layerfold.lowering.emit.builder import new_context
from layerfold.lowering.iree.tools import Failure

_MOST_NAMED = 5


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
        invocation, is_bytecode = failure.invocation, failure.source.startswith(storage.MAGIC)
        source = "input.mlirbc" if is_bytecode else "input.mlir"
        files = {**invocation.files, source: failure.source, "report.txt": failure.report.encode()}
        for name, content in files.items():
            (folder / name).write_bytes(content)
        command = shlex.join([invocation.tool, source, *invocation.flags, "-o", "output"])
        (folder / "repeat.sh").write_text(f'cd "$(dirname "$0")" && {command}\n')
        message += f"; to repeat it: sh {printable(str(folder))}/repeat.sh"
    error = CompileError(message)
    error.report = failure.report
    return error
