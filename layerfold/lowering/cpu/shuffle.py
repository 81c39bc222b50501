"""The kernel that reorders or picks the channels of each pixel, as a ShuffleNet's blocks do."""

import math

import numpy as np

from layerfold.dialect import Gather, Op, Reshape, Selection, Transpose, Value, constant_value, rule
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.lowering.cpu.family import Family, KernelPlan, Site
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, shuffle
from layerfold.lowering.emit.loops import loop
from layerfold.lowering.kernels.formulas import BYTES
from layerfold.support.dimensions import is_open

# A pixel's code is unrolled, with a shuffle for each load that a vector needs.
_LEAST_CHANNELS, _MOST_CHANNELS, _MOST_LOADS = 8, 1024, 4
_MOST_TRACED = 1 << 22


@rule
def shuffle_as_gather(op: Reshape) -> Value | None:
    """reshape(transpose or slice(reshape(x))) -> gather(x), if each pixel keeps to itself."""
    move = op.input.producer
    if not isinstance(move, Transpose | Selection) or not isinstance(move.input.producer, Reshape):
        return None
    x, shape = move.input.producer.input, op.result.shape
    if is_open((x.shape, shape)) or x.rank < 2 or x.shape[:-1] != shape[:-1]:
        return None
    if isinstance(move, Selection) and is_open(move.spans):
        return None
    if not op.result.type.size or x.type.size > _MOST_TRACED or x.type.axis is not None:
        return None
    places = np.arange(x.type.size, dtype=INT32).reshape(move.input.shape)
    if isinstance(move, Transpose):
        places = places.transpose(move.perm)
    else:
        places = places[np.ix_(*(s.start + s.step * np.arange(s.length) for s in move.spans))]
    rows = places.reshape(-1, shape[-1])
    rows = rows - np.arange(len(rows), dtype=INT32)[:, None] * x.shape[-1]
    if (rows != rows[0]).any() or not _is_simple(x, rows[0].tolist()):
        return None
    return op.network.gather(x, op.network.constant(rows[0]), axis=x.rank - 1)


def _is_simple(x: Value, order: list[int]) -> bool:
    channels = x.shape[-1]
    if is_open(channels) or x.type.dtype not in (FLOAT32, *BYTES) or x.type.size == channels:
        return False
    if not all(_LEAST_CHANNELS <= n <= _MOST_CHANNELS for n in (channels, len(order))):
        return False
    runs = (order[first:][:_LEAST_CHANNELS] for first in range(0, len(order), _LEAST_CHANNELS))
    is_near = all(len(_loads(each, _LEAST_CHANNELS, channels)) <= _MOST_LOADS for each in runs)
    return is_near and 0 <= min(order) <= max(order) < channels


def _loads(wanted: list[int], lanes: int, channels: int) -> list[int]:
    """Where the fewest vectors start that have all of these channels."""
    starts: list[int] = []
    for each in sorted(wanted):
        if not starts or each >= starts[-1] + lanes:
            starts.append(min(each, channels - lanes))
    return starts


class Shuffle(Family[Gather, KernelPlan]):
    name, has_rows = "channel shuffle", False

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        if not isinstance(op, Gather) or op.axis not in (-1, op.input.rank - 1) or op.batch_dims:
            return False
        order = constant_value(op.indices)
        return order is not None and order.ndim == 1 and _is_simple(op.input, order.tolist())

    @classmethod
    def planned(cls, op: Gather, site: Site) -> KernelPlan:
        """Few CPUs move bytes further than 16 places in one instruction."""
        most = min(
            16 if op.input.type.dtype in BYTES else site.isa.lanes,
            op.input.shape[-1],
            op.result.shape[-1],
        )
        return KernelPlan(isa=site.isa, lanes=1 << most.bit_length() - 1)

    def whole(self) -> None:
        order, lanes = np.asarray(constant_value(self.op.indices)).tolist(), self.plan.lanes
        with loop(*self.dispatch.share(math.prod(self.op.result.shape[:-1]))) as pixel:
            for first in (min(n, len(order) - lanes) for n in range(0, len(order), lanes)):
                vector = self._picked(self.x.at(pixel), order[first:][:lanes])
                self.post_ops.store(vector, pixel, first)

    def _picked(self, pixel: Buffer, wanted: list[int]) -> Expr:
        lanes = len(wanted)
        first, *others = _loads(wanted, lanes, self.source.shape[-1])
        vector = (pixel + first).load(lanes)[[(each - first) % lanes for each in wanted]]
        for start in others:
            taken = [
                lanes + n - start if 0 <= n - start < lanes else i for i, n in enumerate(wanted)
            ]
            vector = shuffle(vector, (pixel + start).load(lanes), taken)
        return vector
