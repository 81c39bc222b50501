"""Running `iree-compile`, in a process of its own and within limits: it can eat the machine."""

import resource
import subprocess
import tempfile
from pathlib import Path

from iree.compiler import ir
from iree.compiler.tools.binaries import find_tool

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
        return _run([find_tool("iree-compile"), "-", *kept, *flags], source)
    except Failure as failure:
        failure.source, failure.flags = source, [*kept, *flags]
        raise


def assembly(module: ir.Module, target: Target, threads: int, *flags: str) -> str:
    """The machine code of every dispatch, as text."""
    with tempfile.TemporaryDirectory() as folder:
        dump = f"--iree-hal-dump-executable-intermediates-to={folder}"
        compile_module(module, target, threads, *flags, dump)
        return "".join(path.read_text() for path in sorted(Path(folder).glob("*.s")))


def _run(command: list[str], source: bytes) -> bytes:
    seconds, megabytes = (
        setting("LAYERFOLD_COMPILE_SECONDS"),
        setting("LAYERFOLD_COMPILE_MEGABYTES"),
    )
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        try:
            # The compiler waits for its input, so the limit is in place before it does any work.
            inherited = resource.getrlimit(resource.RLIMIT_DATA)[1]
            room = megabytes << 20 if inherited < 0 else min(megabytes << 20, inherited)
            resource.prlimit(process.pid, resource.RLIMIT_DATA, (room, inherited))
            output, complaints = process.communicate(source, timeout=seconds)
        except subprocess.TimeoutExpired:
            raise Failure(
                f"iree-compile took more than {seconds} s; LAYERFOLD_COMPILE_SECONDS sets the limit"
            ) from None
        finally:
            process.kill()
    if process.returncode == 0:
        return output
    lines = complaints.decode(errors="replace").splitlines()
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
