from layerfold.dialect import FullyConnected, MultiplyAccumulate
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.lowering.expressions import INT16, Expr
from layerfold.lowering.numerics import round_steps, saturate
from layerfold.lowering.portable.generic import Access, Loops, elementwise
from layerfold.lowering.portable.registry import lower_op
from layerfold.lowering.tensors import Tensor
from layerfold.reference.numerics import accumulator_scales


def factors(op: MultiplyAccumulate, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The input and the weights less their zero points, so that zero pads and sums are plain."""
    if not op.result.type.quantization:
        return x, weights

    def center(codes: Tensor, zero_points: Tensor) -> Tensor:
        return elementwise(
            lambda q, z: (q.to(INT32) - z).to(INT16), codes, zero_points, dtype=INT16
        )

    return (
        center(x, Tensor.constant(op.input.type.zero_points)),
        center(weights, Tensor.constant(op.weights.type.zero_points)),
    )


def contract(loops: Loops, x: Access, weights: Access) -> Tensor:
    dtype = FLOAT32 if x.tensor.dtype == FLOAT32 else INT32
    return loops.fold(
        lambda total, a, b: total + a.to(dtype) * b.to(dtype), x, weights, dtype=dtype, start=0
    )


def finish(op: MultiplyAccumulate, sums: Tensor, bias: Tensor | None) -> Tensor:
    """Add the bias and, if the result is quantized, take the sums to its codes."""
    result = op.result.type
    sums = sums.reshape(result.shape)
    if bias is not None:
        sums = elementwise(lambda total, term: total + term, sums, bias, dtype=sums.dtype)
    if not result.quantization:
        return sums

    def requantize(total: Expr, scale: Expr) -> Expr:
        return saturate(round_steps(total.to(FLOAT32) * scale), result)

    scales = Tensor.constant(accumulator_scales(op))
    return elementwise(requantize, sums, scales, dtype=result.dtype)


@lower_op.register
def fully_connected(op: FullyConnected, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    outputs, depth = w.shape
    x, w = factors(op, x.reshape((x.size // depth, depth)), w)
    loops = Loops((x.shape[0], outputs), (depth,))
    (row, o), (k,) = loops.outer, loops.inner
    return finish(op, contract(loops, Access(x, (row, k)), Access(w, (o, k))), bias)
