"""Running IREE's compiler, in processes of its own and within limits: it can eat the machine."""

import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from layerfold.errors import CompileError, FileError, printable
from layerfold.support.children import run_tool
from layerfold.support.settings import setting


@dataclass(frozen=True, kw_only=True)
class Invocation:
    """One of IREE's tools, with its flags and the `files` that it finds beside its input."""

    tool: str
    flags: Sequence[str]
    files: Mapping[str, bytes] = field(default_factory=dict)


class Failure(CompileError):
    """`invocation` failed on `source`."""

    invocation: Invocation
    source: bytes


def run(
    invocation: Invocation, sources: Sequence[bytes], folder: Path | None = None
) -> list[bytes]:
    """What the tool prints for each of `sources`, which it works on side by side in `folder`."""
    tool, seconds = invocation.tool, setting("LAYERFOLD_COMPILE_SECONDS")
    megabytes = setting("LAYERFOLD_COMPILE_MEGABYTES")

    def failure(message: str, source: bytes, report: str = "") -> Failure:
        error = Failure(f"{tool} {message}".strip())
        error.invocation, error.source, error.report = invocation, source, report
        return error

    try:
        processes = run_tool(tool, invocation.flags, sources, seconds, megabytes, folder)
    except subprocess.TimeoutExpired:
        message = f"took more than {seconds} s; LAYERFOLD_COMPILE_SECONDS sets the limit"
        raise failure(message, max(sources, key=len)) from None
    for process, source in zip(processes, sources, strict=True):
        if process.returncode:
            lines = (report := process.stderr.decode(errors="replace")).splitlines() or [""]
            cause = printable(next((x for x in lines if "error" in x.lower()), lines[0])[:500])
            if process.returncode == 1 and "terminate called" not in report:
                raise failure(f"failed: {cause}", source, report)
            message = (
                f"died (status {process.returncode}), perhaps for want of memory: "
                f"LAYERFOLD_COMPILE_MEGABYTES allows it {megabytes} MB. {cause}"
            )
            raise failure(message, source, report)
    return [process.stdout for process in processes]


@contextmanager
def scratch_folder(files: Mapping[str, bytes]) -> Iterator[Path]:
    """A temporary folder that has these files."""
    try:
        with tempfile.TemporaryDirectory(prefix="layerfold-") as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            yield Path(folder)
    except OSError as error:
        raise FileError(f"cannot use a temporary folder: {error.strerror}; set TMPDIR") from None
