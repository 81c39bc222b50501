"""Letting a matrix product read its right side where it lies, as a decoder must its cache.

Exporters reshape and transpose a cache, and repeat its heads, before they multiply by it. Each of
those would copy it in every step. Together they are only strides.
"""

from layerfold.dialect import BatchMatMul, BroadcastTo, Op, Permutation, Reshape, Value, rule
from layerfold.dialect.axes import Order, composed, inverse
from layerfold.dialect.strides import strides_through
from layerfold.support.dimensions import magnitude
from layerfold.support.signature import Shape
from layerfold.support.strides import Run


def _split(order: Order, groups: list[Shape]) -> tuple[Shape, Order]:
    """A tensor whose transpose by `order` has its axes split into `groups`: its shape and order."""
    stored = [(axis, part) for axis in inverse(order) for part in range(len(groups[axis]))]
    return tuple(groups[a][p] for a, p in stored), tuple(map(stored.index, sorted(stored)))


@rule
def multiply_in_place(op: BatchMatMul) -> Value | None:
    """batch_mat_mul(x, reshape(broadcast_to(transpose(y)))) -> batch_mat_mul(x, y), with perms."""
    root, chain, network = op.right, list[Op](), op.network
    while isinstance(step := root.producer, BroadcastTo | Permutation | Reshape):
        root, chain = step.input, [step, *chain]
    copies = any(not isinstance(each, Reshape) for each in chain)
    if not copies or not op.right.type.is_open or op.left.rank != op.right.rank:
        return None
    if root.type.axis is not None or not (seen := strides_through(root, chain)):
        return None
    first, second, last = op.perms
    axes = [seen[axis] or [Run(1, 0)] for axis in second]
    if any(len(axis) > 1 or (axis[0].stride == 0 and axis[0].size != 1) for axis in axes[-2:]):
        return None
    left, result = composed(op.left.shape, first), composed(op.result.shape, inverse(last))
    parts = [tuple(run.size for run in axis) for axis in axes[:-2]]
    wholes = [each if each[1:] else (n,) for each, n in zip(parts, result, strict=False)]
    lefts = [(1,) * len(each) if n == 1 else each for each, n in zip(wholes, left, strict=False)]
    x_shape, x_perm = _split(first, [*lefts, *((n,) for n in left[-2:])])
    _, y_perm = _split(inverse(last), [*wholes, *((n,) for n in result[-2:])])
    runs = [run for axis in axes for run in axis]
    stored = sorted(range(len(runs)), key=lambda i: magnitude(runs[i].stride), reverse=True)
    # A repeated axis has size 1 here, so the left side must not be broadcast along it.
    if any(
        n == 1 and any(r.stride == 0 and r.size != 1 for r in axis)
        for n, axis in zip(left[:-2], axes, strict=False)
    ):
        return None
    operands = [
        network.reshape(op.left, x_shape),
        network.reshape(root, [runs[i].size if runs[i].stride != 0 else 1 for i in stored]),
    ]
    perms = {
        "left_perm": x_perm,
        "right_perm": inverse(tuple(stored)),
        "result_perm": inverse(y_perm),
    }
    return network.reshape(network.rebuild(op, operands, **perms).result, op.result.shape)
