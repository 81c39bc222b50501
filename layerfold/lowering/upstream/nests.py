"""Formulas that are written for memory, as the bodies of `linalg.generic`."""

from dataclasses import dataclass
from typing import cast

from layerfold.lowering.emit.dispatch import Buffer, Dispatch
from layerfold.lowering.emit.expressions import INDEX, Expr, Index, as_index
from layerfold.lowering.emit.nests import Element, Nests, strides_of
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Loops, element, position
from layerfold.support.signature import DType, Shape


@dataclass(frozen=True)
class _Elements(Buffer):
    shape: Shape = ()

    def __getitem__(self, index: Index) -> Expr:
        flat, axes = as_index(self.offset + index).to(INDEX), strides_of(self.shape)
        subscripts = (flat // step % size for step, size in zip(axes, self.shape, strict=True))
        return element(Tensor(self.mlir, self.shape, self.dtype), *subscripts)


def elements(x: Tensor) -> Buffer:
    """For reading single elements by their flat index."""
    return _Elements(x.mlir, x.dtype, shape=x.shape)


class _Reader:
    """All that an element needs of a Dispatch."""

    read = staticmethod(elements)


class GenericNests(Nests):
    def tabulated(self, shape: Shape, dtype: DType, element: Element, steps: int = 1) -> Tensor:
        def body() -> Expr:
            return element(cast(Dispatch, _Reader()), list(map(position, range(len(shape)))))

        return Loops(shape).map(body, dtype=dtype)
