"""The implicit padding of TFLite and NNAPI."""

from layerfold.support.dimensions import greatest


def same_padding(extent: int, taps: int, stride: int, dilation: int = 1) -> tuple[int, int]:
    """What gives a window for each `stride` cells. The odd cell comes last."""
    reach = (extent - 1) // stride * stride + (taps - 1) * dilation + 1
    total = greatest(reach - extent, 0)
    return total // 2, total - total // 2
