"""Layers on weights that are quantized in blocks, and packed several to a byte."""

from typing import TYPE_CHECKING

from layerfold.dialect.op import Op, Operand
from layerfold.dialect.requirements import unified_shapes
from layerfold.dialect.types import FLOAT32, UINT8, TensorType, require
from layerfold.support.integers import ceil_div


class Blockwise(Op):
    """Has rows of `depth` weights, each of which is `(code - zero_point) * scale`."""

    if TYPE_CHECKING:  # As fields, they have another place in each subclass.
        codes: Operand
        scales: Operand
        zero_points: Operand | None
        bits: int
        block_size: int

    @property
    def depth(self) -> int:
        raise NotImplementedError

    def check_weights(self) -> None:
        codes, bits = self.codes.type, self.bits
        require(bits in (2, 4, 8), f"a code has 2, 4 or 8 bits, not {bits}")
        require(self.block_size > 0, "block_size must be positive")
        is_plain = codes.rank and codes.is_integer and codes.dtype == UINT8
        require(is_plain, f"the codes must be rows of plain uint8, not {codes}")
        fits = 0 < self.depth * bits <= 8 * int(codes.shape[-1])
        require(fits, f"the codes {codes} do not have rows of {self.depth} weights of {bits} bits")
        wanted = (*codes.shape[:-1], ceil_div(self.depth, self.block_size))
        for role, x in ("scales", self.scales), ("zero points", self.zero_points):
            if x:
                message = f"the {role} need the shape {wanted}, for each block, but are {x.type}"
                unified_shapes(x.shape, wanted, message)
                is_code = x != self.scales and x.type.is_integer and x.type.dtype == UINT8
                require(x.type.is_float or is_code, f"the {role} cannot be {x.type}")


class BlockwiseDequantize(Blockwise, name="blockwise_dequantize"):
    """The float32 weights that packed `codes` stand for: `(code - zero_point) * scale`.

    Along the last axis, each uint8 holds unsigned codes of 2, 4 or 8 `bits`, from its lowest bit
    on. Only the first so many `channels` count, or all for 0. Each `block_size` of them have one of
    the float `scales`, and one of the `zero_points`, which are floats or uint8. Without those, the
    zero point is the middle code, `2^(bits - 1)`.
    """

    codes: Operand
    scales: Operand
    zero_points: Operand | None = None
    bits: int = 4
    block_size: int = 32
    channels: int = 0

    @property
    def depth(self) -> int:
        return self.channels or sum(self.codes.shape[-1:]) * 8 // self.bits

    def infer(self) -> TensorType:
        self.check_weights()
        return TensorType((*self.codes.shape[:-1], self.depth), FLOAT32)


class BlockwiseFullyConnected(Blockwise, name="blockwise_fully_connected"):
    """`fully_connected(input, blockwise_dequantize(codes, ...), bias)`, whose weights stay packed.

    With `quantizes_input`, a kernel may first round each run of up to 32 inputs to 8 bits of its
    largest. The reference does not.
    """

    input: Operand
    codes: Operand
    scales: Operand
    zero_points: Operand | None = None
    bias: Operand | None = None
    bits: int = 4
    block_size: int = 32
    quantizes_input: bool = False

    @property
    def depth(self) -> int:
        return self.input.shape[-1]

    @property
    def places(self) -> int:
        """How often each weight is used."""
        return self.input.type.size // self.depth

    def infer(self) -> TensorType:
        x, codes = self.input.type, self.codes.type
        require(x.rank and x.is_float, f"it needs an axis of floats, not {x}")
        require(codes.rank == 2 and not codes.is_open, f"the codes must be a matrix, not {codes}")
        self.check_weights()
        if self.bias:
            fits = self.bias.shape == codes.shape[:1] and self.bias.type.is_float
            require(fits, f"the bias must be {codes.shape[0]} floats, not {self.bias.type}")
        return TensorType((*x.shape[:-1], codes.shape[0]), x.dtype)
