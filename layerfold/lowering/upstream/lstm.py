"""An LSTM as a loop over its steps, each of which has a `linalg.matmul` for every product."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from layerfold.dialect import LstmCell, UnidirectionalSequenceLstm, Value, constant_value
from layerfold.dialect.types import INT32
from layerfold.lowering.emit.expressions import Expr, constant
from layerfold.lowering.emit.loops import summing
from layerfold.lowering.emit.quantization import centered
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Loops, element, elementwise, position
from layerfold.lowering.portable.lstm_arithmetic import Function, arithmetic_of
from layerfold.lowering.upstream.registry import lower_upstream
from layerfold.lowering.upstream.structured import named, put, taken, transposed, turns
from layerfold.numerics.fixed_point import ONE
from layerfold.support.signature import Array, DType


@lower_upstream.register
def lstm(op: LstmCell, *operands: Tensor) -> Sequence[Tensor]:
    tensors = dict(zip(op.operands, operands, strict=True))
    cell, x = _Cell(op, tensors), tensors[op.input]
    states = [tensors[op.output_state], tensors[op.cell_state]]
    if not isinstance(op, UnidirectionalSequenceLstm):
        return cell.step(x, *states)
    axis, sequence = int(not op.time_major), op.results[2].type
    carried = [*states, Tensor.empty(sequence.shape, sequence.dtype)]
    with turns(x.shape[axis], carried) as time:
        h, c = cell.step(taken(x, axis, time), *carried[:2])
        carried[:] = h, c, put(carried[2], axis, time, h)
    return carried


def _table(array: Array) -> Function:
    return lambda x: element(Tensor.constant(array), x.to(INT32) + (ONE + 1))


class _Cell:
    def __init__(self, op: LstmCell, tensors: Mapping[Value, Tensor]) -> None:
        self.op, self.tensors, self.math = op, tensors, arithmetic_of(op)(op, _table)
        gates = [op.gate(name) for name in op.gates]
        weights = [*(w for x in gates for w in (x.input, x.recurrent)), op.projection_weights]
        self.matrices = {each: self._matrix(each) for each in weights if each}

    def _matrix(self, weights: Value) -> Tensor:
        known = constant_value(weights)
        x = transposed(self.tensors[weights], (1, 0)) if known is None else Tensor.constant(known.T)
        return self._map(lambda w: w, self.math.factor, x) if x.dtype.kind == "u" else x

    def _map(self, body: Callable[..., Expr], dtype: DType, *tensors: Tensor) -> Tensor:
        def widely(*elements: Expr) -> Expr:
            return body(*(each.to(self.math.wide) for each in elements)).to(dtype)

        return elementwise(widely, *tensors, dtype=dtype)

    def _factors(self, x: Tensor, value: Value) -> Tensor:
        dtype = self.math.factor
        return elementwise(lambda code: centered(code, value.type).to(dtype), x, dtype=dtype)

    def _product(self, x: Tensor, weights: Value) -> Tensor:
        zeros = Tensor.full((x.shape[0], weights.shape[0]), self.math.sum, 0)
        return named("matmul", [x, self.matrices[weights]], zeros)

    def step(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        op, math = self.op, self.math
        gate = partial(self._gate, self._factors(x, op.input), self._factors(h, op.output_state))
        c = self._map(math.cell, c.dtype, c, *(gate(name, c) for name in op.gates[-2::-1]))
        if not op.projection_weights:
            return self._map(math.output, h.dtype, gate("output", c), c), c
        hidden = self._map(math.output, math.factor, gate("output", c), c)
        bias = [self.tensors[op.projection_bias]] if op.projection_bias else []
        sums = self._product(hidden, op.projection_weights)
        return self._map(math.projected, h.dtype, sums, *bias), c

    def _gate(self, x: Tensor, h: Tensor, name: str, c: Tensor) -> Tensor:
        weights, math = self.op.gate(name), self.math
        bias, activated = self.tensors[weights.bias], partial(math.activated, name)
        products = self._product(x, weights.input), self._product(h, weights.recurrent)
        peeping = [self.tensors[weights.peephole], c] if weights.peephole else []

        def summed(first: Expr, second: Expr, bias: Expr, *peeped: Expr) -> Expr:
            total = math.summed(name, first, second, None if weights.norm else bias, *peeped)
            return total if weights.norm else activated(total)

        sums = self._map(summed, math.sum, *products, bias, *peeping)
        if not weights.norm:
            return sums
        operands = sums, self.tensors[weights.norm], bias, *self._statistics(name, sums)
        return self._map(lambda *x: activated(math.normalized(name, *x)), math.sum, *operands)

    def _statistics(self, name: str, sums: Tensor) -> list[Tensor]:
        """A column for each."""
        (batch, units), math = sums.shape, self.math

        def total(body: Function) -> Expr:
            item, found = position(0), [constant(0, math.wide)]
            with summing(0, units, found) as unit:
                found[0] += body(element(sums, item, unit).to(math.wide))
            return found[0]

        def statistic(index: int) -> Expr:
            return math.statistics(name, total)[index]

        places = range(math.statistic_count)
        return [Loops((batch, 1)).map(partial(statistic, i), dtype=math.wide) for i in places]
