import numpy as np

from layerfold.dialect import (
    Append,
    BroadcastTo,
    ChannelShuffle,
    Concat,
    Pad,
    Permute,
    Reshape,
    ReverseV2,
    Stack,
    Tile,
    Transpose,
)
from layerfold.numerics.quantization import filling
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array


@compute.register
def reshape(op: Reshape, x: Array) -> Array:
    return x.reshape(op.shape)


@compute.register
def transpose(op: Transpose, x: Array) -> Array:
    return x.transpose(op.perm)


@compute.register
def permute(op: Permute, x: Array) -> Array:
    return np.moveaxis(x, range(x.ndim), op.mapping)


@compute.register
def concat(op: Concat, *inputs: Array) -> Array:
    if not op.origins:
        return np.concatenate(inputs, op.axis)
    joined = np.empty(op.result.shape, op.result.type.dtype)
    for origin, part in zip(op.origins, inputs, strict=True):
        joined[tuple(map(slice, origin, np.add(origin, part.shape)))] = part
    return joined


@compute.register
def stack(op: Stack, *inputs: Array) -> Array:
    return np.stack(inputs, op.axis)


@compute.register
def pad(op: Pad, x: Array) -> Array:
    if not op.padding:
        return x
    if op.mode == "constant":
        return np.pad(x, op.padding, constant_values=filling(op.value, op.result.type))
    return np.pad(x, op.padding, "reflect" if op.mode == "reflect" else "symmetric")


@compute.register
def channel_shuffle(op: ChannelShuffle, x: Array) -> Array:
    return x.take(np.arange(x.shape[op.axis]).reshape(op.groups, -1).T.ravel(), op.axis)


@compute.register
def reverse_v2(op: ReverseV2, x: Array) -> Array:
    return np.flip(x, op.axes)


@compute.register
def tile(op: Tile, x: Array) -> Array:
    return np.tile(x, op.multiples)


@compute.register
def broadcast_to(op: BroadcastTo, x: Array) -> Array:
    return np.broadcast_to(x, op.shape)


@compute.register
def append(op: Append, x: Array, rows: Array) -> Array:
    return np.concatenate([x, rows])
