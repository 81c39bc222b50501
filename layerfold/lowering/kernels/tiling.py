"""Choosing a matrix kernel's register tile, from a cost model of the instruction set."""

from collections.abc import Iterator
from typing import NamedTuple

from layerfold.lowering.kernels.instruction_set import InstructionSet, Product
from layerfold.lowering.loops import balanced

# A wider tile saves almost no loads, and only makes more code.
_MOST_COLUMNS = 8
# Loads run beside multiply-adds, but take issue slots from them. In units of one multiply-add.
_LOAD_COST = 0.25


class Tile(NamedTuple):
    """Sums kept in registers: `rows` pixels by `columns` vectors of channels."""

    rows: int
    columns: int


def choose_tile(
    isa: InstructionSet,
    product: Product,
    pixels: int,
    channels: int,
    overlap: bool,
    widens: bool,
    group: int = 0,
    rows: int = 1,
) -> Tile:
    """The cheapest tile for a line of `pixels`.

    With `overlap`, every tile is whole and the last repeats some pixels; otherwise the line is cut
    into nearly equal tiles. With `widens`, each vector of weights takes an operation to unpack.
    A tile does not straddle two groups, if there are any, of `group` channels. Its rows are a
    multiple of `rows`.
    """
    vectors = -(-channels // isa.lanes)

    def step(rows: int, columns: int) -> float:
        rows += -rows % product.pixels
        loads = rows / isa.steps_per_load + columns * product.pixels
        busy = max(rows * columns + columns * widens / 2, loads, isa.sums_in_flight)
        return busy + loads * _LOAD_COST

    def cost(tile: Tile) -> float:
        runs = [
            (run.count, tile.rows if overlap else run.size) for run in balanced(pixels, tile.rows)
        ]
        line = sum(count * step(rows, tile.columns) for count, rows in runs)
        return line * -(-vectors // tile.columns)

    fitting = (tile for tile in _fitting(isa, product, pixels, vectors) if tile.rows % rows == 0)
    return min((tile for tile in fitting if group % (tile.columns * isa.lanes) == 0), key=cost)


def _fitting(isa: InstructionSet, product: Product, pixels: int, vectors: int) -> Iterator[Tile]:
    for rows in range(1, min(pixels, product.most_rows) + 1):
        for columns in range(1, min(vectors, _MOST_COLUMNS) + 1):
            # A load that serves several steps stays in its register meanwhile.
            activations = rows if isa.steps_per_load > 1 else 1
            weights = columns if rows > 1 else 1
            if (
                rows + -rows % product.pixels
            ) * columns + activations + weights + product.temporaries <= isa.registers:
                yield Tile(rows, columns)
