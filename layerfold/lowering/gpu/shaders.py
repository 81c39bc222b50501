"""Fusing the portable lowering into shaders, with an invocation for each element of a result.

IREE's own distribution of linalg to a GPU is not used. It races where it has fused a producer into
a reduction, passes the limit on workgroups, and fails on vectors of 64-bit integers.
These shaders share nothing between invocations, and IREE only translates them.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from iree.compiler import ir

from layerfold.lowering.dispatch import Dispatch
from layerfold.lowering.expressions import INDEX, Expr, emit
from layerfold.lowering.gpu.formulas import (
    Formula,
    Place,
    View,
    dtype_of,
    formula_of,
    in_rank,
    shape_of,
    size_of,
)
from layerfold.lowering.gpu.subscripts import Subscript, flattened
from layerfold.lowering.loops import when
from layerfold.lowering.tensors import Tensor

# Along each axis of the grid, on every device.
MOST_WORKGROUPS = 65535
# A whole number of subgroups, on every GPU that has them of a fixed size.
_INVOCATIONS = 64
# The formulas that one shader takes in, and so about the buffers that it binds.
_MOST_FUSED = 14


def as_shaders(module: ir.Module) -> None:
    """Replace the tensor operations of each function by dispatches."""
    with module.context:
        for function in [
            each for each in module.body.operations if each.operation.name == "func.func"
        ]:
            for block in function.regions[0].blocks:
                _rewrite(block)


def _rewrite(block: ir.Block) -> None:
    operations = [each.operation for each in block.operations]
    formulas = {f.result: f for f in map(formula_of, operations) if f}
    stored = _stored(operations, formulas)
    fused = {value: formula for value, formula in formulas.items() if value not in stored}
    made = {}
    for value, formula in formulas.items():
        if value in stored and not isinstance(formula, View):
            with ir.InsertionPoint(formula.operation), formula.operation.location:
                made[value] = _dispatch(formula, fused)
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
    sizes: Counter[ir.Value] = Counter()
    for value, formula in reversed(formulas.items()):
        demand, weight = demands[value], max(len(formula.reads) - 1, 1)
        repeats = demand.paths > 1 or demand.elements > size_of(value) * 1.01
        is_serial = formula.steps > 1 and demand.is_in_a_loop
        is_full = any(sizes[shader] + weight > _MOST_FUSED for shader in demand.shaders)
        if not formula.is_cheap and (repeats or is_serial or is_full):
            stored.add(value)
        if value in stored and isinstance(formula, View):
            stored.add(formula.source)
            continue
        if value in stored:
            demand = _Demand(size_of(value), 1, False, {value})
        sizes.update(dict.fromkeys(demand.shaders, weight * (not formula.is_cheap)))
        for source, times in formula.reads:
            below = demands[source]
            below.elements += demand.elements * times
            below.paths += demand.paths
            below.is_in_a_loop |= demand.is_in_a_loop or formula.steps > 1
            below.shaders |= demand.shaders
    return stored


def _dispatch(root: Formula, fused: dict[ir.Value, Formula]) -> Tensor:
    leaves: dict[ir.Value, Tensor] = {}
    waiting = [root]
    while waiting:
        for source, _ in waiting.pop().reads:
            if source in fused:
                waiting.append(fused[source])
            else:
                leaves[source] = Tensor(source, shape_of(source), dtype_of(source))
    size, shader = size_of(root.result), Dispatch("shader")
    groups = -(-size // _INVOCATIONS)
    rows = -(-groups // MOST_WORKGROUPS)
    width = -(-groups // rows)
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
        result = shader.result(root.shape, root.dtype)
        with when(index < size):
            place = in_rank([Subscript.variable(index, size)], root.shape)
            result[index] = root.element(place, read)
    return shader.call()[0]
