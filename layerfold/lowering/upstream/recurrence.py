"""A `recurrence` as a loop over its steps."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from layerfold.dialect import Cell, Recurrence, Value
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.emit.expressions import INDEX, Expr, as_index, where
from layerfold.lowering.emit.functions import round_to_even
from layerfold.lowering.emit.quantization import clamp
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Loops, element, elementwise, fold_axes, position
from layerfold.lowering.portable.lstm_arithmetic import clipped
from layerfold.lowering.portable.recurrence import GATE_FUNCTIONS
from layerfold.lowering.upstream.registry import lower_upstream
from layerfold.lowering.upstream.structured import named, put, taken, turns


@lower_upstream.register
def recurrence(op: Recurrence, *operands: Tensor) -> Sequence[Tensor]:
    return _Cells(op, dict(zip(op.operands, operands, strict=True))).run()


def _map(body: Callable[..., Expr], *tensors: Tensor) -> Tensor:
    return elementwise(body, *tensors, dtype=FLOAT32)


class _Cells:
    def __init__(self, op: Recurrence, tensors: Mapping[Value, Tensor]) -> None:
        self.op, self.tensors, self.steps = op, tensors, op.input.shape[0]
        self.f, self.g, self.k = (
            partial(GATE_FUNCTIONS[x.function], x.alpha, x.beta) for x in op.curves
        )

    def run(self) -> list[Tensor]:
        op = self.op
        inputs, weights = self._in_order(self.tensors[op.input]), self.tensors[op.weights]
        carried = [
            Tensor.empty(op.results[0].shape, FLOAT32),
            *(self.tensors[x] for x in op.states),
        ]
        cells: dict[Cell, Callable[..., list[Tensor]]] = {
            Cell.RNN: self._rnn,
            Cell.GRU: self._gru,
            Cell.LSTM: self._lstm,
        }
        with turns(self.steps, carried) as step:
            outputs, h, *c = carried
            read = self._rounded(h, step) if op.rounds_state else h
            states = cells[op.cell](taken(inputs, 0, step), weights, read, *c)
            if op.lengths:
                pairs = zip(states, (h, *c), strict=True)
                states = [_map(lambda a, b: where(step < self._length(0), a, b), *x) for x in pairs]
            carried[:] = put(outputs, 0, step, states[0]), *states
        outputs, *states = carried
        if op.lengths:
            states = [_map(lambda x: where(self._length(0) > 0, x, 0), each) for each in states]
        return [self._in_order(outputs), *states]

    def _length(self, axis: int) -> Expr:
        """In a body, of the item along that axis."""
        if not self.op.lengths:
            return as_index(self.steps)
        length = element(self.tensors[self.op.lengths], position(axis))
        return length.maximum(0).to(INDEX).minimum(self.steps)

    def _in_order(self, x: Tensor) -> Tensor:
        """From the order of time to that of the steps, or back. Past an item's end it is zero."""
        if not self.op.backwards and not self.op.lengths:
            return x

        def moved() -> Expr:
            time, length = position(0), self._length(1)
            source = (length - 1 - time).maximum(0) if self.op.backwards else time
            return where(time < length, element(x, source, position(1), position(2)), 0)

        return Loops(x.shape).map(moved, dtype=FLOAT32)

    def _rounded(self, h: Tensor, step: Expr) -> Tensor:
        spanned = _map(lambda x: where(step <= self._length(0), x, 0), h)
        ends = (fold_axes(x, spanned, [0, 1], FLOAT32, 0) for x in (Expr.minimum, Expr.maximum))

        def rounded(x: Expr, low: Expr, high: Expr) -> Expr:
            scale = where(high > low, (high - low) / 255, 1)
            zero = round_to_even(-low / scale)
            return (clamp(round_to_even(x / scale) + zero, 0, 255) - zero) * scale

        return _map(rounded, h, *ends)

    def _gates(self, x: Tensor, first: int, count: int = 1) -> Tensor:
        """The columns of those gates."""
        starts, shape = [0] * (len(x.shape) - 1), (*x.shape[:-1], count * self.op.units)
        return x.slice([*starts, first * self.op.units], shape, (1,) * len(shape))

    def _limited(self, x: Expr) -> Expr:
        return clipped(x, self.op.clip)

    def _rnn(self, x: Tensor, weights: Tensor, h: Tensor) -> list[Tensor]:
        return [_map(lambda total: self.g(self._limited(total)), _plus_product(x, h, weights))]

    def _gru(self, x: Tensor, weights: Tensor, h: Tensor) -> list[Tensor]:
        sums = _plus_product(self._gates(x, 0, 2), h, self._gates(weights, 0, 2))
        gates = _map(lambda total: self.f(self._limited(total)), sums)
        update, reset = self._gates(gates, 0), self._gates(gates, 1)
        x, weights = self._gates(x, 2), self._gates(weights, 2)
        if self.op.reset_bias:
            past = named("matmul", [h, weights], Tensor.full(h.shape, FLOAT32, 0))
            bias = self.tensors[self.op.reset_bias]
            new = _map(lambda x, r, past, b: x + r * (past + b), x, reset, past, bias)
        else:
            new = _plus_product(x, _map(Expr.__mul__, reset, h), weights)
        return [_map(lambda z, n, h: (1 - z) * self.g(self._limited(n)) + z * h, update, new, h)]

    def _lstm(self, x: Tensor, weights: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        op, sums = self.op, _plus_product(x, h, weights)

        def gate(index: int, c: Tensor) -> Tensor:
            total = self._gates(sums, index)
            if op.peepholes:
                peepholes = self._gates(self.tensors[op.peepholes], index)
                total = _map(lambda total, p, c: total + p * c, total, peepholes, c)
            return _map(lambda total: self.f(self._limited(total)), total)

        def cell(c: Expr, new: Expr, admit: Expr, forget: Expr | None = None) -> Expr:
            forget = 1 - admit if forget is None else forget
            return clipped(forget * c + admit * self.g(self._limited(new)), op.cell_clip)

        c = _map(cell, c, self._gates(sums, 3), *(gate(i, c) for i in (0, 2)[: 2 - op.coupled]))
        return [_map(lambda emit, c: emit * self.k(c), gate(1, c), c), c]


def _plus_product(x: Tensor, h: Tensor, weights: Tensor) -> Tensor:
    return _map(Expr.__add__, x, named("matmul", [h, weights], Tensor.full(x.shape, FLOAT32, 0)))
