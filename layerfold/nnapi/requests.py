"""What an execution is given, and what it gives."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from layerfold.errors import blaming
from layerfold.importers.nnapi.pools import Region
from layerfold.importers.nnapi.status import DriverError, OutputShape, Status, valid
from layerfold.importers.nnapi.types import Operand
from layerfold.support.signature import Array, describe

Argument = Array | Region | None


class Request(NamedTuple):
    """An array or a Region for each input, or None to omit it.

    Each output goes to its Region or, for None, to a new array; so do all if there is no list.
    """

    inputs: Sequence[Argument]
    outputs: Sequence[Region | None] | None = None


class Timing(NamedTuple):
    """In seconds: of the network alone, and of all that the driver did."""

    on_device: float
    in_driver: float


class Result(NamedTuple):
    """An output that went to a Region is a view of it."""

    outputs: list[Array]
    output_shapes: tuple[OutputShape, ...]
    timing: Timing


def input_array(given: Array | Region, operand: Operand) -> Array:
    dtype = operand.type.dtype
    if isinstance(given, Region):
        given.check()
        shape = operand.shape if given.dimensions is None else tuple(given.dimensions)
        valid(shape is not None, f"{operand} has unknown sizes, so its region needs dimensions")
        assert shape is not None
        size = math.prod(shape) * dtype.itemsize
        fits = given.length == size and min(shape, default=0) >= 0
        valid(fits, f"{describe(shape, dtype)} takes {size} bytes, not {given.length}")
        given = given.array(shape, dtype)
    if not isinstance(given, np.ndarray | np.generic):
        valid(False, f"it must be an array or a Region, not {type(given).__name__}")
    if given.dtype != dtype or not operand.admits(given.shape):
        valid(False, f"it must be {operand}, not {describe(given.shape, given.dtype)}")
    return np.asarray(given)


def check_outputs(regions: Sequence[Region | None], count: int) -> None:
    valid(len(regions) == count, f"the model has {count} output(s), not {len(regions)}")
    taken: list[Array] = []
    for place, region in ((i, each) for i, each in enumerate(regions) if each is not None):
        with blaming(f"output {place}"):
            valid(isinstance(region, Region), "it must be a Region, or None")
            region.check()
            memory = region.array((region.length,), np.dtype(np.uint8))
            valid(memory.flags.writeable, "its pool is read-only")
            valid(not any(np.shares_memory(memory, x) for x in taken), "it overlaps another")
            taken.append(memory)


def deliver(
    outputs: list[Array], regions: Sequence[Region | None]
) -> tuple[list[Array], tuple[OutputShape, ...]]:
    """Write the outputs to their regions. If any is too short, none is written."""
    pairs = list(zip(outputs, regions, strict=True))
    shapes = tuple(OutputShape(y.shape, y.nbytes, not r or r.length >= y.nbytes) for y, r in pairs)
    for place, (y, region) in enumerate(pairs):
        if region and not shapes[place].is_sufficient:
            message = f"output {place} needs {y.nbytes} bytes, and its region has {region.length}"
            error = DriverError(message, Status.OUTPUT_INSUFFICIENT_SIZE)
            error.output_shapes = shapes
            raise error
    views = [region.array(y.shape, y.dtype) if region else y for y, region in pairs]
    for view, y in zip(views, outputs, strict=True):
        if view is not y:
            view[...] = y
    return views, shapes
