"""Loops over the elements of tensors with open sizes, and the copies that are made of them.

IREE's code for `linalg` on such tensors is slow to compile and to run. These are plain kernels.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from layerfold.lowering.emit.dispatch import Buffer, Dispatch
from layerfold.lowering.emit.expressions import Expr, Index, as_index, concatenate, constant, lesser
from layerfold.lowering.emit.loops import chunks, loop
from layerfold.lowering.emit.tensors import Tensor, is_upstream
from layerfold.support.dimensions import is_open, typical
from layerfold.support.integers import ceil_div
from layerfold.support.memory import ALIGNMENT
from layerfold.support.signature import DType, Shape

# What an element costs, in multiply-adds.
_ELEMENT = 12
_FEW, _LANES, _SPAN = (2, 3, 4), 8, 1024
Element = Callable[[Dispatch, list[Index]], Expr]
"""Emits the element at these indices."""
Step = Callable[[Expr, list[Index]], Expr]
"""Gives a total, from what it was before the step at these indices."""


class View(NamedTuple):
    """The elements of `tensor` from the `first` on, at these strides."""

    tensor: Tensor
    shape: Shape
    first: int
    strides: Shape


@dataclass(frozen=True)
class Nests:
    """How a CPU goes over elements. A backend for another kind of target has a subclass."""

    threads: int = 1

    has_doubles: ClassVar[bool] = True
    """Whether long sums can be taken in float64."""

    def tabulated(self, shape: Shape, dtype: DType, element: Element, steps: int = 1) -> Tensor:
        """Each element takes so many `steps`."""
        with self._kernel("loops", [], math.prod(shape) * steps) as (dispatch, _):
            result = dispatch.result(shape, dtype)
            with nested(dispatch, shape) as indices:
                result[offset_of(indices, strides_of(shape))] = element(dispatch, indices)
        return dispatch.call()[0]

    def folded(self, extents: Shape, total: Expr, step: Step, adds: bool) -> Expr:
        """Within an element: `total` after each step within `extents`, which perhaps `adds`."""
        carried = [total]
        with ExitStack() as stack:
            indices = [stack.enter_context(loop(0, n, carrying=carried)) for n in extents]
            carried[0] = step(carried[0], indices)
        return carried[0]

    def strided(self, x: Tensor, shape: Shape, first: int, strides: Shape) -> Tensor:
        with self._kernel("copy", [x], math.prod(shape)) as (dispatch, (source,)):
            result = dispatch.result(shape, x.dtype)
            _copy(dispatch, shape, source + first, strides, result, strides_of(shape))
        return dispatch.call()[0]

    def with_box(self, whole: Tensor, starts: Shape, part: View) -> Tensor:
        strides, size = strides_of(whole.shape), math.prod(part.shape)
        with self._kernel("copy", [whole, part.tensor], size) as (dispatch, (target, source)):
            dispatch.update(0)
            target += offset_of(starts, strides)
            _copy(dispatch, part.shape, source + part.first, part.strides, target, strides)
        return dispatch.call()[0]

    def filled(self, shape: Shape, dtype: DType, number: float) -> Tensor:
        size = math.prod(shape)
        with self._kernel("fill", [], size) as (dispatch, _):
            result, (start, stop) = dispatch.result(shape, dtype), dispatch.share(size)
            for run in chunks(stop - start, ALIGNMENT // dtype.itemsize):
                with run.loop() as first:
                    (result + start + first).store(constant(number, dtype, run.size))
        return dispatch.call()[0]

    @contextmanager
    def _kernel(
        self, name: str, inputs: Sequence[Tensor], size: int
    ) -> Iterator[tuple[Dispatch, list[Buffer]]]:
        """The body of one that handles `size` elements."""
        dispatch = Dispatch(name, self.threads)
        with dispatch.body(inputs, size * _ELEMENT) as buffers:
            dispatch.vectorize_loops()
            yield dispatch, buffers


_NESTS, _IS_OPEN = ContextVar[Nests]("nests"), ContextVar("is_open", default=False)


def current_nests() -> Nests:
    return _NESTS.get()


@contextmanager
def emitting_nests(nests: Nests) -> Iterator[None]:
    token = _NESTS.set(nests)
    try:
        yield
    finally:
        _NESTS.reset(token)


@contextmanager
def lowering_openly(is_open: bool) -> Iterator[None]:
    """Meanwhile, if `is_open`, even the loops over fixed shapes are kernels."""
    token = _IS_OPEN.set(is_open)
    try:
        yield
    finally:
        _IS_OPEN.reset(token)


def needs_kernel(*shapes: Sequence[object]) -> bool:
    return (_IS_OPEN.get() or is_open(shapes)) and not is_upstream()


@contextmanager
def nested(dispatch: Dispatch, shape: Shape) -> Iterator[list[Index]]:
    """A loop for each axis. Workgroups share the first that is long, or else the first."""
    shared = next((axis for axis, size in enumerate(shape) if typical(size) >= 8), 0)
    with ExitStack() as stack:
        if not shape:
            stack.enter_context(loop(*dispatch.share(1)))
        yield [
            stack.enter_context(loop(*(dispatch.share(size) if axis == shared else (0, size))))
            for axis, size in enumerate(shape)
        ]


def strides_of(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def offset_of(indices: Sequence[Index], strides: Shape) -> Index:
    offset: Index = 0
    for index, stride in zip(indices, strides, strict=True):
        offset = index * stride + offset if stride != 0 else offset
    return offset


def _copy(
    dispatch: Dispatch, shape: Shape, source: Buffer, reads: Shape, target: Buffer, writes: Shape
) -> None:
    """`reads` and `writes` are strides. Axes that adjoin on both sides become one."""
    axes: list[tuple[int, int, int]] = []
    for size, read, write in (x for x in zip(shape, reads, writes, strict=True) if x[0] != 1):
        if axes and axes[-1][1:] == (size * read, size * write):
            size *= axes.pop()[0]
        axes.append((size, read, write))
    if (
        len(axes) > 1
        and axes[-1][0] in _FEW
        and axes[-1][2] == 1
        and axes[-2][1:] == (1, axes[-1][0])
    ):
        return _interleave(dispatch, axes, source, target)
    run = axes.pop()[0] if axes and axes[-1][1:] == (1, 1) else 1
    sizes, reads, writes = (tuple(axis[place] for axis in axes) for place in range(3))
    with nested(dispatch, sizes) as indices:
        source, target = source + offset_of(indices, reads), target + offset_of(indices, writes)
        if run == 1:
            target[0] = source[0]
        else:
            target.copy(source, run)
    return None


def _interleave(
    dispatch: Dispatch, axes: list[tuple[int, int, int]], source: Buffer, target: Buffer
) -> None:
    """A few planes into pixels, as an image's channels go last. LLVM would move them singly."""
    *outer, (length, _, _), (planes, step, _) = axes
    sizes, reads, writes = (tuple(axis[place] for axis in outer) for place in range(3))
    with nested(dispatch, (*sizes, ceil_div(length, _SPAN))) as (*indices, span):
        source += offset_of([*indices, span], (*reads, _SPAN))
        target += offset_of([*indices, span], (*writes, _SPAN * planes))
        for run in chunks(lesser(as_index(length) - span * _SPAN, _SPAN), _LANES):
            with run.loop() as first:
                rows = [(source + first + plane * step).load(run.size) for plane in range(planes)]
                order = [plane * run.size + i for i in range(run.size) for plane in range(planes)]
                (target + first * planes).store(concatenate(rows)[order])


