"""Fusing the portable lowering into shaders, with an invocation for each element of a result.

IREE's own distribution of linalg to a GPU is not used. It races where it has fused a producer into
a reduction, passes the limit on workgroups, and fails on vectors of 64-bit integers.
These shaders share nothing between invocations, and IREE only translates them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from iree.compiler import ir

from layerfold.dialect.op import location_name
from layerfold.lowering.backend import Declined
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.expressions import INDEX, Expr, emit, lesser
from layerfold.lowering.emit.loops import when
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.gpu.formulas import (
    Formula,
    Generic,
    Place,
    Reader,
    View,
    dtype_of,
    formula_of,
    in_rank,
    shape_of,
    size_of,
)
from layerfold.lowering.gpu.subscripts import Subscript, flattened
from layerfold.lowering.gpu.support import too_large
from layerfold.support.integers import ceil_div
from layerfold.support.signature import DType, Shape

# Along each axis of the grid, on every device.
MOST_WORKGROUPS = 65535
# A whole number of subgroups, on every GPU that has them of a fixed size.
_INVOCATIONS = 64
# The formulas that one shader takes in, and so about the buffers that it binds.
_MOST_FUSED = 14
# Lavapipe ends a shader's loops after 65,535 turns in all. Short nested ones take up to three turns
# for each step of a reduction.
_MOST_STEPS = 16384
# A longer reduction is cut into parts of at least so many steps, to keep so many invocations busy.
_LEAST_STEPS, _ENOUGH_INVOCATIONS = 256, 4096


def as_shaders(module: ir.Module, limit: int) -> None:
    """Replace the tensor operations of each function by dispatches, of buffers within `limit`."""
    with module.context:
        for function in [
            each for each in module.body.operations if each.operation.name == "func.func"
        ]:
            for block in function.regions[0].blocks:
                _rewrite(block, limit)


def _rewrite(block: ir.Block, limit: int) -> None:
    operations = [each.operation for each in block.operations]
    formulas = {f.result: f for f in map(formula_of, operations) if f}
    stored = _stored(operations, formulas)
    fused = {value: formula for value, formula in formulas.items() if value not in stored}
    sizes = {x: size_of(x) * dtype_of(x).itemsize for x in formulas if x in stored}
    if large := [x for x, size in sizes.items() if size > limit]:
        raise Declined({location_name(x.location): too_large(sizes[x], limit) for x in large})
    made = {}
    for value, formula in formulas.items():
        if value in stored and not isinstance(formula, View):
            with ir.InsertionPoint(formula.operation), formula.operation.location:
                made[value] = (_in_parts if formula.steps > _MOST_STEPS else _whole)(formula, fused)
    for value, tensor in made.items():
        value.replace_all_uses_with(tensor.mlir)
    for value, formula in reversed(formulas.items()):
        if next(value.uses, None) is None:
            formula.operation.erase()


@dataclass
class _Demand:
    """How a tensor would be computed if it were not stored."""

    elements: float = 0
    paths: int = 0
    is_in_a_loop: bool = False
    shaders: set[ir.Value] = field(default_factory=set)


def _stored(operations: list[ir.Operation], formulas: dict[ir.Value, Formula]) -> set[ir.Value]:
    """The tensors that get a buffer: those that leave, and those that would be computed twice."""
    stored: set[ir.Value] = set()

    def keep_operands(operation: ir.Operation) -> ir.WalkResult:
        stored.update(operation.operands)
        return ir.WalkResult.ADVANCE

    for operation in operations:
        if len(operation.results) != 1 or operation.result not in formulas:
            operation.walk(keep_operands)
    demands: dict[ir.Value, _Demand] = defaultdict(_Demand)
    sizes, steps = Counter[ir.Value](), Counter[ir.Value]()
    for value, formula in reversed(formulas.items()):
        demand, weight = demands[value], max(len(formula.reads) - 1, 1)
        repeats = demand.paths > 1 or demand.elements > size_of(value) * 1.01
        is_serial = formula.steps > 1 and demand.is_in_a_loop
        is_full = any(sizes[shader] + weight > _MOST_FUSED for shader in demand.shaders)
        is_long = formula.steps > 1 and any(
            steps[shader] + formula.steps > _MOST_STEPS for shader in demand.shaders
        )
        if not formula.is_cheap and (repeats or is_serial or is_full or is_long):
            stored.add(value)
        if value in stored and isinstance(formula, View):
            stored.add(formula.source)
            continue
        if value in stored:
            demand = _Demand(size_of(value), 1, False, {value})
        sizes.update(dict.fromkeys(demand.shaders, weight * (not formula.is_cheap)))
        steps.update(dict.fromkeys(demand.shaders, formula.steps * (formula.steps > 1)))
        for source, times in formula.reads:
            below = demands[source]
            below.elements += demand.elements * times
            below.paths += demand.paths
            below.is_in_a_loop |= demand.is_in_a_loop or formula.steps > 1
            below.shaders |= demand.shaders
    return stored


def _whole(root: Formula, fused: dict[ir.Value, Formula]) -> Tensor:
    def element(index: Subscript, read: Reader) -> Expr:
        return root.element(in_rank([index], root.shape), read)

    return _dispatch(root.shape, root.dtype, [x for x, _ in root.reads], fused, element)


def _in_parts(root: Formula, fused: dict[ir.Value, Formula]) -> Tensor:
    """A long reduction: a dispatch for the totals of its parts, and others that combine those."""
    if not isinstance(root, Generic) or not (combiner := root.combiner):
        reason = f"it takes over {_MOST_STEPS:,} steps, which must be in turn"
        raise Declined({location_name(root.operation.location): reason})
    elements = size_of(root.result)

    def level(count: int, totals: Tensor | None) -> Tensor:
        size = min(max(count * elements // _ENOUGH_INVOCATIONS, _LEAST_STEPS), _MOST_STEPS)
        parts = ceil_div(count, size)

        def element(index: Subscript, read: Reader) -> Expr:
            own, part = divmod(index, parts)
            first = part.emit() * size
            if totals is None:
                return root.part(in_rank([own], root.shape), first, size, read)

            def earlier(at: Expr) -> Expr:
                return read(totals.mlir, [own * count + Subscript.variable(at, count)])

            def step(total: Expr, at: Expr) -> Expr:
                return total.apply(combiner, earlier(at))

            return root.folded(earlier(first), step, first + 1, lesser(first + size, count), size)

        reads = [x for x, _ in root.reads] if totals is None else [totals.mlir]
        shape = root.shape if parts == 1 else (elements * parts,)
        made = _dispatch(shape, root.dtype, reads, fused, element)
        return made if parts == 1 else level(parts, made)

    return level(root.steps, None)


def _dispatch(
    shape: Shape,
    dtype: DType,
    reads: Sequence[ir.Value],
    fused: dict[ir.Value, Formula],
    element: Callable[[Subscript, Reader], Expr],
) -> Tensor:
    """A tensor whose `element` at each flat index is computed from `reads`."""
    leaves: dict[ir.Value, Tensor] = {}
    waiting = list(reads)
    while waiting:
        if (source := waiting.pop()) in fused:
            waiting += (x for x, _ in fused[source].reads)
        else:
            leaves[source] = Tensor(source, shape_of(source), dtype_of(source))
    size, shader = math.prod(shape), Dispatch("shader")
    groups = ceil_div(size, _INVOCATIONS)
    rows = ceil_div(groups, MOST_WORKGROUPS)
    width = ceil_div(groups, rows)
    with shader.grid(list(leaves.values()), (width, rows), _INVOCATIONS) as opened:
        buffers = dict(zip(leaves, opened, strict=True))

        def read(tensor: ir.Value, place: Place) -> Expr:
            shape = shape_of(tensor)
            if formula := fused.get(tensor):
                if isinstance(formula, View) and len(place) == 1:
                    return read(formula.source, place)
                return formula.element(in_rank(place, shape), read)
            return buffers[tensor][
                (place[0] if len(place) == 1 else flattened(place, shape)).emit()
            ]

        x = ir.Attribute.parse("#gpu.dim<x>")
        local = emit("gpu.thread_id", [], INDEX, None, dimension=x)
        index = (shader.workgroup(1) * width + shader.workgroup(0)) * _INVOCATIONS + local
        result = shader.result(shape, dtype)
        with when(index < size):
            result[index] = element(Subscript.variable(index, size), read)
    return shader.call()[0]
