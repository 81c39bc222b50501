"""Evaluating one op."""

from collections.abc import Mapping, Sequence
from functools import singledispatch

import numpy as np

from layerfold.dialect import Filtering, Op, Spatial, TensorType, Verbatim, require
from layerfold.dialect.types import HALVES
from layerfold.errors import UnsupportedError, running
from layerfold.support.dimensions import substituted
from layerfold.support.signature import Array


@singledispatch
def compute(op: Op, *operands: Array) -> Array | tuple[Array, ...]:
    """The result of `op` for these operands. Quantized tensors are arrays of codes.

    Images come and go with their channels last, and arithmetic gets 16-bit floats as float32.
    """
    raise UnsupportedError("it has no reference", [f"nn.{op.mnemonic}"])


def has_reference(op: Op) -> bool:
    return compute.dispatch(type(op)) is not compute.dispatch(object)


def evaluate_op(op: Op, operands: Sequence[Array]) -> list[Array]:
    """Each result of `op`, with its declared dtype."""
    types, arrays = [result.type for result in op.results], list(map(np.asarray, operands))
    if not any(type.size for type in types):
        return [np.empty(type.shape, type.dtype) for type in types]
    if not isinstance(op, Verbatim):
        arrays = [x.astype(np.float32) if x.dtype in HALVES else x for x in arrays]
    with np.errstate(all="ignore"), running(op):
        if isinstance(op, Spatial) and op.channels_first:
            images = 1 + (isinstance(op, Filtering) and op.weights_follow_layout)
            arrays[:images] = [np.moveaxis(x, 1, -1) for x in arrays[:images]]
            computed: Array | tuple[Array, ...] = np.moveaxis(
                np.asarray(compute(op, *arrays)), -1, 1
            )
        else:
            computed = compute(op, *arrays)
        results = computed if isinstance(computed, tuple) else (computed,)
        require(
            len(results) == len(types),
            f"its reference gave {len(results)} results, not {len(types)}",
        )
        return [_as(type, each) for type, each in zip(types, results, strict=True)]


def evaluate_at(op: Op, operands: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
    """The same for an op with open sizes, as its twin that has these numbers for them."""
    types = [y.type.with_shape(substituted(y.shape, sizes)) for y in op.results]
    if not any(type.size for type in types):
        return [np.empty(type.shape, type.dtype) for type in types]
    network, pairs = op.network.blank(), enumerate(zip(op.operands, operands, strict=True))
    inputs = network.add_inputs({str(i): x.type.with_shape(array.shape) for i, (x, array) in pairs})
    return evaluate_op(network.rebuild(op, inputs, **op.with_sizes(sizes)), operands)


def _as(type: TensorType, result: Array | None) -> Array:
    require(result is not None, "its reference returned None")
    array = np.asarray(result, type.dtype)
    require(
        array.shape == type.shape, f"its reference gave the shape {array.shape}, not {type.shape}"
    )
    return array
