"""The slots into which a network's text divides each list of operands or of results.

IRDL binds all of a variadic list to one type. So it is told of several lists in place of one, and
the text says, in MLIR's segment sizes, how many neighbours of one type each has. In memory and in
bytecode there are no slots, and text may leave them out.
"""

from collections.abc import Callable, Sequence
from itertools import groupby, islice
from typing import get_args, get_type_hints

from iree.compiler import ir

from layerfold.dialect import storage
from layerfold.dialect.fields import SEGMENTS
from layerfold.dialect.op import OPS, Op
from layerfold.dialect.types import TensorType

_RESULT_SEGMENTS = "resultSegmentSizes"
# Of several lists in one layer, each has a tensor for each gate.
_SLOTS, _SLOTS_OF_SEVERAL = 16, 4


def operand_slots(kind: type[Op]) -> list[int]:
    """How many each operand field has."""
    count = _SLOTS_OF_SEVERAL if kind.is_segmented else _SLOTS
    return [count if x.variadic and not kind.region_fields else 1 for x in kind.operand_fields]


def result_count(kind: type[Op]) -> int | None:
    """It follows from the annotation of `infer`. It is None for a list."""
    hint = get_type_hints(kind.infer).get("return")
    members = get_args(hint) or [hint]
    return len(members) if all(member is TensorType for member in members) else None


def result_slots(kind: type[Op]) -> int:
    """How many its list of results has."""
    return 1 if kind.region_fields else _SLOTS


def with_slots(module: ir.Module) -> ir.Module:
    """A copy, which shares its weights."""

    def divide(operation: ir.Operation, kind: type[Op]) -> None:
        if max(slots := operand_slots(kind), default=1) > 1:
            types, singles = (x.type for x in operation.operands), len(slots) - 1
            own = [1] * singles + [len(operation.operands) - singles]
            sizes = zip(operation.attributes.get(SEGMENTS, own), slots, strict=True)
            runs = [n for size, count in sizes for n in _runs(list(islice(types, size)), count)]
            operation.attributes[SEGMENTS] = ir.DenseI32ArrayAttr.get(runs)
        if (count := result_slots(kind)) > 1 and result_count(kind) is None:
            runs = _runs(operation.results.types, count)
            operation.attributes[_RESULT_SEGMENTS] = ir.DenseI32ArrayAttr.get(runs)

    _each_layer(copy := storage.module_of(module.body.operations[0]), divide)
    return copy


def _runs(types: Sequence[ir.Type], slots: int) -> list[int]:
    """The last slot has all that is left."""
    runs = [len(list(run)) for _, run in groupby(types)] + [0] * slots
    return [*runs[: slots - 1], sum(runs[slots - 1 :])]


def without_slots(module: ir.Module) -> ir.Module:
    """The same module, changed. Where the operands alone tell, an edit need not mend the slots."""

    def join(operation: ir.Operation, kind: type[Op]) -> None:
        attributes, slots = operation.attributes, operand_slots(kind)
        if _RESULT_SEGMENTS in attributes:
            del attributes[_RESULT_SEGMENTS]
        stored = attributes.get(SEGMENTS)
        if isinstance(stored, ir.DenseI32ArrayAttr) and len(stored) == sum(slots) > len(slots):
            sizes = iter(list(stored))
            joined = [sum(islice(sizes, count)) for count in slots]
            if not kind.is_segmented:
                del attributes[SEGMENTS]
            elif min(stored) >= 0 and sum(stored) == len(operation.operands):
                attributes[SEGMENTS] = ir.DenseI32ArrayAttr.get(joined)

    _each_layer(module, join)
    return module


def _each_layer(module: ir.Module, change: Callable[[ir.Operation, type[Op]], None]) -> None:
    def visit(operation: ir.Operation) -> ir.WalkResult:
        dialect, _, mnemonic = operation.name.partition(".")
        if dialect == "nn" and mnemonic in OPS:
            change(operation, OPS[mnemonic])
        return ir.WalkResult.ADVANCE

    with module.context:
        module.operation.walk(visit)
