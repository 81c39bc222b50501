"""Our errors as NNAPI's statuses."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from layerfold.errors import InputError, LayerfoldError, NetworkError, TargetError
from layerfold.importers.nnapi.status import DriverError, Status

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


def meet(deadline: float | None, has_begun: bool = False) -> None:
    """A deadline that had passed before any work began would be missed on any other try too."""
    if deadline is not None and (late := time.monotonic() - deadline) > 0:
        status = (
            Status.MISSED_DEADLINE_TRANSIENT if has_begun else Status.MISSED_DEADLINE_PERSISTENT
        )
        raise DriverError(f"the deadline passed {late:.3g} s ago", status)
