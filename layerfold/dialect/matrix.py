"""Layers that multiply by a matrix of weights."""

from typing import ClassVar

from layerfold.dialect.op import Op, Operand
from layerfold.dialect.types import FLOAT32, INT32, TensorType, require
from layerfold.signature import Shape


class MultiplyAccumulate(Op):
    """Each result is a bias plus a sum of products of inputs and weights; channels come last.

    Quantized, the weights may have a scale for each output channel, and the bias is plain int32,
    in units of the input's scale times the weights'.
    """

    input: Operand
    weights: Operand
    bias: Operand | None = None

    channel_axis: ClassVar[int] = 0
    """The axis of the weights that runs over output channels."""

    def accumulated(self, leading: Shape) -> TensorType:
        """Check what all these layers share, and give the type of `[*leading, channels]`."""
        weights = self.weights.type
        channels = weights.shape[self.channel_axis]
        require(weights.size, "the weights are empty")
        result = self.computed((*leading, channels), self.input)
        if result.quantization:
            require(weights.quantization, f"a quantized input needs quantized weights: {weights}")
            by_channel = weights.axis in (None, self.channel_axis)
            require(by_channel, f"the weights' scales must run along axis {self.channel_axis}")
        else:
            require(weights.dtype == FLOAT32, f"a float32 input needs float32 weights: {weights}")
        if self.bias:
            wanted = TensorType((channels,), INT32 if result.quantization else FLOAT32)
            require(self.bias.type == wanted, f"the bias must be {wanted}, not {self.bias.type}")
        return result


class FullyConnected(MultiplyAccumulate, name="fully_connected"):
    """`input[..., K]` times the transpose of `weights[O, K]` gives `[..., O]`."""

    def infer(self) -> TensorType:
        require(self.weights.rank == 2, f"the weights must be [O, K], not {self.weights.type}")
        depth = self.weights.shape[1]
        fits = self.input.shape[-1:] == (depth,)
        require(fits, f"the weights need an input of [..., {depth}], not {self.input.type}")
        return self.accumulated(self.input.shape[:-1])
