"""Rules that bring layers into the forms that a GPU's kernels take."""

from layerfold.dialect import Pooling2d, Value, rule
from layerfold.lowering.kernels.rules import channel_pad_as_concat, repeat_channels


@rule
def whole_pool_as_mean(op: Pooling2d) -> Value | None:
    """average_pool(x) over one window of the whole image -> mean(x), which a team shares."""
    is_whole = op.size == op.image[1:3] and not any(map(any, op.padding))
    if op.function != "average" or not is_whole:
        return None
    type = op.result.type
    return op.network.mean(
        op.input, (1, 2), keep_dims=True, dtype=type.dtype, quantization=type.quantization
    )


RULES = (repeat_channels, channel_pad_as_concat, whole_pool_as_mean)
