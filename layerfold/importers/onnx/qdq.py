"""Rules that turn a float layer between `dequantize` and `quantize` into a quantized one.

That is what the QDQ form means, and why these are the importer's rules and not the optimizer's: a
sum in integers may round to the code beside the one that floats give. Layers that only move or
select elements are first taken out of the way, which changes nothing.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from layerfold.dialect import (
    Activation,
    Arithmetic,
    BatchMatMul,
    ChannelShuffle,
    Concat,
    DepthToSpace,
    Dequantize,
    Exponentiation,
    Gather,
    MultiplyAccumulate,
    Op,
    Pad,
    Permutation,
    Pooling,
    Prelu,
    Quantization,
    Quantize,
    Reduction,
    Reshape,
    Resize,
    Selection,
    SpaceToDepth,
    Spatial,
    Unary,
    Value,
    rule,
)
from layerfold.dialect.types import CODES, FLOAT32, INT32
from layerfold.errors import NetworkError
from layerfold.importers.evaluator import ConstantEvaluator
from layerfold.support.signature import Array

_Moving = ChannelShuffle | DepthToSpace | Gather | Permutation | Reshape | Selection | SpaceToDepth
_Computing = Arithmetic | BatchMatMul | Exponentiation | Pooling | Prelu | Reduction | Unary


def _codes(x: Value) -> Value | None:
    is_real = isinstance(x.producer, Dequantize) and x.type.dtype == FLOAT32
    return x.producer.operands[0] if is_real and x.producer else None


def _commutes(op: Op | None) -> bool:
    """Whether it gives the same on codes as on the numbers that they stand for."""
    if isinstance(op, Pooling):
        return op.function == "max"
    if isinstance(op, Resize):
        return op.method == "nearest"
    return isinstance(op, _Moving) or (isinstance(op, Pad) and not op.value)


def _on(op: Op, codes: Sequence[Value]) -> Value:
    declared = {"dtype": codes[0].type.dtype, "quantization": codes[0].type.quantization}
    return op.network.rebuild(op, [*codes, *op.operands[len(codes) :]], **declared).result


@rule
def sink_dequantize(op: Op) -> Value | None:
    """move(dequantize(x)) -> dequantize(move(x))."""
    if not _commutes(op) or not (x := _codes(op.operands[0])) or x.type.dtype not in CODES:
        return None
    network, quantization = op.network, x.type.quantization
    if quantization and quantization.axis is None:
        return network.dequantize(_on(op, [x]))
    if isinstance(op, Permutation):
        return network.dequantize(network.transpose(x, op.order))
    if not isinstance(op, Reshape) or not quantization or quantization.axis is None:
        return None
    if (axis := op.destination(quantization.axis)) is None:
        return None
    moved = Quantization(quantization.scales, quantization.zero_points, axis)
    y = network.cast(network.reshape(network.cast(x), op.shape), quantization=moved)
    return network.dequantize(y)


def _absorbed(op: Quantize) -> Op | None:
    """The layer before it, unless something else needs that in floats."""
    x = op.input
    is_plain = x.type.dtype == FLOAT32 and op.result.type.axis is None
    needed = x.is_output or any(not isinstance(user, Quantize) for user in x.users)
    return x.producer if is_plain and not needed else None


@rule
def requantize(op: Quantize) -> Value | None:
    """quantize(dequantize(x)) -> quantize(x), or x."""
    x, type = _codes(op.input), op.result.type
    if not x or x.type == type:
        return x
    return op.network.quantize(x, result=type) if x.type.axis is type.axis is None else None


@rule
def hoist_quantize(op: Quantize) -> Value | None:
    """quantize(f(x)) -> f(quantize(x)), when f moves or clamps."""
    layer = _absorbed(op)
    clamps = isinstance(layer, Activation) and layer.bounds
    if not layer or not (clamps or _commutes(layer) or isinstance(layer, Concat)):
        return None
    moved = layer.operands if isinstance(layer, Concat) else layer.operands[:1]
    return _on(layer, [op.network.rebuild(op, [x]).result for x in moved])


def _built(
    layer: Op, op: Quantize, operands: Sequence[Value | None], **fields: object
) -> Value | None:
    """`layer` on codes, if the dialect has it in that form."""
    type, codes = op.result.type, [x for x in operands if x]
    if len(codes) == len(operands):
        with suppress(NetworkError):
            fields |= {"dtype": type.dtype, "quantization": type.quantization}
            return op.network.rebuild(
                layer, codes + list(layer.operands[len(codes) :]), **fields
            ).result
    return None


@rule
def fold_layer(op: Quantize) -> Value | None:
    """quantize(f(dequantize(x), ...)) -> f(x, ...)."""
    layer = _absorbed(op)
    if isinstance(layer, Resize) and (x := _codes(layer.input)) and x.type.axis is None:
        return op.network.quantize(_on(layer, [x]), result=op.result.type)
    is_layer = isinstance(layer, _Computing)
    return _built(layer, op, list(map(_codes, layer.operands))) if layer and is_layer else None


@rule
def fold_weighted_layer(op: Quantize) -> Value | None:
    """quantize(dequantize(x) . dequantize(w) + b) -> x . w + b, with b in steps of the sum."""
    layer, bias = _absorbed(op), None
    if isinstance(layer, Arithmetic) and layer.kind == "add":
        y, bias = sorted(layer.operands, key=lambda x: -x.type.size)
        layer = y.producer if y.sole_user and y.shape == op.result.shape else None
    if not isinstance(layer, MultiplyAccumulate) or (bias and layer.bias):
        return None
    x, w = _codes(layer.input), _codes(layer.weights)
    if not x or not w or x.type.axis is not None:
        return None
    shape = layer.result.shape
    axis = 1 if isinstance(layer, Spatial) and layer.channels_first else len(shape) - 1
    if bias and not (
        bias.type.size == shape[axis] == (*[1] * len(shape), *bias.shape)[axis - len(shape)]
    ):
        return None
    if not (bias := bias or layer.bias):
        return _built(layer, op, [x, w])
    units = np.float64(x.type.scale) * w.type.scales.ravel()
    steps = _in_units(bias, units, shape[axis]) if units.size in (1, shape[axis]) else None
    return steps and _built(layer, op, [x, w], bias=steps)


def _in_units(bias: Value, units: Array, size: int) -> Value | None:
    network, codes = bias.network, _codes(bias)
    is_plain = codes and codes.type.dtype == INT32 and not codes.type.zero_points.any()
    if codes and is_plain and np.allclose(codes.type.scales.ravel(), units, rtol=1e-6, atol=0):
        return network.reshape(network.cast(codes), (size,))
    if not (evaluator := ConstantEvaluator()).is_known(bias):
        return None
    steps = np.rint(evaluator.array(bias, "bias").ravel() / units)
    return network.constant(steps.astype(INT32)) if np.abs(steps).max() < 2**30 else None


RULES = (sink_dequantize, requantize, fold_weighted_layer, fold_layer, hoist_quantize)
