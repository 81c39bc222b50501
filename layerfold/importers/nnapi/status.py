"""How the driver fails."""

from enum import IntEnum
from typing import NamedTuple

from layerfold.errors import LayerfoldError


class Status(IntEnum):
    """NNAPI's `ErrorStatus`."""

    NONE = 0
    DEVICE_UNAVAILABLE = 1
    GENERAL_FAILURE = 2
    OUTPUT_INSUFFICIENT_SIZE = 3
    INVALID_ARGUMENT = 4
    MISSED_DEADLINE_TRANSIENT = 5
    MISSED_DEADLINE_PERSISTENT = 6
    RESOURCE_EXHAUSTED_TRANSIENT = 7
    RESOURCE_EXHAUSTED_PERSISTENT = 8


class OutputShape(NamedTuple):
    """`length` is in bytes."""

    dimensions: tuple[int, ...]
    length: int
    is_sufficient: bool = True


class DriverError(LayerfoldError):
    """A failure, with its `status`. For a short buffer, `output_shapes` has what is needed."""

    output_shapes: tuple[OutputShape, ...] = ()

    def __init__(self, message: str, status: Status = Status.GENERAL_FAILURE) -> None:
        super().__init__(message)
        self.status = status


def valid(condition: object, otherwise: str) -> None:
    if not condition:
        raise DriverError(otherwise, Status.INVALID_ARGUMENT)
