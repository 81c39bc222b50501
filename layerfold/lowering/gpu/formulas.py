"""Each tensor of the portable lowering, as a formula for one of its elements."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from iree.compiler import ir

from layerfold.dialect.types import BOOL, INT32, INT64
from layerfold.lowering.emit.builder import create, inside
from layerfold.lowering.emit.expressions import (
    INDEX,
    Expr,
    Index,
    as_index,
    constant,
    element_type,
    emit,
    lesser,
    where,
)
from layerfold.lowering.emit.loops import summing
from layerfold.lowering.gpu.subscripts import Subscript, applied, flattened, unflattened
from layerfold.lowering.gpu.words import as_words, from_words
from layerfold.support.signature import DType, Shape

Place = Sequence[Subscript]
Reader = Callable[[ir.Value, Place], Expr]
"""Emits the element of a tensor."""


# What may combine a reduction's terms in any order, and the number that changes no total. None
# stands for the reduction's own start, where to take that twice is to take it once.
_ASSOCIATIVE = {
    **dict.fromkeys(("addf", "addi", "xori"), 0),
    **dict.fromkeys(("mulf", "muli"), 1),
    **dict.fromkeys(("maximumf", "maxsi", "maxui", "minimumf", "minsi", "minui", "andi", "ori")),
}


def shape_of(tensor: ir.Value) -> Shape:
    return tuple(tensor.type.shape)


def size_of(tensor: ir.Value) -> int:
    return math.prod(tensor.type.shape)


def dtype_of(tensor: ir.Value) -> DType:
    """A GPU may have no float64. A sum in that is taken in blocks of float32 instead."""
    name = str(tensor.type.element_type).replace("f64", "f32")
    return BOOL if name == "i1" else np.dtype(name.replace("i", "int").replace("f", "float"))


class Formula:
    """`reads` has each tensor that it reads, and how many times for each element that it gives."""

    def __init__(self, operation: ir.Operation) -> None:
        self.operation, self.result = operation, operation.results[0]
        self.shape, self.dtype = shape_of(self.result), dtype_of(self.result)
        self.reads: list[tuple[ir.Value, float]] = []
        self.steps = 1
        """Of a reduction, for each element."""

    @property
    def is_cheap(self) -> bool:
        """Whether computing an element anew costs little more than loading it would."""
        return True

    @property
    def needs_memory(self) -> bool:
        return True

    def element(self, place: Place, read: Reader) -> Expr:
        raise NotImplementedError


class _Uniform(Formula):
    """All of its elements are one number, or are undefined."""

    @property
    def needs_memory(self) -> bool:
        return False

    def element(self, place: Place, read: Reader) -> Expr:
        if self.operation.name == "tensor.empty":
            return constant(0, self.dtype)
        if self.operation.name == "linalg.fill":
            number = self.operation.operands[0].owner.attributes["value"]
        else:
            number = self.operation.attributes["value"].get_splat_value()
        if _is_double(number.type):
            return constant(number.value, self.dtype)
        return emit("arith.constant", [], self.dtype, None, value=number)


class View(Formula):
    """The same elements, in the same order."""

    def __init__(self, operation: ir.Operation) -> None:
        super().__init__(operation)
        self.source = operation.operands[0]
        self.reads = [(self.source, 1)]

    def element(self, place: Place, read: Reader) -> Expr:
        return read(self.source, [flattened(place, self.shape)])


def _box(operation: ir.Operation, name: str) -> list[int]:
    return list(operation.attributes[f"static_{name}"])


class _Slice(Formula):
    def __init__(self, operation: ir.Operation) -> None:
        super().__init__(operation)
        self.reads = [(operation.operands[0], 1)]

    def element(self, place: Place, read: Reader) -> Expr:
        axes = zip(
            place, _box(self.operation, "strides"), _box(self.operation, "offsets"), strict=True
        )
        return read(self.reads[0][0], [index * stride + start for index, stride, start in axes])


class _Insertion(Formula):
    """A part of a concat, or a pad, which is cheap."""

    def __init__(self, operation: ir.Operation) -> None:
        super().__init__(operation)
        self.part, self.rest = operation.operands
        share = size_of(self.part) / size_of(self.result)
        self.reads = [(self.part, share), (self.rest, 1 - share)]

    @property
    def is_cheap(self) -> bool:
        return _maker(self.rest) in ("linalg.fill", "tensor.empty")

    def element(self, place: Place, read: Reader) -> Expr:
        within, tests = [], []
        for index, start, size in zip(
            place, _box(self.operation, "offsets"), shape_of(self.part), strict=True
        ):
            low, high = (moved := index + -start).bounds
            if low < 0 or high >= size:
                number = moved.emit()
                tests += [number >= 0] * (low < 0) + [number < size] * (high >= size)
                moved = Subscript.variable(number, size)
            within.append(moved)
        if not tests:
            return read(self.part, within)
        for test in tests[1:]:
            tests[0] &= test
        dtypes = [INT32, INT32] if self.dtype == INT64 else [self.dtype]
        words = [constant(0, each) for each in dtypes]
        # MLIR merges branches that differ only in their buffer, into SPIR-V that is not valid. So
        # these are two choices, by conditions that it cannot tell are opposite.
        is_outside = tests[0].apply("spirv.LogicalNot")
        for test, tensor, at in (tests[0], self.part, within), (is_outside, self.rest, place):
            choice = create("scf.if", [test.mlir], list(map(element_type, dtypes)), regions=2)
            with inside(choice):
                create("scf.yield", [word.mlir for word in as_words(read(tensor, at))])
            with inside(choice, region=1):
                create("scf.yield", [word.mlir for word in words])
            words = list(map(Expr, choice.results, dtypes))
        return from_words(words)


class Generic(Formula):
    """A `linalg.generic` whose first loops are its result's axes, and whose others reduce."""

    def __init__(self, operation: ir.Operation) -> None:
        super().__init__(operation)
        self.block = operation.regions[0].blocks[0]
        self.body = [each.operation for each in self.block.operations]
        maps = [list(each.value.results) for each in operation.attributes["indexing_maps"]]
        self.accesses = list(zip(operation.operands, maps, self.block.arguments, strict=True))
        extents = {
            subscript.position: size
            for tensor, subscripts, _ in self.accesses
            for subscript, size in zip(subscripts, shape_of(tensor), strict=True)
            if isinstance(subscript, ir.AffineDimExpr)
        }
        self.reduced = [extents[each] for each in range(len(self.shape), len(extents))]
        self.steps = math.prod(self.reduced)
        *inputs, output = ((x, next(each.uses, None)) for x, _, each in self.accesses)
        gathered = [each.operands[0] for each in self.body if each.name == "tensor.extract"]
        self.reads = [(x, self.steps) for x, is_used in inputs if is_used]
        self.reads += [(x, self.steps) for x in gathered] + [(output[0], 1)] * bool(output[1])

    @property
    def is_cheap(self) -> bool:
        """Widening, as codes are before a product: it is cheaper to read the narrow ones."""
        sources = [x for x, _ in self.reads if size_of(x) > 1]
        is_short = not self.reduced and len(self.body) < 8 and len(sources) == 1
        return is_short and dtype_of(sources[0]).itemsize < self.dtype.itemsize

    @cached_property
    def combiner(self) -> str | None:
        """The operation that adds each term to the total, if terms may be grouped in any way."""
        uses, last = list(self.accesses[-1][2].uses), self.body[-1].operands[0]
        if len(uses) != 1 or list(uses[0].owner.results) != [last] or len(list(last.uses)) > 1:
            return None
        name = str(uses[0].owner.operation.name)
        return name if name.removeprefix("arith.") in _ASSOCIATIVE else None

    def element(self, place: Place, read: Reader) -> Expr:
        return self._fold(self._start(place, read), place, read)

    def part(self, place: Place, first: Expr, size: int, read: Reader) -> Expr:
        """The total of `size` steps from `first` on. `combiner` makes an element of such parts."""
        assert self.combiner
        total = self._start(place, read)
        if (neutral := _ASSOCIATIVE[self.combiner.removeprefix("arith.")]) is not None:
            total = where(first.equals(0), total, neutral)

        def step(total: Expr, index: Expr) -> Expr:
            inner = unflattened(Subscript.variable(index, self.steps), tuple(self.reduced))
            return self._step(total, [*place, *inner], read)

        return self.folded(total, step, first, lesser(first + size, self.steps), size)

    def folded(
        self,
        total: Expr,
        step: Callable[[Expr, Expr], Expr],
        start: Index,
        stop: Index,
        turns: int,
        terms: int = 1,
    ) -> Expr:
        """A loop of at most `turns`, in each of which `step` adds `terms` terms to the total."""
        carried, added = as_words(total), terms * (self.combiner == "arith.addf")
        with summing(start, stop, carried, added, turns=turns) as index:
            carried[:] = as_words(step(from_words(carried), as_index(index)))
        return from_words(carried)

    def _start(self, place: Place, read: Reader) -> Expr:
        initial, _, argument = self.accesses[-1]
        is_read = next(argument.uses, None) is not None
        return read(initial, place) if is_read else constant(0, self.dtype)

    def _fold(self, total: Expr, loops: Place, read: Reader) -> Expr:
        if (depth := len(loops) - len(self.shape)) == len(self.reduced):
            return self._step(total, loops, read)
        size, *inner = self.reduced[depth:]

        def step(total: Expr, index: Expr) -> Expr:
            return self._fold(total, [*loops, Subscript.variable(index, size)], read)

        return self.folded(total, step, 0, size, size, math.prod(inner))

    def _step(self, total: Expr, loops: Place, read: Reader) -> Expr:
        known = {self.block.arguments[len(self.accesses) - 1]: total.mlir}
        for tensor, subscripts, argument in self.accesses[:-1]:
            if next(argument.uses, None):
                known[argument] = read(tensor, [applied(each, loops) for each in subscripts]).mlir
        for each in self.body[:-1]:
            if each.name == "linalg.index":
                made = [loops[each.attributes["dim"].value].emit().mlir]
            elif each.name == "tensor.extract":
                tensor, *indices = each.operands
                numbers = (Expr(known[index], INDEX) for index in indices)
                made = [read(tensor, list(map(Subscript.variable, numbers, shape_of(tensor)))).mlir]
            elif each.name in ("arith.extf", "arith.truncf") and _keeps_float32(each):
                made = [known[each.operands[0]]]
            else:
                copy = each.clone().operation
                for index, operand in enumerate(each.operands):
                    copy.operands[index] = known[operand]
                made = list(copy.results)
                for wide in (y for y in made if _is_double(y.type)):
                    wide.set_type(ir.F32Type.get())
            known.update(zip(each.results, made, strict=True))
        return Expr(known[self.body[-1].operands[0]], self.dtype)


