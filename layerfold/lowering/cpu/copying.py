"""The kernel that puts one operand of a concat among the channels of its result."""

from collections.abc import Mapping

from layerfold.dialect import BroadcastTo, Concat, Op, TensorType, Value, constant_value
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.lowering.cpu.fusion.formulas import BYTES
from layerfold.lowering.cpu.pixels import Pixels
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.expressions import constant
from layerfold.lowering.emit.loops import blocks, loop
from layerfold.support.dimensions import is_open
from layerfold.support.memory import ALIGNMENT


def is_copied(type: TensorType) -> bool:
    """With one pixel, the operands are whole pieces of memory, which IREE places by itself."""
    has_pixels = type.size not in (0, type.shape[-1]) and not is_open(type.shape[-1])
    return type.dtype in (FLOAT32, INT32, *BYTES) and has_pixels


class Copy:
    """A broadcast of one number is written without being made."""

    name = "copy"

    def __init__(self, op: Concat, x: Value) -> None:
        source = x.producer.input if isinstance(x.producer, BroadcastTo) else x
        self._number = constant_value(source) if source.type.size == 1 else None
        self.ops: list[Op] = [op]
        self.result, self.work = x, 4 * x.type.bytes
        self.reads = [x] if self._number is None else []

    def emit(self, dispatch: Dispatch, tensors: Mapping[Value, Pixels], target: Pixels) -> None:
        type = self.result.type
        channels = type.shape[-1]
        lanes = min(ALIGNMENT // type.dtype.itemsize, 1 << channels.bit_length() - 1)
        with (
            loop(*dispatch.share(type.size // channels)) as pixel,
            blocks(channels, lanes) as first,
        ):
            if self._number is None:
                vector = (tensors[self.result].at(pixel) + first).load(lanes)
            else:
                vector = constant(self._number.item(), type.dtype, lanes)
            (target.at(pixel) + first).store(vector)
