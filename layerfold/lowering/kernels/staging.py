"""Where a matrix kernel finds its activations: in the input itself, or staged in scratch memory.

The output is cut into lines of pixels. Staging copies what a line reads, converting it to the
instruction's type and writing out the padding, so that the kernel's inner loops have no edges.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from layerfold.dialect import Convolution2d, MultiplyAccumulate
from layerfold.lowering.dispatch import Buffer
from layerfold.lowering.expressions import Expr, Index, as_index, constant, lesser
from layerfold.lowering.kernels.factors import Factors
from layerfold.lowering.loops import branch, chunks, loop

_COPIES_PER_ITERATION = 4


class Lines(ABC):
    """`count` lines of `width` pixels. A pixel reads a grid of `taps` runs of `run` elements."""

    count: int
    width: int
    size: int
    """The elements that one line reads."""
    pixel_step: int
    taps = (1, 1)
    tap_steps = (0, 0)

    def __init__(self, op: MultiplyAccumulate, factors: Factors, run: int, padded: bool) -> None:
        self.run, self._factors, product = run, factors, factors.product
        self._lanes = factors.isa.lanes * product.sum.itemsize // product.activation.itemsize
        # In place, a last multiply-add that is only partly filled would read past the input.
        self.staged = padded or op.input.type.dtype != product.activation or run % product.depth > 0

    @abstractmethod
    def first_pixel(self, line: Index) -> Index:
        """Where the line starts in the output."""

    @abstractmethod
    def origin(self, x: Buffer, line: Index) -> Buffer:
        """Where the line's activations start in the input, if they need no staging."""

    @abstractmethod
    def stage(self, x: Buffer, line: Index, slot: Buffer) -> None: ...

    @contextmanager
    def runs(self, pixel: Buffer, carrying: list[Expr]) -> Iterator[tuple[Buffer, Index]]:
        """Loop over a pixel's runs: where each starts, and its number."""
        down, across = self.taps
        with loop(0, down, carrying=carrying) as i, loop(0, across, carrying=carrying) as j:
            yield pixel + i * self.tap_steps[0] + j * self.tap_steps[1], i * across + j

    def _copy(self, source: Buffer, slot: Buffer, count: int) -> None:
        self._write(slot, count, lambda at, n: self._factors.activations((source + at).load(n)))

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
    """Each pixel reads just its own channels. A line is one tile, and the last may overlap."""

    def __init__(self, op: MultiplyAccumulate, factors: Factors, rows: int) -> None:
        depth = op.input.shape[-1]
        super().__init__(op, factors, run=depth, padded=False)
        pixels = op.input.type.size // depth
        self.count, self.width, self.size = -(-pixels // rows), rows, rows * depth
        self.pixel_step, self._last = depth, pixels - rows

    def first_pixel(self, line: Index) -> Index:
        start = line * self.width
        return lesser(start, self._last) if self._last % self.width else start

    def origin(self, x: Buffer, line: Index) -> Buffer:
        return x + self.first_pixel(line) * self.run

    def stage(self, x: Buffer, line: Index, slot: Buffer) -> None:
        self._copy(self.origin(x, line), slot, self.size)


class Windowed(Lines):
    """A line is a row of the output. Without dilation, each row of a window is one run."""

    def __init__(self, op: Convolution2d, factors: Factors) -> None:
        self._down, self._across = down, across = op.window
        batch, _, _, self._channels = op.input.shape
        joined = across.size if across.dilation == 1 else 1
        super().__init__(op, factors, joined * self._channels, down.is_padded or across.is_padded)
        self.count, self.width = batch * down.outputs, across.outputs
        self.size = down.size * across.reach * self._channels
        self.pixel_step = across.stride * self._channels
        row = across.reach if self.staged else down.dilation * across.extent
        self.taps = down.size, across.size // joined
        self.tap_steps = row * self._channels, across.dilation * self._channels

    def first_pixel(self, line: Index) -> Index:
        return line * self.width

    def origin(self, x: Buffer, line: Index) -> Buffer:
        return self._row(x, line, line % self._down.outputs * self._down.stride)

    def _row(self, x: Buffer, line: Index, y: Index) -> Buffer:
        image = line // self._down.outputs
        return x + (image * self._down.extent + y) * (self._across.extent * self._channels)

    def stage(self, x: Buffer, line: Index, slot: Buffer) -> None:
        down, across, size = self._down, self._across, self.tap_steps[0]
        before = min(across.before * self._channels, size)
        inside = min(across.extent * self._channels, size - before)
        with loop(0, down.size) as tap:
            y = as_index(line % down.outputs * down.stride + tap * down.dilation - down.before)
            row = slot + tap * size

            def copy() -> None:
                self._fill(row, before)
                self._copy(self._row(x, line, y), row + before, inside)
                self._fill(row + (before + inside), size - before - inside)

            if down.is_padded:
                branch((y > -1) & (y < down.extent), copy, lambda: self._fill(row, size))
            else:
                copy()