def strided(x: Tensor, shape: Shape, first: int, strides: Shape) -> Tensor:
    """The elements of `x` from the one at `first` on, at these strides."""
    return current_nests().strided(x, shape, first, strides)


def box(x: Tensor, starts: Shape, shape: Shape, steps: Shape) -> Tensor:
    """A slice. Only that of a kernel can have steps that are negative."""
    if not needs_kernel(x.shape, starts, shape):
        return x.slice(starts, shape, steps)
    if shape == x.shape and min(steps, default=1) > 0:
        return x
    own = strides_of(x.shape)
    first = sum(map(math.prod, zip(starts, own, strict=True)))
    return strided(x, shape, first, tuple(map(math.prod, zip(steps, own, strict=True))))


def with_box(whole: Tensor, starts: Shape, part: Tensor) -> Tensor:
    """`whole`, with `part` written into it."""
    if not needs_kernel(whole.shape, starts, part.shape) or not part.size:
        return whole.with_part(starts, part)
    return current_nests().with_box(
        whole, starts, View(part, part.shape, 0, strides_of(part.shape))
    )


def surrounded(x: Tensor, padding: Sequence[tuple[int, int]], number: float) -> Tensor:
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, padding, strict=True))
    if shape == x.shape or not needs_kernel(shape, padding):
        return x.pad(padding, number)
    filled = current_nests().filled(shape, x.dtype, number)
    return with_box(filled, tuple(before for before, _ in padding), x)
