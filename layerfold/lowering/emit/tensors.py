"""Tensors in the code being emitted. They hold bare numbers: quantization has been lowered away.

A bool is a byte that holds 0 or 1, and a bfloat16 is its bits. To MLIR, a tensor with an open size
is flat, so that reshaping it is free; only code that works on memory directly reads one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from iree.compiler import ir
from numpy.typing import ArrayLike

from layerfold.dialect.types import BOOL, UINT8
from layerfold.lowering.emit.builder import create, inside, segments, value
from layerfold.lowering.emit.expressions import as_index, constant, element_type
from layerfold.lowering.emit.weights import Blob, parameter_key
from layerfold.numerics.packing import Packing
from layerfold.support.dimensions import is_open
from layerfold.support.memory import WEIGHTS_SCOPE
from layerfold.support.signature import BFLOAT16, Array, DType, Shape

_STORED: dict[DType, DType] = {BOOL: UINT8, BFLOAT16: np.dtype(np.uint16)}
# IREE writes a constant of up to this many bytes into the code that reads it.
_MOST_INLINED = 256


def stored(dtype: DType) -> DType:
    return _STORED.get(dtype, dtype)


def tensor_type(shape: Sequence[int], dtype: DType) -> ir.Type:
    if is_open(shape):
        shape = [ir.ShapedType.get_dynamic_size() if math.prod(shape) else 0]
    return ir.RankedTensorType.get(list(shape), element_type(stored(dtype)))


def open_extents(shape: Shape) -> list[ir.Value]:
    """What IREE is told of a tensor beside its type: its number of elements, if that is open."""
    return [as_index(size).mlir] if is_open(size := math.prod(shape)) else []


def _is_uniform(array: Array) -> bool:
    """Whether one number fills it. The first few elements nearly always settle that."""
    bits = array.view(f"u{array.itemsize}")
    return all((part == bits.flat[0]).all() for part in (bits.flat[:64], bits))


def literal(array: Array) -> ir.Attribute:
    bits = np.ascontiguousarray(array).view(stored(array.dtype))
    return ir.DenseElementsAttr.get(bits, type=tensor_type(array.shape, array.dtype))


@dataclass(frozen=True, eq=False)
class Tensor:
    mlir: ir.Value
    shape: Shape
    dtype: DType

    def __post_init__(self) -> None:
        vars(self).update(dtype=stored(self.dtype))

    @classmethod
    def emit(
        cls, name: str, operands: Sequence["Tensor"], shape: Shape, dtype: DType, **fields: object
    ) -> "Tensor":
        values = [operand.mlir for operand in operands]
        return cls(value(name, values, tensor_type(shape, dtype), **fields), shape, dtype)

    @classmethod
    def constant(cls, data: ArrayLike) -> "Tensor":
        array = np.asarray(data)
        if array.nbytes > _MOST_INLINED and not _is_uniform(array):
            (blob := Blob()).add(array, Packing.plain(array.shape))
            if tensor := cls.parameter(blob, array.shape, array.dtype):
                return tensor
        return cls.emit("arith.constant", [], array.shape, array.dtype, value=literal(array))

    @classmethod
    def parameter(cls, blob: Blob, shape: Shape, dtype: DType) -> "Tensor | None":
        """The bytes of `blob`, if weights are being kept out of the module."""
        if (key := parameter_key(blob)) is None:
            return None
        named = f'#flow.parameter.named<"{WEIGHTS_SCOPE}"::"{key}"> : {tensor_type(shape, dtype)}'
        return cls.emit("flow.tensor.constant", [], shape, dtype, value=ir.Attribute.parse(named))

    @classmethod
    def empty(cls, shape: Shape, dtype: DType) -> "Tensor":
        if extents := open_extents(shape):
            return cls(
                value("flow.tensor.alloca", extents, tensor_type(shape, dtype)), shape, dtype
            )
        return cls.emit("tensor.empty", [], shape, dtype)

    @classmethod
    def full(cls, shape: Shape, dtype: DType, number: float) -> "Tensor":
        dtype = stored(dtype)
        operands = [constant(number, dtype).mlir, cls.empty(shape, dtype).mlir]
        results = [tensor_type(shape, dtype)]
        fill = create("linalg.fill", operands, results, 1, operandSegmentSizes=segments(1, 1))
        with inside(fill, *[element_type(dtype)] * 2) as (element, _):
            create("linalg.yield", [element])
        return cls(fill.result, shape, dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        """A view, which goes through the flat shape so that any two shapes will do."""
        shape, flat = tuple(shape), self
        if shape == self.shape:
            return self
        if is_open(shape) and is_open(self.shape):
            return Tensor(self.mlir, shape, self.dtype)
        if is_open(shape) or is_open(self.shape):
            extents = open_extents(self.shape), open_extents(shape)
            return Tensor(
                retyped(self.mlir, tensor_type(shape, self.dtype), *extents), shape, self.dtype
            )
        middle = (self.size,) if self.size > 1 else ()

        def groups(rank: int) -> list[list[int]]:
            return [list(range(rank))] if middle else []

        if self.shape != middle:
            fields = {"reassociation": groups(len(self.shape))}
            flat = Tensor.emit("tensor.collapse_shape", [self], middle, self.dtype, **fields)
        if shape == middle:
            return flat
        return Tensor.emit(
            "tensor.expand_shape",
            [flat],
            shape,
            self.dtype,
            reassociation=groups(len(shape)),
            static_output_shape=shape,
        )

    def bitcast(self, shape: Shape, dtype: DType) -> "Tensor":
        """The same bytes as other elements."""
        if stored(dtype) == self.dtype:
            return self.reshape(shape)
        groups = {"operandSegmentSizes": segments(1, 0, 0)}
        return Tensor.emit("flow.tensor.bitcast", [self], shape, dtype, **groups)

    def isolated(self) -> "Tensor":
        """The same tensor, but IREE does not fuse what computes it with what reads it."""
        if is_open(self.shape):
            return self
        return Tensor.emit("iree_tensor_ext.compute_barrier.end", [self], self.shape, self.dtype)

    def slice(self, starts: Shape, shape: Shape, strides: Shape) -> "Tensor":
        if shape == self.shape:
            return self
        return Tensor.emit(
            "tensor.extract_slice",
            [self],
            shape,
            self.dtype,
            operandSegmentSizes=segments(1, 0, 0, 0),
            **_box(starts, shape, strides),
        )

    def with_part(self, starts: Shape, part: "Tensor") -> "Tensor":
        """This tensor, with `part` written into it."""
        if not part.size:
            return self
        # Fusing a pool with the store of its result into a part, IREE gets the part's shape wrong.
        part = part.isolated()
        return Tensor.emit(
            "tensor.insert_slice",
            [part, self],
            self.shape,
            self.dtype,
            operandSegmentSizes=segments(1, 1, 0, 0, 0),
            **_box(starts, part.shape, (1,) * len(starts)),
        )

    def pad(self, padding: Sequence[tuple[int, int]], number: float) -> "Tensor":
        shape = tuple(size + sum(pair) for size, pair in zip(self.shape, padding, strict=True))
        if shape == self.shape:
            return self
        starts = tuple(before for before, _ in padding)
        return Tensor.full(shape, self.dtype, number).with_part(starts, self)


def retyped(x: ir.Value, type: ir.Type, old: list[ir.Value], new: list[ir.Value]) -> ir.Value:
    """The same elements as `type`. `old` and `new` have the size of each `?` in the two types."""
    groups = segments(1, len(old), len(new))
    return value("flow.tensor.reshape", [x, *old, *new], type, operandSegmentSizes=groups)


def _box(starts: Shape, shape: Shape, strides: Shape) -> dict[str, Shape]:
    return {"static_offsets": starts, "static_sizes": shape, "static_strides": strides}
