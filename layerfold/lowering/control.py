"""Branches, loops and calls, which run on the host between dispatches."""

from collections.abc import Callable, Sequence
from functools import singledispatch

from iree.compiler import ir

from layerfold.dialect import (
    Assertion,
    Conditional,
    Gather,
    GatherNd,
    Indexing,
    Network,
    Op,
    PreCompiled,
    Reshape,
    SameShape,
    ScatterNd,
    Value,
    WhileLoop,
)
from layerfold.dialect.types import INT32, INT64
from layerfold.errors import BoundsError, InputError, run_time_fault
from layerfold.lowering import abi
from layerfold.lowering.emit.builder import create, current_module, inside, value
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.expressions import Expr, constant, element_type, emit
from layerfold.lowering.emit.nests import lowering_openly
from layerfold.lowering.emit.tensors import Tensor, is_upstream, open_extents
from layerfold.lowering.portable.generic import element
from layerfold.lowering.portable.indexing import lowest_place, may_fail
from layerfold.support.timeouts import HOST_MODULE, IN_TIME

_IN_TIME = f"{HOST_MODULE}.{IN_TIME}"

Subgraph = Callable[[Network, Sequence[Tensor]], list[Tensor]]
"""Emits the layers of a network here."""


@singledispatch
def lower_control(op: Op, subgraph: Subgraph, *operands: Tensor) -> Sequence[Tensor]:
    """The results of `op` that have elements, for the operands that have."""
    raise NotImplementedError(op)


def declare_clock() -> None:
    """Let loops ask their Session whether there is time left. A bare module has none to ask."""
    type = ir.FunctionType.get([], [element_type(INT32)])
    create("func.func", regions=1, sym_name=_IN_TIME, function_type=type, sym_visibility="private")


def asks_the_time(module: ir.Module) -> bool:
    return _IN_TIME in ir.SymbolTable(module.operation)


def check_data(network: Network, tensor: Callable[[Value], Tensor]) -> None:
    """Fail on an assertion, or an index out of range. It comes last, so the host waits once."""
    asserted = {op: tensor(op.input) for op in network.ops if isinstance(op, Assertion)}
    found = {}
    for op in (each for each in network.ops if isinstance(each, Indexing) and may_fail(each)):
        with ir.Location.name(op.name), lowering_openly(op.is_open):
            found[op] = lowest_place(op, tensor(op.indices))
    checks = [(_holds(x), run_time_fault(op.failure, InputError)) for op, x in asserted.items()]
    checks += [
        (element(lowest, 0) >= 0, run_time_fault(f"{op}: {op.out_of_range}", BoundsError))
        for op, lowest in found.items()
    ]
    for holds, message in checks:
        create("cf.assert", [holds.mlir], msg=message)


def _holds(predicate: Tensor) -> Expr:
    return element(predicate, *[0] * len(predicate.shape)) > 0


@lower_control.register
def conditional(
    op: Conditional, subgraph: Subgraph, predicate: Tensor, *inputs: Tensor
) -> Sequence[Tensor]:
    choice = create("scf.if", [_holds(predicate).mlir], abi.types(op.results), regions=2)
    for region, branch in enumerate((op.then, op.otherwise)):
        with inside(choice, region=region):
            create("scf.yield", [y.mlir for y in subgraph(branch, inputs)])
    return abi.tensors(choice.results, op.results)


def _scatters_into(x: Value, y: Value) -> bool:
    """Whether `y` is `x` with some elements replaced, and no other output shares their memory."""
    chain, is_written = [y], False
    while isinstance(op := chain[-1].producer, Reshape | SameShape | ScatterNd) and op.input:
        chain.append(op.input)
        is_written |= isinstance(op, ScatterNd)
    readers = {op for each in chain for op in each.users} - {each.producer for each in chain}
    is_private = all(isinstance(op, Gather | GatherNd) for op in readers)
    is_yielded_once = sum(each in chain for each in y.network.sinks) == 1
    return is_written and chain[-1] == x and is_private and is_yielded_once


def _unshared(x: Tensor) -> Tensor:
    """`x`, which IREE now takes to be shared with nothing, and so writes without copying it.

    It copies any other variable of a loop in each turn, since it cannot tell its device.
    """
    y = value("util.optimization_barrier", [x.mlir], x.mlir.type)
    if extents := open_extents(x.shape):
        y = value("flow.tensor.tie_shape", [y, *extents], y.type)
    return Tensor(y, x.shape, x.dtype)


def _own_copy(x: Tensor) -> Tensor:
    """Of a source that is opaque, so that IREE neither merges two copies nor hoists one."""
    dispatch = Dispatch("copy")
    with dispatch.body([_unshared(x)]) as (source,):
        dispatch.result(x.shape, x.dtype).copy(source, x.size)
    return dispatch.call()[0]


@lower_control.register
def while_loop(op: WhileLoop, subgraph: Subgraph, *inputs: Tensor) -> Sequence[Tensor]:
    # IREE's VM orders a branch's moves as if 32-bit registers were not the halves of 64-bit ones,
    # and so may overwrite a tensor's offset. The count of turns is therefore as wide as those.
    types = [*abi.types(op.inputs), element_type(INT64)]
    body = op.body
    pairs = zip(abi.present(body.sources), abi.present(body.sinks), strict=True)
    in_place = [_scatters_into(x, y) and not is_upstream() for x, y in pairs]

    def written(tensors: Sequence[Tensor], change: Callable[[Tensor], Tensor]) -> list[Tensor]:
        return [change(x) if holds else x for x, holds in zip(tensors, in_place, strict=True)]

    initial = [*(x.mlir for x in written(inputs, _own_copy)), constant(0, INT64).mlir]
    loop = create("scf.while", initial, types, regions=2)
    with inside(loop, *types) as variables:
        (predicate,) = subgraph(op.condition, abi.tensors(variables, op.inputs))
        create("scf.condition", [_holds(predicate).mlir, *variables])
    with inside(loop, *types, region=1) as variables:
        turns = Expr(variables[-1], INT64)
        create("cf.assert", [(turns < op.limit).mlir], msg=run_time_fault(op.overrun))
        if _IN_TIME in ir.SymbolTable(current_module().owner):
            callee = ir.FlatSymbolRefAttr.get(_IN_TIME)
            in_time = emit("func.call", [], INT32, None, callee=callee) > 0
            create("cf.assert", [in_time.mlir], msg=run_time_fault(op.timed_out))
        following = subgraph(body, written(abi.tensors(variables, op.inputs), _unshared))
        create("scf.yield", [*(y.mlir for y in following), (turns + 1).mlir])
    return abi.tensors(loop.results, op.results)


@lower_control.register
def pre_compiled(op: PreCompiled, subgraph: Subgraph, *inputs: Tensor) -> Sequence[Tensor]:
    module = current_module()
    if op.function not in ir.SymbolTable(module.owner):
        with ir.InsertionPoint(module):
            abi.declare(op.function, op.inputs, op.results, sym_visibility="private")
    callee = ir.FlatSymbolRefAttr.get(op.function)
    call = create("func.call", [x.mlir for x in inputs], abi.types(op.results), callee=callee)
    return abi.tensors(call.results, op.results)
