"""Tensor types, as plain Python values."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from layerfold.errors import NetworkError
from layerfold.support.dimensions import Dim, as_size, is_open
from layerfold.support.limits import MOST_AXES, MOST_ELEMENTS
from layerfold.support.signature import (
    BFLOAT16,
    Array,
    DType,
    Shape,
    TensorSpec,
    describe,
    is_float,
)

FLOAT32, FLOAT16, BOOL = map(np.dtype, ("float32", "float16", "bool"))
INT64, INT32, INT16, INT8, UINT8 = map(np.dtype, ("int64", "int32", "int16", "int8", "uint8"))
DTYPES = (FLOAT32, FLOAT16, BFLOAT16, INT64, INT32, INT16, INT8, UINT8, BOOL)
HALVES = (FLOAT16, BFLOAT16)
CODES = (INT16, INT8, UINT8)
"""The quantized types that layers compute in. Quantized int32 is only converted and moved."""


def require(condition: object, message: str) -> None:
    """State a rule of the dialect. The error is given the layer's name on its way up."""
    if not condition:
        raise NetworkError(message)


@dataclass(frozen=True, init=False)
class Quantization:
    """A code `q` means `(q - zero_point) * scale`. Scales are rounded to float32.

    Per tensor: `Quantization(0.5, -3)`. Per axis: `Quantization([0.5, 0.25], axis=0)`.
    """

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None

    def __init__(self, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None):
        scales, zero_points = np.ravel(scale), np.ravel(zero_point)
        require(scales.dtype.kind in "fiu" and scales.size, "a scale must be a number")
        with np.errstate(over="ignore"):
            scales = scales.astype(np.float32)
        require(np.all((scales > 0) & (scales < np.inf)), "a scale must be positive and finite")
        require(zero_points.dtype.kind in "iu", "a zero point must be an integer")
        require(zero_points.size in (1, scales.size), "give one zero point, or one for each scale")
        require(axis is not None or scales.size == 1, "several scales need an axis")
        zero_points = np.broadcast_to(zero_points, scales.shape)
        vars(self).update(
            scales=tuple(scales.tolist()), zero_points=tuple(zero_points.tolist()), axis=axis
        )

    def __str__(self) -> str:
        if self.axis is not None:
            return f"{len(self.scales)} scales along axis {self.axis}"
        return f"scale {np.float32(self.scales[0])!s}, zero point {self.zero_points[0]}"


