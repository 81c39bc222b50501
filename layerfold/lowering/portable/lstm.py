"""An LSTM as one dispatch, whose code does not grow with the sequence.

for each sequence of the batch, and each step of it:
    for each gate:  two products for each unit; then, in vectors, the rest up to its activation
    the new cell state, the output gate and the output, in vectors
    the projection
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache

from layerfold.dialect import LstmCell, UnidirectionalSequenceLstm, Value
from layerfold.dialect.ops.recurrent import NORM_EPSILON
from layerfold.dialect.types import FLOAT32, INT16, INT32, INT64
from layerfold.lowering.emit.dispatch import Buffer, Dispatch
from layerfold.lowering.emit.expressions import Expr, constant, where
from layerfold.lowering.emit.functions import sigmoid
from layerfold.lowering.emit.loops import chunks, loop
from layerfold.lowering.emit.quantization import centered, clamp
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.recurrent import int16
from layerfold.lowering.portable.registry import lower_op
from layerfold.numerics import fixed_point
from layerfold.numerics.fixed_point import ONE, high_product, inverse_root, shifted
from layerfold.numerics.recurrent import IntegerCell, IntegerGate
from layerfold.support.integers import ceil_div
from layerfold.support.signature import DType

# LLVM cuts these vectors into as many as the CPU needs.
_LANES, _ROWS = 8, 4

_ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    "none": lambda x: x,
    "relu": lambda x: clamp(x, 0, float("inf")),
    "relu6": lambda x: clamp(x, 0, 6),
    "tanh": lambda x: x.apply("math.tanh"),
    "sigmoid": sigmoid,
}


@lower_op.register
def lstm(op: LstmCell, *operands: Tensor) -> Sequence[Tensor]:
    tensors, dispatch = dict(zip(op.operands, operands, strict=True)), Dispatch(op.mnemonic)
    with dispatch.body(list(tensors.values())) as buffers:
        kind = _Integers if op.is_integer else _Floats
        kind(op, dispatch, dict(zip(tensors, buffers, strict=True))).emit()
    return dispatch.call()[: len(op.results)]


class _Lstm(ABC):
    """The loops. A subclass has the arithmetic, on vectors of units in its `wide` type."""

    factor: DType
    sum: DType
    wide: DType

    def __init__(self, op: LstmCell, dispatch: Dispatch, buffers: dict[Value, Buffer]) -> None:
        self.op, self.dispatch, self.buffers = op, dispatch, buffers
        self.depth, self.outputs, self.units = (x.shape[-1] for x in op.operands[:3])
        self.results = [dispatch.result(y.shape, y.type.dtype) for y in op.results]
        sizes = [self.units] * (len(op.gates) + 1) + [max(self.units, self.outputs)]
        *gates, self.first, self.second = self._carved(sizes, self.sum)
        self.gates = dict(zip(op.gates, gates, strict=True))
        self.x, self.h, self.hidden = self._carved(
            [self.depth, self.outputs, self.units], self.factor
        )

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
        self.map(self.cell, c, c, *reversed(list(gates)))
        self._gate("output", c)
        self.map(self.output, self.hidden if op.projection_weights else h, self.gates["output"], c)
        if op.projection_weights:
            self._multiply(op.projection_weights, self.hidden, self.second)
            bias = [self.buffers[op.projection_bias]] if op.projection_bias else []
            _map(self.projected, self.outputs, h, self.second, *bias, dtype=self.wide)

    def _gate(self, name: str, c: Buffer) -> None:
        weights, gate = self.op.gate(name), self.gates[name]
        self._multiply(weights.input, self.x, self.first)
        self._multiply(weights.recurrent, self.h, self.second)
        bias = self.buffers[weights.bias]
        peeping = [self.buffers[weights.peephole], c] if weights.peephole else []

        def summed(first: Expr, second: Expr, bias: Expr, *peeped: Expr) -> Expr:
            total = self.summed(name, first, second, None if weights.norm else bias, *peeped)
            return total if weights.norm else self.activated(name, total)

        self.map(summed, gate, self.first, self.second, bias, *peeping)
        if weights.norm:
            normalize = self.normalizer(name, gate)
            norm = self.buffers[weights.norm]
            self.map(lambda *each: self.activated(name, normalize(*each)), gate, gate, norm, bias)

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
                            sums[row] += self.dot(factors, loaded)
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

    @abstractmethod
    def dot(self, x: Expr, weights: Expr) -> Expr:
        """Products, added up into `_LANES` lanes."""

    @abstractmethod
    def summed(
        self, name: str, first: Expr, second: Expr, bias: Expr | None, *peeped: Expr
    ) -> Expr:
        """A gate's sum, from its two products and any peephole weights and cell state."""

    @abstractmethod
    def normalizer(self, name: str, sums: Buffer) -> Callable[[Expr, Expr, Expr], Expr]:
        """The function of a sum, its norm weight and its bias."""

    @abstractmethod
    def activated(self, name: str, total: Expr) -> Expr: ...

    @abstractmethod
    def cell(self, c: Expr, new: Expr, forget: Expr, admit: Expr | None = None) -> Expr: ...

    @abstractmethod
    def output(self, gate: Expr, c: Expr) -> Expr:
        """The output or, before a projection, the factors for that."""

    @abstractmethod
    def projected(self, total: Expr, *bias: Expr) -> Expr: ...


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


