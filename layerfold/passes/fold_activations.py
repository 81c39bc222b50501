"""Rules on clamps. The kernels then apply a clamp to their sums, before they store them."""

import math

import numpy as np

from layerfold.dialect import Activation, Arithmetic, Value, constant_value, rule
from layerfold.numerics.elementwise import code_bounds, integer_bounds
from layerfold.numerics.quantization import filling, to_real
from layerfold.passes.matching import sole
from layerfold.reference.interpreter import evaluate_op


def _clamp(x: Value, low: float, high: float) -> Value:
    if (low, high) == (0, math.inf):
        return x.network.activation(x, "relu", result=x.type)
    return x.network.activation(x, "clamp", low, high, result=x.type)


@rule
def bound_as_clamp(op: Arithmetic) -> Value | None:
    """maximum(x, c) -> clamp(x, min=c), and so for minimum, when c is one number."""
    if op.kind not in ("maximum", "minimum"):
        return None
    type, is_lower = op.result.type, op.kind == "maximum"
    for x, other in (op.left, op.right), (op.right, op.left):
        if (c := constant_value(other)) is None or c.size != 1 or x.type != type or not type.size:
            continue
        if type.is_open:
            if not type.is_float or np.isnan(bound := float(c.item())):
                continue
            return _clamp(x, bound, math.inf) if is_lower else _clamp(x, -math.inf, bound)
        # The bound is what the layer makes of the furthest input, whatever the scale of `c`.
        far = np.broadcast_to(filling(-math.inf if is_lower else math.inf, type), type.shape)
        results = evaluate_op(op, [far, c] if x == op.left else [c, far])[0]
        bound = to_real(results.reshape(-1)[:1], type).item()
        if float(np.float32(bound)) == bound:
            return _clamp(x, bound, math.inf) if is_lower else _clamp(x, -math.inf, bound)
    return None


@rule
def compose_clamps(op: Activation) -> Value | None:
    """clamp(clamp(x)) -> clamp(x), unless either changes the quantization."""
    inner = sole(op.input, Activation)
    if not inner or not inner.bounds or not (outer := op.bounds):
        return None
    if not inner.input.type == op.input.type == op.result.type:
        return None
    low, high = (min(max(end, outer[0]), outer[1]) for end in inner.bounds)
    return _clamp(inner.input, low, high)


@rule
def identity_clamp(op: Activation) -> Value | None:
    """clamp(x) -> x, when its type holds no value outside the limits."""
    type = op.input.type
    if not op.bounds or type != op.result.type:
        return None
    if type.is_float:
        return op.input if op.bounds == (-math.inf, math.inf) else None
    limits = code_bounds(op) if type.quantization else integer_bounds(op)
    return op.input if limits == type.limits else None


RULES = (bound_as_clamp, compose_clamps, identity_clamp)
