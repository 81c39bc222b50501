import math

import numpy as np

from layerfold.dialect import Cast, Dequantize, Quantize, Value, require
from layerfold.importers.refusals import supports
from layerfold.importers.tflite.blockwise import packed_weights
from layerfold.importers.tflite.node import Node, converts, relabelled, tensor_type


def _source(node: Node) -> Value:
    """These operators are the only ones for which int32 can be quantized."""
    x = node.input(0)
    if x.type.is_integer:
        return relabelled(x, tensor_type(node.tensor(0), x.shape, wide=True), node.name)
    return x


@converts("QUANTIZE")
def quantize(node: Node) -> Value:
    dtype = node.result_type.dtype
    quantization = tensor_type(node.operator.outputs[0], wide=True).quantization
    return node.move(Quantize, _source(node), dtype=dtype, quantization=quantization)


@converts("DEQUANTIZE")
def dequantize(node: Node) -> Value:
    packed = packed_weights(node, 0) if node.tensor(0).blocks else None
    return packed or node.compute(Dequantize, _source(node))


@converts("CAST")
def cast(node: Node) -> Value:
    return node.compute(Cast, node.input(0))


@converts("FAKE_QUANT")
def fake_quant(node: Node) -> Value:
    """Floats rounded to even steps from `min` to `max`, which are moved so that 0 is a step."""
    network, x, bits = node.network, node.input(0), node.option("NumBits")
    supports(not node.option("NarrowRange"), "with a narrow range")
    require(x.type.is_float and 1 <= bits <= 24, "it needs floats, and from 1 to 24 bits")
    low, high, last = node.option("Min"), node.option("Max"), 2**bits - 1
    require(1e-30 < high - low < 1e38, "its min must be below its max")
    scale = np.float32(high - low) / np.float32(last)
    zero = min(max(math.floor(float(np.float32(-low) / scale) + 0.5), 0), last)
    low, high = (float(np.float32(code - zero) * scale) for code in (0, last))
    steps = (network.activation(x, "clamp", low, high) - low) * (1 / scale)
    return network.floor(steps + 0.5) * scale + low
