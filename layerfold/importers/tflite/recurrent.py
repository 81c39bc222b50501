from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from layerfold.dialect import (
    Concat,
    Dequantize,
    FullyConnected,
    Lstm,
    QLstm,
    QuantizedLstm,
    Recurrence,
    Reshape,
    ReverseV2,
    Slice,
    Svdf,
    Transpose,
    UnidirectionalSequenceLstm,
    Value,
    require,
)
from layerfold.importers.refusals import supports
from layerfold.importers.tflite.elementwise import with_fused_activation
from layerfold.importers.tflite.flatbuffer import Tensor
from layerfold.importers.tflite.node import Node, converts, tensor_type

_RNN_FUNCTIONS: dict[str, dict[str, Any]] = {
    "NONE": {"cell_function": "affine", "alphas": (0, 1, 0)},
    "RELU": {"cell_function": "relu"},
    "RELU6": {"cell_function": "relu", "clip": 6},
    "RELU_N1_TO_1": {"cell_function": "affine", "alphas": (0, 1, 0), "clip": 1},
    "TANH": {"cell_function": "tanh"},
}


def _keep(node: Node, index: int, value: Value) -> None:
    """An operator updates its state in place, unless that is an ordinary input."""
    if node.tensor(index).is_variable:
        node.graph.assign(node.tensor(index), value)


def _state(node: Node, index: int, batch: int) -> Value:
    """LiteRT minds only its size."""
    state = node.input(index)
    shape = batch, state.type.size // max(batch, 1)
    return state if state.shape == shape else node.move(Reshape, state, shape)


