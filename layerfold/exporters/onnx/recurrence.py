"""A `recurrence`, as LSTM, GRU or RNN where those can say it, and else as a Scan."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from layerfold.dialect import Cell, FullyConnected, Recurrence, TensorType
from layerfold.dialect.ops.recurrence import Curve
from layerfold.dialect.types import INT64
from layerfold.exporters.onnx.control import scanned
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write
from layerfold.exporters.onnx.weights import permuted

# How many of alpha and beta each function takes.
_PARAMETERS = {
    **dict.fromkeys(["affine", "hard_sigmoid", "scaled_tanh"], 2),
    **dict.fromkeys(["elu", "leaky_relu", "thresholded_relu"], 1),
}
_ROLES = {Cell.RNN: slice(1, 2), Cell.GRU: slice(2), Cell.LSTM: slice(3)}


def _operator(curve: Curve) -> str:
    return curve.function.title().replace("_", "")


def clipped(x: Edge, limit: float) -> Edge:
    return x.apply("Clip", -limit, limit) if limit else x


@write.register
def recurrence(op: Recurrence, graph: Graph, *operands: Edge) -> list[Edge]:
    given, product = op.grouped(operands), op.input.producer
    if op.lengths:
        given["lengths"] = given["lengths"].apply(
            "Clip", 0, graph.size(op.input.shape[0]).cast("i4")
        )
    if isinstance(product, FullyConnected) and not op.cell_clip and not op.rounds_state:
        return _with_product(op, graph, product, given)
    return _as_scan(op, graph, given)


def _with_product(
    op: Recurrence, graph: Graph, product: FullyConnected, given: dict[str, Any]
) -> list[Edge]:
    x, columns, curves = graph.edges[product.input], op.input.shape[2], op.curves[_ROLES[op.cell]]
    w = permuted(graph, product.weights, (0, 1) if product.transpose_weights else (1, 0))
    biases = [graph.edges[product.bias] if product.bias else x.like(np.zeros(columns))]
    biases.append(x.like(np.zeros(columns - op.units * bool(op.reset_bias))))
    biases += [given["reset_bias"]] * bool(op.reset_bias)

    def directed(each: Edge) -> Edge:
        known = each.data
        return each.apply("Unsqueeze", [0]) if known is None else each.reshaped((1, *known.shape))

    def parameters(index: int) -> list[float] | None:
        taking = (each for each in curves if _PARAMETERS.get(each.function, 0) > index)
        return [each.beta if index else each.alpha for each in taking] or None

    weights = map(directed, (w, permuted(graph, op.weights, (1, 0)), graph.joined(biases, 0)))
    rest = map(directed, [*given["states"], *filter(None, [given["peepholes"]])])
    y, *last = graph.nodes(
        op.cell.upper(),
        [x, *weights, given["lengths"], *rest],
        [x.dtype] * len(op.results),
        hidden_size=op.units,
        direction="reverse" if op.backwards else "forward",
        activations=list(map(_operator, curves)),
        activation_alpha=parameters(0),
        activation_beta=parameters(1),
        clip=op.clip or None,
        input_forget=1 if op.coupled else None,
        linear_before_reset=1 if op.reset_bias else None,
    )
    return [y.apply("Squeeze", [1]), *(each.apply("Squeeze", [0]) for each in last)]


def _applied(curve: Curve, x: Edge) -> Edge:
    if curve.function == "affine":
        return x * curve.alpha + curve.beta
    if curve.function == "scaled_tanh":
        return (x * curve.beta).apply("Tanh") * curve.alpha
    fields = [("alpha", curve.alpha), ("beta", curve.beta)][: _PARAMETERS.get(curve.function, 0)]
    return x.apply(_operator(curve), **dict(fields))


def _parts(x: Edge, count: int) -> list[Edge]:
    return x.graph.nodes("Split", [x], [x.dtype] * count, axis=-1, num_outputs=count)


def _cell(op: Recurrence, given: dict[str, Any]) -> Callable[..., list[Edge]]:
    """From a step's input and the states to the next states."""
    f, g, k = (partial(_applied, curve) for curve in op.curves)
    limited, weights = partial(clipped, limit=op.clip), given["weights"]
    peepholes = op.peepholes and _parts(given["peepholes"], 3)

    def gru(x: Edge, h: Edge) -> list[Edge]:
        inputs, pasts = _parts(x, 3), _parts(h.apply("MatMul", weights), 3)
        update, reset = (f(limited(inputs[i] + pasts[i])) for i in (0, 1))
        if op.reset_bias:
            past = reset * (pasts[2] + given["reset_bias"])
        else:
            past = (reset * h).apply("MatMul", _parts(weights, 3)[2])
        return [(1 - update) * g(limited(inputs[2] + past)) + update * h]

    def lstm(x: Edge, h: Edge, c: Edge) -> list[Edge]:
        def gate(index: int, cell: Edge) -> Edge:
            return f(limited(sums[index] + peepholes[index] * cell if peepholes else sums[index]))

        sums = _parts(x + h.apply("MatMul", weights), 4)
        admit = gate(0, c)
        forget = 1 - admit if op.coupled else gate(2, c)
        c = clipped(forget * c + admit * g(limited(sums[3])), op.cell_clip)
        return [gate(1, c) * k(c), c]

    if op.cell == Cell.RNN:
        return lambda x, h: [g(limited(x + h.apply("MatMul", weights)))]
    return gru if op.cell == Cell.GRU else lstm


def _rounded(h: Edge, spanned: Edge) -> Edge:
    low, high = (spanned.apply(f"Reduce{end}").apply(end, 0) for end in ("Min", "Max"))
    scale = high.equals(low).where(1, (high - low) / 255)
    zero = (0 - low / scale).apply("Round")
    return (((h / scale).apply("Round") + zero).apply("Clip", 0, 255) - zero) * scale


def _as_scan(op: Recurrence, graph: Graph, given: dict[str, Any]) -> list[Edge]:
    (steps, batch, columns), cell, count = op.input.shape, _cell(op, given), len(op.states)
    lengths = given["lengths"] and given["lengths"].cast(INT64)
    limits = lengths and lengths.apply("Unsqueeze", [1])

    def turned(x: Edge) -> Edge:
        if not op.backwards:
            return x
        if lengths:
            return x.apply("ReverseSequence", lengths, batch_axis=1, time_axis=0)
        return x.apply("Slice", [-1], [-(2**63) + 1], [0], [-1])

    def step(*values: Edge) -> list[Edge]:
        (h, *c), (x, *time) = values[:count], values[count:]
        if op.rounds_state:
            h = _rounded(h, (time[0] <= limits).where(h, 0) if time else h)
        following = cell(x, h, *c)
        if not time:
            return [*following, following[0]]
        is_live = time[0] < limits
        kept = map(is_live.where, following, values)
        return [*kept, is_live.where(following[0], 0)]

    sequences = [(turned(given["input"]), op.input.type.with_shape((batch, columns)))]
    sequences += [(graph.counting(steps), TensorType((), INT64))] if lengths else []
    state = op.results[1].type
    *last, y = scanned(step, [(x, state) for x in given["states"]], sequences, state)
    return [turned(y), *((limits > 0).where(x, 0) if limits else x for x in last)]
