"""The one place where the lowerings create MLIR operations."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from iree.compiler import ir
from iree.compiler._mlir_libs import _mlir as _cext


def new_context() -> ir.Context:
    context = ir.Context()
    context.enable_multithreading(False)
    return context


def create(
    name: str,
    operands: Sequence[ir.Value] = (),
    results: Sequence[ir.Type] = (),
    regions: int = 0,
    **attributes: Any,
) -> ir.Operation:
    """Append an operation at the current insertion point."""
    encoded = {key: attribute(value) for key, value in attributes.items()}
    created = ir.Operation.create(name, list(results), list(operands), encoded, regions=regions)
    return created.operation


def value(
    name: str, operands: Sequence[ir.Value], result: ir.Type, /, **attributes: Any
) -> ir.Value:
    """Append an operation with one result, and give that."""
    return create(name, operands, [result], **attributes).result


def attribute(value: Any) -> ir.Attribute:
    if isinstance(value, str):
        return ir.StringAttr.get(value)
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
    if isinstance(value, tuple):
        return ir.DenseI64ArrayAttr.get(list(value))
    if isinstance(value, list):
        return ir.ArrayAttr.get([attribute(each) for each in value])
    if isinstance(value, Mapping):
        return ir.DictAttr.get({key: attribute(each) for key, each in value.items()})
    return ir.TypeAttr.get(value) if isinstance(value, ir.Type) else value


def index_attribute(number: int) -> ir.Attribute:
    return ir.IntegerAttr.get(ir.IndexType.get(), number)


def segments(*sizes: int) -> ir.Attribute:
    """The `operandSegmentSizes` of an operation with several groups of operands."""
    return ir.DenseI32ArrayAttr.get(list(sizes))


@contextmanager
def inside(parent: ir.Operation, *arguments: ir.Type, region: int = 0) -> Iterator[list[ir.Value]]:
    """Give `parent` a body with arguments of these types, and append to it meanwhile."""
    block = parent.regions[region].blocks.append(*arguments)
    with ir.InsertionPoint(block):
        yield list(block.arguments)


@contextmanager
def temporarily(module: ir.Module) -> Iterator[None]:
    """Append to `module` meanwhile. What was appended is erased afterwards."""
    known = len(module.body.operations)
    try:
        with module.context, ir.Location.unknown(), ir.InsertionPoint(module.body):
            yield
    finally:
        for each in list(module.body.operations)[known:]:
            each.erase()


def skip_op_classes() -> None:
    """Stop the bindings from importing the classes of each dialect that they meet.

    That takes a third of a second, and we use none. It holds for the whole process, so it is for
    the command alone; a plugin imports the classes that it uses.
    """
    _cext.globals.dialect_search_modules = []


def current_module() -> ir.Block:
    """The body of the module that is being appended to."""
    operation = ir.InsertionPoint.current.block.owner.operation
    while operation.parent is not None:
        operation = operation.parent
    return operation.regions[0].blocks[0]


def children(operation: ir.Operation) -> list[ir.Operation]:
    return [each.operation for each in operation.regions[0].blocks[0].operations]


def host_operations(operation: ir.Operation) -> Iterator[ir.Operation]:
    """It and all that is within it, but for the contents of executables."""
    yield operation
    for region in () if operation.name.endswith(".executable") else operation.regions:
        for inner in (each for block in region.blocks for each in block.operations):
            yield from host_operations(inner.operation)
