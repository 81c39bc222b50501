"""The portable lowering of layers with open sizes, as shaders of an element or a word each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from layerfold.lowering.emit.expressions import Expr, Index, constant
from layerfold.lowering.emit.nests import Element, Nests, Step, View, offset_of, strides_of
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.gpu.shader import MOST_TURNS, Shader, require_at_most, striding
from layerfold.lowering.gpu.words import as_words, from_words
from layerfold.support.signature import DType, Shape

# Of one flat loop, which has hardly more turns than steps.
_MOST_STEPS = 3 * MOST_TURNS


@dataclass(frozen=True, kw_only=True)
class ShaderNests(Nests):
    buffer_bytes: int

    has_doubles = False

    def tabulated(self, shape: Shape, dtype: DType, element: Element, steps: int = 1) -> Tensor:
        fault = f"takes {steps} steps for each element, and a GPU's limit is {_MOST_STEPS:,}"
        require_at_most(steps, _MOST_STEPS, fault)
        with (shader := Shader("loops", self.buffer_bytes)).body([]):
            shader.tabulate(shape, dtype, lambda x: element(shader, unravelled(x, shape)), steps)
        return shader.call()[0]

    def folded(self, extents: Shape, total: Expr, step: Step, adds: bool) -> Expr:
        carried = as_words(total)
        with striding(0, math.prod(extents), 1, carried, int(adds), _MOST_STEPS) as index:
            carried[:] = as_words(step(from_words(carried), unravelled(index, extents)))
        return from_words(carried)

    def strided(self, x: Tensor, shape: Shape, first: int, strides: Shape) -> Tensor:
        return self.tabulated(
            shape, x.dtype, lambda shader, at: shader.read(x)[offset_of(at, strides) + first]
        )

    def with_box(self, whole: Tensor, starts: Shape, part: View) -> Tensor:
        shader, strides = Shader("copy", self.buffer_bytes), strides_of(whole.shape)
        with (
            shader.body([whole, part.tensor]) as (target, source),
            shader.each(math.prod(part.shape)) as index,
        ):
            shader.update(0)
            target, at = target + offset_of(starts, strides), unravelled(index, part.shape)
            target[offset_of(at, strides)] = source[offset_of(at, part.strides) + part.first]
        return shader.call()[0]

    def filled(self, shape: Shape, dtype: DType, number: float) -> Tensor:
        return self.tabulated(shape, dtype, lambda *_: constant(number, dtype))


def unravelled(index: Index, shape: Sequence[int]) -> list[Index]:
    """The subscripts of the element at a flat index."""
    subscripts: list[Index] = []
    for size in reversed(shape[1:]):
        subscripts.insert(0, 0 if size == 1 else index % size)
        index = index // size
    return [index, *subscripts] if shape else []
