"""The kernel for long float convolutions along one axis, by Winograd's F(2, 3).

Two outputs that are a dilation apart make a pair. Each three taps then take four products where the
definition takes six, and each output is still made of its own window alone.

for each batch of pairs:
    transform the input into four rows for each pair, one for each product
    for each tile:  the two products that both outputs share, and then each one's own
"""

from dataclasses import astuple, dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from layerfold.dialect import Convolution2d, Op, constant_value
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.cpu.family import Family, KernelPlan, Site
from layerfold.lowering.cpu.gemm.microkernel import Microkernel, Segments
from layerfold.lowering.cpu.gemm.tiling import RegisterTile, choose_tile
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index, as_index, constant, lesser
from layerfold.lowering.emit.loops import block_start, blocks, loop, when
from layerfold.lowering.kernels.factors import bias_of, can_pack, is_shared, padded
from layerfold.numerics.packing import Packing
from layerfold.support.dimensions import typical
from layerfold.support.integers import ceil_div, round_up
from layerfold.support.signature import Array

_FIRST, _BOTH, _OPPOSED, _SECOND = range(4)
"""The products, by the outputs that they are added to. The second output subtracts the third."""


class _Term(NamedTuple):
    """A part of a `product`: a sum of inputs, by their signs, times a sum of taps."""

    product: int
    inputs: tuple[int, ...]
    taps: tuple[float, ...]


# For a run of so many taps.
_TERMS = {
    1: [_Term(_FIRST, (1, 0), (1,)), _Term(_SECOND, (0, 1), (1,))],
    2: [
        _Term(_FIRST, (1, -1, 0), (1, 0)),
        _Term(_BOTH, (0, 1, 0), (1, 1)),
        _Term(_SECOND, (0, -1, 1), (0, 1)),
    ],
    3: [
        _Term(_FIRST, (1, 0, -1, 0), (1, 0, 0)),
        _Term(_BOTH, (0, 1, 1, 0), (0.5, 0.5, 0.5)),
        _Term(_OPPOSED, (0, -1, 1, 0), (0.5, -0.5, 0.5)),
        _Term(_SECOND, (0, -1, 0, 1), (0, 0, 1)),
    ],
}
# Transformed weights are up to half as large again, which must not swell a model.
_MOST_WEIGHT_BYTES = 1 << 20
# With fewer channels or pairs, the transforms cost what the products save.
_LEAST_CHANNELS, _LEAST_PAIRS = 32, 64
_BATCH_BYTES = 16 * 1024


def is_along_a_row(op: Op) -> bool:
    """Whether it is a float convolution with one group, whose window slides along a row by ones."""
    if not isinstance(op, Convolution2d) or not can_pack(op) or op.weights.type.dtype != FLOAT32:
        return False
    return op.groups == 1 and op.window[0].is_trivial and op.window[1].stride == 1


def _pairs_in_a_row(op: Convolution2d) -> int:
    return ceil_div(op.result.shape[2], 2 * op.dilation[1]) * op.dilation[1]


def _terms(op: Convolution2d) -> list[tuple[int, _Term]]:
    """Each with its first tap, in the order in which they are stored."""
    count = op.taps[1]
    runs = ((first, _TERMS[min(count - first, 3)]) for first in range(0, count, 3))
    return sorted(((first, x) for first, terms in runs for x in terms), key=lambda x: x[1].product)


@dataclass(frozen=True, kw_only=True)
class PairsPlan(KernelPlan):
    tile: RegisterTile
    batch: int


