"""A dispatch for a GPU: its grid of invocations, its memory, and sums across a workgroup.

Nothing here depends on the size of a subgroup.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, reduce

from iree.compiler import ir

from layerfold.dialect.op import location_name
from layerfold.dialect.types import FLOAT32
from layerfold.errors import quoted
from layerfold.lowering.backend import Declined
from layerfold.lowering.constraints import demand
from layerfold.lowering.emit.builder import (
    attribute,
    create,
    host_operations,
    inside,
    segments,
    value,
)
from layerfold.lowering.emit.dispatch import Buffer, Dispatch
from layerfold.lowering.emit.expressions import (
    INDEX,
    Expr,
    Index,
    as_index,
    constant,
    element_type,
    emit,
    expression_type,
)
from layerfold.lowering.emit.loops import loop, summing, when
from layerfold.lowering.emit.tensors import Tensor, open_extents
from layerfold.lowering.gpu.addresses import Addresses
from layerfold.lowering.gpu.legalize import legalize
from layerfold.lowering.gpu.words import UINT32, WORD, Words, bits_of
from layerfold.lowering.kernels.normalization import Combine
from layerfold.support.dimensions import is_at_least, is_open
from layerfold.support.integers import ceil_div
from layerfold.support.limits import MOST_ELEMENTS
from layerfold.support.signature import DType, Shape

MOST_WORKGROUPS = 65535
"""Along each axis of the grid, on every device."""
INVOCATIONS = 64
"""In a workgroup: a whole number of subgroups on most GPUs."""
MOST_TURNS = 16384
"""Lavapipe ends a shader's loops after 65,535 turns in all. Short nested ones take up to three
turns for each step of a reduction."""
FAN_IN = 32
"""The partial sums that make one of the next level, each of which takes registers."""
SHARED_BYTES = "layerfold.shared_bytes"
"""An executable's attribute, for the memory that each of its workgroups shares."""
# How many invocations' totals are combined after each barrier.
_RADIX = 8


