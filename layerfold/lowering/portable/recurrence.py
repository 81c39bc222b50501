"""All the steps of a `recurrence` in one dispatch.

    for step:
        for tile of items, for panel of columns:  products = h @ weights
        for item that has not ended, for vector of units:  the gates, and the next states

The items of a batch are independent, so the workgroups share those.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from layerfold.dialect import Cell, Recurrence, Value
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.emit import functions
from layerfold.lowering.emit.dispatch import Buffer, Dispatch
from layerfold.lowering.emit.expressions import INDEX, Expr, Index, as_index, constant, where
from layerfold.lowering.emit.loops import balanced, chunks, loop, summing, when
from layerfold.lowering.emit.quantization import clamp
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.lstm_arithmetic import clipped
from layerfold.lowering.portable.registry import lower_op
from layerfold.numerics.packing import Packing
from layerfold.support.dimensions import is_open
from layerfold.support.integers import ceil_div, round_up
from layerfold.support.signature import Array

GATE_FUNCTIONS: dict[str, Callable[[float, float, Expr], Expr]] = {
    "affine": lambda a, b, x: x * a + b,
    "elu": lambda a, b, x: where(x < 0, x.apply("math.expm1") * a, x),
    "hard_sigmoid": lambda a, b, x: clamp(x * a + b, 0, 1),
    "leaky_relu": lambda a, b, x: where(x < 0, x * a, x),
    "relu": lambda a, b, x: clamp(x, 0, math.inf),
    "scaled_tanh": lambda a, b, x: (x * b).apply("math.tanh") * a,
    "sigmoid": lambda a, b, x: functions.sigmoid(x),
    "softplus": lambda a, b, x: functions.soft_relu(x),
    "softsign": lambda a, b, x: x / (abs(x) + 1),
    "tanh": lambda a, b, x: x.apply("math.tanh"),
    "thresholded_relu": lambda a, b, x: where(x > a, x, 0),
}
# The items that share each load of the weights.
_MR = 4


@dataclass(frozen=True, kw_only=True)
class VectorUnit:
    """What the product needs to know of a CPU. The defaults suit any."""

    lanes: int = 4
    registers: int = 16
    accumulators_in_flight: int = 8
    fma: Callable[[Expr, Expr, Expr], Expr] = lambda sums, x, weights: sums + x * weights


@dataclass(frozen=True, kw_only=True)
class _Panels:
    """Some `columns` of the weights, as panels of `width` that start a `step` apart."""

    buffer: Buffer
    columns: range
    width: int
    step: int
    row_step: int


@dataclass(frozen=True, kw_only=True)
class _Units:
    """`count` neighbouring units of one item, from `first` on, at the step `time`."""

    item: Index
    time: Index
    first: Index
    count: int


@lower_op.register
def recurrence(op: Recurrence, *operands: Tensor) -> Sequence[Tensor]:
    return run_cells(op, dict(zip(op.operands, operands, strict=True)), VectorUnit())


def run_cells(
    op: Recurrence,
    tensors: Mapping[Value, Tensor],
    unit: VectorUnit,
    threads: int = 1,
    weights: Array | None = None,
) -> Sequence[Tensor]:
    """Constant `weights` are packed, and need no tensor."""
    (steps, batch, _), dispatch = op.input.shape, Dispatch(op.mnemonic, threads)
    is_shared = batch != 1 and not op.rounds_state
    work = steps * batch * op.weights.type.size if is_shared else 0
    with dispatch.body(list(tensors.values()), work) as buffers:
        _Cells(op, dispatch, dict(zip(tensors, buffers, strict=True)), unit, weights).emit()
    return dispatch.call()[: len(op.results)]


class _Cells:
    """The states live in the results. `operand` is what a product reads in place of `h`."""

    def __init__(
        self,
        op: Recurrence,
        dispatch: Dispatch,
        buffers: Mapping[Value, Buffer],
        unit: VectorUnit,
        weights: Array | None,
    ) -> None:
        self.op, self.dispatch, self.buffers, self.unit = op, dispatch, buffers, unit
        (self.steps, self.batch, _), self.units = op.input.shape, op.units
        self.columns = op.weights.shape[1]
        self.outputs, *self.states = (dispatch.result(y.shape, FLOAT32) for y in op.results)
        self.products = dispatch.result((self.batch, self.columns), FLOAT32)
        self.resets_first = op.cell == Cell.GRU and not op.reset_bias
        self.operand = self.states[0]
        if self.resets_first or op.rounds_state:
            self.operand = dispatch.result((self.batch, self.units), FLOAT32)
        cut = 2 * self.units if self.resets_first else self.columns
        parts = filter(None, (range(cut), range(cut, self.columns)))
        self.panels = [self._panels(each, weights) for each in parts]
        self.f, self.g, self.k = (
            partial(GATE_FUNCTIONS[x.function], x.alpha, x.beta) for x in op.curves
        )
        self.items = dispatch.share(self.batch)

    def _panels(self, columns: range, weights: Array | None) -> _Panels:
        lanes, count = self.unit.lanes, len(columns)
        panels = ceil_div(count, lanes * self.unit.accumulators_in_flight)
        width = round_up(ceil_div(count, panels), lanes)
        if weights is None:
            buffer = self.buffers[self.op.weights] + columns.start
            return _Panels(
                buffer=buffer, columns=columns, width=width, step=width, row_step=self.columns
            )
        padded = np.pad(weights[:, columns.start : columns.stop], ((0, 0), (0, -count % width)))
        packed, step = padded.reshape(self.units, -1, width).swapaxes(0, 1), self.units * width
        places = np.arange(count) // width * step + np.arange(count) % width
        packing = Packing(rows=places, columns=np.arange(self.units)[None] * width)
        buffer = self.dispatch.constant(packed, packing)
        return _Panels(buffer=buffer, columns=columns, width=width, step=step, row_step=width)

    def emit(self) -> None:
        op, longest = self.op, [as_index(0)]
        with loop(*self.items, carrying=longest) as item:
            longest[0] = longest[0].maximum(as_index(self._length(item)))
            for state, initial in zip(self.states, op.states, strict=True):
                start = item * self.units
                (state + start).copy(self.buffers[initial] + start, self.units)
        with loop(0, longest[0]) as step:
            assert isinstance(step, Expr)
            if op.rounds_state:
                self._round_state(step)
            self._multiply(
                self.operand if op.rounds_state else self.states[0], self.panels[0], step
            )
            if self.resets_first:
                self._each_live(step, self._reset)
                self._multiply(self.operand, self.panels[1], step)
            self._each_live(step, {"rnn": self._rnn, "gru": self._gru, "lstm": self._lstm}[op.cell])
        if op.lengths:
            with loop(*self.items) as item:
                self._clear_the_rest(item)

    def _length(self, item: Index) -> Expr:
        if not self.op.lengths:
            return as_index(self.steps)
        return self.buffers[self.op.lengths][item].maximum(0).to(INDEX).minimum(self.steps)

    def _clear_the_rest(self, item: Index) -> None:
        def clear(row: Buffer) -> None:
            for run in chunks(self.units, self.unit.lanes):
                with run.loop() as first:
                    (row + first).store(constant(0, FLOAT32, run.size))

        length = self._length(item)
        with loop(length, self.steps) as time:
            clear(self.outputs + (time * self.batch + item) * self.units)
        with when(length.equals(0)):
            for state in self.states:
                clear(state + item * self.units)

    def _multiply(self, h: Buffer, panels: _Panels, step: Expr) -> None:
        """Every other step takes the panels in reverse, to start with those still in the cache."""
        (start, stop), (whole, rest) = self.items, divmod(len(panels.columns), panels.width)
        count = stop - start
        is_fixed = isinstance(count, int) and not is_open(count)
        runs = balanced(count, _MR) if is_fixed else chunks(count, _MR)
        if whole:
            with loop(0, whole) as turn:
                panel = where((step & 1).equals(0), as_index(turn), whole - 1 - turn)
                for run in runs:
                    with run.loop() as item:
                        self._tiles(h, panels, start + item, run.size, panel, panels.width)
        for run in runs if rest else ():
            with run.loop() as item:
                self._tiles(h, panels, start + item, run.size, whole, rest)

    def _tiles(
        self, h: Buffer, panels: _Panels, item: Index, mr: int, panel: Index, width: int
    ) -> None:
        lanes = self.unit.lanes
        nr = lanes * max(self.unit.registers // 2 // mr, 1)
        for run in chunks(width, nr):
            with run.loop() as first:
                weights = panels.buffer + panel * panels.step + first
                sizes = {at: min(lanes, run.size - at) for at in range(0, run.size, lanes)}
                places = list(product(range(mr), sizes))
                sums = [constant(0, FLOAT32, lanes)] * len(places)
                with summing(0, self.units, sums) as k:
                    xs = [h[(item + row) * self.units + k].splat(lanes) for row in range(mr)]
                    line = weights + k * panels.row_step
                    ws = {at: (line + at).load(size).padded(lanes) for at, size in sizes.items()}
                    for i, (row, at) in enumerate(places):
                        sums[i] = self.unit.fma(sums[i], xs[row], ws[at])
                corner = self.products + panels.columns.start + panel * panels.width + first
                for total, (row, at) in zip(sums, places, strict=True):
                    (corner + (item + row) * self.columns + at).store(total[: sizes[at]])

    @contextmanager
    def _items_where(self, holds: Callable[[Expr], Expr]) -> Iterator[Index]:
        """Over the items for whose length this `holds`."""
        with (
            loop(*self.items) as item,
            when(holds(self._length(item))) if self.op.lengths else nullcontext(),
        ):
            yield item

    def _each_live(self, step: Expr, body: Callable[[_Units], None]) -> None:
        with self._items_where(lambda length: step < length) as item:
            time = self._length(item) - 1 - step if self.op.backwards else step
            for run in chunks(self.units, self.unit.lanes):
                with run.loop() as first:
                    body(_Units(item=item, time=time, first=first, count=run.size))

    def _round_state(self, step: Expr) -> None:
        """As in ONNX Runtime, an item still counts towards the range in the step after its last."""
        lanes = self.unit.lanes
        ends = [constant(0, FLOAT32, lanes)] * 2
        with loop(*self.items, carrying=ends) as item:
            counts = step <= self._length(item)
            for run in chunks(self.units, lanes):
                with run.loop(ends) as first:
                    h = (self.states[0] + item * self.units + first).load(run.size).padded(lanes)
                    h = where(counts, h, 0)
                    ends[:] = ends[0].minimum(h), ends[1].maximum(h)
        low, high = ends[0].folded(Expr.minimum), ends[1].folded(Expr.maximum)
        scale = where(high > low, (high - low) / 255, 1).padded(lanes)
        zero = functions.round_to_even(-low.padded(lanes) / scale)

        def rounded(at: _Units) -> None:
            code = functions.round_to_even(self._state(self.states[0], at) / scale) + zero
            self._store(self.operand, at, (clamp(code, 0, 255) - zero) * scale)

        self._each_live(step, rounded)

    def _load(self, row: Buffer, at: _Units, gate: int = 0) -> Expr:
        return (row + gate * self.units + at.first).load(at.count).padded(self.unit.lanes)

    def _state(self, state: Buffer, at: _Units) -> Expr:
        return self._load(state + at.item * self.units, at)

    def _store(self, state: Buffer, at: _Units, x: Expr) -> None:
        (state + at.item * self.units + at.first).store(x[: at.count])

    def _input(self, at: _Units, gate: int) -> Expr:
        row = self.buffers[self.op.input] + (at.time * self.batch + at.item) * self.columns
        return self._load(row, at, gate)

    def _product(self, at: _Units, gate: int) -> Expr:
        return self._load(self.products + at.item * self.columns, at, gate)

    def _sum(self, at: _Units, gate: int, *more: Expr) -> Expr:
        return clipped(sum(more, self._input(at, gate) + self._product(at, gate)), self.op.clip)

    def _output(self, at: _Units, h: Expr) -> None:
        self._store(self.states[0], at, h)
        self._store(self.outputs + at.time * self.batch * self.units, at, h)

    def _rnn(self, at: _Units) -> None:
        self._output(at, self.g(self._sum(at, 0)))

    def _reset(self, at: _Units) -> None:
        self._store(self.operand, at, self.f(self._sum(at, 1)) * self._state(self.states[0], at))

    def _gru(self, at: _Units) -> None:
        update, past = self.f(self._sum(at, 0)), self._product(at, 2)
        if bias := self.op.reset_bias:
            past = self.f(self._sum(at, 1)) * (past + self._load(self.buffers[bias], at))
        new = self.g(clipped(self._input(at, 2) + past, self.op.clip))
        self._output(at, (1 - update) * new + update * self._state(self.states[0], at))

    def _lstm(self, at: _Units) -> None:
        def gate(index: int, c: Expr) -> Expr:
            seen = [self._load(self.buffers[op.peepholes], at, index) * c] if op.peepholes else []
            return self.f(self._sum(at, index, *seen))

        op, c = self.op, self._state(self.states[1], at)
        admit = gate(0, c)
        forget = 1 - admit if op.coupled else gate(2, c)
        c = clipped(forget * c + admit * self.g(self._sum(at, 3)), op.cell_clip)
        self._store(self.states[1], at, c)
        self._output(at, gate(1, c) * self.k(c))
