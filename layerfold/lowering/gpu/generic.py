"""Fusing the portable lowering into shaders, with an invocation for each word of a result.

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
from layerfold.lowering.emit.expressions import Expr, lesser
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
from layerfold.lowering.gpu.isa import ShaderIsa
from layerfold.lowering.gpu.shader import MOST_TURNS, Shader
from layerfold.lowering.gpu.subscripts import Subscript, flattened
from layerfold.lowering.gpu.support import too_large
from layerfold.support.integers import ceil_div
from layerfold.support.signature import DType, Shape
from layerfold.targets import Gpu

# The formulas that one shader takes in.
_MOST_FUSED = 14
_COMPUTING = "linalg.", "iree_linalg_ext.", "math.", "arith.", "tensor."
_ON_THE_HOST = "arith.constant", "tensor.dim", "tensor.extract"
# A longer reduction is cut into parts of at least so many steps, to keep so many invocations busy.
_LEAST_STEPS, _ENOUGH_INVOCATIONS = 256, 4096


def as_shaders(module: ir.Module, isa: ShaderIsa) -> None:
    """Replace the tensor operations of each function by dispatches."""
    with module.context:
        for function in [
            each for each in module.body.operations if each.operation.name == "func.func"
        ]:
            for block in function.regions[0].blocks:
                _rewrite(block, isa)


def _rewrite(block: ir.Block, isa: ShaderIsa) -> None:
    limit = isa.gpu.limits.buffer_bytes
    operations = [each.operation for each in block.operations]
    formulas = {f.result: f for f in map(formula_of, operations) if f}
    _refuse_emulation(operations, formulas, isa.gpu)
    stored = _stored(operations, formulas, isa.buffers)
    fused = {value: formula for value, formula in formulas.items() if value not in stored}
    sizes = {x: size_of(x) * dtype_of(x).itemsize for x in formulas if x in stored}
    if large := [x for x, size in sizes.items() if size > limit]:
        raise Declined({location_name(x.location): too_large(sizes[x], limit) for x in large})
    made = {}
    for value, formula in formulas.items():
        if value in stored and not isinstance(formula, View):
            with ir.InsertionPoint(formula.operation), formula.operation.location:
                made[value] = (_in_parts if formula.steps > MOST_TURNS else _whole)(formula, fused)
    for value, tensor in made.items():
        value.replace_all_uses_with(tensor.mlir)
    for value, formula in reversed(formulas.items()):
        if next(value.uses, None) is None:
            formula.operation.erase()


def _refuse_emulation(
    operations: list[ir.Operation], formulas: dict[ir.Value, Formula], gpu: Gpu
) -> None:
    """Without storage of a narrow type, the code that IREE makes by itself is silently wrong."""
    own = {each.operation for each in formulas.values()}
    left = (x for x in operations if x not in own and x.name not in _ON_THE_HOST)
    for each in (x for x in left if x.name.startswith(_COMPUTING)):
        tensors = [x for x in (*each.operands, *each.results) if isinstance(x.type, ir.ShapedType)]
        for size in {dtype_of(x).itemsize for x in tensors} & {1, 2}:
            if (feature := f"storageBuffer{8 * size}BitAccess") not in gpu.features:
                raise Declined({location_name(each.location): f"its lowering needs {feature}"})


@dataclass
class _Demand:
    """How a tensor would be computed if it were not stored."""

    elements: float = 0
    paths: int = 0
    is_in_a_loop: bool = False
    shaders: set[ir.Value] = field(default_factory=set)


def _stored(
    operations: list[ir.Operation], formulas: dict[ir.Value, Formula], buffers: int
) -> set[ir.Value]:
    """The tensors that get a buffer: those that leave, and those that would be computed twice."""
    stored: set[ir.Value] = set()

    def keep_operands(operation: ir.Operation) -> ir.WalkResult:
        stored.update(operation.operands)
        return ir.WalkResult.ADVANCE

    for operation in operations:
        if len(operation.results) != 1 or operation.result not in formulas:
            operation.walk(keep_operands)
    demands: dict[ir.Value, _Demand] = defaultdict(_Demand)
    sizes, steps, bound = (Counter[ir.Value]() for _ in range(3))
    for value, formula in reversed(formulas.items()):
        sources = {x for x, _ in formula.reads if x not in formulas or formulas[x].needs_memory}
        demand, more = demands[value], max(len(sources) - 1, 0)
        repeats = demand.paths > 1 or demand.elements > size_of(value) * 1.01
        is_serial = formula.steps > 1 and demand.is_in_a_loop
        is_full = any(
            sizes[shader] >= _MOST_FUSED or bound[shader] + more > buffers - 2
            for shader in demand.shaders
        )
        is_long = formula.steps > 1 and any(
            steps[shader] + formula.steps > MOST_TURNS for shader in demand.shaders
        )
        if (not formula.is_cheap or (more and is_full)) and (
            repeats or is_serial or is_full or is_long
        ):
            stored.add(value)
        if value in stored and isinstance(formula, View):
            stored.add(formula.source)
            continue
        if value in stored:
            demand = _Demand(size_of(value), 1, False, {value})
        sizes.update(dict.fromkeys(demand.shaders, int(not formula.is_cheap)))
        bound.update(dict.fromkeys(demand.shaders, more))
        steps.update(dict.fromkeys(demand.shaders, formula.steps * (formula.steps > 1)))
        for source, times in formula.reads:
            below = demands[source]
            below.elements += demand.elements * times
            below.paths += demand.paths
            below.is_in_a_loop |= demand.is_in_a_loop or formula.steps > 1
            below.shaders |= demand.shaders
    return stored


def _steps(root: Formula, fused: dict[ir.Value, Formula]) -> int:
    """Of all the reductions in its shader."""
    inner = {x for x, _ in root.reads if x in fused}
    return root.steps * (root.steps > 1) + sum(_steps(fused[x], fused) for x in inner)


def _whole(root: Formula, fused: dict[ir.Value, Formula]) -> Tensor:
    def element(index: Subscript, read: Reader) -> Expr:
        return root.element(in_rank([index], root.shape), read)

    return _dispatch(
        root.shape, root.dtype, [x for x, _ in root.reads], fused, element, _steps(root, fused)
    )


def _in_parts(root: Formula, fused: dict[ir.Value, Formula]) -> Tensor:
    """A long reduction: a dispatch for the totals of its parts, and others that combine those."""
    if not isinstance(root, Generic) or not (combiner := root.combiner):
        reason = f"it takes over {MOST_TURNS:,} steps, which must be in turn"
        raise Declined({location_name(root.operation.location): reason})
    elements = size_of(root.result)

    def level(count: int, totals: Tensor | None) -> Tensor:
        size = min(max(count * elements // _ENOUGH_INVOCATIONS, _LEAST_STEPS), MOST_TURNS)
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
        made = _dispatch(shape, root.dtype, reads, fused, element, MOST_TURNS)
        return made if parts == 1 else level(parts, made)

    return level(root.steps, None)


def _dispatch(
    shape: Shape,
    dtype: DType,
    reads: Sequence[ir.Value],
    fused: dict[ir.Value, Formula],
    element: Callable[[Subscript, Reader], Expr],
    steps: int,
) -> Tensor:
    """A tensor whose `element` at each flat index is computed from `reads`."""
    leaves: dict[ir.Value, Tensor] = {}
    waiting = list(reads)
    while waiting:
        if (source := waiting.pop()) in fused:
            waiting += (x for x, _ in fused[source].reads)
        else:
            leaves[source] = Tensor(source, shape_of(source), dtype_of(source))
    size, shader = math.prod(shape), Shader("shader", 0)
    with shader.body(list(leaves.values())) as opened:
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

        shader.tabulate(shape, dtype, lambda x: element(Subscript.variable(x, size), read), steps)
    return shader.call()[0]
