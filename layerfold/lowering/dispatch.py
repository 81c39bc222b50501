"""Code that works on memory directly: its buffers, its workgroups, and the call to it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from iree.compiler import ir

from layerfold.lowering.builder import create, current_module, inside, segments, value
from layerfold.lowering.expressions import INDEX, Expr, Index, as_index, element_type, emit
from layerfold.lowering.loops import chunks
from layerfold.lowering.tensors import Tensor, tensor_type
from layerfold.signature import Array, DType, Shape

# A cache line. IREE aligns every binding to it too.
ALIGNMENT = 64
# In float multiply-adds. It is low, because a layer that is split like its neighbours finds its
# input already in each worker's cache.
_LEAST_WORK_PER_GROUP = 20_000


@dataclass(frozen=True)
class Buffer:
    """Flat memory, from element `offset` on. `buffer + n` starts `n` elements later."""

    mlir: ir.Value
    dtype: DType
    offset: Index = 0

    def __add__(self, elements: Index) -> "Buffer":
        return Buffer(self.mlir, self.dtype, self.offset + elements)

    def load(self, count: int) -> Expr:
        operands = [Expr(self.mlir, self.dtype), as_index(self.offset)]
        return emit("vector.load", operands, self.dtype, count)

    def __getitem__(self, index: Index) -> Expr:
        operands = [Expr(self.mlir, self.dtype), as_index(self.offset + index)]
        return emit("memref.load", operands, self.dtype, None)

    def __setitem__(self, index: Index, scalar: Expr) -> None:
        assert scalar.dtype == self.dtype
        create("memref.store", [scalar.mlir, self.mlir, as_index(self.offset + index).mlir])

    def gather(self, indices: Expr) -> Expr:
        """The elements at a vector of indices, which must be in bounds."""
        lanes = (
            emit("vector.extract", [indices], indices.dtype, None, static_position=(lane,))
            for lane in range(len(indices))
        )
        elements = [self[index.to(INDEX)] for index in lanes]
        return emit("vector.from_elements", elements, self.dtype, len(indices))

    def copy(self, source: "Buffer", count: int) -> None:
        for run in chunks(count, ALIGNMENT // self.dtype.itemsize):
            with run.loop() as first:
                (self + first).store((source + first).load(run.size))

    def store(self, vector: Expr) -> None:
        """In pieces that are powers of two: LLVM may store any other length lane by lane."""
        assert vector.dtype == self.dtype
        whole = 1 << (len(vector).bit_length() - 1)
        create("vector.store", [vector[:whole].mlir, self.mlir, as_index(self.offset).mlir])
        if whole < len(vector):
            (self + whole).store(vector[whole:])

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
    """An executable being written. Ask it for buffers inside `body`, then `call` it."""

    def __init__(self, name: str, threads: int = 1) -> None:
        module = current_module()
        self._symbol, self._threads = f"{name}_{len(module.operations)}", threads
        self._groups, self._binding = 1, ir.Type.parse("!stream.binding")
        self._inputs: list[Tensor] = []
        self._results: list[tuple[Shape, DType]] = []
        self._constants, self._ties = bytearray(), list[int]()
        private = {"sym_name": self._symbol, "sym_visibility": "private"}
        with ir.InsertionPoint(module):
            self._executable = create("stream.executable", regions=1, **private)

    @contextmanager
    def body(self, inputs: Sequence[Tensor], work: int = 0) -> Iterator[list[Buffer]]:
        """Open the function, which reads `inputs` and does `work` multiply-adds."""
        self._groups = max(min(self._threads, work // _LEAST_WORK_PER_GROUP), 1)
        with self.grid(inputs, (self._groups, 1)) as buffers:
            yield buffers

    @contextmanager
    def grid(
        self, inputs: Sequence[Tensor], workgroups: tuple[int, int], invocations: int = 0
    ) -> Iterator[list[Buffer]]:
        """Open the function, for these workgroups. On a GPU, each has `invocations`."""
        self._inputs = list(inputs)
        with inside(self._executable):
            self._export(workgroups)
            with inside(create("builtin.module", regions=1)):
                function = create("func.func", regions=1, sym_name=self._symbol)
                if invocations:
                    function.attributes["translation_info"] = ir.Attribute.parse(
                        "#iree_codegen.translation_info<"
                        "pipeline = #iree_gpu.spirv_pipeline<BaseLowering> "
                        f"workgroup_size = [{invocations}, 1, 1]>"
                    )
                with inside(function, *[self._binding] * (len(inputs) + 1)) as bindings:
                    self._entry = function.regions[0].blocks[0]
                    self._constants_binding = bindings[-1]
                    yield [self._view(bindings[i], x.size, x.dtype) for i, x in enumerate(inputs)]
                    create("func.return")
                type = ir.FunctionType.get(self._entry.arguments.types, [])
                function.attributes["function_type"] = ir.TypeAttr.get(type)
            create("stream.executable.end")

    def _export(self, workgroups: tuple[int, int]) -> None:
        names = {"sym_name": self._symbol, "function_ref": ir.FlatSymbolRefAttr.get(self._symbol)}
        with inside(create("stream.executable.export", regions=1, **names)):
            create("stream.return", [as_index(count).mlir for count in (*workgroups, 1)])

    def _view(self, binding: ir.Value, size: int, dtype: DType, offset: int = 0) -> Buffer:
        type = ir.MemRefType.get([size], element_type(dtype))
        with ir.InsertionPoint.at_block_begin(self._entry):
            memory = value("stream.binding.subspan", [binding, as_index(offset).mlir], type)
        return Buffer(memory, dtype)

    def constant(self, array: Array) -> Buffer:
        """All the constants travel in one binding."""
        self._constants += bytes(-len(self._constants) % ALIGNMENT)
        offset = len(self._constants)
        self._constants += array.tobytes()
        return self._view(self._constants_binding, array.size, array.dtype, offset)

    def result(self, shape: Shape, dtype: DType) -> Buffer:
        self._results.append((shape, dtype))
        self._ties.append(-1)
        binding = self._entry.add_argument(self._binding, ir.Location.current)
        return self._view(binding, math.prod(shape), dtype)

    def update(self, index: int) -> None:
        """Make the next result the input `index`, which is written in place."""
        self._results.append((self._inputs[index].shape, self._inputs[index].dtype))
        self._ties.append(index)

    def scratch(self, size: int, dtype: DType) -> Buffer:
        """Memory of this workgroup's own. As an unread result, IREE plans it with the tensors."""
        size += -size % ALIGNMENT
        return self.result((self._groups * size,), dtype) + self._group() * size

    def share(self, total: int) -> tuple[Index, Index]:
        """The start and the end of this workgroup's part of `total` items."""
        group = self._group()
        return group * total // self._groups, (group + 1) * total // self._groups

    def _group(self) -> Index:
        return 0 if self._groups == 1 else self.workgroup(0)

    def workgroup(self, axis: int) -> Expr:
        dimension = ir.IntegerAttr.get(element_type(INDEX), axis)
        return emit("stream.dispatch.workgroup.id", [], INDEX, None, dimension=dimension)

    def call(self) -> list[Tensor]:
        """Dispatch the finished code, and give its results, in order, with the scratch memory."""
        # IREE fills a uniform constant anew at each call, and fails if branches share that fill.
        uniform = len(set(self._constants[:4096])) < 2
        constants = np.frombuffer(self._constants + b"\0\1" * uniform, np.int8)
        operands = [*self._inputs, Tensor.constant(constants)]
        dispatch = create(
            "flow.dispatch",
            [operand.mlir for operand in operands],
            [tensor_type(*result) for result in self._results],
            entry_points=[ir.SymbolRefAttr.get([self._symbol, self._symbol])],
            operandSegmentSizes=segments(0, len(operands), 0, 0),
            tied_operands=[ir.IntegerAttr.get(element_type(INDEX), each) for each in self._ties],
        )
        return [Tensor(y, *type) for y, type in zip(dispatch.results, self._results, strict=True)]
