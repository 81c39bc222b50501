import numpy as np

from layerfold.dialect import Resize
from layerfold.dialect.types import INT64
from layerfold.errors import OpenSizeError
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write
from layerfold.numerics.resize import samples
from layerfold.support.dimensions import is_open


def _breaks_ties_alike(op: Resize, axis: int) -> bool:
    """Whether ONNX's formula finds the same nearest pixels, in float32 and in float64."""
    inputs, outputs = op.image[axis], op.size[axis - 1]

    def nearest(real: type[np.floating]) -> bool:
        index, half = np.arange(outputs).astype(real), op.half_pixel_centers / 2
        if op.align_corners:
            places = index * (inputs - 1) / max(outputs - 1, 1) + 0.5
        else:
            places = (index + half) / (real(outputs) / real(inputs))
        return np.array_equal(np.minimum(np.floor(places), inputs - 1), samples(op, axis).low)

    return nearest(np.float32) and nearest(np.float64)


@write.register
def resize(op: Resize, graph: Graph, x: Edge) -> Edge:
    is_nearest = op.method == "nearest"
    if is_nearest and not is_open((op.image[1:3], op.size)):
        if x.dtype == INT64 or not (_breaks_ties_alike(op, 1) and _breaks_ties_alike(op, 2)):
            rows, columns = (samples(op, axis).low for axis in (1, 2))
            return x.apply("Gather", rows, axis=2).apply("Gather", columns, axis=3)
    elif x.dtype == INT64:
        raise OpenSizeError("of int64 with open sizes")
    flags = op.align_corners, op.half_pixel_centers
    mode = "align_corners" if flags[0] else "half_pixel" if flags[1] else "asymmetric"
    return x.apply(
        "Resize",
        None,
        None,
        op.result.shape,
        mode="nearest" if is_nearest else "linear",
        coordinate_transformation_mode=mode,
        nearest_mode=("round_prefer_ceil" if any(flags) else "floor") if is_nearest else None,
    )
