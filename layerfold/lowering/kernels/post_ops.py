"""The end of every kernel: its post-ops, which are the fused elementwise layers, and the store."""

import math
from collections.abc import Container, Mapping

import numpy as np

from layerfold.dialect import Op, Value, constant_value
from layerfold.lowering.emit.dispatch import Buffer, Dispatch
from layerfold.lowering.emit.expressions import Expr, Index, concatenate, constant
from layerfold.lowering.kernels.followers import Fusion
from layerfold.lowering.kernels.formulas import byte_table, needs_table
from layerfold.lowering.kernels.isa import VectorIsa
from layerfold.lowering.kernels.pixels import Pixels, is_broadcast
from layerfold.support.signature import Shape


class PostOps:
    """It reads `tensors`, and writes to `target`. Depth-first fusion narrows both to a row."""

    def __init__(
        self,
        fusion: Fusion,
        dispatch: Dispatch,
        isa: VectorIsa,
        tensors: Mapping[Value, Pixels],
        target: Pixels,
    ) -> None:
        self.fusion, self.tensors, self.target = fusion, dict(tensors), target
        self.dispatch, self.isa, self._shape = dispatch, isa, fusion.result.shape or (1,)
        self._constants: dict[Value, Pixels] = {}
        self._repeated: dict[Value, Buffer] = {}
        self._tables = {
            op: dispatch.constant(byte_table(op)) for op in filter(needs_table, fusion.rest)
        }
        self._formulas = {op: isa.formula(op) for op in fusion.rest}

    @property
    def is_flat(self) -> bool:
        """Whether a vector may run on from one pixel's channels into the next one's."""
        return self._is_flat_with(self._repeated)

    def _is_flat_with(self, repeated: Container[Value]) -> bool:
        every = (x for op in self.fusion.rest for x in op.operands)
        operands = [x for x in every if x.type.size != 1 and x not in repeated]
        memories = [self.target, *(self.tensors[x] for x in operands if x in self.tensors)]
        is_whole = not any(is_broadcast(self._ranked(x), self._shape) for x in operands)
        return is_whole and all(each.step == self._shape[-1] for each in memories)

    def repeat_constants(self, lanes: int) -> None:
        """Lay out those along the channels over and over, if vectors of `lanes` are then flat."""
        channels, every = self._shape[-1], (x for op in self.fusion.rest for x in op.operands)
        along = [x for x in every if x.type.size == channels and x.shape[-1:] == (channels,)]
        known = {x: data for x in along if (data := constant_value(x)) is not None}
        if self._is_flat_with(known):
            for x, data in known.items():
                self._repeated[x] = self.dispatch.constant(np.resize(data, channels + lanes))

    def load(self, x: Value, pixel: Index, channel: Index, used: int, lanes: int) -> Expr:
        """An operand as it broadcasts to `used` channels of a pixel. Other lanes hold anything."""
        data, shape = constant_value(x), self._ranked(x)
        if data is not None and data.size == 1:
            return constant(data.item(), data.dtype, lanes)
        if x in self._repeated:
            return (self._repeated[x] + channel % shape[-1]).load(lanes)
        start = self.memory(x).at(self._own_pixel(pixel, shape))
        if shape[-1] == 1 and is_broadcast(shape, self._shape):
            return start.load(1).padded(lanes)
        return (start + channel).load(used).padded(lanes)

    def memory(self, x: Value) -> Pixels:
        """Of an operand of any of the kernel's layers."""
        if x in self.tensors or (data := constant_value(x)) is None:
            return self.tensors[x]
        if x not in self._constants:
            buffer = self.dispatch.constant(data)
            self._constants[x] = Pixels(buffer=buffer, step=(1, *x.shape)[-1], width=1)
        return self._constants[x]

    def prefetch(self, pixel: Index, channel: Index, count: int) -> None:
        """What `store` will read and write for these channels, but for what is broadcast."""
        operands = dict.fromkeys(x for op in self.fusion.rest for x in op.operands)
        whole = (x for x in operands if x in self.tensors and x.shape == self._shape)
        for memory in self.target, *map(self.tensors.__getitem__, whole):
            (memory.at(pixel) + channel).prefetch(count)

    def _ranked(self, x: Value) -> Shape:
        return (1,) * (len(self._shape) - x.rank) + x.shape

    def _own_pixel(self, pixel: Index, shape: tuple[int, ...]) -> Index:
        if not is_broadcast(shape[:-1], self._shape[:-1]):
            return pixel
        own: Index = 0
        for axis in (axis for axis, size in enumerate(shape[:-1]) if size != 1):
            own = own * shape[axis] + pixel // math.prod(self._shape[axis + 1 : -1]) % shape[axis]
        return own

    def store(self, head: Expr, pixel: Index, channel: Index, used: int | None = None) -> None:
        """`head` is the first layer's result for `used` channels, or for as many as it has."""
        if len(self.fusion.rest) < len(self.fusion.ops) - 1:
            raise TypeError(
                "a quantized product stores through an Epilogue, for its clamps and add"
            )
        known = {self.fusion.ops[0].result: head}
        self.compute(known, pixel, channel, used or len(head), len(head))

    def compute(
        self, known: dict[Value, Expr], pixel: Index, channel: Index, used: int, lanes: int
    ) -> None:
        for op in self.fusion.rest:
            for x in (each for each in op.operands if each not in known):
                known[x] = self.load(x, pixel, channel, used, lanes)
            known[op.result] = self.apply(op, *(known[x] for x in op.operands))
        (self.target.at(pixel) + channel).store(known[self.fusion.result][:used])

    def apply(self, op: Op, *operands: Expr) -> Expr:
        if body := self._formulas[op]:
            return body(*operands)
        return self._looked_up(self._tables[op], operands[0])

    def _looked_up(self, table: Buffer, codes: Expr) -> Expr:
        size = self.isa.narrowed_at_once * self.isa.lanes
        pieces = (codes[start : start + size].padded(size) for start in range(0, len(codes), size))
        return concatenate([self.isa.look_up(table, each) for each in pieces])[: len(codes)]
