"""IREE's devices."""

import copy
import ctypes
import os
import re
import threading
import time
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import iree.runtime as rt

from layerfold.errors import TargetError, printable
from layerfold.support import cores

# Without it, each call would allocate and clear the memory for its intermediate tensors.
_ALLOCATORS = ["caching"]
_FLAGS_LOCK = threading.Lock()
_START_SECONDS = 1


@cache
def instance() -> rt.VmInstance:
    return rt.VmInstance()


class OpenDevice:
    """`lent` has what holds Python's memory for IREE, which is freed only after the device.

    A worker that let go of it last would free a Python object without holding the GIL.
    A module on it gets `pooled` threads for a pool of its own.
    """

    def __init__(self, hal: rt.HalDevice, pooled: int = 1) -> None:
        self.hal, self.lent, self.pooled = hal, list[object](), pooled

    def __del__(self) -> None:
        del self.hal


def cpu(threads: int, has_pool: bool = False) -> OpenDevice:
    """For a module that has no pool of its own, threads are IREE's, which take longer to wake."""
    if threads == 1 or has_pool:
        hal = rt.get_driver("local-sync").create_default_device(_ALLOCATORS)
        return OpenDevice(hal, min(threads, len(cores.allowed())))
    # The size of a pool can only be given as a flag of the process, which a new driver reads.
    with _FLAGS_LOCK:
        earlier = set(_tasks())
        rt.flags.parse_flags(f"--task_topology_group_count={threads}")
        driver = rt._binding.create_hal_driver("local-task")
        device = OpenDevice(driver.create_default_device(_ALLOCATORS))
        if len(chosen := cores.fastest(threads)) < (os.cpu_count() or 1):
            _place_workers(earlier, threads, chosen)
    return device


def _place_workers(earlier: set[int], count: int, chosen: list[int]) -> None:
    """As it starts, a worker allows itself every core. So this waits until the new ones sleep."""
    asleep, end = set[int](), time.monotonic() + _START_SECONDS
    while len(asleep) < count and time.monotonic() < end:
        time.sleep(0.0005)
        new = {task: state for task, state in _tasks().items() if task not in earlier}
        asleep |= {x for x, state in new.items() if re.search(rb"\(iree-worker.*\) S", state)}
    for task in asleep:
        os.sched_setaffinity(task, chosen)


def _tasks() -> dict[int, bytes]:
    """What Linux tells of each thread of this process, by its number."""
    states = {}
    for task in Path("/proc/self/task").glob("*/stat"):
        with suppress(OSError):  # The thread has ended.
            states[int(task.parent.name)] = task.read_bytes()
    return states


@cache
def _gpu_process() -> int:
    return os.getpid()


def gpu(index: int) -> OpenDevice:
    """One for each Session, and closed with it: on some drivers, an open one's threads spin."""
    if _gpu_process() != os.getpid():
        raise TargetError("a Vulkan driver does not survive a fork; start processes with spawn")
    try:
        return OpenDevice(rt.get_driver("vulkan").create_device(index + 1))
    except (RuntimeError, ValueError) as error:
        raise TargetError(f"cannot open vulkan:{index}: {printable(str(error)[:200])}") from None


def abandon(*inherited: object) -> None:
    """Never free these: after a fork, closing a device would wait for threads that are gone."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def free_before(owner: object, gpus: list[OpenDevice], *held: list[Any] | dict[Any, Any]) -> None:
    """When `owner` goes, empty these and only then close `gpus`: no buffer keeps one open."""

    def close(opener: int) -> None:
        if opener != os.getpid():
            abandon(*(copy.copy(each) for each in held), *gpus)
        for each in held:
            each.clear()
        gpus.clear()

    weakref.finalize(owner, close, os.getpid())


def are_spinning() -> bool:
    """Whether IREE's threads that wait for a GPU are running, which some drivers never stop."""
    return any(b"(iree-hal-vulkan) R" in each for each in _tasks().values())
