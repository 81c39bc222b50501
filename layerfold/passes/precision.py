"""Storing float32 tensors as float16, which changes answers and so is an option."""

import numpy as np

from layerfold.dialect import (
    Conversion,
    Dequantize,
    Marker,
    Merge,
    Network,
    Op,
    Quantize,
    StandIn,
    Switch,
    Value,
    constant_value,
)
from layerfold.dialect.types import FLOAT16, FLOAT32
from layerfold.errors import NetworkError
from layerfold.passes.manager import graph_pass

_KEPT = Conversion, Dequantize, Marker, Merge, Quantize, StandIn, Switch


@graph_pass(exact=False)
def reduce_to_float16(network: Network) -> None:
    """Hold float32 tensors as float16, converting after the inputs and before the outputs."""
    halves: dict[Value, Value] = {}

    def narrowed(x: Value) -> Value:
        if x.type.dtype != FLOAT32:
            return x
        if isinstance(op := x.producer, Conversion | Dequantize) and op.input.type.dtype == FLOAT16:
            return op.input
        if x not in halves:
            data = constant_value(x)
            halves[x] = (
                network.convert_fp32_to_fp16(x)
                if data is None
                else network.constant(data.astype(FLOAT16), name=op.name if op else None)
            )
        return halves[x]

    for op in filter(_can_narrow, network):
        with network.before(op):
            operands, first = list(map(narrowed, op.operands)), op.results[0].type.dtype
            try:
                twin = network.rebuild(op, operands, dtype=FLOAT16 if first == FLOAT32 else first)
            except NetworkError:  # The layer has no float16 form.
                continue
            pairs = zip(twin.results, op.results, strict=True)
            results = [y if y.type == x.type else network.convert_fp16_to_fp32(y) for y, x in pairs]
        network.replace(op, results)
    network.erase_dead()


def _can_narrow(op: Op) -> bool:
    """A layer stays in float32 if a constant of its would become infinite, or all zero."""
    floats = [x for x in op.operands if x.type.dtype == FLOAT32]
    if isinstance(op, _KEPT) or op.region_fields or not floats:
        return False
    for data in map(constant_value, floats):
        largest = 0 if data is None else np.abs(data[np.isfinite(data)]).max(initial=0)
        if largest and not np.finfo(FLOAT16).smallest_normal <= largest <= np.finfo(FLOAT16).max:
            return False
    return True
