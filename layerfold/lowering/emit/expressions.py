"""Scalars and vectors in the code being emitted, with numpy's operators and dtypes."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects.arith import CmpFPredicate, CmpIPredicate
from numpy.typing import DTypeLike

from layerfold.dialect.types import BOOL
from layerfold.lowering.emit.builder import segments, value
from layerfold.support.dimensions import Dim, least
from layerfold.support.signature import BFLOAT16, DType

# MLIR's `index` is marked as a kind of dtype that no tensor has.
INDEX = np.dtype("timedelta64")
# No tensor of a network has this either: it is for long sums.
FLOAT64 = np.dtype("float64")


def element_type(dtype: DType) -> ir.Type:
    """MLIR's integers have no sign: an Expr's dtype picks the signed or the unsigned operation."""
    if dtype == INDEX:
        return ir.IndexType.get()
    if dtype.kind == "f":
        return {2: ir.F16Type, 4: ir.F32Type, 8: ir.F64Type}[dtype.itemsize].get()
    return ir.IntegerType.get_signless(1 if dtype == BOOL else 8 * dtype.itemsize)


def expression_type(dtype: DType, lanes: int | None) -> ir.Type:
    element = element_type(dtype)
    return element if lanes is None else ir.VectorType.get([lanes], element)


def _arithmetic(
    signed: str, unsigned: str, real: str, neutral: int | None = None
) -> tuple[Callable[["Expr", "Number"], "Expr"], Callable[["Expr", "Number"], "Expr"]]:
    """An operator and its reflection. Integers skip an operation with its `neutral` element."""

    def forward(self: "Expr", other: "Number") -> "Expr":
        if self.dtype.kind != "f" and not isinstance(other, Expr) and other == neutral:
            return self
        name = {"f": real, "u": unsigned}.get(self.dtype.kind, signed)
        return self.apply(f"arith.{name}", other)

    return forward, lambda self, other: forward(self.like(other), self)


@dataclass(frozen=True, eq=False)
class Expr:
    """A scalar, or a vector of `lanes`. Python numbers take the type of the other operand."""

    mlir: ir.Value
    dtype: DType
    lanes: int | None = None

    __add__, __radd__ = _arithmetic("addi", "addi", "addf", neutral=0)
    __sub__, __rsub__ = _arithmetic("subi", "subi", "subf", neutral=0)
    __mul__, __rmul__ = _arithmetic("muli", "muli", "mulf", neutral=1)
    __truediv__, __rtruediv__ = _arithmetic("", "", "divf")
    # These are for indices, none of which is negative.
    __floordiv__, _ = _arithmetic("divui", "divui", "", neutral=1)
    __mod__, _ = _arithmetic("remui", "remui", "")
    # As in C, these round towards zero. To divide an integer by zero kills the process.
    quotient, _ = _arithmetic("divsi", "divui", "divf")
    remainder, _ = _arithmetic("remsi", "remui", "remf")
    __rshift__, _ = _arithmetic("shrsi", "shrui", "", neutral=0)
    __lshift__, __rlshift__ = _arithmetic("shli", "shli", "", neutral=0)
    __or__, _ = _arithmetic("ori", "ori", "")
    __xor__, _ = _arithmetic("xori", "xori", "", neutral=0)
    __and__, _ = _arithmetic("andi", "andi", "")
    # As in numpy, these give NaN if either operand is NaN.
    maximum, _ = _arithmetic("maxsi", "maxui", "maximumf")
    minimum, _ = _arithmetic("minsi", "minui", "minimumf")

    def __neg__(self) -> "Expr":
        return self.apply("arith.negf") if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> "Expr":
        if self.dtype.kind == "f":
            return self.apply("math.absf")
        return where(self < 0, -self, self)

    def __invert__(self) -> "Expr":
        return self ^ (1 if self.dtype == BOOL else -1)

    def __lt__(self, other: "Number") -> "Expr":
        return self._compare(other, CmpIPredicate.slt, CmpIPredicate.ult, CmpFPredicate.OLT)

    def __gt__(self, other: "Number") -> "Expr":
        return self._compare(other, CmpIPredicate.sgt, CmpIPredicate.ugt, CmpFPredicate.OGT)

    def __le__(self, other: "Number") -> "Expr":
        return self._compare(other, CmpIPredicate.sle, CmpIPredicate.ule, CmpFPredicate.OLE)

    def __ge__(self, other: "Number") -> "Expr":
        return self._compare(other, CmpIPredicate.sge, CmpIPredicate.uge, CmpFPredicate.OGE)

    def equals(self, other: "Number") -> "Expr":
        return self._compare(other, CmpIPredicate.eq, CmpIPredicate.eq, CmpFPredicate.OEQ)

    def _compare(
        self, other: "Number", signed: CmpIPredicate, unsigned: CmpIPredicate, real: CmpFPredicate
    ) -> "Expr":
        """A comparison with NaN is false."""
        name = "arith.cmpf" if self.dtype.kind == "f" else "arith.cmpi"
        predicate = {"f": real, "u": unsigned}.get(self.dtype.kind, signed)
        return emit(name, [self, self.like(other)], BOOL, self.lanes, predicate=int(predicate))

    def __repr__(self) -> str:
        element = "index" if self.dtype == INDEX else self.dtype.name
        return f"a scalar {element}" if self.lanes is None else f"{self.lanes} lanes of {element}"

    def __bool__(self) -> bool:
        raise TypeError("an Expr has no value until the code runs; use `where`")

    def like(self, other: "Number") -> "Expr":
        if not isinstance(other, Expr):
            return constant(other, self.dtype, self.lanes)
        if (other.dtype, other.lanes) != (self.dtype, self.lanes):
            raise TypeError(f"{self} and {other} differ; convert one with `to` or `splat`")
        return other

    def apply(self, name: str, *others: "Number") -> "Expr":
        """An operation, such as `math.exp`, whose operands and result have one type."""
        return emit(name, [self, *map(self.like, others)], self.dtype, self.lanes)

    def to(self, dtype: DTypeLike) -> "Expr":
        """The same number in another type. Narrowing keeps the low bits."""
        source, dtype = self.dtype, np.dtype(dtype)
        if source == dtype:
            return self
        if source == BFLOAT16:
            bits = Expr(self.mlir, np.dtype(np.uint16), self.lanes)
            return (bits.to(np.uint32) << 16).view(np.float32).to(dtype)
        if INDEX in (source, dtype):
            name = "index_cast"
        elif source.kind == dtype.kind == "f":
            name = "truncf" if dtype.itemsize < source.itemsize else "extf"
        elif "f" in (source.kind, dtype.kind):
            name = {"f": "fptosi", "i": "sitofp"}.get(source.kind, "uitofp")
        elif source == BOOL:
            name = "extui"
        elif dtype.itemsize == source.itemsize:
            return Expr(self.mlir, dtype, self.lanes)
        elif dtype.itemsize < source.itemsize:
            name = "trunci"
        else:
            name = "extui" if source.kind == "u" else "extsi"
        return emit(f"arith.{name}", [self], dtype, self.lanes)

    def view(self, dtype: DTypeLike) -> "Expr":
        """The same bits as another type."""
        dtype = np.dtype(dtype)
        if self.lanes is None:
            return emit("arith.bitcast", [self], dtype, None)
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return emit("vector.bitcast", [self], dtype, lanes)

    def __len__(self) -> int:
        if self.lanes is None:
            raise TypeError(f"{self} is no vector; `splat` makes one of it")
        return self.lanes

    def __getitem__(self, lanes: slice | Sequence[int]) -> "Expr":
        """A vector of these lanes, in this order."""
        chosen = range(len(self))[lanes] if isinstance(lanes, slice) else lanes
        return self if list(chosen) == list(range(len(self))) else shuffle(self, self, chosen)

    def padded(self, lanes: int, number: float | None = None) -> "Expr":
        """This vector, followed by `number` or, by default, by its own lanes over again."""
        repeated = self[[lane % len(self) for lane in range(lanes)]]
        if number is None or len(self) == lanes:
            return repeated
        chosen = [lane if lane < len(self) else lanes for lane in range(lanes)]
        return shuffle(repeated, constant(number, self.dtype, lanes), chosen)

    def splat(self, lanes: int) -> "Expr":
        return emit("vector.broadcast", [self], self.dtype, lanes)

    def scalars(self) -> list["Expr"]:
        return [
            emit("vector.extract", [self], self.dtype, None, static_position=(lane,))
            for lane in range(len(self))
        ]

    def folded(self, combine: Callable[["Expr", "Expr"], "Expr"]) -> "Expr":
        """One lane that combines all, of which there are a power of two, by halves."""
        half = len(self) // 2
        return combine(self[:half], self[half:]).folded(combine) if half else self

    def sum(self) -> "Expr":
        kind = ir.Attribute.parse("#vector.kind<add>")
        return emit("vector.reduction", [self], self.dtype, None, kind=kind)


Number = Expr | int | float
Index = Expr | int

_POOL = ContextVar[tuple[ir.Block, dict[object, Expr]] | None]("pool", default=None)
_SIZES = ContextVar[Callable[[Dim], Expr]]("sizes")


def emit(
    name: str, operands: Sequence[Expr], dtype: DType, lanes: int | None, **attributes: object
) -> Expr:
    values = [operand.mlir for operand in operands]
    return Expr(value(name, values, expression_type(dtype, lanes), **attributes), dtype, lanes)


@contextmanager
def pooling_constants(block: ir.Block) -> Iterator[None]:
    """Meanwhile, each distinct constant is emitted only once, at the start of `block`."""
    token = _POOL.set((block, {}))
    try:
        yield
    finally:
        _POOL.reset(token)


@contextmanager
def knowing_sizes(value_of: Callable[[Dim], Expr]) -> Iterator[None]:
    """Meanwhile, an open size serves wherever a number does. `value_of` gives it as an index."""
    token = _SIZES.set(value_of)
    try:
        yield
    finally:
        _SIZES.reset(token)


def constant(number: int | float, dtype: DTypeLike, lanes: int | None = None) -> Expr:
    dtype = np.dtype(dtype)
    if isinstance(number, Dim):
        size = _SIZES.get()(number)
        size = size.to(np.int32).to(dtype) if dtype.kind == "f" else size.to(dtype)
        return size if lanes is None else size.splat(lanes)
    if (pool := _POOL.get()) is None:
        return _new_constant(number, dtype, lanes)
    block, known = pool
    if (key := (repr(number), dtype, lanes)) not in known:  # 0.0 equals -0.0, but not its repr.
        with ir.InsertionPoint.at_block_begin(block):
            known[key] = _new_constant(number, dtype, lanes)
    return known[key]


def _new_constant(number: int | float, dtype: DType, lanes: int | None) -> Expr:
    if dtype.kind == "f":
        literal = ir.FloatAttr.get(element_type(dtype), float(number))
    else:
        whole = operator.index(number)  # type: ignore[arg-type]
        bits = 8 * dtype.itemsize
        signed = whole - (1 << bits) if whole >= 1 << (bits - 1) else whole
        literal = ir.IntegerAttr.get(element_type(dtype), signed)
    if lanes is not None:
        literal = ir.DenseElementsAttr.get_splat(expression_type(dtype, lanes), literal)
    return emit("arith.constant", [], dtype, lanes, value=literal)


def as_index(index: Index) -> Expr:
    return index if isinstance(index, Expr) else constant(index, INDEX)


def lesser(first: Index, second: Index) -> Index:
    if not isinstance(first, Expr) and not isinstance(second, Expr):
        return least(first, second)
    return as_index(first).minimum(second)


def where(condition: Expr, chosen: Expr, otherwise: Number) -> Expr:
    operands = [condition, chosen, chosen.like(otherwise)]
    return emit("arith.select", operands, chosen.dtype, chosen.lanes)


def shuffle(first: Expr, second: Expr, lanes: Sequence[int]) -> Expr:
    """A vector of these lanes, numbered through `first` and on into `second`."""
    return emit("vector.shuffle", [first, second], first.dtype, len(lanes), mask=tuple(lanes))


def vector_of(scalars: Sequence[Expr]) -> Expr:
    return emit("vector.from_elements", scalars, scalars[0].dtype, len(scalars))


def concatenate(vectors: Sequence[Expr]) -> Expr:
    if len(vectors) == 1:
        return vectors[0]
    middle = (len(vectors) + 1) // 2
    first, second = concatenate(vectors[:middle]), concatenate(vectors[middle:])
    # With operands of unequal length, MLIR would move the lanes one by one.
    size = max(len(first), len(second))
    lanes = [*range(len(first)), *range(size, size + len(second))]
    return shuffle(first.padded(size), second.padded(size), lanes)


def intrinsic(name: str, operands: Sequence[Expr], dtype: DTypeLike, lanes: int) -> Expr:
    """A call to one of LLVM's intrinsics, which IREE passes through."""
    groups = {"operandSegmentSizes": segments(len(operands), 0), "op_bundle_sizes": segments()}
    return emit("llvm.call_intrinsic", operands, np.dtype(dtype), lanes, intrin=name, **groups)
