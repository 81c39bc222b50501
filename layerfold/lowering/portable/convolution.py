from layerfold.dialect import Convolution2d, Convolution3d, DepthwiseConvolution2d
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Access, Loops
from layerfold.lowering.portable.matrix import contract, factors, finish
from layerfold.lowering.portable.registry import lower_op
from layerfold.lowering.portable.window import cells, covered


@lower_op.register
def convolution2d(op: Convolution2d, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    x, w = factors(op, x, w)
    x, (outputs, *taps) = covered(x, op.window, 0), w.shape
    x = x.reshape((*x.shape[:3], op.groups, taps[2]))
    w = w.reshape((op.groups, outputs // op.groups, *taps))
    loops = Loops((*op.result.shape[:3], *w.shape[:2]), tuple(taps))
    (n, *pixel, group, o), (*tap, c) = loops.outer, loops.inner
    seen = Access(x, (n, *cells(op.window, pixel, tap), group, c))
    return finish(op, contract(op, loops, seen, Access(w, (group, o, *tap, c))), bias)


@lower_op.register
def depthwise_convolution2d(
    op: DepthwiseConvolution2d, x: Tensor, w: Tensor, bias: Tensor | None = None
) -> Tensor:
    x, w = factors(op, x, w)
    x = covered(repeat_channels(x, op.multiplier), op.window, 0)
    loops = Loops(op.result.shape, w.shape[1:3])
    (n, *pixel, c), tap = loops.outer, loops.inner
    seen = Access(x, (n, *cells(op.window, pixel, tap), c))
    return finish(op, contract(op, loops, seen, Access(w.reshape(w.shape[1:]), (*tap, c))), bias)


@lower_op.register
def convolution3d(op: Convolution3d, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    x, w = factors(op, x, w)
    loops = Loops(op.result.shape, w.shape[:4])
    (n, *voxel, o), (*tap, c) = loops.outer, loops.inner
    seen = Access(covered(x, op.window, 0), (n, *cells(op.window, voxel, tap), c))
    return finish(op, contract(op, loops, seen, Access(w, (*tap, c, o))), bias)


def repeat_channels(x: Tensor, times: int) -> Tensor:
    """Each element of the last axis, `times` over."""
    if times == 1:
        return x
    loops = Loops((x.size, times))
    read = Access(x.reshape((x.size,)), loops.outer[:1])
    repeated = loops.map(lambda same: same, read, dtype=x.dtype)
    return repeated.reshape((*x.shape[:-1], x.shape[-1] * times))
