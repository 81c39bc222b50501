"""The threads that a Session lends to a module's own pool. They never need the GIL."""

import ctypes
import os
import threading
from collections.abc import Callable

import numpy as np

from layerfold.errors import LayerfoldError
from layerfold.support import cores
from layerfold.support.memory import aligned
from layerfold.support.thread_pool import LINE, Member, Shared

_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_free_lock, _release = (
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)((f"PyThread_{verb}_lock", ctypes.pythonapi))
    for verb in ("free", "release")
)
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)


class Workers:
    """With the caller, they are `threads` in all. `attach` calls the module's function for that."""

    def __init__(self, threads: int, attach: Callable[[int], int]) -> None:
        self._pool = pool = aligned((Shared.MEMBERS + threads * LINE,), np.dtype(np.uint64))
        pool[:], self._members = 0, pool[Shared.MEMBERS :].reshape(threads, LINE)[1:]
        pool[Shared.ACQUIRE], pool[Shared.RELEASE] = _address(_acquire), _address(_release)
        pool[Shared.YIELD] = _address(ctypes.CDLL(None).sched_yield) if os.name == "posix" else 0
        pool[Shared.THREADS] = threads
        for member in self._members:
            member[Member.LOCK] = lock = _new_lock()
            _acquire(lock, 1)
        serve = ctypes.CFUNCTYPE(ctypes.c_int)(attach(pool.ctypes.data))
        self._threads = [
            threading.Thread(target=serve, name="layerfold-worker", daemon=True)
            for _ in self._members
        ]
        try:
            self._start(cores.fastest(threads))
        except BaseException as error:
            self.stop()  # Those that did start would outlive their code and this memory.
            if isinstance(error, OSError | RuntimeError):
                raise LayerfoldError(f"cannot use {threads} threads: {error}; try fewer") from None
            raise

    def _start(self, chosen: list[int]) -> None:
        for thread in self._threads:
            thread.start()
            if thread.native_id and chosen != cores.allowed():
                os.sched_setaffinity(thread.native_id, chosen)

    def stop(self) -> None:
        """They have left the module's code when this returns. A call under way goes on alone."""
        self._pool[Shared.STOP] = 1
        for thread in self._threads:
            while thread.is_alive():
                for member in (each for each in self._members if each[Member.ASLEEP]):
                    member[Member.ASLEEP] = 0
                    _release(int(member[Member.LOCK]))
                thread.join(0.001)

    def __del__(self) -> None:
        """Not in `stop`: at exit, a daemon's call may be about to release one."""
        for member in self._members:
            _free_lock(int(member[Member.LOCK]))


def _address(function: Callable[..., object]) -> int:
    return ctypes.c_size_t.from_buffer(function).value  # type: ignore[arg-type]
