"""Functions in LLVM's dialect, on words of 64 bits, for code that handles addresses and threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from iree.compiler import ir
from iree.compiler.passmanager import PassManager

from layerfold.dialect.types import INT64
from layerfold.lowering.emit.builder import create, inside, segments, value
from layerfold.lowering.emit.expressions import Expr, constant, element_type, emit
from layerfold.support.signature import DType

PHASE = "executable-targets"
"""That of IREE at which executables are in this dialect, and the host's memory is planned."""
BINDINGS = 4
"""The word of IREE's state of a dispatch that points to its bindings."""
_ACQUIRE, _RELEASE, _ACQUIRE_RELEASE = 4, 5, 6
_ADD = 1


def word(number: Expr | int) -> Expr:
    return number if isinstance(number, Expr) else constant(int(number), INT64)


def pointer_type() -> ir.Type:
    return ir.Type.parse("!llvm.ptr")


def as_word(pointer: ir.Value) -> Expr:
    return Expr(value("llvm.ptrtoint", [pointer], element_type(INT64)), INT64)


def as_pointer(address: Expr) -> ir.Value:
    return value("llvm.inttoptr", [address.mlir], pointer_type())


def symbol(name: str) -> ir.Value:
    return value(
        "llvm.mlir.addressof", [], pointer_type(), global_name=ir.FlatSymbolRefAttr.get(name)
    )


@dataclass(frozen=True)
class Words:
    """Memory from `address` on. Loads acquire and stores release."""

    address: Expr

    @classmethod
    def on_stack(cls, count: int) -> "Words":
        fields = {"elem_type": element_type(INT64), "alignment": 64}
        return cls(as_word(value("llvm.alloca", [word(count).mlir], pointer_type(), **fields)))

    def __add__(self, index: Expr | int) -> "Words":
        return Words(self.address + word(index) * 8)

    def _at(self, index: int) -> ir.Value:
        return as_pointer((self + index).address)

    def __getitem__(self, index: int) -> Expr:
        fields = {"alignment": 8, "ordering": _ACQUIRE}
        return Expr(value("llvm.load", [self._at(index)], element_type(INT64), **fields), INT64)

    def __setitem__(self, index: int, number: Expr | int) -> None:
        create("llvm.store", [word(number).mlir, self._at(index)], alignment=8, ordering=_RELEASE)

    def add(self, index: int, number: Expr | int) -> Expr:
        """Atomically. It gives what was there before."""
        operands, fields = [self._at(index), word(number).mlir], {"ordering": _ACQUIRE_RELEASE}
        return Expr(
            value("llvm.atomicrmw", operands, element_type(INT64), bin_op=_ADD, **fields), INT64
        )

    def field(self, byte: int, dtype: DType) -> Expr:
        """Of a C structure."""
        loaded = value("llvm.load", [as_pointer(self.address + byte)], element_type(dtype))
        return Expr(loaded, dtype).to(INT64)


def variable(name: str) -> None:
    """A global word that starts as 0. IREE links those of one name into one."""
    create(
        "llvm.mlir.global",
        regions=1,
        sym_name=name,
        sym_visibility="private",
        global_type=element_type(INT64),
        linkage=ir.Attribute.parse("#llvm.linkage<internal>"),
        value=0,
        alignment=8,
    )


@contextmanager
def function(name: str, pointers: int, **attributes: object) -> Iterator[list[ir.Value]]:
    """It takes so many pointers, and returns an int32."""
    type = ir.Type.parse(f"!llvm.func<i32 ({', '.join(['ptr'] * pointers)})>")
    made = create("llvm.func", (), (), 1, sym_name=name, function_type=type, **attributes)
    with inside(made, *[pointer_type()] * pointers) as arguments:
        yield arguments


def call(callee: str | ir.Value, arguments: Sequence[ir.Value]) -> ir.Value:
    """The int32 that a function returns, which is given by its name or by a pointer."""
    named = {"callee": ir.FlatSymbolRefAttr.get(callee)} if isinstance(callee, str) else {}
    operands = [*arguments] if named else [callee, *arguments]
    groups = {"operandSegmentSizes": segments(len(operands), 0), "op_bundle_sizes": segments()}
    return value("llvm.call", operands, ir.IntegerType.get_signless(32), **named, **groups)


def copy(target: Expr, source: Expr, count: int) -> None:
    """So many bytes, which do not overlap, with no call and no loop."""
    operands = [as_pointer(target), as_pointer(source)]
    create("llvm.intr.memcpy.inline", operands, len=count, isVolatile=ir.BoolAttr.get(False))


def convert(code: ir.Operation) -> None:
    """Lower the arithmetic and the loops of the functions that were added to an executable."""
    PassManager.parse("builtin.module(iree-convert-to-llvm)").run(code)


def assembly(text: str, constraints: str, *operands: Expr) -> Expr:
    """Its first operand is a word that it writes."""
    fields = {"asm_string": text, "constraints": constraints, "has_side_effects": ir.UnitAttr.get()}
    return emit("llvm.inline_asm", operands, INT64, None, **fields)


@contextmanager
def as_long_as(condition: Callable[[], Expr]) -> Iterator[None]:
    """Like `while condition()`."""
    loop = create("scf.while", regions=2)
    with inside(loop):
        create("scf.condition", [condition().mlir])
    with inside(loop, region=1):
        yield
        create("scf.yield")
