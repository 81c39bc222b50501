"""The targets by name: the CPUs, what this machine's can run, and the GPUs of `gpus`."""

import platform
import subprocess
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from numbers import Integral
from typing import cast

from layerfold import vulkan
from layerfold.errors import FallbackWarning, InputError, TargetError, blaming, quoted, unknown
from layerfold.gpus import GPUS, Gpu

__all__ = ["GPUS", "TARGETS", "Gpu", "Target", "host", "resolve"]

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

    @property
    def triple(self) -> str:
        ending = "linux-android29" if self.system == "android" else "unknown-linux-gnu"
        return f"{self.architecture}-{ending}"

    def require_runnable(self) -> None:
        """Refuse code that this machine would die on with an illegal instruction."""
        if self.architecture != _architecture():
            fault = f"it is {self.architecture} code, and this machine is {_architecture()}"
        elif missing := [name for name in self.features if name not in host_features()]:
            fault = f"this CPU lacks {', '.join(missing)}"
        else:
            return
        raise TargetError(
            f"cannot run a model compiled for {self.name}: {fault}; compile it for host here"
        )


AnyTarget = Target | Gpu
Targets = str | AnyTarget | Sequence[str | AnyTarget]

_SSE4 = ("sse3", "ssse3", "sse4.1", "sse4.2")
_AVX2 = (*_SSE4, "avx", "avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512cd", "avx512vl", "avx512dq", "avx512bw")
_DOTPROD = ("lse", "fullfp16", "dotprod")
_I8MM = (*_DOTPROD, "i8mm")


def _named(architecture: str, features: tuple[str, ...], *cpus: str) -> dict[str, Target]:
    return {cpu: Target(cpu, architecture, cpu, features) for cpu in cpus}


TARGETS = {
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
    return platform.machine()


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


def resolve(target: str | AnyTarget) -> AnyTarget:
    """The target for a name."""
    if isinstance(target, Target | Gpu):
        return target
    if target == "host":
        return host()
    if _is_this_machines_gpu(target):
        device = vulkan.devices()[0] if target == "vulkan" else vulkan.device(target)
        return Gpu.of(device, target)
    name = str(target).replace("immortalis-", "mali-", 1)
    cpu, android, rest = name.partition("-android")
    found = (TARGETS | GPUS).get(cpu)
    if isinstance(found, Target) and android and not rest and found.architecture == "aarch64":
        return replace(found, name=name, system="android")
    if found is None or android:
        raise TargetError(unknown("target", target, ["host", "vulkan", *TARGETS, *GPUS]))
    return found


def _is_this_machines_gpu(target: object) -> bool:
    return isinstance(target, str) and target.partition(":")[0] == "vulkan"


def preferences(targets: Targets) -> tuple[AnyTarget, ...]:
    """The targets for a name, or for several in order.

    Beside others, `vulkan` is left out if it is missing; beside a CPU, also if it is software.
    """
    names = targets.split(",") if isinstance(targets, str) else targets
    names = list(names) if isinstance(names, list | tuple) else [cast(AnyTarget, names)]
    if not names:
        raise TargetError("the list of targets is empty")
    names = [name.strip() if isinstance(name, str) else name for name in names]
    found = {name: resolve(name) for name in names if name != "vulkan"}
    if "vulkan" in names:
        try:
            gpu = Gpu.of(best := vulkan.devices()[0], "vulkan")
            has_cpu = any(isinstance(each, Target) for each in found.values())
            if has_cpu and (objection := gpu.objection_to(best)):
                raise TargetError(objection)
            found["vulkan"] = gpu
        except TargetError as error:
            if not found:
                raise
            warnings.warn(f"{error}; compiling without vulkan", FallbackWarning, stacklevel=3)
    return tuple(dict.fromkeys(found[name] for name in names if name in found))


def check_threads(threads: int) -> int:
    if not isinstance(threads, Integral) or not 1 <= threads <= MOST_THREADS:
        raise InputError(
            f"threads must be a whole number from 1 to {MOST_THREADS}, not {threads!r}"
        )
    return int(threads)


def check_hint(layer: str, hint: str) -> None:
    """A hint that is not among a compilation's targets is passed over, but one misspelt is not."""
    if hint not in ("cpu", "gpu", "host") and not _is_this_machines_gpu(hint):
        with blaming(f"the hint of layer {quoted(layer)}"):
            resolve(hint)
