"""Evaluating a network, one op at a time."""

from collections import Counter
from collections.abc import Sequence
from functools import singledispatch

import numpy as np

from layerfold.dialect import Network, Op
from layerfold.errors import InputError, UnsupportedError
from layerfold.signature import Array, Arrays, match


@singledispatch
def compute(op: Op, *operands: Array) -> Array | tuple[Array, ...]:
    """The result of `op` for these operands. Quantized tensors are arrays of codes."""
    raise UnsupportedError(f"{op} has no reference", [f"nn.{op.mnemonic}"])


def evaluate_op(op: Op, operands: Sequence[Array]) -> list[Array]:
    """Each result of `op`, with its declared dtype."""
    types = [result.type for result in op.results]
    if not any(type.size for type in types):
        return [np.empty(type.shape, type.dtype) for type in types]
    with np.errstate(all="ignore"):
        computed = compute(op, *map(np.asarray, operands))
        results = computed if isinstance(computed, tuple) else (computed,)
        return [np.asarray(each, type.dtype) for each, type in zip(results, types, strict=True)]


def evaluate(network: Network, inputs: Arrays) -> list[Array]:
    """The outputs of `network`, for a list of inputs or a dict of them by name."""
    if not isinstance(network, Network):
        raise InputError(f"expected a Network, but got {type(network).__name__}")
    specs = [value.type.spec(name) for name, value in network.inputs.items()]
    arrays = dict(zip(network.inputs.values(), match(specs, inputs), strict=True))
    outputs = list(network.outputs.values())
    readers = Counter(outputs + [operand for op in network.ops for operand in op.operands])
    for op in network.ops:
        results = evaluate_op(op, [arrays[operand] for operand in op.operands])
        arrays.update(zip(op.results, results, strict=True))
        for operand in op.operands:
            readers[operand] -= 1
            if not readers[operand]:
                del arrays[operand]
    return [np.array(arrays[value], value.type.dtype, order="C") for value in outputs]
