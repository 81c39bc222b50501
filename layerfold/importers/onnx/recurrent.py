"""LSTM, GRU and RNN. A plain LSTM is the layer; every other form is a loop over its steps."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from layerfold.dialect import UnidirectionalSequenceLstm, Value, require
from layerfold.dialect.types import FLOAT32
from layerfold.importers.onnx.elementwise import hard_sigmoid, softsign, thresholded
from layerfold.importers.onnx.node import Node, Results, converts
from layerfold.importers.values import along, by_channel, parts, reshaped

Function = Callable[[Value], Value]

_DEFAULTS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}
# Each function, and the defaults of its alpha and its beta, if it has them.
_FUNCTIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "affine": (lambda x, a, b: x * a + b, (1, 0)),
    "elu": (lambda x, a: x.network.activation(x, "elu", alpha=a), (1,)),
    "hardsigmoid": (hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (lambda x, a: x.network.activation(x, "leaky_relu", alpha=a), (0.01,)),
    "relu": (lambda x: x.network.activation(x, "relu"), ()),
    "scaledtanh": (lambda x, a, b: x.network.activation(x, "tanh", alpha=a, beta=b), (1, 1)),
    "sigmoid": (lambda x: x.network.activation(x, "sigmoid"), ()),
    "softplus": (lambda x: x.network.activation(x, "soft_relu"), ()),
    "softsign": (softsign, ()),
    "tanh": (lambda x: x.network.activation(x, "tanh"), ()),
    "thresholdedrelu": (thresholded, (1,)),
}


def _dense(x: Value, weights: Value, bias: Value | None = None) -> Value:
    return x.network.fully_connected(x, weights, bias)


@dataclass
class _Direction:
    """`bias` is that of the input's weights, then the recurrent ones'."""

    node: Node
    weights: Value
    recurrent: Value
    bias: Value
    peepholes: Value | None
    functions: list[Function]

    def clipped(self, x: Value) -> Value:
        limit = self.node.attribute("clip")
        return x if limit is None else x.network.activation(x, "clamp", -limit, limit)

    def rnn(self, x: Value, h: Value, r: Value, bias: Value) -> list[Value]:
        return [self.functions[0](self.clipped(x + _dense(h, r, bias)))]

    def gru(self, x: Value, h: Value, r: Value, bias: Value) -> list[Value]:
        (f, g), given, past = self.functions, parts(x, 3, 1), parts(_dense(h, r, bias), 3, 1)
        update, reset = (f(self.clipped(given[i] + past[i])) for i in (0, 1))
        if self.node.attribute("linear_before_reset"):
            kept = reset * past[2]
        else:
            kept = _dense(reset * h, parts(r, 3)[2], parts(bias, 3)[2])
        return [(1 - update) * g(self.clipped(given[2] + kept)) + update * h]

    def lstm(
        self, x: Value, h: Value, c: Value, r: Value, bias: Value, *peep: Value
    ) -> list[Value]:
        (f, g, out), sums = self.functions, parts(x + _dense(h, r, bias), 4, 1)

        def gate(index: int, cell: Value) -> Value:
            return f(self.clipped(sums[index] + peep[index] * cell if peep else sums[index]))

        i = gate(0, c)
        forget = 1 - i if self.node.attribute("input_forget") else gate(2, c)
        c = forget * c + i * g(self.clipped(sums[3]))
        return [gate(1, c) * out(c), c]

    def looped(self, x: Value, states: list[Value], valid: Value | None) -> list[Value]:
        """The outputs and the last states. Where a step is not `valid`, the states stay."""
        first, second = parts(self.bias, 2)
        read = [self.recurrent, second, *(parts(self.peepholes, 3) if self.peepholes else ())]
        cell = getattr(self, self.node.operator.lower())

        def step(*values: Value) -> list[Value]:
            if not valid:
                return [(new := cell(*values))[0], *new]
            live, item, *rest = values
            select, new = item.network.select, cell(item, *rest)
            kept = (select(live, a, b) for a, b in zip(new, rest, strict=False))
            return [select(live, new[0], item.like(0)), *kept]

        sequences = [*filter(None, [valid]), _dense(x, self.weights, first)]
        return self.node.evaluator.scan(sequences, states, read, step, self.node.name)

    def as_layer(self, x: Value, states: list[Value]) -> list[Value]:
        """ONNX has its gates as input, output, forget, cell."""
        first, second = parts(self.bias, 2)
        weights = (parts(each, 4) for each in (self.weights, self.recurrent, first + second))
        gates = [[i, f, c, o] for i, o, f, c in weights]
        peepholes = [parts(self.peepholes, 3)[i] for i in (0, 2, 1)] if self.peepholes else []
        op = x.network.build(
            UnidirectionalSequenceLstm, x, *states, *gates, peepholes, time_major=True
        )
        return [op.results[2], *op.results[:2]]


def _functions(node: Node, names: list[str]) -> list[Function]:
    """Alphas and betas go, in turn, to the functions that take them."""
    given = [iter(node.attribute(f"activation_{name}", ())) for name in ("alpha", "beta")]

    def function(name: str) -> Function:
        require(name in _FUNCTIONS, f"there is no activation {name!r}")
        body, defaults = _FUNCTIONS[name]
        parameters = [next(*each) for each in zip(given, defaults, strict=False)]
        return lambda x: body(x, *parameters)

    return list(map(function, names))


def _validity(node: Node, steps: int) -> Value | None:
    """`[steps, batch, 1]`, unless every sequence is whole."""
    if not node.has(4) or (node.is_known(4) and (node.constant(4, "lengths") == steps).all()):
        return None
    lengths = by_channel(node.input(4), 3)
    return node.network.comparison(
        by_channel(lengths.like(np.arange(steps)), 3, 0), lengths, "less"
    )


@converts("LSTM", "GRU", "RNN")
def recurrent(node: Node) -> Results:
    network, usual = node.network, _DEFAULTS[node.operator]
    direction, by_batch = node.attribute("direction"), node.attribute("layout")
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]

    def swapped(x: Value) -> Value:
        return network.transpose(x, (1, 0, 2)) if by_batch else x

    def own(x: Value, index: int) -> Value:
        return reshaped(along(x, 0, range(index, index + 1)), x.shape[1:])

    x, (_, rows, units) = swapped(node.input(0)), node.stored(2).shape
    names = [each.decode().lower() for each in node.attribute("activations", ())] or usual * 2
    functions, valid = _functions(node, names), _validity(node, x.shape[0])
    shape = len(backwards), x.shape[1], units
    bias = node.optional(3) or node.full((len(backwards), 2 * rows), 0, FLOAT32)
    initial = [
        swapped(node.input(index)) if node.has(index) else node.full(shape, 0, FLOAT32)
        for index in ((5, 6) if node.operator == "LSTM" else (5,))
    ]
    results = []
    for index, back in enumerate(backwards):

        def turned(y: Value, back: bool = back) -> Value:
            return network.reverse_v2(y, [0]) if back else y

        chosen = slice(index * len(usual), (index + 1) * len(usual))
        weights, recurrent, biases, *states = (
            own(each, index) for each in (node.input(1), node.input(2), bias, *initial)
        )
        peepholes = own(node.input(7), index) if node.has(7) else None
        cell = _Direction(node, weights, recurrent, biases, peepholes, functions[chosen])
        is_plain = node.attribute("clip") is None and not node.attribute("input_forget")
        if is_plain and not valid and names[chosen] == _DEFAULTS["LSTM"]:
            outputs, *last = cell.as_layer(turned(x), states)
        else:
            outputs, *last = cell.looped(turned(x), states, valid and turned(valid))
        results.append([turned(outputs), *last])
    sequences, *ends = (list(each) for each in zip(*results, strict=True))
    y = network.stack(sequences, 1)
    y = network.transpose(y, (2, 0, 1, 3)) if by_batch else y
    return y, *(swapped(network.stack(each, 0)) for each in ends)
