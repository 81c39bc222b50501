"""Calling kernels, in the order of a network's layers.

A kernel can read and write some of the channels of a wider tensor. So a slice of the last axis is
made only if something else needs it, and the operands of such a concat are made in its result.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from iree.compiler import ir

from layerfold.dialect import (
    Append,
    Attention,
    Concat,
    DefineSize,
    Network,
    Op,
    Reshape,
    RotaryEmbedding,
    Selection,
    Span,
    Value,
)
from layerfold.errors import PluginError
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.nests import View, box, current_nests
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.kernels.copying import Copy, is_copied
from layerfold.lowering.kernels.pixels import Pixels, spread_strides
from layerfold.lowering.layers import Layers, LoweringContext
from layerfold.lowering.profiling import kernel_location
from layerfold.support.dimensions import is_open, names_in

KernelBody = Callable[[Dispatch, Mapping[Value, Pixels], Pixels], None]
"""Writes a kernel's body, given the tensors that it reads and the place of its result."""


class Kernel(Protocol):
    """The layers of one dispatch, which does `work` multiply-adds."""

    @property
    def name(self) -> str: ...
    @property
    def ops(self) -> list[Op]: ...
    @property
    def result(self) -> Value: ...
    @property
    def reads(self) -> list[Value]: ...
    @property
    def reads_slices(self) -> bool: ...
    @property
    def work(self) -> int: ...


Own = TypeVar("Own", bound=Kernel)


@dataclass(frozen=True)
class ChannelSlice:
    """The channels of `whole` from `first` on, which may be cut into more `axes` than one."""

    whole: Value
    first: int = 0
    axes: int = 1

    @property
    def step(self) -> int:
        return (1, *self.whole.shape)[-1]


