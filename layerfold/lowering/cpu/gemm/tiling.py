"""Choosing a microkernel's register tile, from a cost model of the instruction set."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.loops import balanced
from layerfold.lowering.kernels.isa import Product
from layerfold.lowering.scheduling import Choices
from layerfold.support.integers import ceil_div, round_up

# In vectors. A wider tile saves almost no loads, and only makes more code.
_WIDEST = 8
# Loads run beside multiply-adds, but take issue slots from them. In units of one multiply-add.
_LOAD_COST = 0.25


@dataclass(frozen=True, kw_only=True)
class RegisterTile:
    """The accumulators that stay in registers: `mr` pixels by `nr` channels."""

    mr: int
    nr: int

    def __str__(self) -> str:
        return f"{self.mr}x{self.nr}"


def choose_tile(
    isa: InstructionSet,
    product: Product,
    pixels: int,
    channels: int,
    *,
    overlap: bool = True,
    widens: bool = False,
    allows: Callable[[RegisterTile], bool] = lambda tile: True,
    choices: Choices | None = None,
) -> RegisterTile:
    """The cheapest tile that `allows` admits, for a line of `pixels`, unless it is chosen.

    With `overlap`, every tile is whole and the last repeats some pixels; otherwise the line is cut
    into nearly equal tiles. With `widens`, each vector of weights takes an operation to unpack.
    """

    def step(mr: int, vectors: int) -> float:
        mr = round_up(mr, product.pixels)
        loads = mr / isa.steps_per_load + vectors * product.pixels
        busy = max(mr * vectors + vectors * widens / 2, loads, isa.accumulators_in_flight)
        return busy + loads * _LOAD_COST

    def cost(tile: RegisterTile) -> float:
        line = sum(
            each.count * step(tile.mr if overlap else each.size, tile.nr // isa.lanes)
            for each in balanced(pixels, tile.mr)
        )
        return line * ceil_div(channels, tile.nr)

    tiles = filter(allows, _fitting(isa, product, pixels, channels))
    distinct = (x for x in tiles if overlap or x.mr == balanced(pixels, x.mr)[0].size)
    return (choices or Choices()).pick("tile", sorted(distinct, key=cost))


def _fitting(
    isa: InstructionSet, product: Product, pixels: int, channels: int
) -> Iterator[RegisterTile]:
    for mr in range(1, min(pixels, product.most_mr) + 1):
        for vectors in range(1, min(ceil_div(channels, isa.lanes), _WIDEST) + 1):
            # A load that serves several steps stays in its register meanwhile.
            activations = mr if isa.steps_per_load > 1 else 1
            operands = activations + (vectors if mr > 1 else 1) + product.temporaries
            if round_up(mr, product.pixels) * vectors + operands <= isa.registers:
                yield RegisterTile(mr=mr, nr=vectors * isa.lanes)
