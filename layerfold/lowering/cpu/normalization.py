"""The kernels for softmax, and layer and RMS normalization, along the last axis."""

from layerfold.dialect import Op, Softmax, Standardizing
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.cpu.family import Family, KernelPlan, Layer, Site
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.expressions import Expr, Index, constant
from layerfold.lowering.emit.loops import chunks, covering, loop
from layerfold.lowering.emit.quantization import from_real, to_real
from layerfold.lowering.kernels.formulas import BYTES
from layerfold.lowering.kernels.normalization import Combine, Loader, softmax_powers, standardized
from layerfold.support.dimensions import typical
from layerfold.support.integers import ceil_div


class _ByPixel(Family[Layer, KernelPlan]):
    """Each pixel's channels are gone over several times, while they are in cache."""

    has_rows = False

    @classmethod
    def planned(cls, op: Layer, site: Site) -> KernelPlan:
        """Two vectors at a time hide some of the latency of a total."""
        vectors = 2 if typical(op.result.shape[-1]) >= 4 * site.isa.lanes else 1
        return KernelPlan(isa=site.isa, lanes=vectors * site.isa.lanes)

    def whole(self) -> None:
        self.channels, lanes = self.op.result.shape[-1], self.isa.lanes
        with loop(*self.dispatch.share(self.op.result.type.size // self.channels)) as pixel:

            def real(first: Index, count: int) -> Expr:
                return to_real((self.x.at(pixel) + first).load(count), self.source.type)

            result = self.normalized(real)
            for run in covering(self.channels, lanes):
                with run.loop() as first:
                    vector = from_real(result(first, run.size), self.op.result.type)
                    self.post_ops.store(vector, pixel, first)

    def normalized(self, real: Loader) -> Loader:
        """From a function that loads the input, to one that gives a vector of the result."""
        raise NotImplementedError

    def total(self, terms: Loader, combine: Combine, start: float) -> Expr:
        """In one lane."""
        lanes = self.plan.lanes
        total = [constant(start, FLOAT32, lanes)]
        added = ceil_div(self.channels, lanes) * int(combine is Expr.__add__)
        for run in chunks(self.channels, lanes):
            with run.summing(total, added) as first:
                total[0] = combine(total[0], terms(first, run.size).padded(lanes, start))
        return total[0].folded(combine)


def _fits(op: Op, isa: InstructionSet) -> bool:
    is_plain = all(x.type.dtype in (FLOAT32, *BYTES) for x in (op.operands[0], op.result))
    return is_plain and typical(op.result.shape[-1]) >= isa.lanes


class Exponentials(_ByPixel[Softmax]):
    name = "softmax"

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        return isinstance(op, Softmax) and op.axis in (-1, op.input.rank - 1) and _fits(op, isa)

    def allocate(self) -> None:
        self.powers = self.dispatch.scratch(self.op.result.shape[-1], FLOAT32)

    def normalized(self, real: Loader) -> Loader:
        exponentials = softmax_powers(self.op, real, self.total)

        def power(first: Index, count: int) -> Expr:
            powers = exponentials(first, count)
            (self.powers + first).store(powers)
            return powers

        factor = 1 / self.total(power, Expr.__add__, 0)
        return lambda first, count: (self.powers + first).load(count) * factor.padded(count)


class LayerNorm(_ByPixel[Standardizing]):
    name = "layer normalization"

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        is_last = isinstance(op, Standardizing) and op.reduced == (op.input.rank - 1,)
        return is_last and _fits(op, isa)

    def normalized(self, real: Loader) -> Loader:
        return standardized(self.op, real, self.total)