class KernelLayers(Layers, Generic[Own]):
    """`homes` has where in a concat's result a kernel makes each operand."""

    def __init__(self, context: LoweringContext, network: Network) -> None:
        super().__init__(context, network)
        self.owners = {op: kernel for kernel in self.kernels() for op in kernel.ops}
        self.joins = dict.fromkeys(op for op in network.ops if self.is_joined(op))
        self.homes: dict[Value, ChannelSlice] = {}
        defined = {
            str(op.size): at for at, op in enumerate(network.ops) if isinstance(op, DefineSize)
        }
        places = {op: at for at, op in enumerate(network.ops)} if defined else {}
        for join in self.joins:
            assert isinstance(join, Concat)
            sized = max((defined.get(name, -1) for name in names_in(join.result.shape)), default=-1)
            for x, corner in zip(join.inputs, join.corners, strict=True):
                is_sized = sized < 0 or (x.producer in places and places[x.producer] > sized)
                if x.producer in self.owners and not x.is_output and is_sized:
                    self.homes.setdefault(x, ChannelSlice(join.result, first=corner[-1]))

    def kernels(self) -> Iterable[Own]:
        raise NotImplementedError

    def plan(self, kernel: Own) -> object:
        """Make all its choices, and emit nothing."""
        raise NotImplementedError

    def plan_all(self) -> None:
        for kernel in {id(each): each for each in self.owners.values()}.values():
            self.plan(kernel)

    def emitter(self, kernel: Own | Copy) -> KernelBody:
        raise NotImplementedError

    def workgroups(self, kernel: Own | Copy) -> int:
        """The most pieces that a CPU cuts its work into."""
        return self.context.threads

    def new_dispatch(self, name: str, workgroups: int) -> Dispatch:
        return Dispatch(name, workgroups)

    def visit(self, op: Op) -> None:
        if kernel := self.owners.get(op):
            # A kernel runs in the place of its last layer, by when all that it reads is ready.
            if op.result == kernel.result:
                self._call(kernel, self.homes.get(op.result, ChannelSlice(op.result)))
        elif isinstance(op, Concat) and op in self.joins:
            self._join(op)
        elif isinstance(op, Append) and op in self.roomy and op.rows.type.size:
            self._append(op)
        elif self._cut(op) is None and not self._cuts_heads(op):
            super().visit(op)

    def tensor(self, value: Value) -> Tensor:
        if value.type.size and (home := self.homes.get(value)):
            corner, ones = (*[0] * (value.rank - 1), home.first), (1,) * value.rank
            return box(self.tensors[home.whole], corner, value.shape, ones).isolated()
        return super().tensor(value)

    def is_joined(self, op: Op) -> bool:
        if not isinstance(op, Concat) or op in self.claimed or op.origins:
            return False
        return op.axis in (-1, op.result.rank - 1) and is_copied(op.result.type)

    def _cut(self, op: Op | None) -> int | None:
        """The first channel, if all that `op` does is to take neighbouring channels."""
        if not isinstance(op, Selection) or op in self.claimed or not op.input.rank:
            return None
        *others, last = spans = op.spans
        is_whole = others == [Span(0, size) for size in op.input.shape[:-1]] and last.step == 1
        is_plain = op.result.shape == tuple(each.length for each in spans)
        is_fixed = not is_open((last, op.input.shape[-1]))
        return last.start if is_whole and is_plain and is_fixed else None

    def slice_of(self, x: Value) -> ChannelSlice:
        if x.producer and (first := self._cut(x.producer)) is not None:
            outer = self.slice_of(x.producer.operands[0])
            return replace(outer, first=outer.first + first)
        return self.homes.get(x, ChannelSlice(x))

    def _cuts_heads(self, op: Op | None) -> bool:
        """Whether it is a reshape that splits only the channels of a slice."""
        if not isinstance(op, Reshape) or op in self.claimed or op.result.rank < 2:
            return False
        is_split = op.input.shape[-1:] == (op.shape[-2] * op.shape[-1],)
        return is_split and self._cut(op.input.producer) is not None

    def heads_of(self, x: Value) -> ChannelSlice:
        if x.producer and self._cuts_heads(x.producer):
            return replace(self.slice_of(x.producer.operands[0]), axes=2)
        return self.slice_of(x)

    def reads(self, kernel: Kernel) -> dict[Value, ChannelSlice]:
        heads = _with_heads(kernel.ops)
        place_of = self.slice_of if kernel.reads_slices else ChannelSlice
        return {x: self.heads_of(x) if x in heads else place_of(x) for x in kernel.reads}

    def _append(self, op: Append) -> None:
        place, corner = self.heads_of(op.rows), (op.input.shape[0], *[0] * (op.input.rank - 1))
        strides = spread_strides(op.rows.shape, place.step, place.axes)
        with ir.Location.name(op.name):
            rows = View(self.tensor(place.whole), op.rows.shape, place.first, strides)
            self.tensors[op.result] = current_nests().with_box(self.roomy[op], corner, rows)

    def _join(self, op: Concat) -> None:
        """Copy in those of its operands that no kernel has made there."""
        for x, corner in zip(op.inputs, op.corners, strict=True):
            home = ChannelSlice(op.result, first=corner[-1])
            if x.type.size and self.homes.get(x) != home:
                self._call(Copy(op, x), home)

    def _call(self, kernel: Own | Copy, home: ChannelSlice) -> None:
        reads, emit = self.reads(kernel), self.emitter(kernel)
        is_begun, first = home.whole in self.tensors, kernel.ops[0]
        wholes = list(dict.fromkeys([*[home.whole] * is_begun, *(x.whole for x in reads.values())]))
        inputs = list(map(self.tensor, wholes))
        with ir.Location.name(first.name):
            dispatch = self.new_dispatch(first.mnemonic, self.workgroups(kernel))
            with dispatch.body(inputs, kernel.work) as given:
                buffers = dict(zip(wholes, given, strict=True))
                if is_begun:
                    dispatch.update(0)
                else:
                    buffers[home.whole] = dispatch.result(home.whole.shape, home.whole.type.dtype)

                def pixels(x: Value, place: ChannelSlice) -> Pixels:
                    buffer, width = buffers[place.whole] + place.first, (1, 1, *x.shape)[-2]
                    return Pixels(
                        buffer=buffer.widened(x.type.dtype),
                        step=place.step,
                        width=width,
                        axes=place.axes,
                    )

                tensors = {x: pixels(x, place) for x, place in reads.items()}
                emit(dispatch, tensors, pixels(kernel.result, home))
                if not any(buffers[home.whole].mlir.uses):
                    raise PluginError(f"kernel {kernel.name} on {first}: it stores no result")
        with kernel_location(kernel.ops, kernel.name):
            self.tensors[home.whole] = dispatch.call()[0]


def _with_heads(ops: list[Op]) -> set[Value]:
    """The operands that a kernel finds by their strides alone."""
    head, *followers = ops
    count = 3 if isinstance(head, Attention) else int(isinstance(head, RotaryEmbedding))
    others = [*head.operands[count:], *(x for op in followers for x in op.operands)]
    return set(head.operands[:count]).difference(others)
