"""A gather of whole rows, such as an embedding's, as copies of vectors."""

import math

from layerfold.dialect import Gather
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.lowering.cpu.work import work_of
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.expressions import INDEX, where
from layerfold.lowering.emit.loops import chunks, loop
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.kernels.formulas import BYTES
from layerfold.lowering.portable.indexing import flat_places
from layerfold.support.memory import ALIGNMENT

_SHORTEST_ROW = 8


def _row_length(op: Gather) -> int:
    return math.prod(op.input.shape[op.input.type.normalize(op.axis) + 1 :])


def takes(op: Gather) -> bool:
    table = op.input.type
    if op.is_open or op.batch_dims or table.dtype not in (FLOAT32, INT32, *BYTES):
        return False
    return table.size > 0 and _row_length(op) >= _SHORTEST_ROW


def run(op: Gather, table: Tensor, indices: Tensor, threads: int) -> Tensor:
    result, length, (extent,) = op.result.type, _row_length(op), op.extents
    places, dispatch = flat_places(op, indices), Dispatch(op.mnemonic, threads)
    with dispatch.body([table, places], work_of(op)) as (x, chosen):
        y = dispatch.result(result.shape, result.dtype)
        with loop(*dispatch.share(result.size // length)) as row:
            place = chosen[row % places.size]
            source = x + (row // places.size * extent + place.maximum(0).to(INDEX)) * length
            for chunk in chunks(length, ALIGNMENT // result.dtype.itemsize):
                with chunk.loop() as first:
                    found = where(place >= 0, (source + first).load(chunk.size), result.zero_point)
                    (y + row * length + first).store(found)
    return dispatch.call()[0]
