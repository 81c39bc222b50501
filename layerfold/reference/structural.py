import numpy as np

from layerfold.dialect import Assertion, Constant, Fill, Marker, Measurement
from layerfold.errors import InputError
from layerfold.numerics.quantization import filling
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array


@compute.register
def constant(op: Constant) -> Array:
    return op.value


@compute.register
def fill(op: Fill) -> Array:
    return np.broadcast_to(filling(op.value, op.result.type), op.shape)


@compute.register
def measurement(op: Measurement, x: Array) -> Array:
    return np.array(op.measure)


@compute.register
def marker(op: Marker, x: Array) -> Array:
    return x


@compute.register
def assertion(op: Assertion, x: Array) -> Array:
    if not x.all():
        raise InputError(op.failure)
    return x
