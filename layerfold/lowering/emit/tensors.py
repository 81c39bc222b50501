"""Tensors in the code being emitted. They hold bare numbers: quantization has been lowered away.

A bool is a byte that holds 0 or 1, and a bfloat16 is its bits. To MLIR, a tensor with an open size
is flat, so that reshaping it is free; only code that works on memory directly reads one. For
other tools than IREE, it keeps its axes, and only upstream MLIR's operations are emitted.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain, pairwise, product

import numpy as np
from iree.compiler import ir
from numpy.typing import ArrayLike

from layerfold.dialect.types import BOOL, UINT8
from layerfold.lowering.emit.builder import create, inside, segments, value
from layerfold.lowering.emit.expressions import Expr, Index, as_index, constant, element_type
from layerfold.lowering.emit.weights import Blob, parameter_key
from layerfold.numerics.packing import Packing
from layerfold.support.dimensions import Dim, is_open
from layerfold.support.memory import WEIGHTS_SCOPE
from layerfold.support.signature import BFLOAT16, Array, DType, Shape

_STORED: dict[DType, DType] = {BOOL: UINT8, BFLOAT16: np.dtype(np.uint16)}
# IREE writes a constant of up to this many bytes into the code that reads it.
_MOST_INLINED = 256
_IS_UPSTREAM = ContextVar("is_upstream", default=False)


@contextmanager
def emitting_upstream() -> Iterator[None]:
    token = _IS_UPSTREAM.set(True)
    try:
        yield
    finally:
        _IS_UPSTREAM.reset(token)


def is_upstream() -> bool:
    return _IS_UPSTREAM.get()


def mixed(*lists: Sequence[Index]) -> tuple[list[Shape], list[list[ir.Value]]]:
    """As MLIR takes lists of indices: numbers with a mark for each value, and those values."""
    mark = ir.ShapedType.get_dynamic_size()
    numbers = [tuple(mark if isinstance(n, Expr | Dim) else n for n in each) for each in lists]
    return numbers, [[as_index(n).mlir for n in x if isinstance(n, Expr | Dim)] for x in lists]


def stored(dtype: DType) -> DType:
    return _STORED.get(dtype, dtype)


def tensor_type(shape: Sequence[int], dtype: DType) -> ir.Type:
    if is_upstream():
        shape = [ir.ShapedType.get_dynamic_size() if is_open(size) else size for size in shape]
    elif is_open(shape):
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
        if is_upstream():
            _, (sizes,) = mixed(shape)
            return cls(value("tensor.empty", sizes, tensor_type(shape, dtype)), shape, dtype)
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
        if is_upstream():
            return _regrouped(self, shape)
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
        if is_open(self.shape) or is_upstream():
            return self
        return Tensor.emit("iree_tensor_ext.compute_barrier.end", [self], self.shape, self.dtype)

    def slice(self, starts: Sequence[Index], shape: Shape, strides: Shape) -> "Tensor":
        if shape == self.shape:
            return self
        type = tensor_type(shape, self.dtype)
        taken = _boxed("tensor.extract_slice", [self], type, starts, shape, strides)
        return Tensor(taken, shape, self.dtype)

    def with_part(self, starts: Sequence[Index], part: "Tensor") -> "Tensor":
        """This tensor, with `part` written into it."""
        if not part.size:
            return self
        # Fusing a pool with the store of its result into a part, IREE gets the part's shape wrong.
        tensors, box = [part.isolated(), self], (starts, part.shape, (1,) * len(starts))
        whole = _boxed("tensor.insert_slice", tensors, self.mlir.type, *box)
        return Tensor(whole, self.shape, self.dtype)

    def pad(self, padding: Sequence[tuple[int, int]], number: float) -> "Tensor":
        shape = tuple(size + sum(pair) for size, pair in zip(self.shape, padding, strict=True))
        if shape == self.shape:
            return self
        if is_upstream():
            return _padded(self, padding, shape, number)
        starts = tuple(before for before, _ in padding)
        return Tensor.full(shape, self.dtype, number).with_part(starts, self)


def retyped(x: ir.Value, type: ir.Type, old: list[ir.Value], new: list[ir.Value]) -> ir.Value:
    """The same elements as `type`. `old` and `new` have the size of each `?` in the two types."""
    groups = segments(1, len(old), len(new))
    return value("flow.tensor.reshape", [x, *old, *new], type, operandSegmentSizes=groups)


def _boxed(name: str, tensors: list[Tensor], type: ir.Type, *box: Sequence[Index]) -> ir.Value:
    numbers, values = mixed(*box)
    return value(
        name,
        [*(x.mlir for x in tensors), *chain(*values)],
        type,
        operandSegmentSizes=segments(*[1] * len(tensors), *map(len, values)),
        **dict(zip(("static_offsets", "static_sizes", "static_strides"), numbers, strict=True)),
    )


def _padded(x: Tensor, padding: Sequence[tuple[int, int]], shape: Shape, number: float) -> Tensor:
    (low, high), values = mixed(*zip(*padding, strict=True))
    fill = constant(number, x.dtype)
    # MLIR takes an axis to be open if any of its three parts is, though their sum may not be.
    mark, axes = ir.ShapedType.get_dynamic_size(), zip(x.shape, padding, shape, strict=True)
    inferred = [mark if is_open((size, pair)) else total for size, pair, total in axes]
    pad = create(
        "tensor.pad",
        [x.mlir, *chain(*values)],
        [tensor_type(inferred, x.dtype)],
        regions=1,
        static_low=low,
        static_high=high,
        operandSegmentSizes=segments(1, *map(len, values)),
    )
    with inside(pad, *[ir.IndexType.get()] * len(shape)):
        create("tensor.yield", [fill.mlir])
    return cast_to(pad.result, shape, x.dtype)


def cast_to(x: ir.Value, shape: Shape, dtype: DType) -> Tensor:
    """`x`, of whose sizes MLIR may know more or fewer than `shape` says."""
    type = tensor_type(shape, dtype)
    return Tensor(x if x.type == type else value("tensor.cast", [x], type), shape, dtype)


def _regrouped(x: Tensor, shape: Shape) -> Tensor:
    """Only the axes that differ are joined, and then split."""
    if not x.size:
        return Tensor.empty(shape, x.dtype)
    cuts = [(0, 0)]
    for i, j in product(range(1, len(x.shape)), range(1, len(shape))):
        is_later = i > cuts[-1][0] and j > cuts[-1][1]
        if is_later and math.prod(x.shape[:i]) == math.prod(shape[:j]):
            cuts.append((i, j))
    cuts += [(len(x.shape), len(shape))] * bool(x.shape and shape)
    old, new = ([list(range(a[side], b[side])) for a, b in pairwise(cuts)] for side in (0, 1))
    joined, split = (
        tuple(math.prod(sizes[axis] for axis in group) for group in groups)
        for sizes, groups in ((x.shape, old), (shape, new))
    )
    if len(old) < len(x.shape):
        x = Tensor.emit("tensor.collapse_shape", [x], joined, x.dtype, reassociation=old)
    x = cast_to(x.mlir, split, x.dtype)
    if len(new) == len(shape):
        return x
    (numbers,), (sizes,) = mixed(shape)
    fields = {"reassociation": new, "static_output_shape": numbers}
    expanded = value("tensor.expand_shape", [x.mlir, *sizes], tensor_type(shape, x.dtype), **fields)
    return Tensor(expanded, shape, x.dtype)