class Shader(Dispatch):
    """In its `body`, exactly one of `workgroups`, `each`, `teams` and `tabulate` is used.

    A workgroup of the last three has `size` invocations.
    """

    def __init__(self, name: str, buffer_bytes: int) -> None:
        super().__init__(name)
        self._most_bytes, self._addresses = buffer_bytes, Addresses()
        self._viewer, self._count, self._invocations = cache(self._memref), 1, INVOCATIONS
        self._team, self._shared_bytes, self.size = range(1), 0, INVOCATIONS

    @contextmanager
    def body(self, inputs: Sequence[Tensor], work: int = 0) -> Iterator[list[Buffer]]:
        with self._function(inputs) as buffers:
            yield buffers
        function = self._entry.owner.operation
        function.attributes["translation_info"] = ir.Attribute.parse(
            "#iree_codegen.translation_info<pipeline = #iree_gpu.spirv_pipeline<BaseLowering> "
            f"workgroup_size = [{self._invocations}, 1, 1]>"
        )
        legalize(function)
        # Unrolled, a loop has its loads gathered at the top, and a Mali then spills.
        rolled = ir.Attribute.parse("#spirv.loop_control<DontUnroll>")
        for each in (x for x in host_operations(function) if x.name == "scf.for"):
            each.attributes["spirv.loop_control"] = rolled
        self._executable.attributes[SHARED_BYTES] = attribute(self._shared_bytes)

    @contextmanager
    def workgroups(self, count: int, invocations: int) -> Iterator[tuple[Expr, Expr]]:
        """Gives the number of the workgroup, and that of the invocation within it."""
        self._count, self._invocations = count, invocations
        x = ir.Attribute.parse("#gpu.dim<x>")
        self._local, group = emit("gpu.thread_id", [], INDEX, None, dimension=x), self.workgroup(0)
        if not is_open(count) and count <= MOST_WORKGROUPS:
            yield group, self._local
            return
        group += self.workgroup(1) * _width(count)
        with when(group < count):
            yield group, self._local

    @contextmanager
    def each(self, count: int) -> Iterator[Expr]:
        """An invocation for each index below `count`."""
        with self.workgroups(ceil_div(count, self.size), self.size) as (group, local):
            index = group * self.size + local
            with below(index, count, self.size):
                yield index

    @contextmanager
    def teams(self, count: int, size: int, are_apart: bool = False) -> Iterator[tuple[Expr, Index]]:
        """For each task below `count`, a team of a power of two. Gives the task and the member.

        Members are neighbouring invocations, unless they `are_apart` and tasks are. All must reach
        each barrier, so spare teams repeat the last task.
        """
        if size == 1:
            with self.each(count) as task:
                yield task, 0
            return
        tasks = self.size // size
        self._team = range(0, self.size, tasks) if are_apart else range(size)
        with self.workgroups(ceil_div(count, tasks), self.size) as (group, local):
            task = group * tasks + (local % tasks if are_apart else local // size)
            yield task.minimum(count - 1), local // self._team.step % size

    def across_team(self, vectors: Sequence[Expr], combine: Combine) -> list[Expr]:
        """Each member's `vectors`, combined. All members get the same bits."""
        step, left, totals = self._team.step, len(self._team), list(vectors)
        while left > 1:
            radix, memories = min(left, _RADIX), list(map(self._shared, totals))
            create("gpu.barrier")
            first = self._local - self._local // step % radix * step
            places = [first + member * step for member in range(radix)]
            totals = [reduce(combine, map(load, places)) for load in memories]
            step, left = step * radix, left // radix
        return totals

    def _shared(self, x: Expr) -> Callable[[Expr], Expr]:
        """Store `x` where the workgroup can load it."""
        wide = x.to(FLOAT32) if x.dtype.kind == "f" else x
        wide = wide.scalars()[0] if len(x) == 1 else wide.padded(4)
        self._shared_bytes += self._invocations * WORD * (wide.lanes or 1)
        space = ir.Attribute.parse("#gpu.address_space<workgroup>")
        type = ir.MemRefType.get([self._invocations], wide.mlir.type, memory_space=space)
        with ir.InsertionPoint(self._start):
            memory = value("memref.alloc", [], type, operandSegmentSizes=segments(0, 0))
        create("memref.store", [wide.mlir, memory, self._local.mlir])

        def load(place: Expr) -> Expr:
            found = emit("memref.load", [Expr(memory, wide.dtype), place], wide.dtype, wide.lanes)
            return (found[: len(x)] if wide.lanes else found.splat(1)).to(x.dtype)

        return load

    def tabulate(
        self, shape: Shape, dtype: DType, element: Callable[[Expr], Expr], steps: int = 1
    ) -> None:
        """A result, whose `element` at each flat index takes so many `steps`."""
        result, size, packed = self.result(shape, dtype), math.prod(shape), WORD // dtype.itemsize
        if packed <= 1 or not is_at_least(MOST_TURNS, steps * packed):
            with self.each(size) as index:
                result[index] = element(index)
            return
        with self.each(ceil_div(size, packed)) as index:
            word = [constant(0, UINT32)]
            with loop(0, packed, carrying=word) as place:
                bits = bits_of(element((index * packed + place).minimum(size - 1)))
                word[0] |= bits << (as_index(place) * (32 // packed)).to(UINT32)
            replace(result, dtype=UINT32)[index] = word[0]

    def _view(self, binding: ir.Value, size: int, dtype: DType, offset: int = 0) -> Buffer:
        """IREE cannot compile a view that starts within a binding."""
        start = offset // dtype.itemsize
        return Words(binding, dtype, start, viewer=self._viewer, addresses=self._addresses)

    def _memref(self, binding: ir.Value, dtype: DType, lanes: int) -> ir.Value:
        item = expression_type(dtype, None if lanes == 1 else lanes)
        type = ir.MemRefType.get([MOST_ELEMENTS // (lanes * dtype.itemsize)], item)
        with ir.InsertionPoint(self._start):
            return value("stream.binding.subspan", [binding, as_index(0).mlir], type)

    def _export(self, export: ir.Operation) -> None:
        """A grid that is too long for one axis is folded into rows."""
        with inside(export, *[element_type(INDEX)] * is_open(self._count)) as given:
            if given:
                count = Expr(given[0], INDEX)
                grid = (
                    count.minimum(MOST_WORKGROUPS),
                    (count + (MOST_WORKGROUPS - 1)) // MOST_WORKGROUPS,
                )
            else:
                grid = (
                    as_index(width := _width(self._count)),
                    as_index(ceil_div(self._count, width)),
                )
            create("stream.return", [each.mlir for each in (*grid, as_index(1))])

    def _workload(self) -> list[ir.Value]:
        return open_extents((self._count,))

    def call(self) -> list[Tensor]:
        tensors = [
            (x.shape, x.dtype) for x in (*self._inputs, *self._later) if isinstance(x, Tensor)
        ]
        sizes = (math.prod(shape) * dtype.itemsize for shape, dtype in (*tensors, *self._results))
        for size in filter(is_open, dict.fromkeys(sizes)):
            limit = f"the GPU's limit is {self._most_bytes:,}"
            require_at_most(size, self._most_bytes, f"needs a buffer of {size} bytes, and {limit}")
        return super().call()


def shared_bytes(module: ir.Module) -> int:
    """The most that a workgroup of any shader has."""
    marks = (each.attributes.get(SHARED_BYTES) for each in module.body.operations)
    return max((int(each.value) for each in marks if each is not None), default=0)


def _width(count: int) -> int:
    return MOST_WORKGROUPS if is_open(count) else ceil_div(count, ceil_div(count, MOST_WORKGROUPS))


def below(index: Expr, count: int, multiple: int) -> AbstractContextManager[None]:
    """Like `if index < count`, for an index that is below the next `multiple`."""
    return when(index < count) if is_open(count) or count % multiple else nullcontext()


def only_first(member: Index) -> AbstractContextManager[None]:
    return when(member.equals(0)) if isinstance(member, Expr) else nullcontext()


def require_at_most(size: int, limit: int, fault: str) -> None:
    """Of the layer being lowered. An open size is checked in each call."""
    layer = location_name(ir.Location.current)
    if is_open(size):
        demand(as_index(size) <= limit, f"layer {quoted(layer)} {fault}; a CPU has no such limit")
    elif size > limit:
        raise Declined({layer: f"it {fault}"})


@contextmanager
def striding(
    member: Index, count: Index, team: int, sums: list[Expr], terms: int, most: int = 0
) -> Iterator[Index]:
    """Over a member's share of `count` steps, each of which adds `terms` terms to `sums`.

    If `count` is not a number, no member has more than `most` steps.
    """
    turns = most
    if isinstance(count, int) and not is_open(count):
        turns = ceil_div(count, team)
        if count % team == 0:
            with summing(0, turns, sums, terms, fan_in=FAN_IN) as turn:
                yield turn * team + member
            return
    with summing(as_index(member), as_index(count), sums, terms, team, turns, FAN_IN) as step:
        yield step
