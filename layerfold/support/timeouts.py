"""A limit on the time that a call's loops may take. It is looked at before each turn."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# What a compiled loop calls, in the Session that runs it.
HOST_MODULE, IN_TIME = "layerfold", "in_time"

_END = ContextVar("end", default=math.inf)


@contextmanager
def looping_until(end: float) -> Iterator[None]:
    """Meanwhile, a loop on this thread fails once `time.monotonic()` is past `end`."""
    token = _END.set(end)
    try:
        yield
    finally:
        _END.reset(token)


def in_time() -> bool:
    return time.monotonic() <= _END.get()