@dataclass(frozen=True, init=False)
class TensorType:
    """A shape, how each element is stored and, if it is quantized, what it means.

    An open size is given as text, a name or an expression, and is then held as a `Dim`.
    """

    shape: Shape
    dtype: DType
    quantization: Quantization | None

    def __init__(
        self,
        shape: Iterable[int | str],
        dtype: DTypeLike = "float32",
        quantization: Quantization | None = None,
    ):
        try:
            shape, dtype = tuple(map(as_size, shape)), np.dtype(dtype)
        except (TypeError, ValueError) as error:
            raise NetworkError(f"a type needs a shape of integers and a dtype: {error}") from None
        vars(self).update(shape=shape, dtype=dtype, quantization=quantization)
        if len(shape) > MOST_AXES:
            raise NetworkError(f"a tensor has {len(shape)} axes, and the limit is {MOST_AXES}")
        fixed = [size for size in self.shape if not isinstance(size, Dim)]
        if min(fixed, default=0) < 0:
            raise NetworkError(f"the shape {shape} has a negative size")
        if math.prod(filter(None, fixed)) > MOST_ELEMENTS:
            raise NetworkError(f"the shape {shape} is too large: over {MOST_ELEMENTS:,} elements")
        if dtype not in DTYPES:
            raise NetworkError(f"tensors hold {', '.join(map(str, DTYPES))}, not {dtype}")
        if quantization is not None:
            self._check(quantization)

    def _check(self, quantization: Quantization) -> None:
        require(isinstance(quantization, Quantization), "quantization must be a Quantization")
        require(self.dtype in (*CODES, INT32), f"{self.dtype} cannot be quantized")
        (low, high), points = self.limits, quantization.zero_points
        require(low <= min(points) <= max(points) <= high, f"a zero point is outside {self.dtype}")
        if (axis := quantization.axis) is not None:
            fits = axis in range(self.rank) and self.shape[axis] == len(points)
            require(fits, f"{quantization} do not fit the shape {self.shape}")

    def __str__(self) -> str:
        plain = describe(self.shape, self.dtype)
        return f"{plain} ({self.quantization})" if self.quantization else plain

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_open(self) -> bool:
        return is_open(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    @property
    def is_integer(self) -> bool:
        """Whether it holds plain integers, and not codes."""
        return self.dtype.kind in "iu" and not self.quantization

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and the highest code of an integer type."""
        if self.dtype == BOOL:
            return 0, 1
        return int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max)

    @property
    def span(self) -> int:
        """How far a code can lie from its zero point."""
        return self.limits[1] - self.limits[0]

    @property
    def axis(self) -> int | None:
        """The axis along which the quantization varies, if it does."""
        return self.quantization.axis if self.quantization else None

    @property
    def scale(self) -> float:
        """The scale of a type that is quantized per tensor, or 1."""
        require(self.axis is None, "a type that is quantized per axis has no single scale")
        return self.quantization.scales[0] if self.quantization else 1.0

    @property
    def zero_point(self) -> int:
        """The code for zero, in a type that is not quantized per axis."""
        require(self.axis is None, "a type that is quantized per axis has no single zero point")
        return self.quantization.zero_points[0] if self.quantization else 0

    @property
    def scales(self) -> Array:
        """The scales, as an array that broadcasts against the tensor."""
        return self._along_axis(self.quantization.scales if self.quantization else [1], FLOAT32)

    @property
    def zero_points(self) -> Array:
        """The zero points, as an array that broadcasts against the tensor."""
        return self._along_axis(self.quantization.zero_points if self.quantization else [0], INT32)

    def _along_axis(self, values: Sequence[float], dtype: DType) -> Array:
        shape = [] if self.axis is None else [-1] + [1] * (self.rank - self.axis - 1)
        return np.array(values, dtype).reshape(shape)

    def normalize(self, axis: int) -> int:
        """`axis` counted from the front; a negative one counts from the end."""
        require(-self.rank <= axis < self.rank, f"there is no axis {axis} in {self}")
        return axis % self.rank

    def distinct_axes(self, axes: Iterable[int]) -> tuple[int, ...]:
        """`axes` counted from the front, once each and in order."""
        return tuple(sorted({self.normalize(axis) for axis in axes}))

    def with_shape(self, shape: Iterable[int | str]) -> "TensorType":
        return TensorType(shape, self.dtype, self.quantization)

    def squeezed(self) -> Shape:
        """The shape, without its axes of size 1."""
        return tuple(size for size in self.shape if size != 1)

    def moved(self, shape: Iterable[int]) -> "TensorType":
        """The type of these elements in other places, which a quantized axis could not follow."""
        require(self.axis is None, "the input cannot be quantized per axis")
        return self.with_shape(shape)

    def permuted(self, perm: Sequence[int]) -> "TensorType":
        """The type whose axis `i` is axis `perm[i]` of this one."""
        quantization = self.quantization
        if quantization and quantization.axis is not None:
            axis = list(perm).index(quantization.axis)
            quantization = Quantization(quantization.scales, quantization.zero_points, axis)
        return TensorType((self.shape[axis] for axis in perm), self.dtype, quantization)

    def spec(self, name: str) -> TensorSpec:
        """This type as a model's input or output."""
        shape = tuple(str(size) if isinstance(size, Dim) else size for size in self.shape)
        spec = TensorSpec(name, cast(Shape, shape), self.dtype, axis=self.axis)
        if (quantization := self.quantization) is None:
            return spec
        if self.axis is None:
            return replace(spec, scale=self.scale, zero_point=self.zero_point)
        return replace(spec, scale=quantization.scales, zero_point=quantization.zero_points)
