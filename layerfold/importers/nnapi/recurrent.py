"""The LSTMs, RNNs and SVDF. Their state is an ordinary input and output."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from layerfold.dialect import (
    Lstm,
    QLstm,
    QuantizedLstm,
    Svdf,
    UnidirectionalSequenceLstm,
    Value,
    require,
)
from layerfold.dialect.types import FLOAT32
from layerfold.importers.nnapi.node import FUSED_BOUNDS, Node, Results, converts
from layerfold.importers.values import along, cast, reshaped

_ACTIVATIONS = {0: "none", 1: "relu", 3: "relu6", 4: "tanh", 6: "sigmoid"}
_CELL = "T? T3 T? T3 T?3 T? T3 T?2"


def _activation(node: Node, place: int) -> Callable[[Value], Value]:
    code = node.scalar(place, "activation")
    if code in (4, 6):
        return lambda x: x.network.activation(x, _ACTIVATIONS[code])
    require(not code or code in FUSED_BOUNDS, f"there is no activation {code}")
    return lambda x: x.network.activation(x, "clamp", *FUSED_BOUNDS[code]) if code else x


def _gates(node: Node, first: int, count: int, is_coupled: bool) -> list[Value]:
    """With coupled gates, whatever is given for the input gate is unused."""
    return [node.input(i) for i in range(first + is_coupled, first + count) if node.has(i)]


def _cell(node: Node, first: int, norms: int) -> dict[str, Any]:
    """From the 17 operands at `first`, and the four at `norms`."""
    gates = partial(_gates, node, is_coupled=not node.has(first))
    return {
        "input_weights": gates(first, 4),
        "recurrent_weights": gates(first + 4, 4),
        "peephole_weights": gates(first + 8, 3),
        "biases": gates(first + 11, 4),
        "projection_weights": node.optional(first + 15),
        "projection_bias": node.optional(first + 16) if node.has(first + 15) else None,
        "norm_weights": gates(norms, 4),
    }


def _options(node: Node, first: int) -> dict[str, Any]:
    code = node.scalar(first, "activation")
    require(code in _ACTIVATIONS, f"an LSTM has no activation {code}")
    clips = node.scalar(first + 1, "clip"), node.scalar(first + 2, "clip")
    return {"activation": _ACTIVATIONS[code], "cell_clip": clips[0], "projection_clip": clips[1]}


@converts("LSTM", f"T {_CELL} T2 i f2 [T?4 > T4", "F")
def lstm(node: Node) -> Results:
    """Its first output is working memory, which we do not need."""
    fields = _cell(node, 1, 23) | _options(node, 20)
    h, c = node.network.build(Lstm, node.input(0), *node.inputs(18, 20), **fields).results
    scratch = c.shape[0], c.shape[1] * len(fields["biases"])
    return node.network.fill(scratch, dtype=c.type.dtype), h, c, h


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", f"T {_CELL} T2 i f2 b [T?4 > T [T2", "F")
def sequence_lstm(node: Node) -> Results:
    fields = _cell(node, 1, 24) | _options(node, 20) | {"time_major": node.scalar(23, "order")}
    operands = node.input(0), *node.inputs(18, 20)
    h, c, y = node.network.build(UnidirectionalSequenceLstm, *operands, **fields).results
    return y, h, c


def _both_ways(
    node: Node,
    direction: Callable[[int, Value], Sequence[Value]],
    auxiliary: int,
    is_weighted: bool,
    time_major: bool,
    merges: bool,
) -> Results:
    """An auxiliary input joins the first if it has weights, and else is the backward one's own."""
    network, x, other = node.network, node.input(0), node.optional(auxiliary)
    x = network.concat([x, other], -1) if other and is_weighted else x
    back, time = other if other and not is_weighted else x, [int(not time_major)]
    forward, *first = direction(0, x)
    backward, *second = direction(1, network.reverse_v2(back, time))
    outputs = [forward, network.reverse_v2(backward, time)]
    return *([network.concat(outputs, -1)] if merges else outputs), *first, *second


@converts("BIDIRECTIONAL_SEQUENCE_LSTM", f"T {_CELL} {_CELL} T4 T?9 i f2 b2 T?8 > T [T [T3 [T", "F")
def bidirectional_lstm(node: Node) -> Results:
    network, is_weighted = node.network, node.has(39) and node.has(41)
    merges, time_major = (node.scalar(place, "flags") for place in (51, 52))

    def direction(index: int, x: Value) -> Sequence[Value]:
        fields = _cell(node, 1 + 17 * index, 53 + 4 * index) | _options(node, 48)
        if is_weighted:
            own, more = fields["input_weights"], _gates(node, 40 + 4 * index, 4, False)
            require(len(more) >= len(own), "each gate needs auxiliary weights")
            pairs = zip(own, more[-len(own) :], strict=True)
            fields["input_weights"] = [network.concat(pair, 1) for pair in pairs]
        states = node.inputs(35 + 2 * index, 37 + 2 * index)
        op = network.build(UnidirectionalSequenceLstm, x, *states, **fields, time_major=time_major)
        return op.results[2], *op.results[:2]

    return _both_ways(node, direction, 39, is_weighted, time_major, merges)


