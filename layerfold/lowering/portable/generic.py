"""`linalg.generic`, with Python functions for bodies and loop variables for subscripts.

Where sizes are open, the same nests become kernels.
"""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from iree.compiler import ir

from layerfold.dialect.ops.elementwise import broadcast
from layerfold.dialect.types import BOOL, FLOAT32, UINT8
from layerfold.lowering.emit.builder import create, inside, segments
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.expressions import (
    FLOAT64,
    INDEX,
    Expr,
    Index,
    as_index,
    constant,
    element_type,
    emit,
)
from layerfold.lowering.emit.loops import SHORT_SUM
from layerfold.lowering.emit.nests import current_nests, needs_kernel, offset_of, strides_of
from layerfold.lowering.emit.tensors import Tensor, stored, tensor_type
from layerfold.support.dimensions import is_at_least
from layerfold.support.signature import DType, Shape

_NEST = ContextVar[tuple[Dispatch, list[Index]] | None]("nest", default=None)


class Access(NamedTuple):
    """The element of `tensor` at subscripts that are affine in the loop variables."""

    tensor: Tensor
    subscripts: Sequence[ir.AffineExpr]


class Loops:
    """A nest with a loop for each axis of a result, and inside them those of a reduction."""

    def __init__(self, shape: Shape, reduced: Shape = ()) -> None:
        self.shape, self.reduced = shape, reduced
        variables = [ir.AffineDimExpr.get(each) for each in range(len(shape) + len(reduced))]
        self.outer, self.inner = variables[: len(shape)], variables[len(shape) :]

    def broadcast(self, tensor: Tensor) -> Access:
        """`tensor` against the result, by numpy's rules."""
        variables = self.outer[len(self.shape) - len(tensor.shape) :]
        kept = [axis for axis, size in enumerate(tensor.shape) if size != 1]
        if tensor.shape == self.shape:
            return Access(tensor, variables)
        squeezed = tensor.reshape([tensor.shape[axis] for axis in kept])
        return Access(squeezed, [variables[axis] for axis in kept])

    def map(self, body: Callable[..., Expr], *reads: Access, dtype: DType) -> Tensor:
        """Each element is `body(*read)`."""
        if self._is_open(reads):
            return self._as_kernel(lambda _, *read: body(*read), reads, dtype, 0)
        return self._emit(lambda _, *read: body(*read), reads, Tensor.empty(self.shape, dtype))

    def fold(self, body: Callable[..., Expr], *reads: Access, dtype: DType, start: float) -> Tensor:
        """Each element begins as `start`, and becomes `body(itself, *read)` at each inner step."""
        if self._is_open(reads):
            return self._as_kernel(body, reads, dtype, start)
        named = [subscript for read in reads for subscript in read.subscripts]
        if all(variable in named for variable in self.inner):
            return self._emit(body, reads, Tensor.full(self.shape, dtype, start))
        # linalg takes a loop's extent from an operand that it subscripts directly.
        extents = Access(Tensor.empty(self.reduced, dtype), self.inner)
        initial = Tensor.full(self.shape, dtype, start)
        return self._emit(lambda *elements: body(*elements[:-1]), (*reads, extents), initial)

    def sum(self, term: Callable[..., Expr], *reads: Access, dtype: DType) -> Tensor:
        """Each element is the sum of `term(*read)` over the inner steps, however many they are."""
        if self._is_open(reads) and not current_nests().has_doubles:
            return self._as_kernel(
                lambda total, *x: total + term(*x).to(dtype), reads, dtype, 0, True
            )
        is_short = is_at_least(SHORT_SUM, math.prod(self.reduced))
        wide = FLOAT64 if dtype == FLOAT32 and not is_short else dtype
        sums = self.fold(
            lambda total, *read: total + term(*read).to(wide), *reads, dtype=wide, start=0
        )
        return sums if wide == dtype else elementwise(lambda x: x.to(dtype), sums, dtype=dtype)

    def _is_open(self, reads: Sequence[Access]) -> bool:
        return needs_kernel(self.shape, self.reduced, *(each.tensor.shape for each in reads))

    def _as_kernel(
        self,
        body: Callable[..., Expr],
        reads: Sequence[Access],
        dtype: DType,
        start: float,
        adds: bool = False,
    ) -> Tensor:
        dtype, nests = stored(dtype), current_nests()

        def total(dispatch: Dispatch, outer: list[Index]) -> Expr:
            def step(before: Expr, inner: list[Index]) -> Expr:
                token = _NEST.set((dispatch, indices := [*outer, *inner]))
                try:
                    places = ([_subscript(s, indices) for s in each.subscripts] for each in reads)
                    elements = (element(x.tensor, *at) for x, at in zip(reads, places, strict=True))
                    return body(before, *elements).to(dtype)
                finally:
                    _NEST.reset(token)

            return nests.folded(self.reduced, constant(start, dtype), step, adds)

        return nests.tabulated(self.shape, dtype, total, math.prod(self.reduced))

    def _emit(self, body: Callable[..., Expr], reads: Sequence[Access], initial: Tensor) -> Tensor:
        accesses = [*reads, Access(initial, self.outer)]
        kinds = ["parallel"] * len(self.outer) + ["reduction"] * len(self.inner)
        maps = [ir.AffineMap.get(len(kinds), 0, list(each.subscripts)) for each in accesses]
        generic = create(
            "linalg.generic",
            [each.tensor.mlir for each in accesses],
            [tensor_type(self.shape, initial.dtype)],
            regions=1,
            indexing_maps=[ir.AffineMapAttr.get(each) for each in maps],
            iterator_types=[ir.Attribute.parse(f"#linalg.iterator_type<{kind}>") for kind in kinds],
            operandSegmentSizes=segments(len(reads), 1),
        )
        dtypes = [each.tensor.dtype for each in accesses]
        with inside(generic, *map(element_type, dtypes)) as arguments:
            *elements, previous = map(Expr, arguments, dtypes)
            result = body(previous, *elements)
            create("linalg.yield", [(result.to(UINT8) if result.dtype == BOOL else result).mlir])
        return Tensor(generic.result, self.shape, initial.dtype)


