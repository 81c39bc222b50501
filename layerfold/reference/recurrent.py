from collections.abc import Callable

import numpy as np

from layerfold.dialect import (
    LstmCell,
    LstmStep,
    QuantizedLstm,
    Svdf,
    UnidirectionalSequenceLstm,
    Value,
)
from layerfold.dialect.ops.recurrent import NORM_EPSILON
from layerfold.numerics.fixed_point import (
    ONE,
    high_product,
    inverse_root,
    look_up,
    shifted,
    sigmoid_table,
    tanh_table,
)
from layerfold.numerics.quantization import centered, saturate, to_real
from layerfold.numerics.recurrent import IntegerCell, IntegerGate, gate_multiplier, svdf_multipliers
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def _float_step(
    op: LstmCell, arrays: dict[Value, Array], x: Array, h: Array, c: Array
) -> tuple[Array, Array]:
    def real(value: Value) -> Array:
        return to_real(arrays[value], value.type).astype(np.float64)

    def clipped(x: Array, limit: float) -> Array:
        return np.clip(x, -limit, limit) if limit else x

    def gate(name: str, c: Array) -> Array:
        weights = op.gate(name)
        sums = x @ real(weights.input).T + h @ real(weights.recurrent).T
        if weights.peephole:
            sums += real(weights.peephole) * c
        if weights.norm:
            deviation = np.sqrt(sums.var(1, keepdims=True) + NORM_EPSILON)
            sums = (sums - sums.mean(1, keepdims=True)) / deviation * real(weights.norm)
        return _ACTIVATIONS[op.activation if name == "cell" else "sigmoid"](
            sums + real(weights.bias)
        )

    forget = gate("forget", c)
    admit = gate("input", c) if "input" in op.gates else 1 - forget
    c = clipped(forget * c + admit * gate("cell", c), op.cell_clip)
    h = gate("output", c) * _ACTIVATIONS[op.activation](c)
    if op.projection_weights:
        bias = real(op.projection_bias) if op.projection_bias else 0
        h = clipped(h @ real(op.projection_weights).T + bias, op.projection_clip)
    return h, c


def _integer_step(
    op: LstmCell, arrays: dict[Value, Array], x: Array, h: Array, c: Array
) -> tuple[Array, Array]:
    x, h, c = centered(x, op.input.type), centered(h, op.output_state.type), c.astype(np.int64)
    cell, exponent, zero = IntegerCell.of(op), op.cell_exponent, op.hidden.zero_points[0]

    def gate(name: str, c: Array) -> Array:
        weights, fixed = op.gate(name), IntegerGate.of(op, name)
        bias = arrays[weights.bias]
        sums = _int16(fixed.input(x @ arrays[weights.input].T + (0 if weights.norm else bias)))
        sums = _int16(sums + fixed.recurrent(h @ arrays[weights.recurrent].T))
        if weights.peephole:
            sums = _int16(sums + fixed.peephole(arrays[weights.peephole] * c))
        if weights.norm:
            sums = fixed.norm(shifted(_normalized(sums, fixed) * arrays[weights.norm] + bias, 10))
        return look_up(tanh_table(3) if name == "cell" else sigmoid_table(), sums)

    forget = gate("forget", c)
    admit = gate("input", c) if "input" in op.gates else ONE - forget
    c = shifted(forget * c, 15) + shifted(admit * gate("cell", c), 30 + exponent)
    c = np.clip(c, *cell.cell_limits)
    h = cell.hidden(gate("output", c) * look_up(tanh_table(15 + exponent), c))
    if not op.projection_weights:
        return np.clip(h + zero, *cell.output_limits), c
    # TFLite stores these codes on the other side of their zero point, which moves their range.
    sums = (np.clip(h - zero, -128, 127) + zero) @ arrays[op.projection_weights].T
    h = cell.projection(sums + (arrays[op.projection_bias] if op.projection_bias else 0))
    return np.clip(h + op.output_state.type.zero_point, *cell.output_limits), c


def _int16(x: Array) -> Array:
    return np.clip(x, -ONE - 1, ONE)


def _normalized(x: Array, gate: IntegerGate) -> Array:
    """Each row less its mean, over its deviation, with 10 bits after the point."""
    count, total = x.shape[1], x.sum(1, keepdims=True) * 1024
    mean = np.sign(total) * (np.abs(total) // count)
    variance = ((x * x).sum(1, keepdims=True) * (2**20 // count) - mean * mean) >> 20
    factor, right = inverse_root(np.where(variance < 1, gate.least_variance, variance))
    return np.asarray(shifted(high_product(x * 1024 - mean, factor), right))


@compute.register
def lstm_step(op: LstmStep, *operands: Array) -> tuple[Array, ...]:
    step = _integer_step if op.is_integer else _float_step
    return step(op, dict(zip(op.operands, operands, strict=True)), *operands[:3])


@compute.register
def sequence_lstm(op: UnidirectionalSequenceLstm, *operands: Array) -> tuple[Array, ...]:
    step = _integer_step if op.is_integer else _float_step
    arrays, (sequence, h, c) = dict(zip(op.operands, operands, strict=True)), operands[:3]
    time, outputs = 0 if op.time_major else 1, []
    for x in np.moveaxis(sequence, time, 0):
        h, c = step(op, arrays, x, h, c)
        outputs.append(h)
    return h, c, np.stack(outputs, time)


@compute.register
def quantized_lstm(op: QuantizedLstm, *operands: Array) -> tuple[Array, ...]:
    pairs = zip(op.operands, operands, strict=True)
    steps = {value: centered(array, value.type) for value, array in pairs}

    def gate(name: str) -> Array:
        weights = op.gate(name)
        sums = steps[op.input] @ steps[weights.input].T + steps[weights.bias]
        sums += steps[op.output_state] @ steps[weights.recurrent].T
        return look_up(
            tanh_table(3) if name == "cell" else sigmoid_table(), gate_multiplier(op)(sums)
        )

    admitted = shifted(high_product(gate("input"), gate("cell"), 15), 4)
    c = _int16(admitted + high_product(gate("forget"), steps[op.cell_state], 15))
    h = high_product(gate("output"), look_up(tanh_table(3), c * 2), 15)
    return saturate(shifted(h, 8), op.output_state.type), c


@compute.register
def svdf(op: Svdf, *operands: Array) -> tuple[Array, ...]:
    output = op.results[0].type
    numbers = centered if output.quantization else to_real
    x, state, features, time, *bias = map(numbers, operands, (each.type for each in op.operands))
    newest = x @ features.T
    if output.quantization:
        newest = _int16(svdf_multipliers(op)[0](newest))
    state = np.dstack([state.reshape(len(x), *time.shape)[..., 1:], newest])
    sums = (state * time).reshape(*output.shape, -1).sum(-1) + sum(bias)
    if output.quantization:  # The sum wraps as in TFLite, whose own test models make it do so.
        sums = saturate(svdf_multipliers(op)[1](sums.astype(np.int32).astype(np.int64)), output)
    return sums, state.reshape(op.state.shape)
