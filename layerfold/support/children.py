"""Running the tools of IREE's compiler, each in a process of its own and within limits."""

import os
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from iree.compiler.tools.binaries import find_tool

Finished = subprocess.CompletedProcess[bytes]
_WATCH_SECONDS = 0.02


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
    pipe, ended = subprocess.PIPE, threading.Event()
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder) as process:
        try:
            # It waits for its input, so the limits are in place before it does any work.
            with suppress(psutil.NoSuchProcess):  # Its status will say why it has ended.
                tool = psutil.Process(process.pid)
                if hasattr(tool, "rlimit"):
                    _limit(tool, seconds, megabytes)
                else:
                    threading.Thread(target=_watch, args=(tool, megabytes, ended)).start()
            yield process
        finally:
            ended.set()
            process.kill()
            process.wait()


def _limit(tool: psutil.Process, seconds: int, megabytes: int) -> None:
    # If this process is killed, only the limit on CPU time is left to stop the tool.
    limits = {
        psutil.RLIMIT_DATA: megabytes << 20,
        psutil.RLIMIT_CPU: (seconds + 1) * (os.cpu_count() or 1),
    }
    for kind, most in limits.items():
        hard = tool.rlimit(kind)[1]
        tool.rlimit(kind, (most if hard < 0 else min(most, hard), hard))


def _watch(tool: psutil.Process, megabytes: int, ended: threading.Event) -> None:
    """macOS and Windows cannot set the limits of another process."""
    with suppress(psutil.Error):
        while not ended.wait(_WATCH_SECONDS):
            if tool.memory_info().rss > megabytes << 20:
                tool.kill()
