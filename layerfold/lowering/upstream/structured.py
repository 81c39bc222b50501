"""`linalg`'s named operations, and loops that carry tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from iree.compiler import ir
from iree.compiler._mlir_libs._mlirDialectsLinalg import fill_builtin_region

from layerfold.dialect import Slide
from layerfold.lowering.emit.builder import create, inside, segments
from layerfold.lowering.emit.expressions import INDEX, Expr, Index, as_index, element_type
from layerfold.lowering.emit.loops import loop
from layerfold.lowering.emit.tensors import Tensor
from layerfold.support.dimensions import greatest, is_open


def named(name: str, inputs: Sequence[Tensor | Expr], initial: Tensor, **fields: object) -> Tensor:
    operation = create(
        f"linalg.{name}",
        [each.mlir for each in (*inputs, initial)],
        [initial.mlir.type],
        regions=1,
        operandSegmentSizes=segments(len(inputs), 1),
        **fields,
    )
    fill_builtin_region(operation)
    return Tensor(operation.result, initial.shape, initial.dtype)


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    if list(order) == sorted(order):
        return x
    result = Tensor.empty(tuple(x.shape[axis] for axis in order), x.dtype)
    operands, types = [x.mlir, result.mlir], [result.mlir.type]
    operation = create("linalg.transpose", operands, types, regions=1, permutation=tuple(order))
    with inside(operation, *[element_type(x.dtype)] * 2) as (element, _):
        create("linalg.yield", [element])
    return Tensor(operation.result, result.shape, x.dtype)


def padded(x: Tensor, window: Sequence[Slide], fill: float) -> Tensor:
    """Channels-last `x`, exactly as far as the windows reach."""
    sides = [(axis.before, greatest(axis.reach - axis.before - axis.extent, 0)) for axis in window]
    shape = x.shape[0], *(axis.reach for axis in window), x.shape[-1]
    return x.pad([(0, 0), *sides, (0, 0)], fill).slice([0] * len(shape), shape, (1,) * len(shape))


def sliding(window: Sequence[Slide]) -> dict[str, ir.Attribute]:
    return {
        "strides": ir.DenseElementsAttr.get(np.array([x.stride for x in window], np.int64)),
        "dilations": ir.DenseElementsAttr.get(np.array([x.dilation for x in window], np.int64)),
    }


@contextmanager
def turns(count: Index, tensors: list[Tensor]) -> Iterator[Expr]:
    """A `loop` whose variables are `tensors`."""
    if is_open([x.shape for x in tensors]):  # IREE loses their sizes in an `scf.for`.
        with turns_while(lambda turn, _: turn < as_index(count), tensors) as own:
            yield own
        return
    carried = [Expr(x.mlir, x.dtype) for x in tensors]

    def rebind() -> None:
        pairs = zip(carried, tensors, strict=True)
        tensors[:] = [Tensor(new.mlir, old.shape, old.dtype) for new, old in pairs]

    with loop(0, count, carrying=carried) as turn:
        rebind()
        yield as_index(turn)
        carried[:] = [Expr(x.mlir, x.dtype) for x in tensors]
    rebind()


@contextmanager
def turns_while(
    holds: Callable[[Expr, list[Tensor]], Expr], tensors: list[Tensor]
) -> Iterator[Expr]:
    """The same, for as long as that `holds` of the turn and the variables."""
    initial = [as_index(0).mlir, *(x.mlir for x in tensors)]
    types = [each.type for each in initial]

    def rebind(values: Sequence[ir.Value]) -> Expr:
        turn, *others = values
        tensors[:] = [
            Tensor(x, old.shape, old.dtype) for x, old in zip(others, tensors, strict=True)
        ]
        return Expr(turn, INDEX)

    operation = create("scf.while", initial, types, regions=2)
    with inside(operation, *types) as variables:
        create("scf.condition", [holds(rebind(variables), tensors).mlir, *variables])
    with inside(operation, *types, region=1) as variables:
        yield (turn := rebind(variables))
        create("scf.yield", [(turn + 1).mlir, *(x.mlir for x in tensors)])
    rebind(operation.results)


def taken(x: Tensor, axis: int, index: Index) -> Tensor:
    """`x` at one index of an axis, without that axis."""
    rank, (before, after) = len(x.shape), (x.shape[:axis], x.shape[axis + 1 :])
    starts = [index if each == axis else 0 for each in range(rank)]
    return x.slice(starts, (*before, 1, *after), (1,) * rank).reshape((*before, *after))


def put(x: Tensor, axis: int, index: Index, part: Tensor) -> Tensor:
    """`x`, with `part` in place of what is `taken` there."""
    starts = [index if each == axis else 0 for each in range(len(x.shape))]
    return x.with_part(starts, part.reshape((*x.shape[:axis], 1, *x.shape[axis + 1 :])))
