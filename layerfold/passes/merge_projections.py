"""Making one product of those that project one input to the queries, the keys and the values."""

from collections import defaultdict

import numpy as np

from layerfold.dialect import (
    Append,
    Attention,
    BlockwiseFullyConnected,
    FullyConnected,
    Network,
    Reshape,
    RotaryEmbedding,
    Value,
    constant_value,
)
from layerfold.dialect.types import FLOAT32
from layerfold.numerics.halves import narrowest
from layerfold.passes.manager import graph_pass

Projection = BlockwiseFullyConnected | FullyConnected


def _likeness(op: Projection) -> object:
    """What it must share with its siblings; None if it has to stay alone.

    Its result becomes a slice, so it must go where slices are read in place, with nothing fused.
    """
    heads = op.result.sole_user
    reader = heads.result.sole_user if isinstance(heads, Reshape) else None
    if (
        not isinstance(reader, Append | Attention | RotaryEmbedding)
        or op.result.type.dtype != FLOAT32
    ):
        return None
    if any(constant_value(x) is None or x.type.quantization for x in op.operands[1:]):
        return None
    weights = [x for x in op.operands[1:] if x != op.bias]
    types = (narrowest(np.asarray(constant_value(x))) for x in weights)
    return (op.input, *op.attributes.items(), *types) if weights[0].sole_user else None


def _joined(siblings: list[Projection], name: str, axis: int) -> Value | None:
    """Their operands of this name. A bias that some lack is zeros there."""
    operands = [getattr(op, name) for op in siblings]
    if not any(operands):
        return None
    arrays = (
        np.asarray(constant_value(x)) if x else np.zeros(op.result.shape[-1], FLOAT32)
        for x, op in zip(operands, siblings, strict=True)
    )
    return siblings[0].network.constant(np.concatenate(list(arrays), axis))


@graph_pass
def merge_projections(network: Network) -> None:
    """x . a, x . b -> slices of x . concat(a, b), for the products that attention reads."""
    groups = defaultdict[object, list[Projection]](list)
    for op in network.ops:
        if isinstance(op, Projection) and (likeness := _likeness(op)):
            groups[likeness].append(op)
    for siblings in (each for each in groups.values() if each[1:]):
        first, start = siblings[0], 0
        axes = {field.name: 0 for field in first.operand_fields[1:]}
        axes |= {"weights": first.channel_axis} if isinstance(first, FullyConnected) else {}
        with network.before(first):
            operands = {name: _joined(siblings, name, axis) for name, axis in axes.items()}
            merged = network.rebuild(first, **operands).result
        for op in siblings:
            with network.before(op):
                part = network.slice(merged, (*[0] * (merged.rank - 1), start), op.result.shape)
            start += op.result.shape[-1]
            network.replace(op, [part])
