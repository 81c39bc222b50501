from collections.abc import Sequence

from layerfold.dialect import Iota, SameShape, Sizes, TruePlaces
from layerfold.dialect.types import INT64
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.expressions import INDEX, Expr, Index, as_index, constant, where
from layerfold.lowering.emit.loops import loop
from layerfold.lowering.emit.nests import current_nests
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Loops, position
from layerfold.lowering.portable.registry import lower_op


@lower_op.register
def sizes(op: Sizes) -> Tensor:
    return size_tensor(op.values).reshape(op.shape)


def size_tensor(values: Sequence[int]) -> Tensor:
    def size(_: Dispatch, indices: list[Index]) -> Expr:
        place, found = as_index(indices[0]), constant(values[0], INT64)
        for index, each in enumerate(values[1:], 1):
            found = where(place.equals(index), found.like(each), found)
        return found

    return current_nests().tabulated((len(values),), INT64, size)


@lower_op.register
def iota(op: Iota) -> Tensor:
    dtype = op.result.type.dtype
    return Loops(op.result.shape).map(lambda: position(0).to(dtype), dtype=dtype)


@lower_op.register
def same_shape(op: SameShape, x: Tensor) -> Tensor:
    return x.reshape(op.shape)


@lower_op.register
def true_places(op: TruePlaces, x: Tensor) -> Sequence[Tensor]:
    """Each index is stored, and kept if its element is true, so that nothing branches."""
    dispatch, count = Dispatch(op.mnemonic), x.size
    with dispatch.body([x] * bool(count)) as flags:
        places = dispatch.result(x.shape if count else (1,), INT64)
        total = dispatch.result((), INT64)
        found = [constant(0, INDEX)]
        for each in flags:
            with loop(0, count, carrying=found) as index:
                places[found[0]] = as_index(index).to(INT64)
                found[0] += (each[index] > 0).to(INT64).to(INDEX)
        with loop(found[0], count) as index:
            places[index] = constant(0, INT64)
        total[0] = found[0].to(INT64)
    return dispatch.call()
