"""One Arm NN layer, as its converter sees it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from layerfold.dialect import Network, Op, Quantization, TensorType, Value, require
from layerfold.dialect.types import CODES, FLOAT32
from layerfold.importers.armnn.flatbuffer import Layer, Slot, Tensor
from layerfold.importers.values import reshaped
from layerfold.support.signature import Array, Shape

if TYPE_CHECKING:
    from layerfold.importers.armnn.graph import GraphImporter

Results = Value | Sequence[Value]
Converter = TypeVar("Converter", bound=Callable[["Node"], Results])

CONVERTERS: dict[str, Callable[["Node"], Results]] = {}
"""The function that converts each kind of layer, but for Input, Output and Constant."""


def converts(*kinds: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(kinds, converter))
        return converter

    return register


def tensor_type(tensor: Tensor, shape: Shape = ()) -> TensorType:
    """Arm NN has only quantized types of 8 and 16 bits, and gives plain integers the scale 0."""
    if tensor.dtype not in CODES or tensor.scales.tolist() == [0]:
        return TensorType(shape, tensor.dtype)
    # Converters give a pruned channel the scale 0, which MLIR refuses.
    scales = np.where(tensor.scales == 0, np.finfo(np.float32).tiny, tensor.scales)
    axis = tensor.axis if len(scales) > 1 else None
    return TensorType(shape, tensor.dtype, Quantization(scales, tensor.zero_point, axis))


def full_shape(tensor: Tensor) -> Shape | None:
    """Its shape, if all of that is specified."""
    return None if tensor.shape is None or None in tensor.shape else cast(Shape, tensor.shape)


def elements(tensor: Tensor) -> Array:
    words, shape = np.asarray(tensor.words), full_shape(tensor) or ()
    fits = words.size == math.prod(shape) and words.itemsize == tensor.dtype.itemsize
    require(fits, f"a constant's {words.nbytes} bytes are not {TensorType(shape, tensor.dtype)}")
    return (words != 0 if tensor.dtype == bool else words.view(tensor.dtype)).reshape(shape)


def constant(network: Network, tensor: Tensor, name: str | None = None) -> Value:
    data = elements(tensor)
    return network.constant(data, name=name, result=tensor_type(tensor, data.shape))


def relabelled(x: Value, tensor: Tensor) -> Value:
    """The same codes with the quantization of `tensor`, as a layer that copies bytes gives them."""
    quantization = tensor_type(tensor, x.shape).quantization
    if x.type.quantization == quantization or x.type.dtype != tensor.dtype:
        return x
    return x.network.cast(x, quantization=quantization)


def real(x: Value) -> Value:
    """The numbers that it stands for, in float32."""
    if x.type.quantization:
        return x.network.dequantize(x)
    return x if x.type.dtype == FLOAT32 else x.network.cast(x, dtype=FLOAT32)


@dataclass(frozen=True)
class Node:
    graph: "GraphImporter"
    layer: Layer

    @property
    def network(self) -> Network:
        return self.graph.network

    @property
    def fields(self) -> dict[str, Any]:
        return self.layer.fields

    def picked(self, *names: str) -> dict[str, Any]:
        return {name: self.fields[name] for name in names}

    def pairs(self, name: str) -> list[tuple[int, int]]:
        values = self.fields[name]
        require(len(values) % 2 == 0, f"its {name} must be pairs")
        return list(zip(values[::2], values[1::2], strict=True))

    def source(self, index: int) -> Tensor:
        """An input as the file declares it."""
        require(index < len(self.layer.inputs), f"its input {index} is missing")
        connection = self.layer.inputs[index]
        return connection.override or self.graph.tensors[connection.source]

    def input(self, index: int) -> Value:
        tensor, connection = self.source(index), self.layer.inputs[index]
        x = self.graph.value_of(connection.source)
        if not connection.override:
            return x
        return relabelled(reshaped(x, full_shape(tensor) or x.shape), tensor)

    def inputs(self, count: int | None = None) -> list[Value]:
        given = len(self.layer.inputs)
        require(count in (None, given), f"it needs {count} input(s), but has {given}")
        return [self.input(index) for index in range(given)]

    @property
    def x(self) -> Value:
        """Its only input."""
        return self.inputs(1)[0]

    @property
    def pair(self) -> tuple[Value, Value]:
        """Its two inputs."""
        first, second = self.inputs(2)
        return first, second

    def stored(self, name: str) -> Tensor:
        require(name in self.layer.tensors, f"it lacks its {name}")
        return self.layer.tensors[name]

    def constant(self, name: str) -> Value:
        return constant(self.network, self.stored(name))

    def result(self, index: int = 0) -> Tensor:
        slot = Slot(self.layer.index, index)
        require(slot in self.layer.outputs, f"its output {index} is missing")
        return self.layer.outputs[slot]

    @property
    def result_shape(self) -> Shape | None:
        """As the file declares it, unless that is unspecified or is for other inputs."""
        return None if self.graph.is_resized else full_shape(self.result())

    def compute(self, kind: type[Op], *fields: Any, **named: Any) -> Value:
        """Build a layer with the element type that the file gives this one's result."""
        type = tensor_type(self.result())
        declared: dict[str, Any] = {"dtype": type.dtype, "quantization": type.quantization}
        return self.network.build(kind, *fields, **declared, **named).result

    def copied(self, x: Value, index: int = 0) -> Value:
        return relabelled(x, self.result(index))

    def encoded(self, x: Value, index: int = 0) -> Value:
        """The same real numbers, in the element type of a result."""
        type = tensor_type(self.result(index), x.shape)
        if type == x.type:
            return x
        if type.quantization:
            x = x if x.type.quantization and x.type.axis is type.axis is None else real(x)
            return self.network.quantize(x, dtype=type.dtype, quantization=type.quantization)
        x = real(x) if x.type.quantization else x
        return x if x.type == type else self.network.cast(x, dtype=type.dtype)
