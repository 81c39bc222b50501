"""Where a matrix kernel finds its activations: in the input itself, or staged in scratch memory.

The output is cut into lines of pixels. Staging copies what a line reads, converting it to the
instruction's type and writing out the padding, so that the kernel's inner loops have no edges.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

from layerfold.dialect import Convolution2d, MultiplyAccumulate
from layerfold.lowering.dispatch import Buffer
from layerfold.lowering.expressions import Expr, Index, as_index, constant
from layerfold.lowering.kernels.factors import Factors
from layerfold.lowering.kernels.kernel import Pixels
from layerfold.lowering.kernels.products import Runs
from layerfold.lowering.loops import block_start, branch, chunks, loop

_COPIES_PER_ITERATION = 4


class Lines(Runs, ABC):
    """`count` lines of `width` pixels."""

    count: int
    width: int
    size: int
    """The elements that one line reads."""

    def __init__(
        self, op: MultiplyAccumulate, factors: Factors, x: Pixels, run: int, must_stage: bool
    ) -> None:
        self._factors, self._x, self._channels, product = (
            factors,
            x,
            op.input.shape[-1],
            factors.product,
        )
        self._lanes = factors.isa.lanes * product.sum.itemsize // product.activation.itemsize
        # In place, a last multiply-add that is only partly filled would read past the input.
        is_ready = op.input.type.dtype == product.activation and run % product.depth == 0
        self.staged = must_stage or not is_ready
        super().__init__(run, self._channels if self.staged else x.step)

    @abstractmethod
    def first_pixel(self, line: Index) -> Index:
        """Where the line starts in the output."""

    @abstractmethod
    def origin(self, line: Index) -> Buffer:
        """Where the line's activations start in the input, if they need no staging."""

    @abstractmethod
    def stage(self, line: Index, slot: Buffer) -> None: ...

    def _copy(self, source: Buffer, slot: Buffer, pixels: int) -> None:
        count, step = (1, 0) if self._x.step == self._channels else (pixels, self._x.step)
        size, converted = pixels * self._channels // max(count, 1), self._factors.activations
        with loop(0, count) as pixel:
            start = source + pixel * step
            self._write(slot + pixel * size, size, lambda at, n: converted((start + at).load(n)))

    def _fill(self, slot: Buffer, count: int) -> None:
        self._write(slot, count, lambda _, n: constant(self._factors.zero, slot.dtype, n))

    def _write(self, slot: Buffer, count: int, vector: Callable[[Index, int], Expr]) -> None:
        """Whole vectors, of which the last may overlap the one before."""
        if not (lanes := min(self._lanes, count)):
            return
        for copies in chunks(count // lanes, _COPIES_PER_ITERATION):
            with copies.loop() as first:
                for copy in range(copies.size):
                    offset = first * lanes + copy * lanes
                    (slot + offset).store(vector(offset, lanes))
        if count % lanes:
            (slot + (count - lanes)).store(vector(count - lanes, lanes))


class Pointwise(Lines):
    """Each pixel reads `depth` of its own channels. A line is a tile, and the last may overlap."""

    def __init__(
        self, op: MultiplyAccumulate, factors: Factors, x: Pixels, depth: int, rows: int
    ) -> None:
        super().__init__(op, factors, x, depth, must_stage=False)
        pixels = op.input.type.size // self._channels
        self.count, self.width, self.size = -(-pixels // rows), rows, rows * self._channels
        self._pixels = pixels

    def first_pixel(self, line: Index) -> Index:
        return block_start(line, self._pixels, self.width)

    def origin(self, line: Index) -> Buffer:
        return self._x.at(self.first_pixel(line))

    def stage(self, line: Index, slot: Buffer) -> None:
        self._copy(self.origin(line), slot, self.width)


class Windowed(Lines):
    """A line is a row of the output. Where its pixels adjoin, each row of a window is one run."""

    def __init__(self, op: Convolution2d, factors: Factors, x: Pixels, depth: int) -> None:
        self._down, self._across = down, across = op.window
        batch, _, _, channels = op.input.shape
        joined = across.size if across.dilation == 1 and depth == channels else 1
        has_gaps = (x.step > channels and joined > 1) or (x.ring > 0 and down.size > 1)
        super().__init__(
            op, factors, x, joined * depth, down.is_padded or across.is_padded or has_gaps
        )
        self.count, self.width = batch * down.outputs, across.outputs
        self.size, step = down.size * across.reach * channels, self.pixel_step
        row = across.reach if self.staged else down.dilation * across.extent
        self.pixel_step = across.stride * step
        self.taps = down.size, across.size // joined
        self.tap_steps = row * step, across.dilation * step

    def first_pixel(self, line: Index) -> Index:
        return line * self.width

    def origin(self, line: Index) -> Buffer:
        return self._row(line, line % self._down.outputs * self._down.stride)

    def _row(self, line: Index, y: Index) -> Buffer:
        return self._x.row(line // self._down.outputs * self._down.extent + y)

    def stage(self, line: Index, slot: Buffer) -> None:
        down, across, channels = self._down, self._across, self._channels
        before, size = min(across.before, across.reach), across.reach * channels
        inside = min(across.extent, across.reach - before)
        with loop(0, down.size) as tap:
            y = as_index(line % down.outputs * down.stride + tap * down.dilation - down.before)
            row, end = slot + tap * size, (before + inside) * channels

            def copy() -> None:
                self._fill(row, before * channels)
                self._copy(self._row(line, y), row + before * channels, inside)
                self._fill(row + end, size - end)

            if down.is_padded:
                branch((y > -1) & (y < down.extent), copy, lambda: self._fill(row, size))
            else:
                copy()
