"""The sizes that a model's tensors hold while it is imported: open ones, and those from data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from layerfold.dialect import Span, TruePlaces, Value, require
from layerfold.dialect.types import FLOAT32, INT64
from layerfold.importers.values import along, cast, counting, reshaped, resolved
from layerfold.reference.sizes import as_layer, may_hold_sizes, on_sizes
from layerfold.support.dimensions import greatest, is_open, parse
from layerfold.support.integers import ceil_div
from layerfold.support.limits import MOST_ELEMENTS
from layerfold.support.signature import Array

if TYPE_CHECKING:
    from layerfold.importers.evaluator import ConstantEvaluator


@dataclass(frozen=True)
class Unknown:
    """The element at `place` of a tensor that only running the model can give."""

    tensor: Value
    place: int

    @property
    def value(self) -> Value:
        flat = reshaped(self.tensor, (self.tensor.type.size,))
        return cast(reshaped(along(flat, 0, Span(self.place, 1)), ()), INT64)


Element = int | Unknown


class SizeEvaluator:
    """Shape arithmetic gives expressions. Where it cannot, a size is defined from the data."""

    def __init__(self, constants: "ConstantEvaluator") -> None:
        self._constants, self._elements = constants, dict[Value, Array]()
        self._defined, self._numbers = dict[object, int](), count(1)
        self._places: dict[Value, Value] = {}
        self.taken: set[str] = set()
        """The names that the model's inputs have."""

    def _array(self, value: Value) -> Array:
        def is_done(x: Value) -> bool:
            return x in self._elements or not may_hold_sizes(x) or self._constants.is_known(x)

        def of(x: Value) -> Array:
            if x not in self._elements:
                if self._constants.is_known(x):
                    self._elements[x] = self._constants.array(x, "size").astype(object)
                else:
                    unknown = [Unknown(x, place) for place in range(x.type.size)]
                    self._elements[x] = np.array(unknown, object).reshape(x.shape)
            return self._elements[x]

        for op in self._constants.pending(value, is_done):
            if len(op.results) == 1 and all(map(may_hold_sizes, op.operands)):
                found = on_sizes(op, list(map(of, op.operands)))
                self._elements[op.result] = of(op.result) if found is None else found
        return of(value)

    def folded(self, value: Value) -> Value:
        """A constant or a `sizes` layer in its place, if it follows from the open sizes alone."""
        if not may_hold_sizes(value) or self._constants.is_known(value):
            return value
        array = self._array(value)
        return value if any(isinstance(x, Unknown) for x in array.flat) else as_layer(value, array)

    def pass_on(self, copies: Mapping[Value, Value]) -> None:
        """To the inputs of a subgraph."""
        for x in filter(may_hold_sizes, copies):
            if not any(isinstance(each, Unknown) for each in self._array(x).flat):
                self._elements[copies[x]] = self._array(x)

    def elements(self, value: Value, role: str) -> list[Element]:
        require(value.type.dtype.kind in "iu", f"its {role} must be integers")
        if not self._constants.is_known(value) and not may_hold_sizes(value):
            raise self._constants.refusal(value, f"with its {role} computed at run time")
        return list(self._array(value).flat)

    def defined(self, number: Value | Element, stem: str) -> int:
        """A size for this number. A call in which it is negative is an error."""
        if not isinstance(number, Value | Unknown):
            return number
        if number not in self._defined:
            x = number.value if isinstance(number, Unknown) else number
            names = (f"{stem}{each}" for each in self._numbers)
            self._defined[number] = size = parse(next(n for n in names if n not in self.taken))
            x.network.define_size(x, size)
        return self._defined[number]

    def signed(self, number: Element, stem: str) -> int:
        """The difference of two sizes, for a number that may be negative."""
        if not isinstance(number, Unknown):
            return number
        x = number.value
        return self.defined(_at_least(x, 0), stem) - self.defined(_at_least(0 - x, 0), stem)

    def reshaping(self, x: Value, given: Sequence[Element], copies_zeros: bool) -> list[int]:
        """The shape that `given` means for `x`. One of its sizes may be -1, for what is left."""
        if copies_zeros:
            require(0 not in given[x.rank :], f"{x.type} has no size for a 0 in {given} to copy")
            given = [x.shape[axis] if size == 0 else size for axis, size in enumerate(given)]
        numbers = {i: size.value for i, size in enumerate(given) if isinstance(size, Unknown)}
        for axis in (each for each in numbers if copies_zeros and each < x.rank):
            numbers[axis] = _where(numbers[axis], "equal", 0, x.shape[axis])
        if numbers and -1 not in given:
            others = math.prod(size for size in given if not isinstance(size, Unknown))
            rest = math.prod(numbers.values(), start=next(iter(numbers.values())).like(-others))
            left = rest.like(x.type.size) / _at_least(rest, 1)
            numbers = {axis: _where(size, "equal", -1, left) for axis, size in numbers.items()}
        shape = [self.defined(numbers.get(i, size), "size") for i, size in enumerate(given)]
        return resolved(shape, x.type.size)

    def span(self, size: int, start: Element | None, stop: Element | None, step: int) -> Span:
        """As Python cuts an axis of `size`."""
        unknown = [each for each in (start, stop) if isinstance(each, Unknown)]
        if not unknown:
            return Span.of(size, slice(start, stop, step))
        zero = unknown[0].value.like(0)
        low, high = (0, size) if step > 0 else (-1, size - 1)

        def place(index: Element | None, default: int) -> Value:
            x = (
                index.value
                if isinstance(index, Unknown)
                else zero + (default if index is None else index)
            )
            x = x if index is None else _where(x, "less", 0, _at_least(x, -MOST_ELEMENTS) + size)
            return x.network.elementwise_binary(_at_least(x, low), zero + high, "minimum")

        first, last = place(start, (high, low)[step > 0]), place(stop, (low, high)[step > 0])
        distance = _at_least(last - first if step > 0 else first - last, 0)
        length = self.defined((distance + (abs(step) - 1)) / abs(step), "length")
        if isinstance(start, Unknown):
            return Span(self.defined(_at_least(first, 0), "start"), length, step)
        return Span(Span.of(size, slice(start, None, step)).start, length, step)

    def counted(self, start: Value, limit: Value, step: Value) -> Value:
        """The numbers from `start`, a `step` apart, that come before `limit`."""
        start, limit, step = (reshaped(each, ()) for each in (start, limit, step))
        network, is_whole = start.network, may_hold_sizes(start)
        ends = [self._array(each).item() for each in (start, limit, step)] if is_whole else []
        if ends and not any(isinstance(each, Unknown) for each in ends) and not is_open(ends[2]):
            require(ends[2], "its step is 0")
            length = greatest(ceil_div(ends[1] - ends[0], ends[2]), 0)
        else:
            if start.type.is_float:
                turns = network.elementwise_unary(cast((limit - start) / step, FLOAT32), "ceil")
            else:
                turns = 0 - network.elementwise_binary(
                    cast(start - limit, INT64), cast(step, INT64), "floor_div"
                )
            # A step of 0 never arrives, and is refused as a negative size is.
            is_stuck = network.comparison(step, step.like(0), "equal")
            turns = _at_least(cast(turns, INT64), 0)
            length = self.defined(network.select(is_stuck, turns.like(-1), turns), "range")
        return counting(network, length, start.type.dtype) * step + start

    def true_places(self, mask: Value) -> Value:
        """The indices at which the bools of `mask` are true, as if it were flat."""
        if self._constants.is_known(mask):
            return mask.network.constant(np.flatnonzero(self._constants.array(mask, "mask")))
        if mask not in self._places:
            places, found = mask.network.build(
                TruePlaces, reshaped(mask, (mask.type.size,))
            ).results
            self._places[mask] = along(places, 0, Span(0, self.defined(found, "count")))
        return self._places[mask]


def _at_least(x: Value, bound: int) -> Value:
    return x.network.elementwise_binary(x, x.like(bound), "maximum")


def _where(x: Value, operation: str, other: int, instead: Value | int) -> Value:
    return x.network.select(x.network.comparison(x, x.like(other), operation), x.like(instead), x)
