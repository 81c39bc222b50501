"""Lowering the layers of a network, in order: to kernels, portably, or to control flow.

A kernel can read and write some of the channels of a wider tensor. So a slice of the last axis is
made only if something else needs it, and the operands of such a concat are made in its result.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from iree.compiler import ir

from layerfold.dialect import (
    BroadcastTo,
    Concat,
    Conditional,
    Constant,
    Network,
    Op,
    PreCompiled,
    Selection,
    Value,
    WhileLoop,
)
from layerfold.lowering import abi, control
from layerfold.lowering.custom import Lowering, claimant
from layerfold.lowering.kernels import InstructionSet
from layerfold.lowering.kernels.chains import Chain, Family, find_chains
from layerfold.lowering.kernels.copying import Copy, is_copied
from layerfold.lowering.kernels.kernel import Kernel, Pixels
from layerfold.lowering.portable import lower_op
from layerfold.lowering.profiling import kernel_location
from layerfold.lowering.tensors import Tensor


@dataclass(frozen=True)
class Means:
    """What layers are lowered with. Users' lowerings come first, then kernels for `isa`."""

    isa: InstructionSet | None
    threads: int
    lowerings: Sequence[Lowering]
    families: Sequence[Family]

    def lower(self, network: Network, sources: Sequence[Tensor]) -> list[Tensor]:
        """The tensor of each result of `network`, given each argument's. Empty ones have none."""
        layers = _Layers(self, network)
        layers.tensors.update(zip(abi.present(network.sources), sources, strict=True))
        layers.lower(network)
        results = list(map(layers.tensor, abi.present(network.sinks)))
        control.check_bounds(network, layers.tensor)
        return results


class _Part(NamedTuple):
    """The channels of `whole` from `first` on."""

    whole: Value
    first: int = 0


class _Layers:
    def __init__(self, means: Means, network: Network) -> None:
        self.means, self.isa = means, means.isa
        self.claimed = {op: by for op in network.ops if (by := claimant(means.lowerings, op))}
        self.tensors: dict[Value, Tensor] = {}
        self.homes: dict[Value, _Part] = {}

    def lower(self, network: Network) -> None:
        means, ops = self.means, network.ops
        chains = (
            find_chains(network, self.isa, means.families, means.threads, self.claimed)
            if self.isa
            else []
        )
        owners = {op: chain for chain in chains for op in chain.ops}
        joins = dict.fromkeys(op for op in ops if isinstance(op, Concat) and self._is_joined(op))
        for join in joins:
            for x, corner in zip(join.inputs, join.corners, strict=True):
                if x.producer in owners and not x.is_output:
                    self.homes.setdefault(x, _Part(join.result, corner[-1]))
        for op in ops:
            if op in owners:
                # A kernel runs in the place of its last layer, by when all that it reads is ready.
                if op.result == owners[op].result:
                    self._call_kernel(owners[op])
            elif isinstance(op, Concat) and op in joins:
                self._join(op)
            elif not isinstance(op, Constant | BroadcastTo) and self._cut(op) is None:
                self._lower_op(op)

    def _is_joined(self, op: Concat) -> bool:
        is_last = not op.origins and op.axis in (-1, op.result.rank - 1)
        return bool(self.isa) and is_last and op not in self.claimed and is_copied(op.result.type)

    def _cut(self, op: Op | None) -> int | None:
        """The first channel, if all that `op` does is to take neighbouring channels."""
        if not self.isa or not isinstance(op, Selection) or op in self.claimed or not op.input.rank:
            return None
        *others, last = op.ranges
        is_whole = others == list(map(range, op.input.shape[:-1])) and last.step == 1
        return last.start if is_whole and op.result.shape == tuple(map(len, op.ranges)) else None

    def tensor(self, value: Value) -> Tensor:
        """Some are lowered on first use, so that weights which a kernel packs appear once."""
        if not value.type.size:
            return Tensor.empty(value.shape, value.type.dtype)
        if value in self.homes:
            whole, first = self.homes[value]
            corner, ones = (*[0] * (value.rank - 1), first), (1,) * value.rank
            return self.tensors[whole].slice(corner, value.shape, ones).isolated()
        if value not in self.tensors and value.producer:
            self._lower_op(value.producer)
        return self.tensors[value]

    def _part(self, x: Value) -> _Part:
        if x.producer and (first := self._cut(x.producer)) is not None:
            whole, start = self._part(x.producer.operands[0])
            return _Part(whole, start + first)
        return self.homes.get(x, _Part(x))

    def _lower_op(self, op: Op) -> None:
        with ir.Location.name(op.name):
            if theirs := self.claimed.get(op):
                made = theirs.emit(op, list(map(self.tensor, op.operands)))
                self.tensors.update(zip(op.results, made, strict=True))
            elif isinstance(op, Conditional | WhileLoop | PreCompiled):
                operands = map(self.tensor, abi.present(op.operands))
                results = control.lower_control(op, self.means.lower, *operands)
                self.tensors.update(zip(abi.present(op.results), results, strict=True))
            else:
                lowered = lower_op(op, *map(self.tensor, op.operands))
                results = [lowered] if isinstance(lowered, Tensor) else lowered
                self.tensors.update(zip(op.results, results, strict=True))

    def _call_kernel(self, chain: Chain) -> None:
        in_parts = all(link.family.reads_parts for link in chain.links)
        parts = {x: self._part(x) if in_parts else _Part(x) for x in chain.reads}
        self._dispatch(chain, parts, self.homes.get(chain.result, _Part(chain.result)))

    def _join(self, op: Concat) -> None:
        """Copy in those of its operands that no kernel has made there."""
        for x, corner in zip(op.inputs, op.corners, strict=True):
            if x.type.size and self.homes.get(x) != (home := _Part(op.result, corner[-1])):
                copy = Copy(op, x)
                self._dispatch(copy, {each: self._part(each) for each in copy.reads}, home)

    def _dispatch(self, code: Chain | Copy, parts: dict[Value, _Part], home: _Part) -> None:
        assert self.isa
        is_begun = home.whole in self.tensors
        wholes = list(dict.fromkeys([*[home.whole] * is_begun, *(p.whole for p in parts.values())]))
        inputs, first = list(map(self.tensor, wholes)), code.ops[0]
        with ir.Location.name(first.name):
            kernel = Kernel(first.mnemonic, self.isa, self.means.threads)
            with kernel.body(inputs, code.work) as given:
                buffers = dict(zip(wholes, given, strict=True))
                if is_begun:
                    kernel.update(0)
                else:
                    buffers[home.whole] = kernel.result(home.whole.shape, home.whole.type.dtype)

                def pixels(x: Value, part: _Part) -> Pixels:
                    step, width = (1, *part.whole.shape)[-1], (1, 1, *x.shape)[-2]
                    return Pixels(buffers[part.whole] + part.first, step, width)

                tensors = {x: pixels(x, part) for x, part in parts.items()}
                code.emit(kernel, tensors, pixels(code.result, home))
        with kernel_location(code.ops, code.name):
            self.tensors[home.whole] = kernel.call()[0]
