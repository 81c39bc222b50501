"""Closing a GPU while nothing calls it, if it would otherwise keep CPU cores busy.

IREE waits for either of two semaphores, which some of Mesa's drivers do by polling. Only closing
the device stops that. It is left to spin for about as long as it would take to open again.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Protocol

from layerfold.runtime import devices
from layerfold.support.signature import Array

_LEAST_PATIENCE = 0.1


class Runner(Protocol):
    def run(self, arrays: list[Array], out: list[Array] | None = None) -> list[Array]: ...

    def reset(self) -> None: ...


class _Watched:
    """What a Resting shares with its thread. `due` is when to look at the device, if at all."""

    def __init__(self, runner: Runner) -> None:
        self.runner: Runner | None = runner
        self.due: float | None = None
        self.changed, self.is_over = threading.Condition(), False

    def watch(self) -> None:
        with self.changed:
            while not self.is_over:
                if self.due is None or (left := self.due - time.monotonic()) > 0:
                    self.changed.wait(self.due and left)
                else:
                    self.runner, self.due = None if devices.are_spinning() else self.runner, None

    def end(self, thread: threading.Thread, opener: int) -> None:
        if opener != os.getpid():
            return devices.abandon(self.runner)
        with self.changed:
            self.is_over = True
            self.changed.notify()
        if thread is not threading.current_thread():
            thread.join()
        self.runner = None
        return None


class Resting:
    """A runner without state, which `opened` gives anew when it has been closed."""

    def __init__(self, opened: Callable[[], Runner]) -> None:
        self._opened, start = opened, time.monotonic()
        self._watched = watched = _Watched(opened())
        self._cost, self._is_cold = time.monotonic() - start, True
        watched.due = self._deadline
        thread = threading.Thread(target=watched.watch, name="layerfold-resting", daemon=True)
        weakref.finalize(self, watched.end, thread, os.getpid())
        thread.start()

    @property
    def _deadline(self) -> float:
        return time.monotonic() + max(self._cost, _LEAST_PATIENCE)

    def run(self, arrays: list[Array], out: list[Array] | None = None) -> list[Array]:
        watched, start = self._watched, time.monotonic()
        with watched.changed:
            try:
                watched.runner = watched.runner or self._opened()
                return watched.runner.run(arrays, out)
            finally:
                if self._is_cold:  # A driver may compile a shader only when it first runs.
                    self._cost, self._is_cold = self._cost + time.monotonic() - start, False
                if watched.due is None:
                    watched.changed.notify()
                watched.due = self._deadline

    def reset(self) -> None:
        """There is nothing to put back."""
