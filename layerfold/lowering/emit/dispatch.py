"""Code that works on memory directly: its buffers, its workgroups, and the call to it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from iree.compiler import ir
from numpy.typing import DTypeLike

from layerfold.dialect.types import INT8, INT32
from layerfold.lowering.emit.builder import (
    attribute,
    create,
    current_module,
    index_attribute,
    inside,
    segments,
    value,
)
from layerfold.lowering.emit.expressions import (
    INDEX,
    Expr,
    Index,
    as_index,
    constant,
    element_type,
    emit,
    knowing_sizes,
    pooling_constants,
    vector_of,
)
from layerfold.lowering.emit.loops import chunks
from layerfold.lowering.emit.sizes import SizeValues
from layerfold.lowering.emit.tensors import Tensor, open_extents, tensor_type
from layerfold.lowering.emit.weights import Blob
from layerfold.numerics.packing import Packing
from layerfold.support.dimensions import is_open, parse, typical
from layerfold.support.integers import round_up
from layerfold.support.limits import MOST_ELEMENTS
from layerfold.support.memory import ALIGNMENT
from layerfold.support.signature import Array, DType, Shape

KERNEL = "layerfold.kernel"
"""The mark of an executable that has only loops and vectors, and so can be compiled alone."""
SCALAR = "layerfold.scalar"
"""The mark of one whose loops LLVM is to vectorize."""
# In float multiply-adds. It is low, because a layer that is split like its neighbours finds its
# input already in each worker's cache.
_LEAST_WORK_PER_GROUP = 20_000


@dataclass(frozen=True)
class Buffer:
    """Flat memory, from element `offset` on. `buffer + n` starts `n` elements later."""

    mlir: ir.Value
    dtype: DType
    offset: Index = 0

    def __add__(self, elements: Index) -> Self:
        return replace(self, offset=self.offset + elements)

    def widened(self, dtype: DType) -> "Buffer":
        """The same memory, whose loads are to give `dtype`."""
        assert dtype == self.dtype
        return self

    def load(self, count: int) -> Expr:
        operands = [Expr(self.mlir, self.dtype), as_index(self.offset)]
        return emit("vector.load", operands, self.dtype, count)

    def prefetch(self, count: int = 1, level: int = 2) -> None:
        """So many elements, into the cache of that level. They may lie outside the memory."""
        yes, no, locality = (
            ir.BoolAttr.get(True),
            ir.BoolAttr.get(False),
            ir.IntegerAttr.get(element_type(INT32), 4 - level),
        )
        for first in range(0, count, ALIGNMENT // self.dtype.itemsize):
            operands = [self.mlir, as_index(self.offset + first).mlir]
            create("memref.prefetch", operands, isWrite=no, localityHint=locality, isDataCache=yes)

    def __getitem__(self, index: Index) -> Expr:
        operands = [Expr(self.mlir, self.dtype), as_index(self.offset + index)]
        return emit("memref.load", operands, self.dtype, None)

    def __setitem__(self, index: Index, scalar: Expr) -> None:
        self._check_holds(scalar)
        create("memref.store", [scalar.mlir, self.mlir, as_index(self.offset + index).mlir])

    def gather(self, indices: Expr) -> Expr:
        """The elements at a vector of indices, which must be in bounds."""
        return vector_of([self[index.to(INDEX)] for index in indices.scalars()])

    def copy(self, source: "Buffer", count: int) -> None:
        for run in chunks(count, ALIGNMENT // self.dtype.itemsize):
            with run.loop() as first:
                (self + first).store((source + first).load(run.size))

    def store(self, vector: Expr) -> None:
        """In pieces that are powers of two: LLVM may store any other length lane by lane."""
        self._check_holds(vector)
        whole = 1 << (len(vector).bit_length() - 1)
        create("vector.store", [vector[:whole].mlir, self.mlir, as_index(self.offset).mlir])
        if whole < len(vector):
            (self + whole).store(vector[whole:])

    def _check_holds(self, x: Expr) -> None:
        if x.dtype != self.dtype:
            raise TypeError(f"memory of {self.dtype} cannot hold {x}; convert with `to`")

    def or_else(self, condition: Expr, other: "Buffer") -> "Buffer":
        """This buffer where `condition` holds, and otherwise `other`."""
        any_size = ir.MemRefType.get([ir.ShapedType.get_dynamic_size()], element_type(self.dtype))
        memories = [value("memref.cast", [each.mlir], any_size) for each in (self, other)]
        offsets = [as_index(each.offset) for each in (self, other)]
        return Buffer(
            value("arith.select", [condition.mlir, *memories], any_size),
            self.dtype,
            emit("arith.select", [condition, *offsets], INDEX, None),
        )


class Dispatch:
    """An executable being written. Ask it for buffers inside `body`, then `call` it.

    So many bytes of its scratch memory may be on the `stack`.
    """

    def __init__(self, name: str, threads: int = 1, stack: int = 0) -> None:
        module, self._stack = current_module(), stack
        self._symbol, self._threads = f"{name}_{len(module.operations)}", threads
        self._groups, self._binding = 1, ir.Type.parse("!stream.binding")
        self._inputs: list[Tensor] = []
        self._results: list[tuple[Shape, DType]] = []
        self._ties: list[int] = []
        self._later: list[Tensor | Blob | Callable[[], Expr]] = []
        self._read: dict[ir.Value, Buffer] = {}
        self._own: tuple[Blob, ir.Value] | None = None
        self._written: list[ir.Value] = []
        private = {"sym_name": self._symbol, "sym_visibility": "private"}
        with ir.InsertionPoint(module):
            self._executable = create("stream.executable", regions=1, **private)

    @contextmanager
    def body(self, inputs: Sequence[Tensor], work: int = 0) -> Iterator[list[Buffer]]:
        """Open a function for a CPU, which reads `inputs` and does `work` multiply-adds."""
        self._groups = max(min(self._threads, typical(work) // _LEAST_WORK_PER_GROUP), 1)
        self._executable.attributes[KERNEL] = ir.UnitAttr.get()
        with self._function(inputs) as buffers:
            yield buffers

    @contextmanager
    def _function(self, inputs: Sequence[Tensor]) -> Iterator[list[Buffer]]:
        # Where several write into a result that comes of no tensor, IREE repeats its dispatch
        # in place of a copy, and then merges the repeats: all of them write one memory.
        self._inputs = list(inputs) or [Tensor.constant(np.zeros(1, INT32))]
        with inside(self._executable):
            with inside(module := create("builtin.module", regions=1)):
                function = create("func.func", regions=1, sym_name=self._symbol)
                with inside(function, *[self._binding] * len(self._inputs)) as bindings:
                    self._entry = function.regions[0].blocks[0]
                    # Views go just before this mark, after the constants that they use.
                    zero = index_attribute(0)
                    self._start = create("arith.constant", [], [zero.type], value=zero)
                    sizes = SizeValues(self._named_size, lambda: ir.InsertionPoint(self._start))
                    with pooling_constants(self._entry), knowing_sizes(sizes):
                        pairs = zip(bindings, inputs, strict=False)
                        yield [self._view(x, t.size, t.dtype) for x, t in pairs]
                    create("func.return")
                self._put_results_last()
                type = ir.FunctionType.get(self._entry.arguments.types, [])
                function.attributes["function_type"] = ir.TypeAttr.get(type)
            names = {
                "sym_name": self._symbol,
                "function_ref": ir.FlatSymbolRefAttr.get(self._symbol),
            }
            with ir.InsertionPoint(module):
                self._export(create("stream.executable.export", regions=1, **names))
            create("stream.executable.end")

    def _export(self, export: ir.Operation) -> None:
        """Say how many workgroups there are along each axis."""
        with inside(export):
            create("stream.return", [as_index(count).mlir for count in (self._groups, 1, 1)])

    def _workload(self) -> list[ir.Value]:
        """What the host passes to the export."""
        return []

    def _put_results_last(self) -> None:
        """A dispatch binds its operands before its results, in whatever order they came."""
        self._start.erase()
        for binding in self._written:
            binding.replace_all_uses_with(self._new_binding())
            self._entry.erase_argument(binding.arg_number)

    def _new_binding(self) -> ir.Value:
        return self._entry.add_argument(self._binding, ir.Location.current)

    def _view(self, binding: ir.Value, size: int, dtype: DType, offset: int = 0) -> Buffer:
        type = ir.MemRefType.get([MOST_ELEMENTS if is_open(size) else size], element_type(dtype))
        with ir.InsertionPoint(self._start):
            memory = value("stream.binding.subspan", [binding, as_index(offset).mlir], type)
        return Buffer(memory, dtype)

    def _named_size(self, name: str) -> Expr:
        return self.from_host(lambda: constant(parse(name), INT32)).to(INDEX)

    def from_host(self, compute: Callable[[], Expr]) -> Expr:
        """An int32 that the host program computes before each call."""
        self._later.append(compute)
        return Expr(self._entry.add_argument(element_type(INT32), ir.Location.current), INT32)

    def read(self, tensor: Tensor) -> Buffer:
        """One more input."""
        if tensor.mlir not in self._read:
            self._later.append(tensor)
            self._read[tensor.mlir] = self._view(self._new_binding(), tensor.size, tensor.dtype)
        return self._read[tensor.mlir]

    def vectorize_loops(self) -> None:
        """Its code is on scalars, and LLVM is to find the vectors."""
        self._executable.attributes[SCALAR] = ir.UnitAttr.get()

    def constant(
        self, array: Array, packing: Packing | None = None, shared: bool = False
    ) -> Buffer:
        """Constants travel in one binding, but for those that are `shared` with other dispatches.

        For a layer's weights, `packing` says where in `array` each of them is.
        """
        if shared or self._own is None:
            found = Blob(), self._new_binding()
            self._later.append(found[0])
            self._own = self._own if shared else found
        else:
            found = self._own
        blob, binding = found
        return self._view(binding, array.size, array.dtype, blob.add(array, packing))

    def result(self, shape: Shape, dtype: DType) -> Buffer:
        self._results.append((shape, dtype))
        self._ties.append(-1)
        self._written.append(binding := self._new_binding())
        return self._view(binding, math.prod(shape), dtype)

    def update(self, index: int) -> None:
        """Make the next result the input `index`, which is written in place."""
        self._results.append((self._inputs[index].shape, self._inputs[index].dtype))
        self._ties.append(index)

    def scratch(self, size: int, dtype: DTypeLike) -> Buffer:
        """Memory of this workgroup's own. As an unread result, IREE plans it with the tensors.

        On the stack, it stays in one core's cache from layer to layer.
        """
        dtype = np.dtype(dtype)
        if (
            not is_open(size)
            and (room := round_up(size * dtype.itemsize, ALIGNMENT)) <= self._stack
        ):
            self._stack -= room
            # Windows grows a stack only by the page that is touched next.
            probing = attribute([["probe-stack", "inline-asm"]])
            self._entry.owner.attributes["llvm.passthrough"] = probing
            with ir.InsertionPoint(self._start):
                type = ir.MemRefType.get([size], element_type(dtype))
                fields = {"alignment": ALIGNMENT, "operandSegmentSizes": segments(0, 0)}
                return Buffer(value("memref.alloca", [], type, **fields), dtype)
        size += -size % ALIGNMENT if self._groups > 1 or not is_open(size) else 0
        return self.result((self._groups * size,), dtype) + self._group() * size

    def share(self, total: int) -> tuple[Index, Index]:
        """The start and the end of this workgroup's part of `total` items."""
        group = self._group()
        return group * total // self._groups, (group + 1) * total // self._groups

    def _group(self) -> Index:
        return 0 if self._groups == 1 else self.workgroup(0)

    def workgroup(self, axis: int) -> Expr:
        dimension = index_attribute(axis)
        with ir.InsertionPoint(self._start):
            return emit("stream.dispatch.workgroup.id", [], INDEX, None, dimension=dimension)

    def call(self) -> list[Tensor]:
        """Dispatch the finished code, and give its results, in order, with the scratch memory."""
        operands = [*self._inputs, *map(_operand, self._later)]
        read = [n for x in operands if isinstance(x, Tensor) for n in open_extents(x.shape)]
        written = [n for shape, _ in self._results for n in open_extents(shape)]
        workload = self._workload()
        dispatch = create(
            "flow.dispatch",
            [*workload, *(operand.mlir for operand in operands), *read, *written],
            [tensor_type(*result) for result in self._results],
            entry_points=[ir.SymbolRefAttr.get([self._symbol, self._symbol])],
            operandSegmentSizes=segments(len(workload), len(operands), len(read), len(written)),
            tied_operands=[index_attribute(each) for each in self._ties],
        )
        return [Tensor(y, *type) for y, type in zip(dispatch.results, self._results, strict=True)]


def _operand(given: Tensor | Blob | Callable[[], Expr]) -> Tensor | Expr:
    if callable(given):
        return given()
    return _as_tensor(given) if isinstance(given, Blob) else given


def _as_tensor(blob: Blob) -> Tensor:
    if tensor := Tensor.parameter(blob, (blob.size,), INT8):
        return tensor
    # IREE fills a uniform constant anew at each call, and fails if branches share that fill.
    content = np.concatenate(blob.pieces)
    if len(set(content[:4096])) < 2:
        content = np.append(content, np.array([0, 1], content.dtype))
    return Tensor.constant(content.view(INT8))
