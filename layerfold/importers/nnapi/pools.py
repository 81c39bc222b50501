"""Memory pools, which hold a model's constants or a request's tensors."""

import math
import mmap
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from layerfold.importers.nnapi.status import DriverError, Status, valid
from layerfold.support.files import PathLike
from layerfold.support.signature import Array, DType, Shape


class Pool:
    """Shares the memory of a contiguous buffer, such as a `bytearray`, an array or an `mmap`."""

    def __init__(self, buffer: Any) -> None:
        try:
            self.bytes = np.frombuffer(buffer, np.uint8)
        except (BufferError, TypeError, ValueError) as error:
            raise DriverError(f"it cannot be a pool: {error}", Status.INVALID_ARGUMENT) from None

    @classmethod
    def map(cls, path: PathLike, writable: bool = False) -> "Pool":
        """A file's own pages. What is written to the pool is written to the file."""
        access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
        try:
            with Path(path).open("r+b" if writable else "rb") as file:
                return cls(mmap.mmap(file.fileno(), 0, access=access))
        except (OSError, ValueError) as error:
            raise DriverError(f"{path}: cannot map it: {error}") from None

    def __len__(self) -> int:
        return self.bytes.size

    def region(self, offset: int = 0, length: int | None = None) -> "Region":
        return Region(self, offset, len(self) - offset if length is None else length)


class Region(NamedTuple):
    """`length` bytes of a pool. An input whose operand has unknown sizes gives its `dimensions`."""

    pool: Pool
    offset: int
    length: int
    dimensions: Shape | None = None

    def check(self) -> None:
        is_whole = isinstance(self.offset, Integral) and isinstance(self.length, Integral)
        valid(isinstance(self.pool, Pool) and is_whole, "a region is a Pool and two integers")
        valid(
            0 <= self.offset <= self.offset + self.length <= len(self.pool),
            f"{self.length} bytes at {self.offset} lie outside a pool of {len(self.pool)}",
        )

    def array(self, shape: Shape, dtype: DType) -> Array:
        """A view of its first bytes, which must be enough."""
        size = math.prod(shape) * dtype.itemsize
        return self.pool.bytes[self.offset : self.offset + size].view(dtype).reshape(shape)
