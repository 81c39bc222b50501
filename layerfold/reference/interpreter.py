"""Evaluating a network, one op at a time."""

from collections import Counter
from functools import singledispatch

import numpy as np

from layerfold.dialect import Network, Op
from layerfold.errors import InputError, UnsupportedError
from layerfold.signature import Array, Arrays, match


@singledispatch
def compute(op: Op, *operands: Array) -> Array:
    """The result of `op` for these operands. Quantized tensors are arrays of codes."""
    raise UnsupportedError(f"{op} has no reference", [f"nn.{op.mnemonic}"])


def evaluate(network: Network, inputs: Arrays) -> list[Array]:
    """The outputs of `network`, for a list of inputs or a dict of them by name."""
    if not isinstance(network, Network):
        raise InputError(f"expected a Network, but got {type(network).__name__}")
    specs = [value.type.spec(name) for name, value in network.inputs.items()]
    arrays = dict(zip(network.inputs.values(), match(specs, inputs), strict=True))
    outputs = list(network.outputs.values())
    readers = Counter(outputs + [operand for op in network.ops for operand in op.operands])
    with np.errstate(all="ignore"):
        for op in network.ops:
            shape, dtype = op.result.shape, op.result.type.dtype
            operands = (np.asarray(arrays[operand]) for operand in op.operands)
            result = np.empty(shape) if 0 in shape else compute(op, *operands)
            arrays[op.result] = np.asarray(result, dtype)
            for operand in op.operands:
                readers[operand] -= 1
                if not readers[operand]:
                    del arrays[operand]
    return [np.array(arrays[value], value.type.dtype, order="C") for value in outputs]
