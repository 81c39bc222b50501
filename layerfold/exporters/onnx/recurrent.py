"""TFLite's LSTMs and SVDF. Those on codes keep their fixed-point arithmetic, in int64."""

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
from layerfold.dialect.types import INT16, INT32, INT64
from layerfold.exporters.onnx.control import scanned
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write
from layerfold.exporters.onnx.quantization import centered, saturated
from layerfold.exporters.onnx.recurrence import clipped
from layerfold.exporters.onnx.weights import permuted
from layerfold.numerics.fixed_point import (
    ONE,
    high_product,
    inverse_root,
    shifted,
    sigmoid_table,
    tanh_table,
)
from layerfold.numerics.recurrent import IntegerCell, IntegerGate, gate_multiplier, svdf_multipliers

Step = Callable[[Edge, Edge, Edge], list[Edge]]
"""From the output state, the cell state and an input to the next states."""

_ACTIVATIONS: dict[str, Callable[[Edge], Edge]] = {
    "none": lambda x: x,
    "relu": lambda x: x.apply("Relu"),
    "relu6": lambda x: x.apply("Clip", 0, 6),
    "tanh": lambda x: x.apply("Tanh"),
    "sigmoid": lambda x: x.apply("Sigmoid"),
}


def _numbers(graph: Graph, x: Value) -> Edge:
    """Floats, or centred codes. A matrix is transposed, so that rows can be multiplied by it."""
    edge = permuted(graph, x, (1, 0)) if x.rank == 2 else graph.edges[x]
    return edge if x.type.is_float else centered(edge, x.type)


def _int16(x: Edge) -> Edge:
    return x.apply("Clip", -ONE - 1, ONE)


def _curve(graph: Graph, integer_bits: int | None) -> Callable[[Edge], Edge]:
    """The tanh of numbers with so many bits before the point, or else the sigmoid."""
    if (key := ("table", integer_bits)) not in graph.body.known:
        data = sigmoid_table() if integer_bits is None else tanh_table(integer_bits)
        graph.body.known[key] = graph.constant(data)
    table = graph.body.known[key]
    return lambda x: table.apply("Gather", _int16(x) + (ONE + 1)).cast(INT64)


def _float_step(op: LstmCell, graph: Graph) -> Step:
    given, activation = (
        {x: _numbers(graph, x) for x in op.operands[3:]},
        _ACTIVATIONS[op.activation],
    )

    def step(h: Edge, c: Edge, x: Edge) -> list[Edge]:
        def gate(name: str, c: Edge) -> Edge:
            own = op.gate(name)
            sums = x.apply("MatMul", given[own.input]) + h.apply("MatMul", given[own.recurrent])
            sums = sums + given[own.peephole] * c if own.peephole else sums
            if own.norm:
                sums = sums.apply("LayerNormalization", given[own.norm], epsilon=NORM_EPSILON)
            return (activation if name == "cell" else _ACTIVATIONS["sigmoid"])(
                sums + given[own.bias]
            )

        forget = gate("forget", c)
        admit = gate("input", c) if "input" in op.gates else 1 - forget
        c = clipped(forget * c + admit * gate("cell", c), op.cell_clip)
        y = gate("output", c) * activation(c)
        if op.projection_weights:
            y = y.apply("MatMul", given[op.projection_weights])
            y = clipped(
                y + given[op.projection_bias] if op.projection_bias else y, op.projection_clip
            )
        return [y, c]

    return step


