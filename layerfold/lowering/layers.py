"""Lowering the layers of a network, in order: to kernels, portably, or to control flow."""

from collections.abc import Sequence
from dataclasses import dataclass

from iree.compiler import ir

from layerfold.dialect import (
    Conditional,
    Constant,
    MultiplyAccumulate,
    Network,
    Op,
    PreCompiled,
    Value,
    WhileLoop,
)
from layerfold.dialect.matrix import multiply_adds
from layerfold.lowering import abi, control
from layerfold.lowering.custom import Lowering, claimant
from layerfold.lowering.kernels import Fusion, InstructionSet, Kernel, fuse, generate, has_kernel
from layerfold.lowering.portable import lower_op
from layerfold.lowering.profiling import kernel_location
from layerfold.lowering.tensors import Tensor


@dataclass(frozen=True)
class Means:
    """What layers are lowered with. Users' lowerings come first, then kernels for `isa`."""

    isa: InstructionSet | None
    threads: int
    lowerings: Sequence[Lowering]

    def lower(self, network: Network, sources: Sequence[Tensor]) -> list[Tensor]:
        """The tensor of each result of `network`, given each argument's. Empty ones have none."""
        layers = _Layers(self, network)
        layers.tensors.update(zip(abi.present(network.sources), sources, strict=True))
        layers.lower(network)
        return list(map(layers.tensor, abi.present(network.sinks)))


class _Layers:
    def __init__(self, means: Means, network: Network) -> None:
        self.means, self.isa = means, means.isa
        self.claimed = {op: by for op in network.ops if (by := claimant(means.lowerings, op))}
        self.tensors: dict[Value, Tensor] = {}

    def lower(self, network: Network) -> None:
        fusions: dict[Op, Fusion] = {}
        taken = set(self.claimed)
        for op in network.ops:
            if self.isa and has_kernel(op) and op not in taken:
                fusion = fuse(op, taken)
                fusions.update(dict.fromkeys(fusion.ops, fusion))
                taken.update(fusion.ops)
        for op in network.ops:
            if op not in fusions:
                if not isinstance(op, Constant):
                    self._lower_op(op)
            # A kernel runs in the place of its last layer, by when its residual is ready.
            elif self.isa and op is fusions[op].ops[-1]:
                self.tensors[op.result] = self._call_kernel(fusions[op], self.isa)

    def tensor(self, value: Value) -> Tensor:
        """A constant is lowered on first use, so weights which a kernel packs appear once."""
        if not value.type.size:
            return Tensor.empty(value.shape, value.type.dtype)
        if value not in self.tensors and value.producer:
            self._lower_op(value.producer)
        return self.tensors[value]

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

    def _call_kernel(self, fusion: Fusion, isa: InstructionSet) -> Tensor:
        op = fusion.ops[0]
        assert isinstance(op, MultiplyAccumulate)
        inputs = [self.tensor(value) for value in (op.operands[0], fusion.residual) if value]
        with ir.Location.name(op.name):
            kernel = Kernel(op.mnemonic, isa.suited_to(op), self.means.threads)
            generate(op, fusion, kernel, inputs)
        names = list(dict.fromkeys(each.name for each in fusion.ops))
        arithmetic = "integers" if op.operands[0].type.quantization else "floats"
        with kernel_location(names, op.mnemonic, sum(map(multiply_adds, fusion.ops)), arithmetic):
            return kernel.call()[0]