def _clipped(x: Expr, limit: float) -> Expr:
    return clamp(x, -limit, limit) if limit else x


class _Floats(_Lstm):
    factor = sum = wide = FLOAT32

    def dot(self, x: Expr, weights: Expr) -> Expr:
        return x * weights

    def summed(
        self, name: str, first: Expr, second: Expr, bias: Expr | None, *peeped: Expr
    ) -> Expr:
        weights = self.op.gate(name)
        total = first * weights.input.type.scale + second * weights.recurrent.type.scale
        if weights.peephole:
            total += peeped[0] * weights.peephole.type.scale * peeped[1]
        return total if bias is None else total + bias

    def normalizer(self, name: str, sums: Buffer) -> Callable[[Expr, Expr, Expr], Expr]:
        mean = self.total(lambda x: x, sums) / self.units

        def offset(x: Expr) -> Expr:
            return x - mean.splat(len(x))

        mean += self.total(offset, sums) / self.units  # Exact, if the sums are all equal.
        variance = self.total(lambda x: offset(x) * offset(x), sums) / self.units
        scale = (variance + NORM_EPSILON).apply("math.rsqrt")
        return lambda x, weight, bias: offset(x) * scale.splat(len(x)) * weight + bias

    def activated(self, name: str, total: Expr) -> Expr:
        return _ACTIVATIONS[self.op.activation if name == "cell" else "sigmoid"](total)

    def cell(self, c: Expr, new: Expr, forget: Expr, admit: Expr | None = None) -> Expr:
        admit = 1 - forget if admit is None else admit
        return _clipped(forget * c + admit * new, self.op.cell_clip)

    def output(self, gate: Expr, c: Expr) -> Expr:
        return gate * self.activated("cell", c)

    def projected(self, total: Expr, *bias: Expr) -> Expr:
        assert self.op.projection_weights
        scale = self.op.projection_weights.type.scale
        return _clipped(sum(bias, total * scale), self.op.projection_clip)


class _Integers(_Lstm):
    factor, sum, wide = INT16, INT32, INT64

    def __init__(self, op: LstmCell, dispatch: Dispatch, buffers: dict[Value, Buffer]) -> None:
        super().__init__(op, dispatch, buffers)
        self.fixed = IntegerCell.of(op)
        self.sigmoid = dispatch.constant(fixed_point.sigmoid_table())
        self.tanh = cache(lambda bits: dispatch.constant(fixed_point.tanh_table(bits)))

    def dot(self, x: Expr, weights: Expr) -> Expr:
        """In this form, LLVM finds x86's instruction that multiplies and adds pairs."""
        products = x.to(INT32) * weights.to(INT32)
        return products[::2] + products[1::2]

    def summed(
        self, name: str, first: Expr, second: Expr, bias: Expr | None, *peeped: Expr
    ) -> Expr:
        fixed = IntegerGate.of(self.op, name)
        total = int16(fixed.input(first if bias is None else first + bias))
        total = int16(total + fixed.recurrent(second))
        return int16(total + fixed.peephole(peeped[0] * peeped[1])) if peeped else total

    def normalizer(self, name: str, sums: Buffer) -> Callable[[Expr, Expr, Expr], Expr]:
        fixed = IntegerGate.of(self.op, name)
        mean = (self.total(lambda x: x, sums) * 1024).quotient(self.units)
        variance = (self.total(lambda x: x * x, sums) * (2**20 // self.units) - mean * mean) >> 20
        statistics = mean, *inverse_root(where(variance > 0, variance, fixed.least_variance))

        def normalize(x: Expr, weight: Expr, bias: Expr) -> Expr:
            mean, factor, right = (each.splat(len(x)) for each in statistics)
            scaled = shifted(high_product(x * 1024 - mean, factor), right)
            return fixed.norm(shifted(scaled * weight + bias, 10))

        return normalize

    def activated(self, name: str, total: Expr) -> Expr:
        return _looked_up(self.tanh(3) if name == "cell" else self.sigmoid, int16(total))

    def cell(self, c: Expr, new: Expr, forget: Expr, admit: Expr | None = None) -> Expr:
        admit = ONE - forget if admit is None else admit
        c = shifted(forget * c, 15) + shifted(admit * new, 30 + self.op.cell_exponent)
        return clamp(c, *self.fixed.cell_limits)

    def output(self, gate: Expr, c: Expr) -> Expr:
        h = self.fixed.hidden(gate * _looked_up(self.tanh(15 + self.op.cell_exponent), c))
        zero = self.op.hidden.zero_points[0]
        if self.op.projection_weights:
            return clamp(h - zero, -128, 127) + zero
        return clamp(h + zero, *self.fixed.output_limits)

    def projected(self, total: Expr, *bias: Expr) -> Expr:
        codes = self.fixed.projection(sum(bias, total)) + self.op.output_state.type.zero_point
        return clamp(codes, *self.fixed.output_limits)


def _looked_up(table: Buffer, x: Expr) -> Expr:
    return (table + (ONE + 1)).gather(x.to(INT32)).to(INT64)
