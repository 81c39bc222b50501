"""A model's inputs and outputs, and the check of a caller's arrays against them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from layerfold.errors import InputError, quoted, unknown
from layerfold.support.dimensions import Dim, as_size, is_open, names_in
from layerfold.support.limits import MOST_AXES, MOST_ELEMENTS

__all__ = ["TensorSpec"]

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]
Shapes = Mapping[str, Sequence[int | str] | int]
"""A shape by the name of its input, or a number by the name of an open size."""
Arrays = Sequence[Array] | Mapping[str, Array]

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
_STORED_DTYPES = (
    "float32",
    "float16",
    "bfloat16",
    "int64",
    "int32",
    "int16",
    "int8",
    "uint8",
    "bool",
)
_ARRAYS, _LISTS = (np.ndarray, np.generic), (list, tuple)


def is_float(dtype: DType) -> bool:
    """numpy does not count bfloat16 among its floats."""
    return dtype.kind == "f" or dtype == BFLOAT16


def describe(shape: Sequence[int | str], dtype: DType) -> str:
    is_plain = all(str(size).isdigit() for size in shape)
    return f"{dtype.name}[{('x' if is_plain else ', ').join(map(str, shape))}]"


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output. If it is quantized, a code `q` means `(q - zero_point) * scale`.

    Quantized along `axis`, it has tuples: a scale and a zero point for each index of that axis.
    An open size is text: a name, or an expression such as `past + 1`.
    """

    name: str
    shape: Shape
    dtype: DType
    scale: float | tuple[float, ...] | None = None
    zero_point: int | tuple[int, ...] | None = None
    axis: int | None = None

    @cached_property
    def sizes(self) -> Shape:
        """Its shape, with each open size as an expression to compute with."""
        return tuple(map(as_size, self.shape))

    @cached_property
    def is_open(self) -> bool:
        return is_open(self.sizes)

    @cached_property
    def size(self) -> int:
        return math.prod(self.sizes)

    def fits(self, shape: Shape) -> bool:
        """Whether it may have this shape, as far as its fixed sizes tell."""
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(isinstance(a, str) or a == b for a, b in pairs)

    def sized(self, shape: Shape) -> "TensorSpec":
        """As it is in one call."""
        return replace(self, shape=tuple(shape))

    def __str__(self) -> str:
        return describe(self.shape, self.dtype)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"dtype": self.dtype.name}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "TensorSpec":
        if stored["dtype"] not in _STORED_DTYPES:
            raise ValueError(unknown("dtype", stored["dtype"], _STORED_DTYPES))
        spec = cls(**with_tuples(stored) | {"dtype": np.dtype(stored["dtype"])})
        sizes = [size for size in spec.sizes if not isinstance(size, Dim)]
        fits = len(spec.shape) <= MOST_AXES and math.prod(filter(None, sizes)) <= MOST_ELEMENTS
        if not fits or min(sizes, default=0) < 0 or not isinstance(spec.name, str):
            raise ValueError(f"no tensor can be named {quoted(spec.name)} and be {spec}")
        return spec

    def dequantize(self, array: Array) -> Array:
        """The real numbers that `array` stands for."""
        if self.scale is None:
            return array
        scale, zero_point = self._against(array)
        return np.asarray((array - zero_point) * scale, np.float32)

    def quantize(self, real: Array) -> Array:
        """The nearest that this tensor can hold. In integers, NaN becomes zero."""
        if is_float(self.dtype) or self.dtype == bool:
            return real.astype(self.dtype)
        (scale, zero_point), limits = self._against(real), np.iinfo(self.dtype)
        codes = np.nan_to_num(np.rint(real / scale)) + zero_point
        return np.asarray(np.clip(codes, limits.min, limits.max), self.dtype)

    def _against(self, array: Array) -> tuple[Array, Array]:
        shape = [-1 if axis == self.axis else 1 for axis in range(array.ndim)]
        return np.reshape(self.scale or 1, shape), np.reshape(self.zero_point or 0, shape)


def with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(each) if isinstance(each, list) else each for key, each in dict(stored).items()
    }


@runtime_checkable
class Typed(Protocol):
    """Data that knows its own type, as a `Tensor` does."""

    def data_for(self, spec: TensorSpec) -> Array: ...


def match(specs: Sequence[TensorSpec], arrays: Arrays, role: str = "input") -> list[Array]:
    """`arrays` in the order of `specs`, each checked against its own. Nothing is converted."""
    if not isinstance(arrays, _LISTS):
        if not isinstance(arrays, Mapping):
            raise InputError(f"give the {role}s as a list or a dict, not {type(arrays).__name__}")
        arrays = _in_order(specs, arrays, role)
    if len(arrays) != len(specs):
        names = ", ".join(quoted(spec.name) for spec in specs)
        raise InputError(f"the model has {len(specs)} {role}(s) ({names}), but got {len(arrays)}")
    matched = list(arrays)
    for index, array in enumerate(arrays):
        # Every call passes here, and a strict `zip` takes longer than the rest.
        spec = specs[index]
        if not isinstance(array, _ARRAYS):
            if isinstance(array, Typed):
                matched[index] = array.data_for(spec)
                continue
            found = type(array).__name__
        elif array.shape != spec.shape and not spec.fits(array.shape):
            found = describe(array.shape, array.dtype)
        elif array.dtype.type is spec.dtype.type:
            continue
        elif array.dtype.name == spec.dtype.name:  # numpy has two types called int64.
            matched[index] = array.view(spec.dtype.newbyteorder(array.dtype.byteorder))
            continue
        else:
            found = describe(array.shape, array.dtype)
        raise InputError(f"{role} {quoted(spec.name)} must be an array of {spec}, not {found}")
    return matched


def _in_order(specs: Sequence[TensorSpec], arrays: Mapping[str, Array], role: str) -> list[Array]:
    names = [spec.name for spec in specs]
    for name in arrays:
        if name not in names:
            raise InputError(unknown(role, name, names))
    for name in names:
        if name not in arrays:
            raise InputError(f"{role} {quoted(name)} is missing")
    return [arrays[name] for name in names]


def check_shapes(inputs: Sequence[TensorSpec], shapes: Shapes) -> None:
    """Once a model is compiled, `shapes` can only repeat those that it has."""
    specs = {spec.name: spec for spec in inputs}
    for name, shape in shapes.items():
        if name in names_in([spec.sizes for spec in inputs]):
            raise InputError(f"{quoted(name)} is compiled as an open size; fix it in the source")
        if name not in specs:
            raise InputError(unknown("input", name, specs))
        if ((shape,) if isinstance(shape, int) else tuple(shape)) != specs[name].shape:
            raise InputError(
                f"input {quoted(name)} is fixed as {specs[name]}; reshape the source model instead"
            )