@converts("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(node: Node) -> Value | Sequence[Value]:
    if node.member("KernelType", "LSTMKernelType") == "BASIC":
        return _basic_lstm(node)
    return _full_lstm(node, node.number(0))


def _full_lstm(node: Node, x: Value) -> Value:
    supports(not node.option("DiagonalRecurrentTensors"), "with diagonal recurrent weights")
    activation = node.member("FusedActivationFunction", "ActivationFunctionType")
    supports(activation in ("NONE", "RELU", "RELU6", "TANH"), f"with the activation {activation}")
    supports(x.type.is_float or x.type.dtype == "int8", f"with {x.type.dtype} inputs")
    require(x.rank in (2, 3), f"its input must be a step or a sequence, not {x.type}")
    time_major = x.rank == 3 and (node.operator.name == "LSTM" or bool(node.option("TimeMajor")))

    def listed(first: int, last: int) -> list[Value]:
        # Without the input gate's weights, whatever else the file has for that gate is unused.
        return [
            node.weights(i, x) for i in range(first + (not node.has(1)), last + 1) if node.has(i)
        ]

    fields: dict[str, Any] = {
        "input_weights": listed(1, 4),
        "recurrent_weights": listed(5, 8),
        "peephole_weights": listed(9, 11),
        "biases": [node.input(index) for index in range(12 + (not node.has(1)), 16)],
        "projection_weights": node.weights(16, x) if node.has(16) else None,
        "projection_bias": node.optional(17),
        "norm_weights": listed(20, 23),
        "cell_clip": node.option("CellClip"),
        "projection_clip": node.option("ProjClip"),
    }
    fields |= {"activation": activation.lower()} if x.type.is_float else _inner_scales(node, fields)
    operands = x, *(_state(node, index, x.shape[time_major]) for index in (18, 19))
    if x.rank == 3:
        results = node.build(UnidirectionalSequenceLstm, *operands, time_major=time_major, **fields)
    else:
        results = node.build(Lstm if x.type.is_float else QLstm, *operands, **fields)
    for index, state in zip((18, 19), results, strict=False):
        shape = node.input(index).shape
        _keep(node, index, state if state.shape == shape else node.move(Reshape, state, shape))
    return results[2 if x.rank == 3 else 0]


@converts("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(node: Node) -> Sequence[Value]:
    """After the input come 17 weights for each direction, and then 2 states for each."""
    x, given, time = node.number(0), node.operator.inputs, int(not node.option("TimeMajor"))
    supports(x.type.is_float, f"with {x.type.dtype} inputs")
    _refuse_auxiliary_input(node, 39)
    require(x.rank == 3, f"its input must be a sequence, not {x.type}")
    forwards, backwards = (
        _with_inputs(node, [*given[1 + 17 * side :][:17], *given[35 + 2 * side :][:2]])
        for side in (0, 1)
    )
    first = _full_lstm(forwards, x)
    second = _full_lstm(backwards, node.move(ReverseV2, x, [time]))
    return _merged(node, [first, node.move(ReverseV2, second, [time])])


def _with_inputs(node: Node, others: Sequence[Tensor | None]) -> Node:
    """The operator with `others` after its first input."""
    return replace(node, operator=replace(node.operator, inputs=[node.tensor(0), *others]))


def _refuse_auxiliary_input(node: Node, index: int) -> None:
    supports(not node.has(index) or 0 in node.tensor(index).shape, "with an auxiliary input")


def _merged(node: Node, outputs: list[Value]) -> Sequence[Value]:
    return [node.move(Concat, outputs, 2)] if node.option("MergeOutputs") else outputs


def _inner_scales(node: Node, fields: dict[str, Any]) -> dict[str, Any]:
    """An integer LSTM has a tensor for each gate and one for the hidden state, just for these."""
    supports(len(node.operator.intermediates) == 5, "with 8-bit gates")
    *gates, hidden = node.operator.intermediates
    scales = [tensor_type(gate).scale for gate in gates[4 - len(fields["norm_weights"]) :]]
    type = tensor_type(hidden)
    return {"gate_scales": scales, "hidden_scale": type.scale, "hidden_zero_point": type.zero_point}


def _basic_lstm(node: Node) -> Sequence[Value]:
    """One matrix holds all the weights, for the gates input, cell, forget and output."""
    x, h, weights, bias, c = map(node.input, range(5))
    require(x.rank == h.rank == weights.rank == 2 and bias.rank == 1, "it needs matrices")
    depth, units = x.shape[1], h.shape[1]
    tops = [gate * units for gate in (0, 2, 1, 3)]
    fields = [
        [node.move(Slice, weights, (top, 0), (units, depth)) for top in tops],
        [node.move(Slice, weights, (top, depth), (units, units)) for top in tops],
        [node.move(Slice, bias, [top], [units]) for top in tops],
    ]
    results = node.build(Lstm if x.type.is_float else QuantizedLstm, x, h, c, *fields)
    _keep(node, 1, results[0])
    _keep(node, 4, results[1])
    return results


@converts("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(node: Node) -> Value:
    x = node.number(0)
    if node.operator.name != "RNN":
        return _rnn_sequence(node, x, first=1, time_major=node.option("TimeMajor"))
    y = _rnn_sequence(node, node.move(Reshape, x, (1, *x.shape)), first=1, time_major=True)
    return node.move(Reshape, y, y.shape[1:])


@converts("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(node: Node) -> Sequence[Value]:
    _refuse_auxiliary_input(node, 9)
    x, time_major = node.number(0), node.option("TimeMajor")
    forwards = _rnn_sequence(node, x, first=1, time_major=time_major)
    backwards = _rnn_sequence(node, x, first=5, time_major=time_major, backwards=True)
    return _merged(node, [forwards, backwards])


def _rnn_sequence(
    node: Node, x: Value, first: int, time_major: bool, backwards: bool = False
) -> Value:
    """From input `first` on come the weights, the recurrent weights, the bias and the state."""
    activation = node.member("FusedActivationFunction", "ActivationFunctionType")
    supports(activation in _RNN_FUNCTIONS, f"with the activation {activation}")
    supports(x.type.is_float, f"with {x.type.dtype} inputs")
    x = x if time_major else node.move(Transpose, x, (1, 0, 2))
    sums = node.move(FullyConnected, x, node.weights(first, x), node.input(first + 2))
    recurrent = node.weights(first + 1, x)
    recurrent = node.move(Dequantize, recurrent) if recurrent.type.quantization else recurrent
    operands = sums, node.move(Transpose, recurrent, (1, 0)), [node.input(first + 3)]
    fields = _RNN_FUNCTIONS[activation]
    y, state = node.build(Recurrence, *operands, cell="rnn", backwards=backwards, **fields)
    _keep(node, first + 3, state)
    return y if time_major else node.move(Transpose, y, (1, 0, 2))


@converts("SVDF")
def svdf(node: Node) -> Value:
    x, type = node.number(0), node.result_type
    weights = node.weights(1, x), node.weights(2, x)
    supports(x.type.is_float or node.input(4).type.dtype == "int16", "with an 8-bit state")
    declared = {"dtype": type.dtype, "quantization": type.quantization}
    y, state = node.build(
        Svdf, x, node.input(4), *weights, node.optional(3), node.option("Rank"), **declared
    )
    _keep(node, 4, state)
    # LiteRT's integer kernel demands a ReLU, and then does not apply it.
    return y if type.quantization else with_fused_activation(node, y)
