"""The GEMM kernel, for fully connected layers and for 1x1, dense and grouped convolutions.

for each cache block of lines:
    pack its input
    for each block of NR channels:       its packed weights are read in order
        for each tile of MR pixels:      its accumulators stay in registers
            bias, microkernel, epilogue
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from layerfold.dialect import Convolution2d, FullyConnected, Op, Slide
from layerfold.dialect.types import FLOAT32, HALVES, INT8
from layerfold.lowering.cpu.family import Family, KernelPlan, Site
from layerfold.lowering.cpu.gemm.input_packing import InputPacker, Lines, is_long_row
from layerfold.lowering.cpu.gemm.microkernel import Microkernel, Weights
from layerfold.lowering.cpu.gemm.offsets import Offsets
from layerfold.lowering.cpu.gemm.tiling import RegisterTile, choose_tile
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index, as_index, lesser
from layerfold.lowering.emit.loops import balanced, block_start, branch, loop
from layerfold.lowering.kernels.epilogue import Accumulators, Epilogue
from layerfold.lowering.kernels.factors import (
    Factors,
    can_pack,
    centered_weights,
    channel_offsets,
    fits,
    in_blocks,
    in_parts,
    is_shared,
    padded,
    with_cuts,
)
from layerfold.lowering.kernels.isa import Product
from layerfold.numerics.halves import LEAST_NARROWED
from layerfold.numerics.packing import Packing
from layerfold.support.dimensions import greatest, is_open, typical
from layerfold.support.integers import ceil_div, round_up
from layerfold.support.memory import ALIGNMENT
from layerfold.support.signature import Array, DType

# Weights beyond this come from far away each time. That costs more than a result that leaves L2.
_STREAMED_WEIGHTS = 2 << 20
# With fewer pixels than this to each weight, widening 8-bit weights in registers is as fast as
# fetching 16-bit ones. Such layers hold most of a network's weights.
_FEW_PIXELS = 64
# With no more lines in a cache block, each widens 16-bit weights for itself.
_FEW_LINES = 2
# What `Offsets` costs a pixel, in multiply-adds, most of it to add up the lanes of a vector.
_OFFSETS_COST = 16

Weighted = Convolution2d | FullyConnected


@dataclass(frozen=True, kw_only=True)
class GemmPlan(KernelPlan):
    product: Product
    tile: RegisterTile
    lines: Lines
    weight_dtype: DType
    cache_block: int = 1
    """In lines."""
    shares_channels: bool = False
    """Whether workgroups divide the channels among them, and not the lines."""
    has_offsets: bool = False
    """Whether weights of 9 bits give up an offset for each channel, or else come in parts."""
    separate_groups: int = 1
    """A convolution's groups, if each is cut into blocks of its own."""
    groups_in_block: int = 1
    widens_once: bool = False
    """Whether the first line of a cache block leaves 16-bit weights as floats for the others."""

    @property
    def microkernel(self) -> Microkernel:
        segments = self.lines.segments
        return Microkernel(isa=self.isa, product=self.product, segments=segments, nr=self.tile.nr)


