"""What a model's file declares about the images and sounds that it takes."""

import math
from dataclasses import dataclass
from typing import Any

from layerfold.support.signature import with_tuples

HIGHEST_RATE = 1 << 24


@dataclass(frozen=True)
class InputMetadata:
    """A pixel becomes `(pixel - mean) / deviation`. A sound has `channels`, at `rate` Hz.

    What is not declared is empty or 0. If the declaration `is_damaged`, no default is safe.
    """

    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()
    rate: int = 0
    channels: int = 0
    is_damaged: bool = False

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.mean, *self.deviation))) or 0 in self.deviation:
            raise ValueError("no pixel can be normalized as its metadata says")
        if not all(type(n) is int and 0 <= n <= HIGHEST_RATE for n in (self.rate, self.channels)):
            raise ValueError("no sound can be as its metadata says")

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "InputMetadata":
        return cls(**with_tuples(stored))
