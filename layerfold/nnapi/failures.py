"""Our errors as NNAPI's statuses."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import TypeVar

from layerfold.errors import InputError, LayerfoldError, NetworkError, TargetError
from layerfold.importers.nnapi.status import DriverError, Status, valid

Item = TypeVar("Item")

_STATUSES = {
    InputError: Status.INVALID_ARGUMENT,
    NetworkError: Status.INVALID_ARGUMENT,
    TargetError: Status.DEVICE_UNAVAILABLE,
}


@contextmanager
def as_driver_errors() -> Iterator[None]:
    try:
        yield
    except DriverError:
        raise
    except LayerfoldError as error:
        raise DriverError(str(error), _STATUSES.get(type(error), Status.GENERAL_FAILURE)) from error
    except MemoryError:
        raise DriverError("there is no memory left", Status.RESOURCE_EXHAUSTED_TRANSIENT) from None


def listed(items: Iterable[Item], role: str) -> list[Item]:
    is_several = isinstance(items, Iterable) and not isinstance(items, str)
    valid(is_several, f"{role} must be a list, not {type(items).__name__}")
    return list(items)


def check_deadline(deadline: object) -> None:
    if deadline is not None and not isinstance(deadline, Real):
        valid(False, f"a deadline is a time of time.monotonic(), not {deadline!r}")


def meet(deadline: float | None, has_begun: bool = False) -> None:
    """A deadline that had passed before any work began would be missed on any other try too."""
    check_deadline(deadline)
    if deadline is not None and (late := time.monotonic() - deadline) > 0:
        status = (
            Status.MISSED_DEADLINE_TRANSIENT if has_begun else Status.MISSED_DEADLINE_PERSISTENT
        )
        raise DriverError(f"the deadline passed {late:.3g} s ago", status)
