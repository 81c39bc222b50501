"""Rules that let a matrix product read and write transposed tensors in place, as attention does."""

from layerfold.dialect import BatchMatMul, Permutation, Value, constant_value, rule
from layerfold.dialect.axes import composed
from layerfold.passes.matching import sole


def _absorbs(op: BatchMatMul) -> bool:
    """A constant on the right becomes the weights of a kernel, which reads whole rows."""
    is_plain = not (op.trailing or op.adjoint_left or op.adjoint_right)
    return is_plain and constant_value(op.right) is None


@rule
def transpose_into_product(op: BatchMatMul) -> Value | None:
    """batch_mat_mul(transpose(x, p), y) -> batch_mat_mul(x, y, left_perm=p), and so for y."""
    for side, x, perm in zip(("left", "right"), op.operands, op.perms, strict=False):
        if (inner := sole(x, Permutation)) and _absorbs(op):
            changes = {side: inner.input, f"{side}_perm": composed(inner.order, perm)}
            return op.network.rebuild(op, **changes).result
    return None


@rule
def transpose_out_of_product(op: Permutation) -> Value | None:
    """transpose(batch_mat_mul(x, y), p) -> batch_mat_mul(x, y, result_perm=p)."""
    if not (inner := sole(op.input, BatchMatMul)) or not _absorbs(inner):
        return None
    return op.network.rebuild(inner, result_perm=composed(inner.perms[2], op.order)).result


RULES = (transpose_into_product, transpose_out_of_product)
