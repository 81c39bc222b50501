import math

from layerfold.dialect import RoiAlign, RoiPool, TensorType
from layerfold.dialect.types import INT64
from layerfold.errors import UnsupportedError
from layerfold.exporters.onnx.control import scanned
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write
from layerfold.exporters.onnx.weights import permuted


@write.register
def roi_align(op: RoiAlign, graph: Graph, x: Edge, boxes: Edge, indices: Edge) -> Edge:
    """ONNX has as many samples down as across. Otherwise each is a cell, and those are pooled."""
    is_even = len(set(op.samples)) == 1
    if not is_even and 0 in op.samples:
        raise UnsupportedError("with a number of samples along one axis only")
    finer = (1, 1) if is_even else op.samples
    y = permuted(graph, op.input, (0, 3, 1, 2)).apply(
        "RoiAlign",
        boxes,
        indices.cast(INT64),
        mode="max" if op.function == "max" else "avg",
        output_height=op.size[0] * finer[0],
        output_width=op.size[1] * finer[1],
        sampling_ratio=op.samples[0] if is_even else 1,
        coordinate_transformation_mode="half_pixel" if op.half_pixel else "output_half_pixel",
    )
    y = y if is_even else y.apply(f"{op.function.title()}Pool", kernel_shape=finer, strides=finer)
    return y.transposed((0, 2, 3, 1))


@write.register
def roi_pool(op: RoiPool, graph: Graph, x: Edge, boxes: Edge, indices: Edge) -> Edge:
    """A box at a time. `MaxRoiPool` finds its cells' edges in floats, and so misses some."""
    _, height, width, _ = op.input.shape
    limits = graph.sizes((width, height) * 2).cast(boxes.dtype)
    corners = ((boxes > 0).where(boxes, 0).apply("Min", limits) + 0.5).cast(INT64)

    def step(box: Edge, image: Edge) -> list[Edge]:
        y, has_pixels = x.apply("Gather", image), []
        for axis, (extent, cells) in enumerate(zip((height, width), op.size, strict=True)):
            start, end = (box.apply("Gather", box.like(i - axis)) for i in (1, 3))
            span, index = (
                (end - start + 1).apply("Max", 1),
                graph.counting(cells).reshaped((cells, 1)),
            )
            first, stop = (
                start + n / cells for n in (index * span, index * span + span + (cells - 1))
            )
            is_in = ((pixels := graph.counting(extent)) >= first) & (pixels < stop)
            seen = is_in.apply("Unsqueeze", [2, 3][: 2 - axis]).where(
                y.apply("Unsqueeze", [axis]), -math.inf
            )
            y = seen.apply("ReduceMax", [axis + 1], keepdims=0)
            has_pixels.append(first < extent)
        return [(has_pixels[0].apply("Unsqueeze", [1]) & has_pixels[1]).where(y, 0)]

    # ONNX Runtime cannot scan nothing, so there is one more box.
    sequences = [
        (corners.apply("Pad", [0, 0, 1, 0]), TensorType((4,), INT64)),
        (indices.cast(INT64).apply("Pad", [0, 1]), TensorType((), INT64)),
    ]
    (y,) = scanned(step, [], sequences, op.result.type.with_shape(op.result.shape[1:]))
    return y.apply("Slice", [0], [-1], [0])
