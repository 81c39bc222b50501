"""Layers that give a graph its structure and compute nothing."""

from typing import ClassVar

from layerfold.dialect.axes import Transposable
from layerfold.dialect.encoding import OpenSizes
from layerfold.dialect.op import Operand, Value, Verbatim
from layerfold.dialect.types import BOOL, FLOAT32, INT32, INT64, TensorType, require
from layerfold.errors import printable, quoted
from layerfold.support.signature import Array


class Constant(Verbatim, name="constant"):
    """A tensor known at compile time. If the result is quantized, `value` holds its codes."""

    value: Array

    def infer(self) -> TensorType:
        return TensorType(self.value.shape, self.value.dtype, self.declared.quantization)


def constant_value(value: Value) -> Array | None:
    """The data of a constant, as a read-only view; None for any other value."""
    return value.producer.value if isinstance(value.producer, Constant) else None


class Fill(Verbatim, name="fill"):
    """A tensor of `shape` that holds the real number `value`, as float32 or `dtype`."""

    shape: OpenSizes
    value: float = 0.0

    def infer(self) -> TensorType:
        return TensorType(self.shape, self.declared_dtype(FLOAT32), self.declared.quantization)


class Measurement(Verbatim):
    """A fact about the type of its input, as int32 or `dtype="int64"`."""

    input: Operand

    @property
    def measure(self) -> int | tuple[int, ...]:
        raise NotImplementedError

    def infer(self) -> TensorType:
        shape = (len(self.measure),) if isinstance(self.measure, tuple) else ()
        result = TensorType(shape, self.declared_dtype(INT32))
        require(result.dtype in (INT32, INT64), "its result must be int32 or int64")
        return result


class ShapeOf(Measurement, name="shape"):
    """The size of each axis of the input, as int32 or `dtype="int64"`."""

    @property
    def measure(self) -> tuple[int, ...]:
        return self.input.shape


class Rank(Measurement, name="rank"):
    """The number of axes of the input, as int32 or `dtype="int64"`."""

    @property
    def measure(self) -> int:
        return self.input.rank


class Marker(Verbatim):
    """Its result is its input. It marks a place in the graph, which folding leaves alone."""

    input: Operand

    def infer(self) -> TensorType:
        return self.input.type


class MemCopy(Marker, Transposable, name="mem_copy"):
    """Marks where a value is copied to another target's memory. Within one CPU it costs nothing."""


class MemImport(Marker, name="mem_import"):
    """Marks where another target takes a value over, and shares its memory."""


class Map(Marker, name="map"):
    """Marks where a device's memory is made visible to the host."""


class Unmap(Marker, name="unmap"):
    """Marks where the host gives mapped memory back to its device."""


class Debug(Marker, name="debug"):
    """Hands its input and this layer's name to the `debug` of a Session or of `evaluate`."""

    has_effect: ClassVar[bool] = True


class Assertion(Verbatim, name="assertion"):
    """Its input, which is one bool. A call in which that is false is an error with `message`."""

    input: Operand
    message: str

    has_effect: ClassVar[bool] = True

    @property
    def failure(self) -> str:
        return f"layer {quoted(self.name)}: {printable(self.message)}"

    def infer(self) -> TensorType:
        source = self.input.type
        require(source.dtype == BOOL and source.size == 1, f"it needs one bool, not {source}")
        return source


class StandIn(Verbatim, name="stand_in"):
    """Keeps the place of an unknown `operator`, whose results have these `types`.

    It can be inspected and replaced, but not evaluated or compiled.
    """

    inputs: tuple[Operand, ...]
    operator: str
    types: tuple[TensorType, ...]

    def infer(self) -> tuple[TensorType, ...]:
        return self.types
