from collections.abc import Callable
from functools import partial

import numpy as np

from layerfold.dialect import Cell, Recurrence
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array

_FUNCTIONS: dict[str, Callable[[float, float, Array], Array]] = {
    "affine": lambda a, b, x: a * x + b,
    "elu": lambda a, b, x: np.where(x < 0, a * np.expm1(x), x),
    "hard_sigmoid": lambda a, b, x: np.clip(a * x + b, 0, 1),
    "leaky_relu": lambda a, b, x: np.where(x < 0, a * x, x),
    "relu": lambda a, b, x: np.maximum(x, 0),
    "scaled_tanh": lambda a, b, x: a * np.tanh(b * x),
    "sigmoid": lambda a, b, x: 1 / (1 + np.exp(-x)),
    "softplus": lambda a, b, x: np.logaddexp(0, x),
    "softsign": lambda a, b, x: x / (1 + np.abs(x)),
    "tanh": lambda a, b, x: np.tanh(x),
    "thresholded_relu": lambda a, b, x: np.where(x > a, x, 0),
}


def _clipped(x: Array, limit: float) -> Array:
    return np.clip(x, -limit, limit) if limit else x


def _rounded(h: Array, spanned: Array) -> Array:
    low, high = spanned.min(initial=0), spanned.max(initial=0)
    scale = (high - low) / 255 or 1
    zero = np.rint(-low / scale)
    return np.asarray((np.clip(np.rint(h / scale) + zero, 0, 255) - zero) * scale)


def _step(op: Recurrence, given: dict[str, Array], x: Array, h: Array, *c: Array) -> list[Array]:
    f, g, k = (partial(_FUNCTIONS[each.function], each.alpha, each.beta) for each in op.curves)
    limited = partial(_clipped, limit=op.clip)
    weights = np.split(given["weights"], op.cell.gates, 1)
    inputs = np.split(x, op.cell.gates, 1)
    sums = [each + h @ w for each, w in zip(inputs, weights, strict=True)]
    if op.cell == Cell.RNN:
        return [g(limited(sums[0]))]
    if op.cell == Cell.GRU:
        update, reset = f(limited(sums[0])), f(limited(sums[1]))
        if op.reset_bias:
            past = reset * (h @ weights[2] + given["reset_bias"])
        else:
            past = (reset * h) @ weights[2]
        return [(1 - update) * g(limited(inputs[2] + past)) + update * h]

    def gate(index: int, cell: Array) -> Array:
        seen = given["peepholes"].reshape(3, -1)[index] * cell if op.peepholes else 0
        return f(limited(sums[index] + seen))

    admit = gate(0, *c)
    forget = 1 - admit if op.coupled else gate(2, *c)
    cell = _clipped(forget * c[0] + admit * g(limited(sums[3])), op.cell_clip)
    return [gate(1, cell) * k(cell), cell]


@compute.register
def recurrence(op: Recurrence, *operands: Array) -> tuple[Array, ...]:
    given = op.grouped(operands)
    steps, batch, _ = op.input.shape
    lengths = np.clip(given["lengths"], 0, steps) if op.lengths else np.full(batch, steps)
    states = [each.astype(np.float64) for each in given["states"]]
    outputs = np.zeros(op.results[0].shape)
    for step in range(lengths.max()):
        (live,) = np.nonzero(step < lengths)
        times = lengths[live] - 1 - step if op.backwards else step
        h, *c = (each[live] for each in states)
        h = _rounded(h, states[0][step <= lengths]) if op.rounds_state else h
        following = _step(op, given, given["input"][times, live], h, *c)
        for state, new in zip(states, following, strict=True):
            state[live] = new
        outputs[times, live] = following[0]
    is_empty = (lengths[:, None] == 0) & bool(op.lengths)
    return outputs, *(np.where(is_empty, 0, each) for each in states)
