"""Layers that multiply matrices."""

import math
from typing import ClassVar

from layerfold.dialect.axes import Order, composed
from layerfold.dialect.layout import Layout
from layerfold.dialect.op import Op, Operand, Value
from layerfold.dialect.ops.attention import Attention
from layerfold.dialect.ops.blockwise import BlockwiseFullyConnected
from layerfold.dialect.ops.elementwise import broadcast
from layerfold.dialect.requirements import require_at_least, unified, unified_shapes
from layerfold.dialect.types import FLOAT32, INT16, INT32, INT64, TensorType, require
from layerfold.support.signature import Shape


class MultiplyAccumulate(Op):
    """Each result is a bias plus a sum of products of inputs and weights; channels come last.

    Weights of 8 bits may have a scale for each output channel. They serve a float input too,
    which is dynamic-range quantization. For a quantized input the bias is plain int32, or int64
    if the input has 16 bits, in units of the input's scale times the weights'. With an input of 8
    bits, `dtype="int32"` and no quantization, the result is that sum itself.
    """

    input: Operand
    weights: Operand
    bias: Operand | None = None

    channel_axis: ClassVar[int] = 0
    """The axis of the weights that runs over output channels."""

    @property
    def is_dynamic_range(self) -> bool:
        return self.input.type.is_float and not self.weights.type.is_float

    @property
    def gives_sums(self) -> bool:
        return self.result.type.is_integer

    @property
    def places(self) -> int:
        """How often each weight is used."""
        return self.result.type.size // self.weights.shape[self.channel_axis]

    def accumulated(self, leading: Shape) -> TensorType:
        """Check what all these layers share, and give the type of `[*leading, channels]`."""
        weights = self.weights.type
        channels = weights.shape[self.channel_axis]
        require(weights.size, "the weights are empty")
        require(not weights.is_open, f"the weights cannot have an open size: {weights}")
        source, declared = self.input.type, self.declared
        is_byte = source.quantization and source.axis is None and source.dtype.itemsize == 1
        if is_byte and not declared.quantization and self.declared_dtype(FLOAT32) == INT32:
            result = TensorType((*leading, channels), INT32)
        else:
            result = self.computed((*leading, channels), self.input)
        if source.quantization or weights.quantization:
            narrow = weights.quantization and weights.dtype.itemsize == 1
            require(narrow, f"it needs quantized weights of 8 bits: {weights}")
            by_channel = weights.axis in (None, self.channel_axis)
            require(by_channel, f"the weights' scales must run along axis {self.channel_axis}")
        else:
            dtype = result.dtype
            require(weights.dtype == dtype, f"a {dtype} input needs {dtype} weights: {weights}")
        if self.bias:
            integers = (INT32, INT64) if self.input.type.dtype == INT16 else (INT32,)
            dtypes = integers if source.quantization else (result.dtype, FLOAT32)
            wanted = [TensorType((channels,), dtype) for dtype in dtypes]
            require(self.bias.type in wanted, f"the bias must be {wanted[0]}, not {self.bias.type}")
        return result


class FullyConnected(MultiplyAccumulate, name="fully_connected"):
    """`input[..., K]` times the transpose of `weights[O, K]` gives `[..., O]`.

    Without `transpose_weights`, the weights are `[K, O]`.
    """

    transpose_weights: bool = True

    @property
    def channel_axis(self) -> int:  # type: ignore[override]
        return 0 if self.transpose_weights else 1

    def infer(self) -> TensorType:
        require(self.weights.rank == 2, f"the weights must be a matrix, not {self.weights.type}")
        depth = self.weights.shape[1 - self.channel_axis]
        message = f"the weights need an input of [..., {depth}], not {self.input.type}"
        unified_shapes(self.input.shape[-1:], (depth,), message)
        return self.accumulated(self.input.shape[:-1])


