"""What every family of GPU kernels has: a planner, and an emitter that follows its plan."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar, cast

from layerfold.dialect import Op, Slide, Value
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index, as_index, lesser, where
from layerfold.lowering.emit.loops import block_start
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.gpu.isa import ShaderIsa
from layerfold.lowering.gpu.shader import INVOCATIONS, Shader
from layerfold.lowering.gpu.words import UINT32, Words
from layerfold.lowering.kernels.pixels import Pixels
from layerfold.lowering.kernels.planner import Planner
from layerfold.lowering.kernels.post_ops import PostOps
from layerfold.lowering.scheduling import Choices
from layerfold.support.dimensions import is_open, typical
from layerfold.support.integers import ceil_div
from layerfold.support.signature import Shape

Layer = TypeVar("Layer", bound=Op)
Planned = TypeVar("Planned")

ENOUGH_INVOCATIONS = 512
"""With fewer, the cores of a small Mali idle. Tiles shrink, and teams grow, to keep so many."""


class Family(Planner, Generic[Layer, Planned]):
    """The class methods are the planner. An instance emits one layer."""

    shader: Shader
    post_ops: PostOps

    @classmethod
    def planned(cls, op: Layer, isa: ShaderIsa, choices: Choices) -> Planned:
        """None, for a family that has no choices to make."""
        return cast(Planned, None)

    def __init__(self, op: Layer, plan: Planned, isa: ShaderIsa) -> None:
        self.op, self.plan, self.isa = op, plan, isa

    def prepare(self, tensor: Callable[[Value], Tensor]) -> None:
        """Emit what comes before its shader, in the host program."""

    def emit(self) -> None:
        raise NotImplementedError

    @property
    def x(self) -> Pixels:
        return self.post_ops.tensors[self.op.operands[0]]


AnyFamily = type[Family[Any, Any]]


def words(buffer: Buffer) -> Words:
    assert isinstance(buffer, Words)
    return buffer


def team_for(tasks: int, steps: int, least_steps: int) -> int:
    """The invocations that share each task, while they are too few and each has enough to do."""
    team, (tasks, steps) = 1, map(typical, (tasks, steps))
    while (
        team < INVOCATIONS
        and tasks * team < ENOUGH_INVOCATIONS * 4
        and steps >= 2 * team * least_steps
    ):
        team *= 2
    return team


@contextmanager
def each_vector(shader: Shader, shape: Shape) -> Iterator[tuple[Index, Index, int]]:
    """An invocation for each vector of channels. Gives its pixel, first channel and lanes."""
    channels = shape[-1]
    lanes = 1 if is_open(channels) else min(channels, 4)
    count = ceil_div(channels, lanes)
    with shader.each(math.prod(shape[:-1]) * count) as index:
        block = 0 if count == 1 else index % count
        yield index // count, block if lanes == 1 else block_start(block, channels, lanes), lanes


def tile_indices(tile: Index, count: int, size: int) -> list[Index]:
    """The `size` items of a tile. The last repeats some, so that one body serves all."""
    if is_open(count) or count < size:
        return [lesser(tile * size + index, count - 1) for index in range(size)]
    first = block_start(tile, count, size)
    return [first + index for index in range(size)]


def is_within(place: Index, axis: Slide) -> Expr:
    return as_index(place).to(UINT32) < axis.extent


def or_else(condition: Expr | None, x: Expr, otherwise: int) -> Expr:
    """No condition is one that holds."""
    if condition is None:
        return x
    return where(condition if x.lanes is None else condition.splat(x.lanes), x, otherwise)
