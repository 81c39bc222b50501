"""LSTM, GRU and RNN. Each direction is one product of all the steps' inputs, and a `recurrence`."""

from collections.abc import Iterator
from typing import Any

from layerfold.dialect import Cell, GateFunction, Recurrence, Span, Value, require
from layerfold.dialect.ops.recurrence import Curve
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.importers.onnx.node import Node, Results, converts
from layerfold.importers.onnx.quantization import dynamically_quantized
from layerfold.importers.values import along, cast, parts, plain, reshaped

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# In the order in which ONNX lists them: each function's place in the layer, and its default.
_ROLES = {
    Cell.RNN: {1: "tanh"},
    Cell.GRU: {0: "sigmoid", 1: "tanh"},
    Cell.LSTM: {0: "sigmoid", 1: "tanh", 2: "tanh"},
}
_FUNCTIONS = {each.replace("_", ""): each for each in GateFunction}
# The defaults of alpha and beta, for the functions that have them.
_PARAMETERS: dict[str, tuple[float, ...]] = {
    "affine": (1, 0),
    "elu": (1,),
    "hardsigmoid": (0.2, 0.5),
    "leakyrelu": (0.01,),
    "scaledtanh": (1, 1),
    "thresholdedrelu": (1,),
}


def _functions(node: Node, cell: Cell) -> Iterator[dict[str, Any]]:
    """Each direction's fields. Alphas and betas go in turn to the functions that take them."""
    given = [iter(node.attribute(f"activation_{name}", ())) for name in ("alpha", "beta")]
    names = (each.decode().lower() for each in node.attribute("activations", ()))
    while True:
        curves = [Curve(GateFunction.TANH, 0, 0)] * 3
        for place, default in _ROLES[cell].items():
            require(
                (name := next(names, default)) in _FUNCTIONS, f"there is no activation {name!r}"
            )
            numbers = [next(*each) for each in zip(given, _PARAMETERS.get(name, ()), strict=False)]
            alpha, beta, *_ = *numbers, 0, 0
            curves[place] = Curve(_FUNCTIONS[name], alpha, beta)
        functions, alphas, betas = zip(*curves, strict=True)
        fields = "gate_function", "cell_function", "output_function"
        yield dict(zip(fields, functions, strict=True), alphas=alphas, betas=betas)


def _own(x: Value, direction: int) -> Value:
    return reshaped(along(x, 0, Span(direction, 1)), x.shape[1:])


def _directions(
    node: Node, cell: Cell, x: Value, weights: Value, recurrent: Value, **fields: Any
) -> Results:
    """Both weights are `[directions, inputs, gates * units]`."""
    network, by_batch = node.network, node.attribute("layout")
    backwards = _BACKWARDS[node.attribute("direction", "forward")]

    def swapped(x: Value) -> Value:
        return network.transpose(x, (1, 0, 2)) if by_batch else x

    def stacked(values: list[Value], axis: int) -> Value:
        shape = (*values[0].shape[:axis], 1, *values[0].shape[axis:])
        return network.stack(values, axis) if values[1:] else reshaped(values[0], shape)

    x, (_, units, columns) = swapped(x), recurrent.shape
    shape = len(backwards), x.shape[1], units
    biases = node.optional(3) or node.full((len(backwards), 2 * columns), 0, FLOAT32)
    initial = [
        swapped(node.input(index)) if node.has(index) else node.full(shape, 0, FLOAT32)
        for index in ((5, 6) if cell == Cell.LSTM else (5,))
    ]
    results, functions = [], _functions(node, cell)
    for index, back in enumerate(backwards):
        (first, second), reset_bias = parts(_own(biases, index), 2), None
        if node.attribute("linear_before_reset"):
            *others, reset_bias = parts(second, 3)
            second = network.concat([*others, node.full((units,), 0, FLOAT32)], 0)
        sums = network.fully_connected(
            x, _own(weights, index), first + second, transpose_weights=False
        )
        op = network.build(
            Recurrence,
            sums,
            _own(recurrent, index),
            [_own(each, index) for each in initial],
            lengths=cast(node.input(4), INT32) if node.has(4) else None,
            reset_bias=reset_bias,
            peepholes=_own(node.input(7), index) if node.has(7) else None,
            cell=cell,
            backwards=back,
            clip=node.attribute("clip", 0.0),
            coupled=bool(node.attribute("input_forget")),
            **next(functions),
            **fields,
        )
        results.append(op.results)
    sequences, *ends = (list(each) for each in zip(*results, strict=True))
    y = stacked(sequences, 1)
    y = network.transpose(y, (2, 0, 1, 3)) if by_batch else y
    return y, *(swapped(stacked(each, 0)) for each in ends)


@converts("LSTM", "GRU", "RNN")
def recurrent(node: Node) -> Results:
    weights = (node.network.transpose(node.input(index), (0, 2, 1)) for index in (1, 2))
    return _directions(node, Cell(node.operator.lower()), node.input(0), *weights)


@converts("com.microsoft.DynamicQuantizeLSTM")
def dynamically_quantized_lstm(node: Node) -> Results:
    """The input and each step's state are rounded to bytes, and multiplied as real numbers."""

    def real(codes: Value, scale: Value, zero: Value) -> Value:
        return (cast(plain(codes), FLOAT32) - cast(zero, FLOAT32)) * scale

    def weights(index: int, scale: int) -> Value:
        given = node.input(scale), node.input(scale + 1)
        columns = (reshaped(x, (x.shape[0], 1, x.type.size // x.shape[0])) for x in given)
        w = real(node.stored(index), *columns)
        # Only constants are packed, and the passes fold nothing that makes a model larger.
        is_known = node.evaluator.is_known(w)
        return node.network.constant(node.evaluator.array(w, "weights")) if is_known else w

    x = real(*dynamically_quantized(node.input(0)))
    return _directions(node, Cell.LSTM, x, weights(1, 8), weights(2, 10), rounds_state=True)
