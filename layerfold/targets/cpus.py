"""The CPUs by name, and what this machine's can run."""

import platform
import subprocess
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from numbers import Integral
from typing import ClassVar

from layerfold.errors import InputError, TargetError

# The largest pool of workers that IREE supports.
MOST_THREADS = 64


@dataclass(frozen=True)
class Target:
    """A CPU. `features` are those that its code may use, as LLVM and `iree-cpuinfo` spell them."""

    name: str
    architecture: str
    cpu: str
    features: tuple[str, ...] = ()
    system: str = "linux"

    is_gpu: ClassVar[bool] = False

    @property
    def triple(self) -> str:
        ending = "linux-android29" if self.system == "android" else "unknown-linux-gnu"
        return f"{self.architecture}-{ending}"

    @property
    def extensions(self) -> tuple[tuple[str, ...], ...]:
        """The further features, best first, that its code uses where it finds them."""
        return ARM_EXTENSIONS if self.name.removesuffix("-android") == ANY_ARM.name else ()

    def objection_to(self, device: object) -> None:
        """A CPU's code is on no device, and nothing is preferred to where it runs."""

    def require_runnable(self, choice: int | str | None = None) -> None:
        """Refuse code that this machine would die on. `choice` of a device is only for GPUs."""
        if self.architecture != _architecture():
            fault = f"it is {self.architecture} code, and this machine is {_architecture()}"
        elif missing := [name for name in self.features if name not in host_features()]:
            fault = f"this CPU lacks {', '.join(missing)}"
        else:
            return
        raise TargetError(
            f"cannot run a model compiled for {self.name}: {fault}; compile it for host here"
        )


_SSE4 = ("sse3", "ssse3", "sse4.1", "sse4.2")
_AVX2 = (*_SSE4, "avx", "avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512cd", "avx512vl", "avx512dq", "avx512bw")
_DOTPROD = ("lse", "fullfp16", "dotprod")
_I8MM = (*_DOTPROD, "i8mm")


def _named(architecture: str, features: tuple[str, ...], *cpus: str) -> dict[str, Target]:
    return {cpu: Target(cpu, architecture, cpu, features) for cpu in cpus}


ANY_ARM = Target("armv8", "aarch64", "generic")
"""Its modules also hold kernels for `ARM_EXTENSIONS`, and pick among them as they load."""
ARM_EXTENSIONS = ("dotprod", "i8mm"), ("dotprod",)

TARGETS = {
    ANY_ARM.name: ANY_ARM,
    **_named("aarch64", (), "cortex-a53", "cortex-a57", "cortex-a72", "cortex-a73"),
    **_named("aarch64", _DOTPROD, "cortex-a55", "cortex-a75", "cortex-a76", "cortex-a77"),
    **_named("aarch64", _DOTPROD, "cortex-a78", "cortex-x1", "neoverse-n1"),
    **_named("aarch64", _I8MM, "cortex-a510", "cortex-a520", "cortex-a710", "cortex-a715"),
    **_named("aarch64", _I8MM, "cortex-a720", "cortex-x2", "cortex-x3", "cortex-x4"),
    **_named("aarch64", _I8MM, "neoverse-n2", "neoverse-v1", "neoverse-v2"),
    **_named("x86_64", (), "x86-64"),
    **_named("x86_64", _SSE4, "x86-64-v2"),
    **_named("x86_64", _AVX2, "x86-64-v3"),
    **_named("x86_64", _AVX512, "x86-64-v4"),
    **_named("x86_64", (*_AVX512, "avx512vnni"), "cascadelake"),
}

# What `host` may become, best first. LLVM's own "host" would also turn on features that
# `iree-cpuinfo` does not report, and that a Session elsewhere could therefore not check.
_HOST_LEVELS = [
    ("aarch64", "generic", _I8MM),
    ("aarch64", "generic", _DOTPROD),
    ("aarch64", "generic", ()),
    ("x86_64", "x86-64-v4", (*_AVX512, "avx512vnni", "avx512vbmi")),
    ("x86_64", "x86-64-v4", (*_AVX512, "avx512vnni")),
    ("x86_64", "x86-64-v4", _AVX512),
    ("x86_64", "x86-64-v3", _AVX2),
    ("x86_64", "x86-64-v2", _SSE4),
    ("x86_64", "x86-64", ()),
]


def _architecture() -> str:
    """As LLVM calls it. macOS and Windows have names of their own."""
    machine = platform.machine().lower()
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(machine, machine)


@cache
def host_features() -> frozenset[str]:
    """The features of this machine's CPU that its operating system also supports."""
    tool = files("iree._runtime_libs") / "iree-cpuinfo"
    try:
        report = subprocess.run([str(tool)], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise TargetError(f"cannot read this CPU's features: {error}") from None
    return frozenset(name for name, flag in map(str.split, report.splitlines()) if flag == "1")


def host() -> Target:
    """The best target that this machine runs."""
    for architecture, cpu, features in _HOST_LEVELS:
        if architecture == _architecture() and host_features() >= set(features):
            return Target("host", architecture, cpu, features)
    raise TargetError(f"this machine is {_architecture()}; host must be aarch64 or x86_64")


def check_threads(threads: int) -> int:
    if not isinstance(threads, Integral) or not 1 <= threads <= MOST_THREADS:
        raise InputError(
            f"threads must be a whole number from 1 to {MOST_THREADS}, not {threads!r}"
        )
    return int(threads)
