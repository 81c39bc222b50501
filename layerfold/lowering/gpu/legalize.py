"""Bringing a shader's arithmetic into the types that every device has.

Integers of 8 and 16 bits become words whose upper bits hold anything, and are extended where those
would matter. Vectors of 64-bit integers, which IREE cannot emulate, go lane by lane.
"""

from collections.abc import Iterator, Sequence

from iree.compiler import ir
from iree.compiler.dialects.arith import CmpIPredicate

from layerfold.dialect.types import FLOAT16, INT16, INT32
from layerfold.lowering.emit.builder import host_operations, value
from layerfold.lowering.emit.expressions import Expr, element_type, emit
from layerfold.lowering.gpu.words import bits_of

_NARROW = 8, 16
_SIGNED = "divsi", "extsi", "index_cast", "maxsi", "minsi", "remsi", "shrsi", "sitofp", "absi"
_UNSIGNED = "divui", "extui", "index_castui", "maxui", "minui", "remui", "shrui", "uitofp", "shli"
_SIGNED_ORDERS = CmpIPredicate.slt, CmpIPredicate.sle, CmpIPredicate.sgt, CmpIPredicate.sge
_RESIZING = "arith.extsi", "arith.extui", "arith.trunci"


def legalize(function: ir.Operation) -> None:
    for operation in list(host_operations(function)):
        types = [x.type for x in (*operation.operands, *operation.results)]
        is_wide = any(isinstance(each, ir.VectorType) and _bits(each) == 64 for each in types)
        is_half = operation.name.endswith(".bitcast") and 16 in map(_bits, types)
        if is_half or (is_wide and operation.name.startswith("arith.") and operation.operands):
            with ir.InsertionPoint(operation), operation.location:
                operation.result.replace_all_uses_with(_lane_by_lane(operation))
            operation.erase()
    operations = list(host_operations(function))
    narrow = {x: bits for x in _values(operations) if (bits := _bits(x.type)) in _NARROW}
    for each in narrow:
        each.set_type(_like(each.type, element_type(INT32)))
    for operation in operations:
        if any(x in narrow for x in (*operation.operands, *operation.results)):
            with ir.InsertionPoint(operation), operation.location:
                _widen(operation, narrow)
    for operation in (each for each in operations if each.name in _RESIZING):
        if operation.operands[0].type == operation.result.type:
            operation.result.replace_all_uses_with(operation.operands[0])
            operation.erase()


def _values(operations: Sequence[ir.Operation]) -> Iterator[ir.Value]:
    for operation in operations:
        yield from operation.results
        yield from (x for region in operation.regions for b in region.blocks for x in b.arguments)


def _element(type: ir.Type) -> ir.Type:
    return type.element_type if isinstance(type, ir.VectorType) else type


def _bits(type: ir.Type) -> int:
    """Of an integer, or of each in a vector."""
    return element.width if isinstance(element := _element(type), ir.IntegerType) else 0


def _lanes(type: ir.Type) -> int | None:
    return type.shape[0] if isinstance(type, ir.VectorType) else None


def _like(type: ir.Type, element: ir.Type) -> ir.Type:
    return ir.VectorType.get(type.shape, element) if _lanes(type) else element


def _lane_by_lane(operation: ir.Operation) -> ir.Value:
    type = operation.result.type

    def scalar(operands: list[ir.Value]) -> ir.Value:
        if operation.name.endswith(".bitcast"):
            return _half_bits(operands[0])
        fields = {each: operation.attributes[each] for each in operation.attributes}
        return value(operation.name, operands, _element(type), **fields)

    def lane(x: ir.Value, index: int) -> ir.Value:
        return value("vector.extract", [x], _element(x.type), static_position=(index,))

    if not (count := _lanes(type)):
        return scalar(list(operation.operands))
    lanes = [scalar([lane(x, index) for x in operation.operands]) for index in range(count)]
    return value("vector.from_elements", lanes, type)


def _half_bits(x: ir.Value) -> ir.Value:
    """A float16 as its bits, or back."""
    if not _bits(x.type):
        return bits_of(Expr(x, FLOAT16)).to(INT16).mlir
    return emit("spirv.Bitcast", [Expr(x, INT16).to(INT32)], FLOAT16, 2).scalars()[0].mlir


def _widen(operation: ir.Operation, narrow: dict[ir.Value, int]) -> None:
    name = operation.name.partition(".")[2]
    if name == "constant":
        number, type = operation.attributes["value"], operation.result.type
        whole = (number.get_splat_value() if _lanes(type) else number).value
        word = ir.IntegerAttr.get(_element(type), whole)
        operation.attributes["value"] = (
            ir.DenseElementsAttr.get_splat(type, word) if _lanes(type) else word
        )
    elif name in (*_SIGNED, *_UNSIGNED, "cmpi"):
        order = operation.attributes["predicate"].value if name == "cmpi" else None
        is_signed = name in _SIGNED or order in _SIGNED_ORDERS
        for index, x in enumerate(operation.operands):
            if x in narrow:
                operation.operands[index] = _extended(x, narrow[x], is_signed)


def _extended(x: ir.Value, bits: int, is_signed: bool) -> ir.Value:
    word = Expr(x, INT32, _lanes(x.type))
    return (word << 32 - bits >> 32 - bits if is_signed else word & (1 << bits) - 1).mlir
