"""What a module asks IREE's runtime about the CPU, once, as it loads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import and_

from iree.compiler import ir

from layerfold.dialect.types import BOOL
from layerfold.lowering.emit.builder import create, current_module, inside, value
from layerfold.lowering.emit.expressions import Expr, as_index
from layerfold.targets import Target


def _has(feature: str) -> Expr:
    flag = ir.IntegerType.get_signless(1)
    device = value("hal.devices.get", [as_index(0).mlir], ir.Type.parse("!hal.device"))
    query = create("hal.device.query", [device], [flag, flag], category="hal.cpu", key=feature)
    return Expr(query.results[1], BOOL)


@contextmanager
def guarding(module: ir.Module, target: Target) -> Iterator[None]:
    """Meanwhile, `module` refuses to load on a CPU that lacks a feature of `target`."""
    first = ir.InsertionPoint.at_block_begin(module.body)
    with module.context, ir.Location.unknown(), first, _initializer() as initializer:
        for each in target.features:
            message = f"this module is compiled for {target.name}, and this CPU lacks {each}"
            create("cf.assert", [_has(each).mlir], msg=message)
    try:
        yield
    finally:
        initializer.erase()


@contextmanager
def _initializer() -> Iterator[ir.Operation]:
    initializer = create("util.initializer", regions=1, function_type=ir.FunctionType.get([], []))
    with inside(initializer):
        yield initializer
        create("util.return")


def first_that_runs(
    choices: Sequence[tuple[Sequence[str], Callable[[], list[ir.Value]]]], types: Sequence[ir.Type]
) -> list[ir.Value]:
    """The results of the first choice whose features the CPU has. The last needs none."""
    (features, emit), *others = choices
    if not others:
        return emit()
    flag, name = ir.IntegerType.get_signless(1), "_".join(["has", *features])
    symbol = {"global": ir.FlatSymbolRefAttr.get(name)}
    with ir.InsertionPoint.at_block_begin(current_module()):
        create("util.global", sym_name=name, sym_visibility="private", type=flag)
    with ir.InsertionPoint(current_module()), _initializer():
        create("util.global.store", [reduce(and_, map(_has, features)).mlir], **symbol)
    branch = create("scf.if", [value("util.global.load", [], flag, **symbol)], types, regions=2)
    with inside(branch):
        create("scf.yield", emit())
    with inside(branch, region=1):
        create("scf.yield", first_that_runs(others, types))
    return list(branch.results)
