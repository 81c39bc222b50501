"""Data, paired with its type."""

from dataclasses import dataclass, replace

import numpy as np

from layerfold.dialect.types import TensorType
from layerfold.errors import InputError, quoted
from layerfold.support.signature import Array, TensorSpec, describe


@dataclass(frozen=True, eq=False)
class Tensor:
    """An array, and the type that says what it means. If that is quantized, `data` holds codes.

    It serves as a constant's value, and as an input, where its quantization is checked too.
    """

    data: Array
    type: TensorType

    def __post_init__(self) -> None:
        data, type = self.data, self.type
        if not isinstance(data, np.ndarray | np.generic) or not isinstance(type, TensorType):
            raise InputError("a Tensor pairs a numpy array with a TensorType")
        if data.shape != type.shape or data.dtype.type is not type.dtype.type:
            raise InputError(f"a tensor of {type} cannot hold {describe(data.shape, data.dtype)}")

    def dequantize(self) -> Array:
        """The real numbers that the data stands for."""
        return self.type.spec("").dequantize(self.data)

    def data_for(self, spec: TensorSpec) -> Array:
        """The data, if `spec` has just this type."""
        if replace(self.type.spec(spec.name), shape=spec.shape) != spec or not spec.fits(
            self.data.shape
        ):
            wanted = f"{spec} (scale {spec.scale}, zero point {spec.zero_point})"
            wanted = str(spec) if spec.scale is None else wanted
            raise InputError(f"{quoted(spec.name)} must be a tensor of {wanted}, not {self.type}")
        return self.data