@converts("QUANTIZED_LSTM", "T C? C3 C? C3 H?3 I? I3 C? I? T H H?4 f6 i f > T H T", "Q")
def integer_lstm(node: Node) -> Results:
    fields = _cell(node, 1, 20)
    cell_clip, projection_clip, *scales, zero_point, scale = (
        node.scalar(place, "parameters") for place in range(24, 32)
    )
    fields |= {"cell_clip": cell_clip, "projection_clip": projection_clip}
    fields |= {"hidden_scale": scale, "hidden_zero_point": zero_point}
    fields["gate_scales"] = scales[4 - len(fields["norm_weights"]) :]
    h, c = node.network.build(QLstm, node.input(0), *node.inputs(18, 20), **fields).results
    return h, c, h


@converts("QUANTIZED_16BIT_LSTM", "T9 I4 H T > H T", "Q")
def quantized_lstm(node: Node) -> Results:
    """Android multiplies `[x | h]` by `[recurrent | input]`, and its vectors hold us to that."""
    x, c, h = node.input(0), *node.inputs(13)
    require(x.rank == 2, f"its input must be a matrix, not {x.type}")
    pairs = zip(node.inputs(5, 9), node.inputs(1, 5), strict=True)
    joined = [node.network.concat(pair, 1) for pair in pairs]
    sides = slice(x.shape[1]), slice(x.shape[1], None)
    weights = [[along(w, 1, range(w.shape[1])[side]) for w in joined] for side in sides]
    return node.network.build(QuantizedLstm, x, h, c, *weights, node.inputs(9, 13)).results[::-1]


def _rnn(
    node: Node, x: Value, operands: Sequence[Value], place: int, time_major: bool
) -> Sequence[Value]:
    """The outputs and the last state. `place` is that of the activation."""
    network, function = node.network, _activation(node, place)
    require(x.rank == 3 and x.type.size, f"its input must be a sequence, not {x.type}")
    weights, recurrent, bias, state = (cast(each, FLOAT32) for each in operands)

    def step(item: Value, h: Value, r: Value) -> list[Value]:
        return [function(item + h.network.fully_connected(h, r))] * 2

    order = (0, 1, 2) if time_major else (1, 0, 2)
    sums = network.fully_connected(network.transpose(cast(x, FLOAT32), order), weights, bias)
    outputs, last = node.evaluator.scan([sums], [state], [recurrent], step, node.name)
    return [cast(y, x.type.dtype) for y in (network.transpose(outputs, order), last)]


@converts("RNN", "T5 i > T2", "F")
def rnn(node: Node) -> Results:
    x = node.input(0)
    return [_rnn(node, reshaped(x, (1, *x.shape)), node.inputs(1, 5), 5, True)[1]] * 2


@converts("UNIDIRECTIONAL_SEQUENCE_RNN", "T5 i2 > T [T", "F")
def sequence_rnn(node: Node) -> Results:
    return _rnn(node, node.input(0), node.inputs(1, 5), 5, node.scalar(6, "order"))


@converts("BIDIRECTIONAL_SEQUENCE_RNN", "T9 T?3 i b2 > T [T [T [T", "F")
def bidirectional_rnn(node: Node) -> Results:
    time_major, merges = (node.scalar(place, "flags") for place in (13, 14))
    is_weighted = node.has(9) and node.has(10)

    def direction(index: int, x: Value) -> Sequence[Value]:
        weights, *rest = node.inputs(1 + 4 * index, 5 + 4 * index)
        if is_weighted:
            weights = node.network.concat([weights, node.input(10 + index)], 1)
        return _rnn(node, x, [weights, *rest], 12, time_major)

    return _both_ways(node, direction, 9, is_weighted, time_major, merges)


@converts("SVDF", "T3 T? T i2 > T2", "F")
def svdf(node: Node) -> Results:
    """NNAPI moves its state on after a step, and the dialect before one."""
    network, state, time = node.network, node.input(4), node.input(2)
    require(state.rank == time.rank == 2, "its state and its time weights must be matrices")

    def moved(x: Value, by: int) -> Value:
        x, size = reshaped(x, (state.shape[0], *time.shape)), time.shape[1]
        kept = along(x, 2, range(max(-by, 0), size - max(by, 0)))
        return reshaped(network.pad(kept, [(0, 0), (0, 0), (max(by, 0), max(-by, 0))]), state.shape)

    operands = node.input(0), moved(state, 1), node.input(1), time, node.optional(3)
    y, following = network.build(Svdf, *operands, node.scalar(5, "rank")).results
    return moved(following, -1), _activation(node, 6)(y)
