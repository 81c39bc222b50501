"""Rules that bring layers into the forms that the kernels of every backend take."""

from layerfold.dialect import (
    Arithmetic,
    Convolution,
    DepthwiseConvolution2d,
    Pad,
    Prelu,
    Reshape,
    Unary,
    Value,
    constant_value,
    rule,
)
from layerfold.lowering.kernels.factors import can_pack
from layerfold.numerics.quantization import filling
from layerfold.support.dimensions import is_open
from layerfold.support.signature import Shape


@rule
def repeat_channels(op: DepthwiseConvolution2d) -> Value | None:
    """depthwise(x) with a multiplier -> depthwise(each channel of x that many times)."""
    if op.multiplier == 1 or not can_pack(op):
        return None
    network, shape = op.network, op.input.shape
    repeated = network.broadcast_to(network.reshape(op.input, (*shape, 1)), (*shape, op.multiplier))
    return network.rebuild(
        op, input=network.reshape(repeated, (*shape[:3], op.result.shape[3]))
    ).result


@rule
def channel_pad_as_concat(op: Pad) -> Value | None:
    """pad(x) along its last axis -> concat(filling, x, filling), in which x is made directly."""
    network, type = op.network, op.input.type
    if op.mode != "constant" or type.rank < 2 or any(map(any, op.padding[:-1])) or not type.size:
        return None
    if is_open((type.shape[-1], op.padding)):
        return None
    number = network.constant(filling(op.value, type), quantization=type.quantization)
    before, after = (
        [network.broadcast_to(number, (*type.shape[:-1], size))] if size else []
        for size in op.padding[-1]
    )
    return network.concat([*before, op.input, *after], -1)


@rule
def follow_before_squeeze(op: Arithmetic | Prelu | Unary) -> Value | None:
    """f(squeeze(x), y) -> squeeze(f(x, unsqueeze(y))), so that the kernel of `x` can apply `f`."""
    network, shape = op.network, op.result.shape
    inner = next(
        (x.producer.operands[0] for x in op.operands if x.producer and _is_squeezed(x, shape)), None
    )
    if not inner or any(x.type.axis is not None for x in op.operands):
        return None

    def unsqueezed(x: Value) -> Value:
        own = zip((*[1] * (len(shape) - x.rank), *x.shape), shape, strict=True)
        sizes = (size for size, whole in own if whole != 1)
        wanted = tuple(1 if size == 1 else next(sizes) for size in inner.shape)
        source = x.producer.input if isinstance(x.producer, Reshape) else x
        if (known := constant_value(x)) is not None:
            return network.constant(known.reshape(wanted), quantization=x.type.quantization)
        return source if source.shape == wanted else network.reshape(source, wanted)

    return network.reshape(network.rebuild(op, list(map(unsqueezed, op.operands))).result, shape)


def _is_squeezed(x: Value, shape: Shape) -> bool:
    """Whether it has `shape`, and is a kernel's image with only some axes of size 1 dropped."""
    if not isinstance(op := x.producer, Reshape) or x.shape != shape or not x.rank < op.input.rank:
        return False
    is_same = op.input.type.squeezed() == x.type.squeezed() and op.input.shape[-1:] == shape[-1:]
    return is_same and isinstance(op.input.producer, Arithmetic | Convolution | Prelu | Unary)


@rule
def drop_reshapes(op: Reshape) -> Value | None:
    """reshape(reshape(x)) -> x, when that gives its shape back."""
    inner = op.input.producer
    return inner.input if isinstance(inner, Reshape) and inner.input.shape == op.shape else None
