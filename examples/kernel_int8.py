"""An 8-bit kernel for any CPU: `layerfold check MODEL --plugin examples/kernel_int8.py`.

It computes quantized 1x1 convolutions with the CPU's dot product. `Factors` folds the zero points
away, and `Epilogue` requantizes and applies the layers that are fused after it.
"""

from layerfold.dialect import Convolution2d, Op
from layerfold.kernels import (
    Accumulators,
    Epilogue,
    Factors,
    Family,
    InstructionSet,
    KernelPlan,
    Site,
    can_pack,
    loop,
)


class Pointwise8(Family[Convolution2d, KernelPlan]):
    name = "my int8 pointwise"

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        if not isinstance(op, Convolution2d) or op.groups > 1 or op.result.type.is_open:
            return False
        is_quantized = op.input.type.quantization and op.result.type.quantization and can_pack(op)
        # Less their zero point, other weights can need 9 bits.
        is_symmetric = op.weights.type.dtype == "int8" and not op.weights.type.zero_points.any()
        is_1x1 = op.layout == "nhwc" and all(axis.is_trivial for axis in op.window)
        is_even = op.result.shape[3] % isa.lanes == op.input.shape[3] % 4 == 0
        return bool(is_quantized and is_symmetric and is_1x1 and is_even)

    @classmethod
    def planned(cls, op: Convolution2d, site: Site) -> KernelPlan:
        """Arm's `smmla` takes two pixels at once. `by_pixel` has `sdot` in its place."""
        return KernelPlan(isa=site.isa.by_pixel, lanes=site.isa.lanes)

    def allocate(self) -> None:
        """The weights as [block of channels, group of inputs, lane, input of the group]."""
        self.factors, lanes = Factors(self.op, self.isa), self.plan.lanes
        product, inputs = self.factors.product, self.op.input.shape[3]
        groups = self.factors.weights.reshape(-1, lanes, inputs // product.depth, product.depth)
        self.weights = self.dispatch.constant(groups.transpose(0, 2, 1, 3).astype(product.weight))
        self.bias = self.dispatch.constant(self.factors.bias)
        self.epilogue = Epilogue(self.op, self.post_ops, lanes)

    def row(self, y) -> None:
        (*_, width, channels), inputs = self.op.result.shape, self.op.input.shape[3]
        x, lanes, depth = self.x.row(y), self.plan.lanes, self.factors.product.depth
        with loop(0, width) as column, loop(0, channels, lanes) as channel:
            sums = [(self.bias + channel).load(lanes)]
            with loop(0, inputs, depth, sums) as k:
                group = self.factors.activations((x + column * self.x.step + k).load(depth))
                weights = (self.weights + channel * inputs + k * lanes).load(lanes * depth)
                sums[0] = self.isa.dot(sums[0], self.isa.broadcast(group, 0, depth), weights)
            self.epilogue.store(channel, [Accumulators(y * width + column, sums)])
