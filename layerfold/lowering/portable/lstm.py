"""An LSTM as one dispatch, whose code does not grow with the sequence.

for each sequence of the batch, and each step of it:
    for each gate:  two products for each unit; then, in vectors, the rest up to its activation
    the new cell state, the output gate and the output, in vectors
    the projection
"""

from collections.abc import Callable, Sequence

from layerfold.dialect import LstmCell, UnidirectionalSequenceLstm, Value
from layerfold.dialect.types import INT32
from layerfold.lowering.emit.dispatch import Buffer, Dispatch
from layerfold.lowering.emit.expressions import Expr, constant
from layerfold.lowering.emit.loops import chunks, loop
from layerfold.lowering.emit.quantization import centered
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.lstm_arithmetic import arithmetic_of
from layerfold.lowering.portable.registry import lower_op
from layerfold.numerics.fixed_point import ONE
from layerfold.support.integers import ceil_div
from layerfold.support.signature import Array, DType

# LLVM cuts these vectors into as many as the CPU needs.
_LANES, _ROWS = 8, 4


@lower_op.register
def lstm(op: LstmCell, *operands: Tensor) -> Sequence[Tensor]:
    tensors, dispatch = dict(zip(op.operands, operands, strict=True)), Dispatch(op.mnemonic)
    with dispatch.body(list(tensors.values())) as buffers:
        _Lstm(op, dispatch, dict(zip(tensors, buffers, strict=True))).emit()
    return dispatch.call()[: len(op.results)]


class _Lstm:
    """The loops, over vectors of units."""

    def __init__(self, op: LstmCell, dispatch: Dispatch, buffers: dict[Value, Buffer]) -> None:
        self.op, self.dispatch, self.buffers = op, dispatch, buffers
        kind = arithmetic_of(op)
        self.factor, self.sum, self.wide = kind.factor, kind.sum, kind.wide
        self.depth, self.outputs, self.units = (x.shape[-1] for x in op.operands[:3])
        self.results = [dispatch.result(y.shape, y.type.dtype) for y in op.results]
        sizes = [self.units] * (len(op.gates) + 1) + [max(self.units, self.outputs)]
        *gates, self.first, self.second = self._carved(sizes, self.sum)
        self.gates = dict(zip(op.gates, gates, strict=True))
        self.x, self.h, self.hidden = self._carved(
            [self.depth, self.outputs, self.units], self.factor
        )
        self.math = kind(op, self._table)

    def _carved(self, sizes: list[int], dtype: DType) -> list[Buffer]:
        """Pieces of one buffer, since a dispatch can have only so many."""
        scratch = self.dispatch.scratch(sum(sizes), dtype)
        return [scratch + sum(sizes[:index]) for index in range(len(sizes))]

    def emit(self) -> None:
        op, (h, c, *sequence) = self.op, self.results
        batch = op.cell_state.shape[0]
        steps = op.input.type.size // (batch * self.depth)
        time_major = isinstance(op, UnidirectionalSequenceLstm) and op.time_major
        h.copy(self.buffers[op.output_state], batch * self.outputs)
        c.copy(self.buffers[op.cell_state], batch * self.units)
        with loop(0, batch) as row, loop(0, steps) as time:
            place, output = (
                time * batch + row if time_major else row * steps + time,
                h + row * self.outputs,
            )
            self._step(self.buffers[op.input] + place * self.depth, output, c + row * self.units)
            for each in sequence:
                (each + place * self.outputs).copy(output, self.outputs)

    def _step(self, x: Buffer, h: Buffer, c: Buffer) -> None:
        op = self.op
        _map(lambda q: centered(q, op.input.type), self.depth, self.x, x)
        _map(lambda q: centered(q, op.output_state.type), self.outputs, self.h, h)
        for name in op.gates[:-1]:
            self._gate(name, c)
        gates = (self.gates[name] for name in op.gates[:-1])
        self.map(self.math.cell, c, c, *reversed(list(gates)))
        self._gate("output", c)
        self.map(
            self.math.output, self.hidden if op.projection_weights else h, self.gates["output"], c
        )
        if op.projection_weights:
            self._multiply(op.projection_weights, self.hidden, self.second)
            bias = [self.buffers[op.projection_bias]] if op.projection_bias else []
            _map(self.math.projected, self.outputs, h, self.second, *bias, dtype=self.wide)

    def _gate(self, name: str, c: Buffer) -> None:
        weights, gate = self.op.gate(name), self.gates[name]
        self._multiply(weights.input, self.x, self.first)
        self._multiply(weights.recurrent, self.h, self.second)
        bias = self.buffers[weights.bias]
        peeping = [self.buffers[weights.peephole], c] if weights.peephole else []

        def summed(first: Expr, second: Expr, bias: Expr, *peeped: Expr) -> Expr:
            total = self.math.summed(name, first, second, None if weights.norm else bias, *peeped)
            return total if weights.norm else self.math.activated(name, total)

        self.map(summed, gate, self.first, self.second, bias, *peeping)
        if weights.norm:
            statistics = self.math.statistics(name, lambda body: self.total(body, gate))

            def normalized(x: Expr, weight: Expr, bias: Expr) -> Expr:
                return self.math.activated(
                    name, self.math.normalized(name, x, weight, bias, *statistics)
                )

            self.map(normalized, gate, gate, self.buffers[weights.norm], bias)

    def _multiply(self, weights: Value, x: Buffer, result: Buffer) -> None:
        """A few rows at a time, which share the loads of `x`."""
        (count, depth), lanes = weights.shape, _LANES * 4 // self.factor.itemsize
        for rows in chunks(count, _ROWS):
            with rows.loop() as top:
                sums = [constant(0, self.sum, _LANES)] * rows.size
                for run in chunks(depth, lanes):
                    with run.summing(sums, ceil_div(depth, lanes)) as k:
                        factors = (x + k).load(run.size).padded(lanes, 0)
                        for row in range(rows.size):
                            row_start = self.buffers[weights] + (top + row) * depth
                            loaded = (row_start + k).load(run.size).to(self.factor).padded(lanes, 0)
                            sums[row] += self._dot(factors, loaded)
                for row, each in enumerate(sums):
                    result[top + row] = each.sum()

    def map(self, body: Callable[..., Expr], result: Buffer, *sources: Buffer) -> None:
        _map(body, self.units, result, *sources, dtype=self.wide)

    def total(self, body: Callable[[Expr], Expr], source: Buffer) -> Expr:
        """The sum of `body` over the units."""
        sums = [constant(0, self.wide)]
        for run in chunks(self.units, _LANES):
            with run.summing(sums, ceil_div(self.units, _LANES)) as first:
                sums[0] += body((source + first).load(run.size).to(self.wide)).sum()
        return sums[0]

    def _dot(self, x: Expr, weights: Expr) -> Expr:
        """In `_LANES` lanes. In this form, LLVM finds x86's multiply and add of pairs."""
        if not self.op.is_integer:
            return x * weights
        products = x.to(INT32) * weights.to(INT32)
        return products[::2] + products[1::2]

    def _table(self, array: Array) -> Callable[[Expr], Expr]:
        table = self.dispatch.constant(array)
        return lambda x: (table + (ONE + 1)).gather(x.to(INT32))


def _map(
    body: Callable[..., Expr],
    count: int,
    result: Buffer,
    *sources: Buffer,
    dtype: DType | None = None,
) -> None:
    for run in chunks(count, _LANES):
        with run.loop() as first:
            loaded = ((each + first).load(run.size).to(dtype or each.dtype) for each in sources)
            (result + first).store(body(*loaded).to(result.dtype))
