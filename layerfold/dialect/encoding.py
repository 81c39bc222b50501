"""Python values as MLIR types and attributes, and back. Encoding needs a current context."""

import operator
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from iree.compiler import ir

from layerfold.dialect.types import Quantization, TensorType, require
from layerfold.errors import NetworkError, unknown
from layerfold.signature import Array, DType

Pairs = tuple[tuple[int, int], ...]

_ELEMENTS = {"float32": "f32", "int32": "i32", "int8": "i8", "uint8": "ui8"}
_STORAGE = {"int8": "i8", "uint8": "u8"}
# The bindings have no class for quantized types, so they are written and read as text.
_UNIFORM = re.compile(r"!quant\.uniform<(\w+):f32(?::(\d+))?, \{?([^{}]*)\}?>")


def encode_type(type: TensorType) -> ir.Type:
    if (quantization := type.quantization) is None:
        element = _ELEMENTS[type.dtype.name]
    else:
        pairs = zip(quantization.scales, quantization.zero_points, strict=True)
        listed = ",".join(f"{scale:.17e}:{point}" for scale, point in pairs)
        tail = f", {listed}" if type.axis is None else f":{type.axis}, {{{listed}}}"
        element = f"!quant.uniform<{_STORAGE[type.dtype.name]}:f32{tail}>"
    return ir.RankedTensorType.get(type.shape, ir.Type.parse(element))


def decode_type(type: ir.Type) -> TensorType:
    static = isinstance(type, ir.RankedTensorType) and type.has_static_shape
    if not static or type.encoding is not None:
        raise NetworkError(f"{type} is not a plain tensor of static shape")
    element = str(type.element_type)
    if not (uniform := _UNIFORM.fullmatch(element)):
        return TensorType(type.shape, _dtype(element, _ELEMENTS))
    storage, axis, listed = uniform.groups()
    pairs = [pair.partition(":") for pair in listed.split(",")]
    scales = [_scale(scale) for scale, _, _ in pairs]
    points = [int(point or 0) for _, _, point in pairs]
    quantization = Quantization(scales, points, int(axis) if axis else None)
    return TensorType(type.shape, _dtype(storage, _STORAGE), quantization)


def _dtype(spelling: str, spellings: dict[str, str]) -> DType:
    for name, known in spellings.items():
        if spelling == known:
            return np.dtype(name)
    raise NetworkError(unknown("element type", spelling[:60], spellings.values()))


def _scale(text: str) -> float:
    """MLIR prints some doubles as their bits."""
    if text.startswith("0x"):
        return float(struct.unpack(">d", int(text, 16).to_bytes(8))[0])
    return float(text)


@dataclass(frozen=True)
class Codec:
    """How one kind of attribute is stored. Either way, a value of another kind raises."""

    description: str
    encode: Callable[[Any], ir.Attribute]
    decode: Callable[[ir.Attribute], Any]


def _encode_integers(values: Any) -> ir.Attribute:
    return ir.DenseI64ArrayAttr.get([operator.index(value) for value in values])


def _encode_rows(rows: Any) -> ir.Attribute:
    return ir.ArrayAttr.get([_encode_integers(row) for row in rows])


def _decode_rows(attribute: ir.Attribute) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(ir.DenseI64ArrayAttr(row)) for row in ir.ArrayAttr(attribute))


def _decode_pairs(attribute: ir.Attribute) -> Pairs:
    return tuple((low, high) for low, high in _decode_rows(attribute))


def _encode_array(array: Array) -> ir.Attribute:
    require(
        array.dtype.name in _ELEMENTS, f"tensors hold {', '.join(_ELEMENTS)}, not {array.dtype}"
    )
    type = TensorType(array.shape, array.dtype.name)
    packed = np.ascontiguousarray(array, type.dtype)
    return ir.DenseElementsAttr.get(packed, type=encode_type(type))


def _decode_array(attribute: ir.Attribute) -> Array:
    elided = not isinstance(attribute, ir.DenseElementsAttr) and "__elided__" in str(attribute)
    require(not elided, "its data was elided when the network was printed; print it whole")
    dense = ir.DenseElementsAttr(attribute)
    type = decode_type(dense.type)
    array = np.asarray(dense) if type.size else np.empty(type.shape, type.dtype)
    return array.view(type.dtype).reshape(type.shape)


_CODECS: dict[Any, Codec] = {
    bool: Codec("true or false", ir.BoolAttr.get, lambda attribute: ir.BoolAttr(attribute).value),
    int: Codec(
        "an integer",
        lambda value: ir.IntegerAttr.get(ir.IntegerType.get_signless(64), operator.index(value)),
        lambda attribute: ir.IntegerAttr(attribute).value,
    ),
    float: Codec("a float", ir.FloatAttr.get_f32, lambda attribute: ir.FloatAttr(attribute).value),
    tuple[int, ...]: Codec(
        "an array of integers",
        _encode_integers,
        lambda attribute: tuple(ir.DenseI64ArrayAttr(attribute)),
    ),
    tuple[tuple[int, ...], ...]: Codec("a list of arrays of integers", _encode_rows, _decode_rows),
    Pairs: Codec("a list of pairs of integers", _encode_rows, _decode_pairs),
    Array: Codec("a dense array", _encode_array, _decode_array),
}


def codec(annotation: Any) -> Codec:
    """The codec for an attribute that an op declares with this annotation."""
    if isinstance(annotation, type) and issubclass(annotation, StrEnum):
        return Codec(
            f"one of {', '.join(annotation)}",
            lambda value: ir.StringAttr.get(annotation(value).value),
            lambda attribute: annotation(ir.StringAttr(attribute).value),
        )
    require(annotation in _CODECS, f"an op cannot have an attribute of type {annotation}")
    return _CODECS[annotation]