def _normalized(x: Edge, count: int, gate: IntegerGate) -> Edge:
    mean = x.apply("ReduceSum", [1]) * 1024 / count
    variance = (x * x).apply("ReduceSum", [1]) * (2**20 // count) - mean * mean >> 20
    factor, right = inverse_root((variance < 1).where(gate.least_variance, variance))
    return shifted(high_product(x * 1024 - mean, factor), right)


def _integer_step(op: LstmCell, graph: Graph) -> Step:
    given = {x: _numbers(graph, x) for x in op.operands[3:]}
    cell, exponent, zero = IntegerCell.of(op), op.cell_exponent, op.hidden.zero_points[0]
    sigmoid, tanh, cell_tanh = (_curve(graph, bits) for bits in (None, 3, 15 + exponent))

    def step(h: Edge, c: Edge, x: Edge) -> list[Edge]:
        x, h, c = centered(x, op.input.type), centered(h, op.output_state.type), c.cast(INT64)

        def gate(name: str, c: Edge) -> Edge:
            own, fixed = op.gate(name), IntegerGate.of(op, name)
            sums = x.apply("MatMul", given[own.input])
            sums = _int16(fixed.input(sums if own.norm else sums + given[own.bias]))
            sums = _int16(sums + fixed.recurrent(h.apply("MatMul", given[own.recurrent])))
            if own.peephole:
                sums = _int16(sums + fixed.peephole(given[own.peephole] * c))
            if own.norm:
                sums = _normalized(sums, op.cell_state.shape[1], fixed) * given[own.norm]
                sums = fixed.norm(shifted(sums + given[own.bias], 10))
            return (tanh if name == "cell" else sigmoid)(sums)

        forget = gate("forget", c)
        admit = gate("input", c) if "input" in op.gates else ONE - forget
        c = shifted(forget * c, 15) + shifted(admit * gate("cell", c), 30 + exponent)
        c = c.apply("Clip", *cell.cell_limits)
        y = cell.hidden(gate("output", c) * cell_tanh(c))
        if op.projection_weights:
            y = ((y - zero).apply("Clip", -128, 127) + zero).apply(
                "MatMul", given[op.projection_weights]
            )
            y = cell.projection(y + given[op.projection_bias] if op.projection_bias else y)
        y += op.output_state.type.zero_point if op.projection_weights else zero
        return [
            y.apply("Clip", *cell.output_limits).cast(op.output_state.type.dtype),
            c.cast(INT16),
        ]

    return step


def _step(op: LstmCell, graph: Graph) -> Step:
    return (_integer_step if op.is_integer else _float_step)(op, graph)


@write.register
def lstm_step(op: LstmStep, graph: Graph, x: Edge, h: Edge, c: Edge, *weights: Edge) -> list[Edge]:
    return _step(op, graph)(h, c, x)


@write.register
def sequence_lstm(
    op: UnidirectionalSequenceLstm, graph: Graph, x: Edge, h: Edge, c: Edge, *weights: Edge
) -> list[Edge]:
    order = (0, 1, 2) if op.time_major else (1, 0, 2)
    extras = op.is_integer, op.norm_weights, op.projection_weights, op.cell_clip
    if len(op.gates) == 4 and op.activation == "tanh" and not any(extras):
        h, c, y = _as_lstm(op, graph, x.transposed(order), h, c)
    else:
        step, item = _step(op, graph), op.input.type.permuted(order)
        states = [(h, op.output_state.type), (c, op.cell_state.type)]
        sequences = [(x.transposed(order), item.with_shape(item.shape[1:]))]
        h, c, y = scanned(
            lambda *values: (made := step(*values)) + made[:1],
            states,
            sequences,
            op.output_state.type,
        )
    return [h, c, y.transposed(order)]


def _as_lstm(op: LstmCell, graph: Graph, x: Edge, *states: Edge) -> list[Edge]:
    def stacked(parts: list[Edge]) -> Edge | None:
        return graph.joined(parts, 0).apply("Unsqueeze", [0]) if parts else None

    gates = map(op.gate, ("input", "output", "forget", "cell"))
    w, r, biases, peepholes, _ = (
        [graph.edges[each] for each in kind if each] for kind in zip(*gates, strict=True)
    )
    units = op.cell_state.shape[1]
    biases.append(x.like(np.zeros(4 * units)))
    inputs = map(stacked, (w, r, biases, [], [states[0]], [states[1]], peepholes))
    y, h, c = graph.nodes("LSTM", [x, *inputs], [x.dtype] * 3, hidden_size=units)
    return [h.apply("Squeeze", [0]), c.apply("Squeeze", [0]), y.apply("Squeeze", [1])]


@write.register
def quantized_lstm(op: QuantizedLstm, graph: Graph, *operands: Edge) -> list[Edge]:
    x, h, c = (centered(graph.edges[each], each.type) for each in op.operands[:3])

    def gate(name: str) -> Edge:
        inputs, recurrent, bias = (_numbers(graph, each) for each in op.gate(name) if each)
        sums = x.apply("MatMul", inputs) + h.apply("MatMul", recurrent) + bias
        return _curve(graph, 3 if name == "cell" else None)(gate_multiplier(op)(sums))

    admitted = shifted(high_product(gate("input"), gate("cell"), 15), 4)
    c = _int16(admitted + high_product(gate("forget"), c, 15))
    y = high_product(gate("output"), _curve(graph, 3)(c * 2), 15)
    return [saturated(shifted(y, 8), op.output_state.type), c.cast(INT16)]


@write.register
def svdf(op: Svdf, graph: Graph, x: Edge, state: Edge, *weights: Edge) -> list[Edge]:
    output, (filters, memory), (_, time, *bias) = op.results[0].type, op.time_weights.shape, weights
    if output.quantization:
        x, state, time = centered(x, op.input.type), state.cast(INT64), time.cast(INT64)
    newest = x.apply("MatMul", _numbers(graph, op.feature_weights))
    newest = _int16(svdf_multipliers(op)[0](newest)) if output.quantization else newest
    older = state.reshaped((output.shape[0], filters, memory)).apply("Slice", [1], [memory], [2])
    state = graph.joined([older, newest.apply("Unsqueeze", [2])], 2)
    terms = (state * time).reshaped((*output.shape, op.rank * memory))
    y = terms.apply("ReduceSum", [2], keepdims=0)
    y = y + bias[0].cast(y.dtype) if bias else y
    if output.quantization:
        y = saturated(svdf_multipliers(op)[1](y.cast(INT32).cast(INT64)), output)
    return [y, state.reshaped(op.state.shape).cast(op.state.type.dtype)]
