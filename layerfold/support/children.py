"""Running the tools of IREE's compiler, each in a process of its own and within limits."""

import os
import resource
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from iree.compiler.tools.binaries import find_tool

Finished = subprocess.CompletedProcess[bytes]


def run_tool(
    name: str,
    flags: Sequence[str],
    sources: Sequence[bytes],
    seconds: int,
    megabytes: int,
    folder: Path | None = None,
) -> list[Finished]:
    """A process for each source, all at once, in `folder`. None of them outlives the call.

    Past their time, this raises `TimeoutExpired`.
    """
    command, end = [find_tool(name), "-", *flags], time.monotonic() + seconds
    with ExitStack() as stack:
        first, *others = (
            stack.enter_context(_started(command, seconds, megabytes, folder)) for _ in sources
        )
        for process, source in zip(others, sources[1:], strict=True):
            pipe, process.stdin = process.stdin, None
            assert pipe
            with suppress(BrokenPipeError), pipe:  # Its status will say why it has ended.
                pipe.write(source)
        finished = []
        for process in first, *others:
            source = sources[0] if process is first else b""
            said = process.communicate(source, timeout=max(end - time.monotonic(), 0))
            finished.append(Finished(command, process.returncode, *said))
    return finished


@contextmanager
def _started(
    command: Sequence[str], seconds: int, megabytes: int, folder: Path | None
) -> Iterator["subprocess.Popen[bytes]"]:
    # If this process is killed, only the limit on CPU time is left to stop the tool.
    limits = {
        resource.RLIMIT_DATA: megabytes << 20,
        resource.RLIMIT_CPU: (seconds + 1) * (os.cpu_count() or 1),
    }
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder) as process:
        try:
            # It waits for its input, so the limits are in place before it does any work.
            for kind, most in limits.items():
                hard = resource.getrlimit(kind)[1]
                resource.prlimit(process.pid, kind, (most if hard < 0 else min(most, hard), hard))
            yield process
        finally:
            process.kill()
            process.wait()
