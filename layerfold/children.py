"""Running the tools of IREE's compiler, each in a process of its own and within limits."""

import os
import resource
import subprocess
from collections.abc import Sequence

from iree.compiler.tools.binaries import find_tool


def run_tool(
    name: str, flags: Sequence[str], source: bytes, seconds: int, megabytes: int
) -> "subprocess.CompletedProcess[bytes]":
    """It reads `source`. Past its time, this raises `TimeoutExpired`. It ends with the call."""
    command, pipe = [find_tool(name), "-", *flags], subprocess.PIPE
    # If this process is killed, only the limit on CPU time is left to stop the tool.
    limits = {
        resource.RLIMIT_DATA: megabytes << 20,
        resource.RLIMIT_CPU: (seconds + 1) * (os.cpu_count() or 1),
    }
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        try:
            # It waits for its input, so the limits are in place before it does any work.
            for kind, most in limits.items():
                hard = resource.getrlimit(kind)[1]
                resource.prlimit(process.pid, kind, (most if hard < 0 else min(most, hard), hard))
            output, complaints = process.communicate(source, timeout=seconds)
        finally:
            process.kill()
            process.wait()
    return subprocess.CompletedProcess(command, process.returncode, output, complaints)
