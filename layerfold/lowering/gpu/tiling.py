"""Choosing the tile of a product, by a model of a Mali's costs.

It counts the instructions of one invocation. A load costs more if each invocation has an address of
its own, and a GPU that is not full is no faster for having fewer invocations.
"""

from dataclasses import dataclass, replace
from itertools import product

from layerfold.lowering.emit.loops import SHORT_SUM
from layerfold.lowering.gpu.family import ENOUGH_INVOCATIONS
from layerfold.lowering.gpu.shader import FAN_IN
from layerfold.lowering.kernels.isa import Product
from layerfold.lowering.scheduling import Choices
from layerfold.support.integers import ceil_div, round_up

# Of a Mali's 64, less those for addresses and for the weights on their way, and a few to spare.
_REGISTERS = 42
# For the loops and the padding of a window: in all, and for each pixel.
_WINDOW, _WINDOW_PIXEL = 5, 3
_SHARED_LOAD, _OWN_LOAD, _TURN, _RESULT, _BARRIER = 2, 12, 6, 4, 60
# Invocations that run in step.
_WARP = 16


@dataclass(frozen=True, kw_only=True)
class Tile:
    """`mr` pixels by `nr` channels, whose depth a `team` shares.

    If it `shares_weights`, all the invocations of a workgroup are at the same channels.
    """

    mr: int
    nr: int
    team: int
    shares_weights: bool


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Each sum has `taps` times `steps` steps, of `unit` terms; one load has a step's inputs."""

    pixels: int
    channels: int
    groups: int
    taps: int
    steps: int
    unit: int
    product: Product
    can_split: bool
    has_offsets: bool = False
    fixed_nr: int | None = None


def choose_tile(problem: Problem, choices: Choices) -> Tile:
    widths = [problem.fixed_nr] if problem.fixed_nr else range(4, min(problem.channels, 32) + 4, 4)
    teams = [
        n for n in (1, 2, 4, 8, 16, 32, 64) if n == 1 or (problem.can_split and n <= problem.steps)
    ]
    tiles = (
        Tile(mr=mr, nr=nr, team=team, shares_weights=shares)
        for mr, nr, team, shares in product((1, 2, 4), widths, teams, (True, False))
        if mr <= problem.pixels and (team == 1 or (not shares and mr * nr <= 16))
    )
    ranked = sorted(
        tiles, key=lambda t: (max(_registers(problem, t), _REGISTERS), _cost(problem, t))
    )
    size = choices.pick("tile", (f"{each.mr}x{each.nr}" for each in ranked))
    ranked = [each for each in ranked if f"{each.mr}x{each.nr}" == size]
    team = choices.pick("team", (each.team for each in ranked))
    ranked = [each for each in ranked if each.team == team]
    shares = choices.pick("shares_weights", (each.shares_weights for each in ranked))
    return replace(ranked[0], shares_weights=shares)


def _registers(problem: Problem, tile: Tile) -> float:
    terms, levels = problem.taps * ceil_div(problem.steps, tile.team) * problem.unit, 1
    while problem.product.accumulator.kind == "f" and terms > SHORT_SUM * FAN_IN ** (levels - 1):
        levels += 1
    size, has_window = problem.product.accumulator.itemsize / 4, problem.taps > 1
    accumulators = tile.mr * (tile.nr * size + problem.has_offsets)
    inputs = tile.mr * (4 + _WINDOW_PIXEL * has_window) + _WINDOW * has_window * (problem.steps > 1)
    # In the epilogue, a bias and a scale or a slope for each channel serve all the pixels.
    return max(levels * accumulators + inputs, accumulators + min(tile.mr, 2) * tile.nr * size)


def _cost(problem: Problem, tile: Tile) -> float:
    kind, terms = problem.product, tile.nr * problem.unit
    multiplies = tile.mr * terms / (kind.depth * 4 // kind.accumulator.itemsize)
    weights = (
        terms * kind.weight.itemsize / 16 * (_SHARED_LOAD if tile.shares_weights else _OWN_LOAD)
    )
    step = multiplies + weights + tile.mr * _OWN_LOAD + _TURN
    own = problem.taps * ceil_div(problem.steps, tile.team) * step + tile.mr * tile.nr * _RESULT
    own += (tile.team > 1) * (_BARRIER + tile.mr * tile.nr * min(tile.team, 16))
    tiles, blocks = ceil_div(problem.pixels, tile.mr), ceil_div(problem.channels, tile.nr)
    tiles = round_up(tiles, _WARP) if tile.shares_weights else tiles
    return own * max(tiles * blocks * problem.groups * tile.team, ENOUGH_INVOCATIONS)