class BatchMatMul(Op, name="batch_mat_mul"):
    """The matrix product of the last two axes. The axes before them broadcast, as in numpy.

    Either operand may first be transposed or, if it is a square of floats, replaced by its
    adjugate (`adjoint`). TFLite's and NNAPI's "adjoint" is the transpose. With a channels-last
    `layout`, the matrices are the two axes before the last, in both operands and in the result.

    Before all that, an operand with a `perm` is transposed by it, and the result is by its own at
    the end. These move no data: the product reads and writes its elements where they lie.
    """

    left: Operand
    right: Operand
    transpose_left: bool = False
    transpose_right: bool = False
    adjoint_left: bool = False
    adjoint_right: bool = False
    layout: Layout = Layout.NCHW
    left_perm: tuple[int, ...] = ()
    right_perm: tuple[int, ...] = ()
    result_perm: tuple[int, ...] = ()

    @property
    def has_perms(self) -> bool:
        return bool(self.left_perm or self.right_perm or self.result_perm)

    @property
    def perms(self) -> list[Order]:
        """Of each operand and of the result, with one that is left out spelled in full."""
        ranks = self.left.rank, self.right.rank, max(self.left.rank, self.right.rank)
        given = self.left_perm, self.right_perm, self.result_perm
        return [perm or tuple(range(rank)) for perm, rank in zip(given, ranks, strict=True)]

    @property
    def sides(self) -> list[tuple[Value, bool, bool]]:
        """Each operand, whether it is transposed, and whether its adjugate is taken."""
        return [
            (self.left, self.transpose_left, self.adjoint_left),
            (self.right, self.transpose_right, self.adjoint_right),
        ]

    @property
    def trailing(self) -> int:
        """How many axes come after the matrices."""
        return int(self.layout.endswith("c"))

    @property
    def depth(self) -> int:
        """How many products each sum has."""
        rows = composed(self.left.shape, self.perms[0])[: self.left.rank - self.trailing]
        return rows[-2 if self.transpose_left else -1]

    def infer(self) -> TensorType:
        *perms, order = self.perms
        ranks = self.left.rank, self.right.rank, max(self.left.rank, self.right.rank)
        for perm, rank in zip(self.perms, ranks, strict=True):
            require(sorted(perm) == list(range(rank)), f"{perm} must permute {rank} axes")
        (*first, rows, depth), (*second, inner, columns) = (
            self._shape(x.type.permuted(perm), *flags)
            for (x, *flags), perm in zip(self.sides, perms, strict=True)
        )
        message = f"rows of {depth} cannot meet columns of {inner}"
        require_at_least(unified(depth, inner, message), 1, message)
        batch = broadcast(tuple(first), tuple(second))
        place = len(batch) - self.trailing
        shape = (*batch[:place], rows, columns, *batch[place:])
        return self.computed(composed(shape, order), self.left, self.right, integers=True)

    def _shape(self, x: TensorType, transposed: bool, adjoint: bool) -> Shape:
        """With the matrices last, as they are multiplied."""
        end = x.rank - self.trailing
        require(end >= 2, f"{x} has too few axes to hold matrices")
        matrix = x.shape[end - 2 : end]
        if adjoint:
            require(not transposed, "transpose and adjoint exclude each other")
            require(x.is_float and len(set(matrix)) == 1, "only a float square has an adjugate")
        return (*x.shape[: end - 2], *x.shape[end:], *(matrix[::-1] if transposed else matrix))


def multiply_adds(op: Op) -> int:
    """Of a layer that sums products, as its definition counts them; 0 for any other."""
    if isinstance(op, BatchMatMul):
        return op.result.type.size * op.depth
    if isinstance(op, BlockwiseFullyConnected):
        return op.result.type.size * op.depth
    if isinstance(op, Attention):
        query, key, value = op.shapes
        return math.prod(query[:3]) * key[2] * (key[3] + value[3])
    if not isinstance(op, MultiplyAccumulate):
        return 0
    return op.places * op.weights.type.size
