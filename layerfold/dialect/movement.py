"""Layers that move elements and leave their values as they are."""

import math
from enum import StrEnum, auto

from layerfold.dialect.encoding import Pairs
from layerfold.dialect.op import Op, Operand
from layerfold.dialect.types import TensorType, require


class Reshape(Op, name="reshape"):
    """The same elements, in the same order, with another shape."""

    input: Operand
    shape: tuple[int, ...]

    def infer(self) -> TensorType:
        source = self.input.type
        require(math.prod(self.shape) == source.size, f"{source} cannot become {self.shape}")
        return source.moved(self.shape)


class Permutation(Op):
    """Reorders axes: result axis `i` is input axis `order[i]`, however the op spells that."""

    input: Operand

    @property
    def order(self) -> tuple[int, ...]:
        raise NotImplementedError

    def infer(self) -> TensorType:
        ((name, axes),) = self.attributes.items()
        permutes = sorted(axes) == list(range(self.input.rank))
        require(permutes, f"{name} {axes} must permute the axes of {self.input.type}")
        return self.input.type.permuted(self.order)


class Transpose(Permutation, name="transpose"):
    """Result axis `i` is input axis `perm[i]`, as in numpy."""

    perm: tuple[int, ...]

    @property
    def order(self) -> tuple[int, ...]:
        return self.perm


class Permute(Permutation, name="permute"):
    """Input axis `i` becomes result axis `mapping[i]`: the inverse of a transpose's spelling."""

    mapping: tuple[int, ...]

    @property
    def order(self) -> tuple[int, ...]:
        return tuple(map(self.mapping.index, range(len(self.mapping))))


class Concat(Op, name="concat"):
    """The inputs, joined along `axis`. They share one element type, quantization included."""

    inputs: tuple[Operand, ...]
    axis: int

    def infer(self) -> TensorType:
        first, *others = (value.type for value in self.inputs)
        axis = first.normalize(self.axis)

        def sized(size: int) -> TensorType:
            return first.moved((*first.shape[:axis], size, *first.shape[axis + 1 :]))

        for other in others:
            fits = other.rank == first.rank and other == sized(other.shape[axis])
            require(fits, f"{first} and {other} may differ only in the size of axis {axis}")
        return sized(sum(value.shape[axis] for value in self.inputs))


class Stack(Op, name="stack"):
    """Inputs of one type, side by side along a new `axis`."""

    inputs: tuple[Operand, ...]
    axis: int

    def infer(self) -> TensorType:
        first, count = self.inputs[0].type, len(self.inputs)
        for other in self.inputs:
            require(other.type == first, f"the inputs differ: {first} and {other.type}")
        axis = first.moved((count, *first.shape)).normalize(self.axis)
        return first.moved((*first.shape[:axis], count, *first.shape[axis:]))


class PaddingMode(StrEnum):
    CONSTANT = auto()
    REFLECT = auto()
    SYMMETRIC = auto()


class Pad(Op, name="pad"):
    """Adds `(before, after)` cells to each axis: the real number `value`, or a mirror image.

    `symmetric` repeats the edge in the mirror image, and `reflect` does not.
    """

    input: Operand
    padding: Pairs
    value: float = 0.0
    mode: PaddingMode = PaddingMode.CONSTANT

    def infer(self) -> TensorType:
        source = self.input.type
        require(len(self.padding) == source.rank, f"padding needs a pair for each axis of {source}")
        axes = list(zip(source.shape, self.padding, strict=True))
        for size, pair in axes:
            require(min(pair) >= 0, "padding cannot be negative")
            mirrored = max(size - (self.mode == "reflect"), 0)
            fits = self.mode == "constant" or max(pair) <= mirrored
            require(fits, f"an axis of {size} is too short to mirror {max(pair)} cells")
        return source.moved(size + sum(pair) for size, pair in axes)