def _is_double(type: ir.Type) -> bool:
    return isinstance(type, ir.F64Type)


def _keeps_float32(conversion: ir.Operation) -> bool:
    return {str(x.type) for x in (*conversion.operands, *conversion.results)} == {"f32", "f64"}


def _maker(value: ir.Value) -> str | None:
    return str(value.owner.operation.name) if isinstance(value, ir.OpResult) else None


def _is_plain(generic: ir.Operation) -> bool:
    """Whether it has the form that `Loops` emits, with a body that is closed but for tensors."""
    block, rank = generic.regions[0].blocks[0], len(shape_of(generic.results[0]))
    written = list(list(generic.attributes["indexing_maps"]).pop().value.results)
    known = set(block.arguments)
    for each in block.operations:
        if len(each.regions) or not known.issuperset(
            list(each.operands)[each.name == "tensor.extract" :]
        ):
            return False
        known.update(each.results)
    return written == list(map(ir.AffineDimExpr.get, range(rank)))


def formula_of(operation: ir.Operation) -> Formula | None:
    """None for an operation that is left to IREE, as some that a user's lowering emits are."""
    if len(operation.results) != 1 or not isinstance(operation.result.type, ir.RankedTensorType):
        return None
    rank, operands = operation.result.type.rank, operation.operands
    match operation.name:
        case "tensor.empty":
            return _Uniform(operation)
        case "arith.constant" if getattr(operation.attributes["value"], "is_splat", False):
            return _Uniform(operation)
        case "linalg.fill" if _maker(operands[0]) == "arith.constant":
            return _Uniform(operation)
        case (
            "tensor.collapse_shape" | "tensor.expand_shape" | "iree_tensor_ext.compute_barrier.end"
        ):
            return View(operation)
        case "tensor.extract_slice" if len(operands) == 1 and operands[0].type.rank == rank:
            return _Slice(operation)
        case "tensor.insert_slice" if len(operands) == 2 and operands[0].type.rank == rank:
            return _Insertion(operation) if set(_box(operation, "strides")) <= {1} else None
        case "linalg.generic" if _is_plain(operation):
            return Generic(operation)
    return None


def in_rank(place: Place, shape: Shape) -> Place:
    """A View gives its source one flat subscript."""
    return place if len(place) == len(shape) else unflattened(place[0], shape)
