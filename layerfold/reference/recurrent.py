from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from layerfold.dialect import (
    LstmCell,
    LstmStep,
    QuantizedLstm,
    Svdf,
    UnidirectionalSequenceLstm,
    Value,
)
from layerfold.dialect.recurrent import NORM_EPSILON
from layerfold.reference.fixed_point import (
    ONE,
    Multiplier,
    high_product,
    inverse_root,
    look_up,
    shifted,
    sigmoid_table,
    tanh_table,
)
from layerfold.reference.interpreter import compute
from layerfold.reference.numerics import centered, saturate, to_real
from layerfold.signature import Array

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def _scale(value: Value) -> np.float32:
    """TFLite combines scales in float32."""
    return np.float32(value.type.scale)


@dataclass(frozen=True)
class IntegerGate:
    """What takes each of a gate's terms to the scale of their sum, and that to 2**-12."""

    input: Multiplier
    recurrent: Multiplier
    peephole: Multiplier
    norm: Multiplier
    least_variance: int

    @classmethod
    def of(cls, op: LstmCell, name: str) -> "IntegerGate":
        gate = op.gate(name)
        scale = np.float32(op.gate_scales[op.gates.index(name)] if gate.norm else 2**-12)
        peephole, norm = (each.type.scale if each else 1 for each in (gate.peephole, gate.norm))
        with np.errstate(over="ignore"):
            return cls(
                Multiplier.of(_scale(gate.input) * _scale(op.input) / scale),
                Multiplier.of(_scale(gate.recurrent) * _scale(op.output_state) / scale),
                Multiplier.of(np.float32(2.0**op.cell_exponent * peephole) / scale),
                Multiplier.of(norm * 2**12),
                int(np.clip(np.float32(norm) * 10000, 1, 2**30)),
            )


@dataclass(frozen=True)
class IntegerCell:
    """The multipliers and the ranges of codes that follow the gates."""

    hidden: Multiplier
    projection: Multiplier
    cell_limits: tuple[int, int]
    output_limits: tuple[int, int]

    @classmethod
    def of(cls, op: LstmCell) -> "IntegerCell":
        def limits(clip: float, state: Value) -> tuple[int, int]:
            most = int(np.minimum(np.float32(clip) / _scale(state), state.type.limits[1]))
            return (-most, most) if most else state.type.limits

        hidden, weights = np.float32(op.hidden.scales[0]), op.projection_weights
        with np.errstate(over="ignore"):
            return cls(
                Multiplier.of(np.float32(2**-30) / hidden),
                Multiplier.of(_scale(weights) * hidden / _scale(op.output_state) if weights else 1),
                limits(op.cell_clip, op.cell_state),
                limits(op.projection_clip if weights else 0, op.output_state),
            )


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


def gate_multiplier(op: QuantizedLstm) -> Multiplier:
    """From a gate's sum to steps of 2**-12."""
    return Multiplier.of(4096 * op.input.type.scale * op.input_weights[0].type.scale)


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


def svdf_multipliers(op: Svdf) -> tuple[Multiplier, Multiplier]:
    """From the features' sums to steps of the state, and from the filters' to the output's."""
    with np.errstate(over="ignore"):
        return (
            Multiplier.of(_scale(op.input) * _scale(op.feature_weights) / _scale(op.state)),
            Multiplier.of(_scale(op.state) * _scale(op.time_weights) / _scale(op.results[0])),
        )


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
    if output.quantization:
        sums = saturate(svdf_multipliers(op)[1](np.clip(sums, -(2**32), 2**32 - 1)), output)
    return sums, state.reshape(op.state.shape)
