"""The recurrent layers that take one step and have no options. For the other LSTMs, see `lstm`."""

from collections.abc import Sequence
from functools import partial

from layerfold.dialect import QuantizedLstm, Svdf
from layerfold.dialect.types import FLOAT32, INT16, INT32, INT64
from layerfold.lowering.emit.expressions import Expr
from layerfold.lowering.emit.quantization import clamp, saturate
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Access, Loops, element, elementwise
from layerfold.lowering.portable.matrix import by_weights, center, products
from layerfold.lowering.portable.registry import lower_op
from layerfold.numerics.fixed_point import ONE, high_product, shifted, sigmoid_table, tanh_table
from layerfold.numerics.recurrent import gate_multiplier, svdf_multipliers


def int16(x: Expr) -> Expr:
    return clamp(x, -ONE - 1, ONE)


def _looked_up(table: Tensor, x: Expr) -> Expr:
    return element(table, (int16(x) + (ONE + 1)).to(INT32)).to(INT64)


@lower_op.register
def quantized_lstm(op: QuantizedLstm, *operands: Tensor) -> Sequence[Tensor]:
    steps = {value: center(x, value.type) for value, x in zip(op.operands, operands, strict=True)}
    sigmoid, tanh = Tensor.constant(sigmoid_table()), Tensor.constant(tanh_table(3))

    def gate(name: str) -> Tensor:
        def activated(first: Expr, second: Expr, bias: Expr) -> Expr:
            sums = gate_multiplier(op)(first.to(INT64) + second.to(INT64) + bias.to(INT64))
            return _looked_up(tanh if name == "cell" else sigmoid, sums)

        weights = op.gate(name)
        pairs = (op.input, weights.input), (op.output_state, weights.recurrent)
        terms = [products(*by_weights(steps[x], steps[w]), INT32) for x, w in pairs]
        return elementwise(activated, *terms, steps[weights.bias], dtype=INT64)

    def cell(admit: Expr, forget: Expr, new: Expr, old: Expr) -> Expr:
        admitted = shifted(high_product(admit, new, 15), 4)
        return int16(admitted + high_product(forget, old.to(INT64), 15)).to(INT16)

    def output(emit: Expr, c: Expr) -> Expr:
        h = high_product(emit, _looked_up(tanh, c.to(INT64) * 2), 15)
        return saturate(shifted(h, 8), op.output_state.type)

    c = elementwise(cell, *map(gate, op.gates[:3]), steps[op.cell_state], dtype=INT16)
    return elementwise(output, gate("output"), c, dtype=op.output_state.type.dtype), c


def svdf_feature(op: Svdf, total: Expr) -> Expr:
    """What the state keeps of a sum of the input's products."""
    if not op.results[0].type.quantization:
        return total * op.feature_weights.type.scale
    return int16(svdf_multipliers(op)[0](total.to(INT64))).to(INT16)


def svdf_output(op: Svdf, total: Expr, *bias: Expr) -> Expr:
    if not (result := op.results[0].type).quantization:
        return sum(bias, total * op.time_weights.type.scale)
    return saturate(svdf_multipliers(op)[1](sum(bias, total).to(INT64)), result)


@lower_op.register
def svdf(
    op: Svdf, x: Tensor, state: Tensor, features: Tensor, time: Tensor, *bias: Tensor
) -> Sequence[Tensor]:
    result, batch, (filters, memory) = op.results[0].type, x.shape[0], time.shape
    dtype = INT32 if result.quantization else FLOAT32

    sums = products(*by_weights(center(x, op.input.type), features), dtype)
    newest = elementwise(partial(svdf_feature, op), sums, dtype=state.dtype).reshape(
        (batch, filters, 1)
    )
    older = state.reshape((batch, filters, memory))
    history = Tensor.empty(older.shape, state.dtype).with_part((0, 0, memory - 1), newest)
    if memory > 1:
        history = history.with_part(
            (0, 0, 0), older.slice((0, 0, 1), (batch, filters, memory - 1), (1, 1, 1))
        )
    units, depth = result.shape[1], op.rank * memory
    loops = Loops(result.shape, (depth,))
    subscripts = (*loops.outer, *loops.inner)
    seen = Access(history.reshape((batch, units, depth)), subscripts)
    sums = products(loops, seen, Access(time.reshape((units, depth)), subscripts[1:]), dtype)
    return elementwise(partial(svdf_output, op), sums, *bias, dtype=result.dtype), history.reshape(
        state.shape
    )