class Winograd1d(Family[Convolution2d, PairsPlan]):
    name, has_rows = "winograd 1-d", False

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        if not isinstance(op, Convolution2d) or not is_along_a_row(op) or op.taps[1] < 3:
            return False
        is_deep = min(op.input.shape[3], op.result.shape[3]) >= _LEAST_CHANNELS
        is_long = typical(op.result.shape[2]) >= 2 * max(_LEAST_PAIRS, 8 * op.dilation[1])
        return is_deep and is_long and op.weights.type.bytes <= _MOST_WEIGHT_BYTES

    @classmethod
    def planned(cls, op: Convolution2d, site: Site) -> PairsPlan:
        isa, size = site.isa, len(_terms(op)) * op.input.shape[3] * FLOAT32.itemsize
        tile = choose_tile(isa, isa.floats, 48, op.result.shape[3], choices=site.choices)
        batch = round_up(max(_BATCH_BYTES // size, 24), tile.mr)
        batch = site.choices.number("batch", batch, 8 * batch, tile.mr)
        return PairsPlan(isa=isa, lanes=isa.lanes, tile=tile, batch=batch)

    def allocate(self) -> None:
        op, dispatch, (mr, nr) = self.op, self.dispatch, astuple(self.plan.tile)
        self.inputs, self.outputs, self.terms = op.input.shape[3], op.result.shape[3], _terms(op)
        self.depth = len(self.terms) * self.inputs
        matrix = np.zeros((len(self.terms), op.taps[1]))
        for row, (first, term) in zip(matrix, self.terms, strict=True):
            row[first : first + len(term.taps)] = term.taps
        weights = np.asarray(constant_value(op.weights))[:, 0]
        whole = self._microkernel(self.depth)
        packed = whole.pack(np.einsum("tk,oki->oti", matrix, weights), FLOAT32)
        self.weights = dispatch.constant(packed, self._packing(matrix, whole), is_shared(op))
        self.bias = dispatch.constant(padded(bias_of(op).astype(FLOAT32), nr))
        self.zeros = dispatch.constant(np.zeros(self.inputs, FLOAT32))
        self.before = dispatch.scratch(self.plan.batch * self.depth, FLOAT32)
        self.shared = dispatch.scratch(mr * nr, FLOAT32)

    def _microkernel(self, length: int) -> Microkernel:
        segments = Segments(length=length, pixel_step=self.depth)
        isa, nr = self.isa, self.plan.tile.nr
        return Microkernel(isa=isa, product=isa.floats, segments=segments, nr=nr)

    def _packing(self, matrix: Array, whole: Microkernel) -> Packing:
        """A tap is a term of its own or, in the middle of three, the difference of two."""
        terms, factors = [], []
        for column in matrix.T:
            own = np.flatnonzero((column == 1) & (np.abs(matrix).sum(1) == 1))
            terms.append(own[[0, 0]] if own.size else np.flatnonzero(column))
            factors.append((1, 0) if own.size else (1, -1))
        packing = whole.packing(self.outputs)
        columns = packing.columns.reshape(len(matrix), -1)[np.transpose(terms)].reshape(2, -1)
        repeated = np.transpose(factors).repeat(self.inputs, 1)
        return Packing(rows=packing.rows, columns=columns, factors=repeated)

    def whole(self) -> None:
        op, batch, (mr, nr) = self.op, self.plan.batch, astuple(self.plan.tile)
        start, stop = self.dispatch.share(_pairs_in_a_row(op))
        with (
            loop(0, op.result.shape[0] * op.result.shape[1]) as y,
            loop(start, stop, batch) as first,
        ):
            count = lesser(stop - first, batch)
            with loop(0, count) as slot:
                self._read(
                    self.x.row(y), self._place(first + slot), self.before + slot * self.depth
                )
            with loop(0, ceil_div(self.outputs, nr)) as block, loop(0, count, mr) as top:
                self._tile(
                    y, first + top, as_index(count - top), self.before + top * self.depth, block
                )

    def _place(self, pair: Index) -> Expr:
        """Of its first output."""
        dilation = self.op.dilation[1]
        return as_index(pair) // dilation * dilation + pair

    def _read(self, row: Buffer, place: Expr, target: Buffer) -> None:
        across, cells = self.op.window[1], []
        for tap in range(across.size + 1):
            x = place + (tap * across.dilation - across.before)
            cells.append(
                (row + x * self.x.step).or_else((x > -1) & (x < across.extent), self.zeros)
            )
        with blocks(self.inputs, self.isa.lanes) as channel:
            loaded = [(each + channel).load(self.isa.lanes) for each in cells]
            for index, (first, term) in enumerate(self.terms):
                signed = list(zip(term.inputs, loaded[first:], strict=False))
                total = reduce(Expr.__add__, (x for sign, x in signed if sign > 0))
                total = reduce(Expr.__sub__, (x for sign, x in signed if sign < 0), total)
                (target + channel + index * self.inputs).store(total)

    def _tile(self, y: Index, pair: Index, count: Expr, rows: Buffer, block: Index) -> None:
        """Only `count` of its rows are pairs. The sums of the others are dropped."""
        (mr, nr), lanes, width = astuple(self.plan.tile), self.isa.lanes, self.op.result.shape[2]
        channel, places = block_start(block, self.outputs, nr), range(0, mr * nr, lanes)

        def added(product: int, sums: list[Expr]) -> list[Expr]:
            own = [i for i, (_, term) in enumerate(self.terms) if term.product == product]
            first = own[0] * self.inputs
            weights = self.weights + (block * self.depth + first) * nr
            self._microkernel(len(own) * self.inputs).accumulate(sums, rows + first, weights)
            return sums

        def fetch(shift: int) -> None:
            """What these outputs need, and their share of the input of the next batch."""
            with loop(0, mr) as row:
                x = self._place(pair + row) + shift
                self.post_ops.prefetch(y * width + x, channel, nr)
                cell = self.x.row(y) + (x + (2 * self.plan.batch + across.span)) * self.x.step
                (cell + lesser(channel, max(self.inputs - nr, 0))).prefetch(min(nr, self.inputs))

        across = self.op.window[1]
        fetch(0)
        biases = [(self.bias + channel + each % nr).load(lanes) for each in places]
        for each, both in zip(places, added(_BOTH, biases), strict=True):
            (self.shared + each).store(both)
        fetch(across.dilation)
        sums = added(_OPPOSED, [constant(0, FLOAT32, lanes)] * len(places))
        for index, each in enumerate(places):
            both = (self.shared + each).load(lanes)
            (self.shared + each).store(both - sums[index])
            sums[index] += both
        for product, shift in (_FIRST, 0), (_SECOND, self.op.dilation[1]):
            sums = added(
                product, [(self.shared + x).load(lanes) for x in places] if shift else sums
            )
            for row in range(mr):
                x = self._place(pair + row) + shift
                with when((count > row) & (x < width)):
                    for first in range(0, min(nr, self.outputs), lanes):
                        vector, used = sums[(row * nr + first) // lanes], self.outputs - first
                        self.post_ops.store(
                            vector, y * width + x, channel + first, min(used, lanes)
                        )