class Gemm(Family[Weighted, GemmPlan]):
    name = "gemm"

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        return isinstance(op, Weighted) and can_pack(op)

    @classmethod
    def window(cls, op: Weighted) -> Slide | None:
        return op.window[0] if isinstance(op, Convolution2d) else None

    @classmethod
    def planned(cls, op: Weighted, site: Site) -> GemmPlan:
        isa, weights, channels = site.isa, centered_weights(op), op.result.shape[-1]
        product, groups, busiest = isa.product_for(op), _groups(op), _busiest_user(op)
        # Floats keep their groups apart, since a zero weight would make a NaN of an infinity.
        separate = groups if product.accumulator.kind == "f" else 1
        together = _groups_in_a_block(op, isa.lanes) if separate == 1 else 1
        is_lean = product.weight.itemsize == 2 and typical(busiest.places) < _FEW_PIXELS
        is_byte = (is_lean or op.is_dynamic_range) and fits(weights, INT8)
        stored = INT8 if is_byte else _stored_as(op, site, product)
        widens = is_byte or stored != product.weight
        # A block must not straddle two groups, unless it reads them all.
        group = channels // groups * (separate == 1 and together < groups)
        group = isa.lanes if group % isa.lanes else group

        def tile_for(
            layer: Weighted, by_rows: bool, allows: Callable[[RegisterTile], bool]
        ) -> RegisterTile:
            is_windowed = _is_windowed(layer, by_rows)
            pixels = typical(layer.result.shape[2] if is_windowed else layer.places)
            return choose_tile(
                isa,
                product,
                pixels,
                channels // separate,
                overlap=not is_windowed,
                widens=widens,
                allows=allows,
                choices=site.choices if layer is op else None,
            )

        tile = tile_for(busiest, site.by_rows and busiest is op, lambda t: group % t.nr == 0)
        if busiest is not op:
            nr = tile.nr
            tile = tile_for(op, site.by_rows, lambda t: t.nr == nr)
        depth = together * weights.shape[-1]
        if isinstance(op, Convolution2d) and _is_windowed(op, site.by_rows):
            is_long = is_long_row(op) and not site.by_rows
            lines = (
                Lines.in_strips(op, depth, tile.mr) if is_long else Lines.windowed(op, site, depth)
            )
        else:
            lines = Lines.pointwise(op, site, depth, tile.mr)
        parts = len(in_parts(weights, product.weight))
        extra = (parts - 1) * ceil_div(channels, isa.lanes) * weights[0].size
        has_offsets = groups == 1 and extra > _OFFSETS_COST * product.depth
        lines = replace(
            lines, segments=replace(lines.segments, repeats=1 if has_offsets else parts)
        )
        plan = GemmPlan(
            isa=isa,
            lanes=isa.lanes,
            product=product,
            tile=tile,
            lines=lines,
            weight_dtype=stored,
            has_offsets=has_offsets,
            separate_groups=separate,
            groups_in_block=together,
        )
        return plan if site.by_rows else blocked(op, plan, site)

    def allocate(self) -> None:
        op, plan, dispatch = self.op, self.plan, self.dispatch
        self.factors, self.microkernel = Factors(op, self.isa), plan.microkernel
        self.blocks = _blocks(op, plan)
        self.epilogue = Epilogue(op, self.post_ops, plan.tile.nr, plan.separate_groups)
        self.weights = dispatch.constant(*with_cuts(op, *packed_weights(op, plan)), is_shared(op))
        self.bias = dispatch.constant(padded(self.starts(), self.epilogue.reach))
        self.offsets = None
        if plan.has_offsets:
            offsets = padded(channel_offsets(_rows(self.factors.weights)), plan.tile.nr)
            self.offsets = Offsets(dispatch, self.isa, offsets, plan.lines, plan.cache_block)
        # The slack is for the last step of a segment, which may read on and multiply that by zero.
        self.slot = last = round_up(plan.lines.size + plan.product.depth - 1, ALIGNMENT)
        if plan.lines.shared_rows:
            self.slot = plan.lines.window[0].stride * plan.lines.segments.tap_steps[0]
        if plan.lines.is_packed:
            size = (plan.cache_block - 1) * self.slot + last
            self.scratch = dispatch.scratch(size, plan.product.activation)

    def starts(self) -> Array:
        """What each channel's accumulator starts from."""
        return self.factors.bias

    def packer(self) -> InputPacker:
        return InputPacker(self.op, self.plan.lines, self.factors, self.x)

    def whole(self) -> None:
        plan, share = self.plan, self.dispatch.share
        start, stop = (0, plan.lines.count) if plan.shares_channels else share(plan.lines.count)
        own = share(self.blocks) if plan.shares_channels else (0, self.blocks)
        with loop(start, stop, plan.cache_block) as first:
            self._cache_block(first, lesser(stop - first, plan.cache_block), own)

    def row(self, y: Index) -> None:
        self._cache_block(y, 1, (0, self.blocks))

    def _cache_block(self, first: Index, slots: Index, own: tuple[Index, Index]) -> None:
        packer, is_packed = self.packer(), self.plan.lines.is_packed
        shared = self.plan.lines.shared_rows

        def origin(slot: Index) -> Buffer:
            return self.scratch + slot * self.slot if is_packed else packer.origin(first + slot)

        with loop(0, slots) as slot:
            if is_packed:
                known = lesser(slot, 1) * shared if shared and self.plan.cache_block != 1 else 0
                packer.pack(first + slot, origin(slot), known)
            if self.offsets:
                self.offsets.sum_line(origin(slot), slot, packer.width(first + slot))

        def lines(block: Index, start: Index, stop: Index, weights: Weights) -> None:
            with loop(start, stop) as slot:
                is_full = weights.widened is not None
                width = self.plan.lines.width if is_full else packer.width(first + slot)
                self.line(
                    origin(slot), packer.first_pixel(first + slot), width, slot, block, weights
                )

        def widening_once(block: Index, weights: Buffer) -> None:
            floats = self.dispatch.scratch(self.microkernel.block_size, FLOAT32)
            lines(block, 0, 1, Weights(weights, widened=floats))
            lines(block, 1, slots, Weights(floats))

        with loop(*own) as block:
            weights = self.weights + block * self.microkernel.block_size
            plainly = partial(lines, block, 0, slots, Weights(weights))
            if not self.plan.widens_once:
                plainly()
            else:
                branch(
                    as_index(slots) > _FEW_LINES, partial(widening_once, block, weights), plainly
                )

    def line(
        self,
        origin: Buffer,
        pixel: Index,
        width: Index,
        slot: Index,
        block: Index,
        weights: Weights,
    ) -> None:
        """One block of channels, for each pixel of a line."""
        plan, microkernel = self.plan, self.microkernel
        size, each = (n // plan.separate_groups for n in (self.op.result.shape[-1], self.blocks))
        if plan.separate_groups == 1:
            channel = block_start(block, size, plan.tile.nr)
        else:
            channel = block // each * size + block_start(block % each, size, plan.tile.nr)
        segments = plan.lines.segments
        if plan.groups_in_block < _groups(self.op):
            origin += _first_group(self.op, plan, channel) * (
                segments.length // plan.groups_in_block
            )
        weights = weights._replace(ahead=self._ahead(block, slot))
        for tiles in balanced(width, plan.tile.mr):
            with tiles.loop() as left:
                sums = [
                    x for row in range(tiles.size) for x in self.start(slot, left + row, channel)
                ]
                microkernel.accumulate(sums, origin + left * segments.pixel_step, weights)
                rows = enumerate(microkernel.by_pixel(sums))
                self.epilogue.store(channel, [Accumulators(pixel + left + i, x) for i, x in rows])

    def _ahead(self, block: Index, slot: Index) -> Buffer | None:
        """With few rows, weights come from memory as they are first read. So each line of an open
        length fetches a share of the next block."""
        size, itemsize = self.microkernel.block_size, self.plan.weight_dtype.itemsize
        is_large = self.blocks * size * itemsize > self.isa.core.l2 // 2
        if not (is_large and isinstance(self.op, FullyConnected) and self.op.input.type.is_open):
            return None
        shares = max(self.plan.tile.nr * self.plan.product.depth * itemsize // ALIGNMENT, 1)
        return self.weights + (block + 1) * size + slot % shares * (size // shares)

    def start(self, slot: Index, pixel: Index, channel: Index) -> list[Expr]:
        """One pixel's accumulators, before any product."""
        sums, biases = [], self.bias + self.isa.anew(channel)
        for first in range(0, self.plan.tile.nr, self.isa.lanes):
            bias = (biases + first).load(self.isa.lanes)
            if self.offsets:
                bias += self.offsets.correction(slot, pixel, channel + first)
            sums.append(bias)
        return sums


def blocked(op: Weighted, plan: GemmPlan, site: Site) -> GemmPlan:
    """`plan`, with its cache block and its division among workgroups."""
    lines, blocks, choices = plan.lines, _blocks(op, plan), site.choices
    weights = blocks * plan.microkernel.block_size
    # Each cache block reads all the weights. While they fit in a core's L2 cache, that's cheap and
    # a block takes half of L1. Larger ones should be read few times, so it then takes a part of L2.
    core = plan.isa.core
    is_small = weights * plan.weight_dtype.itemsize <= core.l2 // 2
    room = core.l1 // 2 if is_small else core.l2_block
    read = lines.size * plan.product.activation.itemsize
    written = lines.width * op.result.shape[-1] * op.result.type.dtype.itemsize
    if weights * plan.weight_dtype.itemsize > _STREAMED_WEIGHTS and isinstance(op, FullyConnected):
        written = 0
    is_halved = plan.weight_dtype in HALVES and plan.product.weight == FLOAT32
    room = 2 * core.l2_block if is_halved else room  # Each cache block widens all the weights.
    fitting = greatest(room // (read + written), 1)
    if not is_open((lines.count, fitting)):
        fitting = ceil_div(lines.count, ceil_div(lines.count, fitting))
    # Workgroups divide whichever is larger, and each reads all of the other.
    is_heavy = blocks > 1 and weights > typical(lines.count) * typical(lines.size)
    cache_block = 1 if lines.count == 1 else choices.number("cache_block", fitting, lines.count)
    splits = ["channels", "pixels"][:: 1 if is_heavy else -1]
    can_split = blocks > 1 and lines.count != 1 and site.threads > 1
    return replace(
        plan,
        cache_block=cache_block,
        shares_channels=choices.pick("split", splits) == "channels"
        if can_split
        else is_heavy or lines.count == 1,
        widens_once=is_halved and typical(cache_block) > _FEW_LINES,
    )


def packed_weights(op: Weighted, plan: GemmPlan) -> tuple[Array, Packing | None]:
    """The weights as the microkernel reads them and, unless groups share blocks, where each is."""
    weights, microkernel = centered_weights(op), plan.microkernel
    weights = _rows(_side_by_side(op, plan, weights) if plan.groups_in_block > 1 else weights)
    if plan.has_offsets:
        weights = weights - channel_offsets(weights)[:, None]
    elif plan.lines.segments.repeats > 1:
        weights = np.hstack(in_parts(weights, plan.product.weight))
    groups = [
        microkernel.pack(x, plan.weight_dtype) for x in np.split(weights, plan.separate_groups)
    ]
    packing = microkernel.packing(len(weights), len(groups)) if plan.groups_in_block == 1 else None
    return np.concatenate(groups) if groups[1:] else groups[0], packing


def _stored_as(op: Weighted, site: Site, product: Product) -> DType:
    """A row of a fused layer has too few pixels to pay for widening all the weights."""
    is_large = op.weights.type.bytes >= LEAST_NARROWED and not site.by_rows
    is_float32 = op.weights.type.dtype == product.weight == FLOAT32
    return site.isa.stored_as(centered_weights(op)) if is_large and is_float32 else product.weight


def _rows(weights: Array) -> Array:
    return weights.reshape(len(weights), -1)


def _groups(op: Weighted) -> int:
    return op.groups if isinstance(op, Convolution2d) else 1


def _blocks(op: Weighted, plan: GemmPlan) -> int:
    groups = plan.separate_groups
    return groups * ceil_div(op.result.shape[-1] // groups, plan.tile.nr)


def _is_windowed(op: Weighted, by_rows: bool) -> bool:
    return isinstance(op, Convolution2d) and (by_rows or not all(a.is_trivial for a in op.window))


def _busiest_user(op: Weighted) -> Weighted:
    """Layers that share weights all take the NR of this one, so that they pack them alike."""
    users = (user for user in op.weights.users if isinstance(user, type(op)))
    alike = (x for x in users if x.weights == op.weights and x.channel_axis == op.channel_axis)
    return max(
        (x for x in alike if _groups(x) == _groups(op)), key=lambda user: typical(user.places)
    )


def _groups_in_a_block(op: Weighted, lanes: int) -> int:
    """Groups that do not fill whole vectors share one, which is then the whole block."""
    channels, size = op.result.shape[-1], op.result.shape[-1] // _groups(op)
    firsts = [min(start, max(channels - lanes, 0)) for start in range(0, channels, lanes)]
    return min(
        max((first + lanes - 1) // size - first // size + 1 for first in firsts), _groups(op)
    )


def _first_group(op: Weighted, plan: GemmPlan, channel: Index) -> Index:
    """Of the groups that the block from `channel` on reads."""
    groups = _groups(op)
    return lesser(channel // (op.result.shape[-1] // groups), groups - plan.groups_in_block)


def _side_by_side(op: Weighted, plan: GemmPlan, weights: Array) -> Array:
    """For each channel of each block, with zeros for the block's other groups."""
    count = len(weights)
    channels = in_blocks(np.arange(count), min(plan.tile.nr, count))
    places = channels // (count // _groups(op))
    places -= np.array([_first_group(op, plan, int(first)) for first in channels[:, 0]])[:, None]
    shape = channels.size, *weights.shape[1:-1], plan.groups_in_block, weights.shape[-1]
    wide = np.zeros(shape, weights.dtype)
    wide[np.arange(channels.size), ..., places.ravel(), :] = weights[channels.ravel()]
    return wide
