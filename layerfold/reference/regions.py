import numpy as np

from layerfold.dialect import Regional, RoiAlign, RoiPool
from layerfold.errors import BoundsError
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array


def _blank(op: Regional, indices: Array) -> Array:
    if not op.inside(indices).all():
        raise BoundsError(op.out_of_range)
    return np.zeros(op.result.shape)


def _taps(op: RoiAlign, box: Array, axis: int, cell: int) -> tuple[Array, Array, float]:
    """Along one axis, the pixels that a cell reads, their weights, and how many samples it has."""
    size, (start, end) = op.input.shape[1 + axis], box[1 - axis :: 2] - 0.5 * op.half_pixel
    extent = (end - start if op.half_pixel else np.maximum(end - start, 1)) / op.size[axis]
    start, count = start + cell * extent, np.float32(op.samples[axis]) or np.ceil(extent)
    # Of a cell that is far larger than the image, only the samples about the image are listed.
    first = 0 if op.samples[axis] else np.maximum(np.floor(-start * count / extent) - 4, 0)
    steps = first + np.arange(op.samples[axis] or size + 12, dtype=np.float32)
    places = start + (steps[steps < count] + 0.5) * extent / count
    places = np.clip(places[(places >= -1) & (places <= size)], 0, size - 1)
    before, share = places.astype(int), places % 1
    pixels = np.concatenate([before, np.minimum(before + 1, size - 1)])
    return pixels, np.concatenate([1 - share, share]), float(count)


@compute.register
def roi_align(op: RoiAlign, x: Array, boxes: Array, indices: Array) -> Array:
    y = _blank(op, indices)
    for box, image, cells in zip(boxes, indices, y, strict=True):
        down, across = ([_taps(op, box, a, i) for i in range(op.size[a])] for a in (0, 1))
        for i, j in np.ndindex(op.size):
            (rows, high, height), (columns, wide, width) = down[i], across[j]
            terms = x[image][np.ix_(rows, columns)] * np.outer(high, wide)[..., None]
            if terms.size and op.function == "max":
                is_whole = len(rows) * len(columns) == 4 * height * width
                cells[i, j] = terms.max((0, 1), initial=-np.inf if is_whole else 0)
            elif terms.size:
                cells[i, j] = terms.sum((0, 1), float) / (height * width)
    return y


@compute.register
def roi_pool(op: RoiPool, x: Array, boxes: Array, indices: Array) -> Array:
    y, size = _blank(op, indices), np.array(op.size)
    corners = np.clip(np.nan_to_num(boxes).reshape(-1, 2, 2)[..., ::-1], 0, x.shape[1:3])
    for (start, end), image, cells in zip((corners + 0.5).astype(int), indices, y, strict=True):
        extent = np.maximum(end - start + 1, 1)
        for cell in np.ndindex(op.size):
            first = start + cell * extent // size
            stop = start + np.ceil(np.add(cell, 1) * extent / size).astype(int)
            if (pixels := x[image, first[0] : stop[0], first[1] : stop[1]]).size:
                cells[cell] = pixels.max((0, 1))
    return y
