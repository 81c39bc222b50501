"""Where a GEMM finds its activations: in the input itself, or packed in scratch memory.

The output is cut into lines of pixels. Packing copies what a line reads, converting it to the
instruction's type and writing out the padding, so that the microkernel has no edges.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from layerfold.dialect import Convolution2d, MultiplyAccumulate, Slide
from layerfold.lowering.cpu.family import Site
from layerfold.lowering.cpu.gemm.microkernel import Segments
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index, as_index, constant
from layerfold.lowering.emit.loops import block_start, branch, chunks, loop
from layerfold.lowering.kernels.factors import Factors
from layerfold.lowering.kernels.pixels import Pixels
from layerfold.support.dimensions import is_at_least, is_open, least, typical
from layerfold.support.integers import ceil_div

_COPIES_PER_ITERATION = 4
_LONG_ROW, _TILES_IN_A_STRIP = 192, 4


@dataclass(frozen=True, kw_only=True)
class Lines:
    """`count` lines of `width` pixels, each of which reads `size` elements of the input.

    With a `window`, a line is a row of the output. Without, it is a tile, and the last may overlap
    the one before or, if the number of pixels is open, be shorter. With a `strip`, a line is a
    part of the only row, along which that slides.
    """

    count: int
    width: int
    size: int
    segments: Segments
    is_packed: bool
    window: tuple[Slide, ...] = ()
    strip: Slide | None = None
    shared_rows: int = 0
    """Of its window, which a packed line has in common with the one before."""

    @classmethod
    def pointwise(cls, op: MultiplyAccumulate, site: Site, depth: int, mr: int) -> "Lines":
        """Each pixel reads `depth` of its own channels."""
        channels, is_packed = op.input.shape[-1], not _is_ready(op, site, depth)
        return cls(
            count=ceil_div(op.input.type.size // channels, mr),
            width=mr,
            size=mr * channels,
            segments=Segments(length=depth, pixel_step=channels if is_packed else site.input_step),
            is_packed=is_packed,
        )

    @classmethod
    def windowed(cls, op: Convolution2d, site: Site, depth: int) -> "Lines":
        """Where its pixels adjoin, each row of a window is one segment."""
        (down, across), (batch, _, _, channels) = op.window, op.input.shape
        joined = across.size if across.dilation == 1 and depth == channels else 1
        has_gaps = site.input_step > channels and joined > 1
        has_gaps |= site.reads_line_buffer and down.size > 1
        has_edges = down.is_padded or across.is_padded
        is_packed = has_edges or has_gaps or not _is_ready(op, site, joined * depth)
        step = channels if is_packed else site.input_step
        row = across.reach if is_packed else down.dilation * across.extent
        segments = Segments(
            length=joined * depth,
            pixel_step=across.stride * step,
            taps=(down.size, across.size // joined),
            tap_steps=(row * step, across.dilation * step),
        )
        return cls(
            count=batch * down.outputs,
            width=across.outputs,
            size=down.size * across.reach * channels,
            segments=segments,
            is_packed=is_packed,
            window=op.window,
            shared_rows=max(down.size - down.stride, 0) * (batch == down.dilation == 1),
        )

    @classmethod
    def in_strips(cls, op: Convolution2d, depth: int, mr: int) -> "Lines":
        """Of one long row, which threads then share and which passes through the cache."""
        across, width, channels = op.window[1], _TILES_IN_A_STRIP * mr, op.input.shape[3]
        joined = across.size if across.dilation == 1 and depth == channels else 1
        segments = Segments(
            length=joined * depth,
            pixel_step=across.stride * channels,
            taps=(1, across.size // joined),
            tap_steps=(0, across.dilation * channels),
        )
        return cls(
            count=ceil_div(across.outputs, width),
            width=width,
            size=((width - 1) * across.stride + across.span) * channels,
            segments=segments,
            is_packed=True,
            strip=across,
        )


def is_long_row(op: MultiplyAccumulate) -> bool:
    if not isinstance(op, Convolution2d) or not op.input.type.is_float:
        return False
    is_one = op.input.shape[:2] == (1, 1) and op.window[0].is_trivial
    return is_one and typical(op.result.shape[2]) >= _LONG_ROW + 4 * op.window[1].span


def _is_ready(op: MultiplyAccumulate, site: Site, length: int) -> bool:
    """In place, a last multiply-add that is only partly filled would read past the input."""
    product = site.isa.product_for(op)
    return op.input.type.dtype == product.activation and length % product.depth == 0


class InputPacker:
    """Finds the `lines` of a layer's input `x`, and packs them."""

    def __init__(self, op: MultiplyAccumulate, lines: Lines, factors: Factors, x: Pixels) -> None:
        self._lines, self._factors, self._x, product = lines, factors, x, factors.product
        self._channels = op.input.shape[-1]
        self._pixels = op.input.type.size // self._channels
        self._lanes = (
            factors.isa.lanes * product.accumulator.itemsize // product.activation.itemsize
        )

    def first_pixel(self, line: Index) -> Index:
        """Where the line starts in the output."""
        width = self._lines.width
        if self._lines.window or self._lines.strip or is_open(self._pixels):
            return line * width
        return block_start(line, self._pixels, width)

    def width(self, line: Index) -> Index:
        width = self._lines.width
        if strip := self._lines.strip:
            return as_index(strip.outputs - line * width).minimum(width)
        if self._lines.window or not is_open(self._pixels):
            return width
        return as_index(self._pixels - line * width).minimum(width)

    def origin(self, line: Index) -> Buffer:
        """Where the line's activations start in the input, if they need no packing."""
        if not self._lines.window:
            return self._x.at(self.first_pixel(line))
        down, _ = self._lines.window
        return self._row(line, line % down.outputs * down.stride)

    def _row(self, line: Index, y: Index) -> Buffer:
        down, _ = self._lines.window
        return self._x.row(line // down.outputs * down.extent + y)

    def pack(self, line: Index, slot: Buffer, first_row: Index = 0) -> None:
        if self._lines.window:
            self._pack_windows(line, slot, first_row)
        elif self._lines.strip:
            self._pack_strip(self._lines.strip, line, slot)
        else:
            self._copy(self.origin(line), slot, self.width(line))

    def _copy(self, source: Buffer, slot: Buffer, pixels: Index) -> None:
        is_whole = self._x.step == self._channels and not isinstance(pixels, Expr)
        count, step = (1, 0) if is_whole else (pixels, self._x.step)
        size = cast(int, pixels if is_whole else 1) * self._channels
        converted = self._factors.activations
        with loop(0, count) as pixel:
            start = source + pixel * step
            self._write(slot + pixel * size, size, lambda at, n: converted((start + at).load(n)))

    def _fill(self, slot: Buffer, count: int) -> None:
        self._write(slot, count, lambda _, n: constant(self._factors.zero, slot.dtype, n))

    def _write(self, slot: Buffer, count: int, vector: Callable[[Index, int], Expr]) -> None:
        """Whole vectors, of which the last may overlap the one before."""
        if is_open(count):
            for run in chunks(count, self._lanes):
                with run.loop() as first:
                    (slot + first).store(vector(first, run.size))
            return
        if not (lanes := min(self._lanes, count)):
            return
        for copies in chunks(count // lanes, _COPIES_PER_ITERATION):
            with copies.loop() as first:
                for copy in range(copies.size):
                    offset = first * lanes + copy * lanes
                    (slot + offset).store(vector(offset, lanes))
        if count % lanes:
            (slot + (count - lanes)).store(vector(count - lanes, lanes))

    def _pack_strip(self, across: Slide, line: Index, slot: Buffer) -> None:
        channels, count = self._channels, self._lines.size // self._channels
        first = as_index(line) * (self._lines.width * across.stride) - across.before
        low, high = ((end - first).maximum(0).minimum(count) for end in (0, across.extent))
        self._copy(self._x.at(first + low), slot + low * channels, high - low)
        for start, stop in (as_index(0), low), (high, as_index(count)):
            with loop(start, stop) as pixel:
                self._fill(slot + pixel * channels, channels)

    def _pack_windows(self, line: Index, slot: Buffer, first_row: Index) -> None:
        (down, across), channels = self._lines.window, self._channels
        size = across.reach * channels
        # A row has room for one window, so padding that is narrower than that is all reached.
        is_narrow = is_at_least(across.span, across.before)
        before = across.before if is_narrow else least(across.before, across.reach)
        inside = least(across.extent, across.reach - before)
        with loop(first_row, down.size) as tap:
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
