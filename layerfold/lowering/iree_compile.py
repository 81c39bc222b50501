"""Running `iree-compile`, in a process of its own and within limits: it can eat the machine."""

import subprocess
import tempfile
from pathlib import Path

from iree.compiler import ir

from layerfold.children import run_tool
from layerfold.dialect.storage import bytecode
from layerfold.errors import printable
from layerfold.lowering.failures import Failure
from layerfold.lowering.flags import flags_for
from layerfold.settings import setting
from layerfold.targets import AnyTarget, Target


def compile_module(module: ir.Module, target: AnyTarget, threads: int, *flags: str) -> bytes:
    """The contents of a `.vmfb` file. Each of `flags` takes the place of ours of its name."""
    ours = flags_for(target, threads)
    given = {flag.lstrip("-").partition("=")[0] for flag in flags}
    kept = [flag for flag in ours if flag.lstrip("-").partition("=")[0] not in given]
    source = bytecode(module)
    try:
        return _run([*kept, *flags], source)
    except Failure as failure:
        failure.source, failure.flags = source, [*kept, *flags]
        raise


def assembly(module: ir.Module, target: Target, threads: int, *flags: str) -> str:
    """The machine code of every dispatch, as text."""
    with tempfile.TemporaryDirectory() as folder:
        dump = f"--iree-hal-dump-executable-intermediates-to={folder}"
        compile_module(module, target, threads, *flags, dump)
        return "".join(path.read_text() for path in sorted(Path(folder).glob("*.s")))


def _run(flags: list[str], source: bytes) -> bytes:
    seconds = setting("LAYERFOLD_COMPILE_SECONDS")
    megabytes = setting("LAYERFOLD_COMPILE_MEGABYTES")
    try:
        process = run_tool("iree-compile", flags, source, seconds, megabytes)
    except subprocess.TimeoutExpired:
        raise Failure(
            f"iree-compile took more than {seconds} s; LAYERFOLD_COMPILE_SECONDS sets the limit"
        ) from None
    if process.returncode == 0:
        return process.stdout
    lines = process.stderr.decode(errors="replace").splitlines()
    cause = next((line for line in lines if "error" in line.lower()), lines[0] if lines else "")
    cause = printable(cause[:500])
    if process.returncode == 1:
        error = Failure(f"iree-compile failed: {cause}")
    else:
        error = Failure(
            f"iree-compile died (status {process.returncode}), perhaps for want of memory: "
            f"LAYERFOLD_COMPILE_MEGABYTES allows it {megabytes} MB. {cause}".strip()
        )
    error.report = "\n".join(lines)
    raise error