def _subscript(expression: ir.AffineExpr, indices: Sequence[Index]) -> Index:
    if isinstance(expression, ir.AffineDimExpr):
        return indices[int(expression.position)]
    if isinstance(expression, ir.AffineConstantExpr):
        return int(expression.value)
    first, second = (_subscript(each, indices) for each in (expression.lhs, expression.rhs))
    return first + second if isinstance(expression, ir.AffineAddExpr) else first * second


def elementwise(body: Callable[..., Expr], *tensors: Tensor, dtype: DType) -> Tensor:
    """`body` of each element of tensors that broadcast together."""
    loops = Loops(broadcast(*(tensor.shape for tensor in tensors)))
    return loops.map(body, *map(loops.broadcast, tensors), dtype=dtype)


def fold_axes(
    body: Callable[[Expr, Expr], Expr], x: Tensor, axes: Sequence[int], dtype: DType, start: float
) -> Tensor:
    """Reduce the sorted `axes` of `x`, which stay with size 1."""
    loops, read, shape = _along(x, axes)
    return loops.fold(body, read, dtype=dtype, start=start).reshape(shape)


def sum_axes(term: Callable[[Expr], Expr], x: Tensor, axes: Sequence[int], dtype: DType) -> Tensor:
    """The sum of `term` of each element, over axes as for `fold_axes`."""
    loops, read, shape = _along(x, axes)
    return loops.sum(term, read, dtype=dtype).reshape(shape)


def _along(x: Tensor, axes: Sequence[int]) -> tuple[Loops, Access, list[int]]:
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    loops = Loops(tuple(x.shape[axis] for axis in kept), tuple(x.shape[axis] for axis in axes))
    variables = dict(zip([*kept, *axes], loops.outer + loops.inner, strict=True))
    read = Access(x, [variables[axis] for axis in range(len(x.shape))])
    return loops, read, [size if axis in kept else 1 for axis, size in enumerate(x.shape)]


def position(axis: int) -> Expr:
    """In a body, the variable of the loop over `axis`."""
    if nest := _NEST.get():
        return as_index(nest[1][axis])
    return emit("linalg.index", [], INDEX, None, dim=axis)


def element(tensor: Tensor, *indices: Index) -> Expr:
    """In a body, an element at subscripts that are computed there. They must be in bounds."""
    if nest := _NEST.get():
        wide = [each.to(INDEX) if isinstance(each, Expr) else each for each in indices]
        return nest[0].read(tensor)[offset_of(wide, strides_of(tensor.shape))]
    operands = [Expr(tensor.mlir, tensor.dtype), *(as_index(index).to(INDEX) for index in indices)]
    return emit("tensor.extract", operands, tensor.dtype, None)
