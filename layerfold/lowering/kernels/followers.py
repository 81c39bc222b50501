"""Finding the elementwise layers that a kernel applies to its values before it stores them."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from layerfold.dialect import (
    Activation,
    Attention,
    BatchMatMul,
    DepthwiseConvolution2d,
    ElementwiseBinary,
    MultiplyAccumulate,
    Network,
    Op,
    Value,
    constant_value,
)
from layerfold.dialect.op import is_built_in
from layerfold.errors import OpenSizeError
from layerfold.lowering.emit.quantization import fits_int32
from layerfold.lowering.halves import widens_halves
from layerfold.lowering.kernels.formulas import needs_table
from layerfold.lowering.kernels.isa import VectorIsa
from layerfold.lowering.kernels.pixels import is_broadcast
from layerfold.lowering.kernels.planner import Planner, blaming_users
from layerfold.lowering.portable.registry import has_portable_lowering
from layerfold.lowering.scheduling import Scheduling
from layerfold.numerics.elementwise import code_bounds, sum_multipliers

Bounds = tuple[float, float]
Kind = TypeVar("Kind", bound=type[Planner])
PORTABLE = "portable"
_UNBOUNDED = (-math.inf, math.inf)
# More would save little.
_MOST_LAYERS = 12


@dataclass
class Fusion:
    """A kernel's layer, and those that follow it there. The `rest` are computed by their formulas.

    A quantized product first has clamps, which are `bounds` on its codes, then perhaps an add and
    more clamps; its rest is a table. Each layer's result is rounded as if it had been stored, so
    fusing changes no bit.
    """

    ops: list[Op]
    rest: list[Op] = field(default_factory=list)
    bounds: Bounds = _UNBOUNDED
    add: ElementwiseBinary | None = None
    residual: Value | None = None
    bounds_after_add: Bounds = _UNBOUNDED

    @property
    def result(self) -> Value:
        return self.ops[-1].result

    @property
    def reads(self) -> list[Value]:
        """The tensors from outside. Constants are in its code, but for the first layer's inputs."""
        outside = (x for op in self.ops for x in op.operands if x.producer not in self.ops)
        head = self.ops[0]
        first = head.operands[: None if isinstance(head, Attention) else head not in self.rest]
        return list(dict.fromkeys([*first, *(x for x in outside if constant_value(x) is None)]))


def fusions(
    network: Network,
    isa: VectorIsa,
    rounds: Sequence[Sequence[Kind]],
    scheduling: Scheduling,
    spared: Container[Op],
) -> Iterator[tuple[Kind, Fusion]]:
    """In each round, a free layer heads a kernel of the first family that suits it."""

    def holds(family: Kind, test: Callable[[Op, Any], bool], op: Op) -> bool:
        try:
            with blaming_users(family, op):
                return bool(test(op, isa))
        except OpenSizeError:  # Its choice depends on a size that it needs to be fixed.
            return False

    taken = {op for op in network.ops if op in spared or not any(y.type.size for y in op.results)}
    able = {
        op: families
        for op in network.ops
        if op not in taken and (families := [f for x in rounds for f in x if holds(f, f.takes, op)])
    }
    scheduling.enrol(able)
    for round in rounds:
        for op in (x for x in able if x not in taken and any(f in round for f in able[x])):
            suited = [each for each in able[op] if holds(each, each.suits, op)]
            portable = [PORTABLE] if has_portable_lowering(op) else []
            options: list[Any] = [*suited, *portable * (not suited), *able[op], *portable]
            family, fusion = (choices := scheduling[op]).pick("kernel", options), None
            if family != PORTABLE:
                fusion = fuse(op, taken, isa)
                if fusion.ops[1:] and not choices.pick("post_ops", [True, False]):
                    fusion = fuse(op, taken.union(fusion.ops), isa)
                if not is_built_in(family):  # Its code takes the place of the layer's formula.
                    fusion.rest = [each for each in fusion.rest if each is not op]
                yield family, fusion
            taken.update(ops := fusion.ops if fusion else [op])
            choices.ops = ops
            choices.plan.layers = choices.plan.fused = tuple(dict.fromkeys(x.name for x in ops))


def fuse(op: Op, taken: Container[Op], isa: VectorIsa) -> Fusion:
    """`op` with all that can follow it in its kernel, short of the layers that others have."""
    if not (isinstance(op, MultiplyAccumulate | BatchMatMul) and op.result.type.quantization):
        followers = _followers(op, taken, isa)
        return Fusion([op, *followers], [op] * isa.can_follow(op) + followers)
    fusion = Fusion([op])
    fusion.bounds = _absorb_clamps(fusion, taken)
    add = fusion.result.sole_user
    is_free = add not in taken and len(fusion.reads) < isa.most_tensors
    if isinstance(add, ElementwiseBinary) and is_free and _is_residual(add):
        fusion.add, fusion.residual = add, add.right if add.left == fusion.result else add.left
        fusion.ops.append(add)
        fusion.bounds_after_add = _absorb_clamps(fusion, taken)
    # A depthwise kernel stores in its inner loop, where a table in registers would spill.
    has_room = isa.reads_memory or not isinstance(op, DepthwiseConvolution2d)
    if has_room and (last := fusion.result.sole_user) and last not in taken and needs_table(last):
        fusion.ops.append(last)
        fusion.rest.append(last)
    return fusion


def _followers(head: Op, taken: Container[Op], isa: VectorIsa) -> list[Op]:
    """The longest run of elementwise layers after `head` of which others read only the last."""
    members, best = [head], 1
    while len(members) <= _MOST_LAYERS and not members[-1].result.is_output:
        users = {user for op in members for user in op.result.users}.difference(members)
        op = min(users, key=head.network.position, default=None)
        if (
            not op
            or op in taken
            or not isa.can_follow(op)
            or is_broadcast(head.result.shape, op.result.shape)
        ):
            break
        members.append(op)
        if len(Fusion(members).reads) > isa.most_tensors:
            break
        is_last = len(users) == 1 and (op.result.is_output or not widens_halves(op))
        best = len(members) if is_last else best
    return members[1:best]


def _absorb_clamps(fusion: Fusion, taken: Container[Op]) -> Bounds:
    low, high = _UNBOUNDED
    while isinstance(op := fusion.result.sole_user, Activation) and op not in taken:
        if not (bounds := code_bounds(op)):
            break
        low, high = (min(max(end, bounds[0]), bounds[1]) for end in (low, high))
        fusion.ops.append(op)
    return low, high


def _is_residual(op: ElementwiseBinary) -> bool:
    if op.operation != "add" or any(is_broadcast(x.shape, op.result.shape) for x in op.operands):
        return False
    narrow = all(value.type.dtype.itemsize == 1 for value in (*op.operands, op.result))
    return narrow and fits_int32(sum_multipliers(op))
