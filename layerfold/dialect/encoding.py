"""Python values as MLIR types and attributes, and back. Encoding needs a current context."""

import operator
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

import numpy as np
from iree.compiler import ir

from layerfold.dialect.contexts import count_weights
from layerfold.dialect.types import Quantization, TensorType, require
from layerfold.errors import NetworkError, unknown
from layerfold.support.dimensions import Dim, as_size, is_open
from layerfold.support.signature import BFLOAT16, Array, DType

Pairs = tuple[tuple[int, int], ...]
# An attribute with one of these annotations may hold open sizes, which are stored as text.
OpenSize = Annotated[int, Dim]
OpenSizes = Annotated[tuple[int, ...], Dim]
OpenPairs = Annotated[Pairs, Dim]
OpenRows = Annotated[tuple[tuple[int, ...], ...], Dim]

_INTEGERS = {"int32": "i32", "int16": "i16", "int8": "i8"}
_FLOATS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_ELEMENTS = {**_FLOATS, "int64": "i64", **_INTEGERS, "uint8": "ui8", "bool": "i1"}
_STORAGE = {**_INTEGERS, "uint8": "u8"}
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
    unknown_size = ir.ShapedType.get_dynamic_size()
    shape = [unknown_size if isinstance(size, Dim) else size for size in type.shape]
    sizes = [ir.StringAttr.get(size.text) for size in type.shape if isinstance(size, Dim)]
    encoding = ir.ArrayAttr.get(sizes) if sizes else None
    return ir.RankedTensorType.get(shape, ir.Type.parse(element), encoding)


def _shape(type: ir.Type) -> list[int | str]:
    """The encoding has the text of each `?`."""
    require(isinstance(type, ir.RankedTensorType), f"{type} is not a tensor of known rank")
    places = [axis for axis in range(type.rank) if type.is_dynamic_dim(axis)]
    if not places and type.encoding is None:
        return list(type.shape)
    texts = list(type.encoding) if isinstance(type.encoding, ir.ArrayAttr) else []
    fits = 0 < len(texts) == len(places) and all(isinstance(x, ir.StringAttr) for x in texts)
    require(fits, f'{type} needs an encoding that names each ?, as in tensor<?xf32, ["n"]>')
    named = dict(zip(places, map(decode_text, texts), strict=True))
    return [named.get(axis, size) for axis, size in enumerate(type.shape)]


def decode_type(type: ir.Type) -> TensorType:
    shape, element = _shape(type), str(type.element_type)
    if not (uniform := _UNIFORM.fullmatch(element)):
        return TensorType(shape, _dtype(element, _ELEMENTS))
    storage, axis, listed = uniform.groups()
    pairs = [pair.partition(":") for pair in listed.split(",")]
    scales = [_scale(scale) for scale, _, _ in pairs]
    points = [int(point or 0) for _, _, point in pairs]
    quantization = Quantization(scales, points, int(axis) if axis else None)
    return TensorType(shape, _dtype(storage, _STORAGE), quantization)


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
    stored_as: str | None
    """The names of the built-in attributes that it may be, between spaces, if they are few."""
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


def _encode_size(size: Any) -> ir.Attribute:
    size = as_size(size)
    return ir.StringAttr.get(size.text) if isinstance(size, Dim) else _CODECS[int].encode(size)


def _decode_size(attribute: ir.Attribute) -> int:
    is_text = isinstance(attribute, ir.StringAttr)
    return as_size(decode_text(attribute) if is_text else ir.IntegerAttr(attribute).value)


def _encode_sizes(given: Any) -> ir.Attribute:
    if isinstance(given, str):
        raise TypeError("text is one size")
    sizes = list(map(as_size, given))
    if not is_open(sizes):
        return ir.DenseI64ArrayAttr.get(sizes)
    return ir.ArrayAttr.get(list(map(_encode_size, sizes)))


def _decode_sizes(attribute: ir.Attribute) -> tuple[int, ...]:
    if isinstance(attribute, ir.ArrayAttr):
        return tuple(map(_decode_size, attribute))
    return tuple(ir.DenseI64ArrayAttr(attribute))


def _encode_open_rows(rows: Any) -> ir.Attribute:
    return ir.ArrayAttr.get(list(map(_encode_sizes, rows)))


def _decode_open_rows(attribute: ir.Attribute) -> tuple[tuple[int, ...], ...]:
    return tuple(map(_decode_sizes, ir.ArrayAttr(attribute)))


def encode_array(array: Array) -> ir.Attribute:
    require(
        array.dtype.name in _ELEMENTS, f"tensors hold {', '.join(_ELEMENTS)}, not {array.dtype}"
    )
    type = TensorType(array.shape, array.dtype.name)
    packed = np.ascontiguousarray(array, type.dtype)
    # Python's buffers have no format for bfloat16.
    bits = packed.view(np.uint16) if packed.dtype == BFLOAT16 else packed
    count_weights(bits.nbytes)
    return ir.DenseElementsAttr.get(bits, type=encode_type(type))


def decode_array(attribute: ir.Attribute) -> Array:
    elided = not isinstance(attribute, ir.DenseElementsAttr) and "__elided__" in str(attribute)
    require(not elided, "its data was elided when the network was printed; print it whole")
    literal = ir.DenseElementsAttr(attribute)
    type = decode_type(literal.type)
    if not type.size:
        return np.empty(type.shape, type.dtype)
    if type.dtype == BFLOAT16:
        return _decode_bfloat16(literal, type)
    return np.asarray(literal).view(type.dtype).reshape(type.shape)


def _decode_bfloat16(literal: ir.DenseElementsAttr, type: TensorType) -> Array:
    """The bindings cannot read these, so they are read from their text: bytes, or numbers."""
    text = str(literal).partition("<")[2].partition(">")[0]
    if text.startswith('"'):
        return np.frombuffer(bytes.fromhex(text[3:-1]), BFLOAT16).reshape(type.shape)
    bits = [
        int(word, 16) if "x" in word else np.array(float(word), BFLOAT16).view(np.uint16)
        for word in re.findall(r"[^][,\s]+", text)
    ]
    data = np.resize(np.array(bits, np.uint16), type.shape).tobytes()
    return np.frombuffer(data, BFLOAT16).reshape(type.shape)  # Read-only, as all the others are.


def decode_text(attribute: ir.Attribute) -> str:
    return str(ir.StringAttr(attribute).value_bytes.decode(errors="replace"))


_CODECS: dict[Any, Codec] = {
    bool: Codec(
        "true or false", "integer", ir.BoolAttr.get, lambda attribute: ir.BoolAttr(attribute).value
    ),
    int: Codec(
        "an integer",
        "integer",
        lambda value: ir.IntegerAttr.get(ir.IntegerType.get_signless(64), operator.index(value)),
        lambda attribute: ir.IntegerAttr(attribute).value,
    ),
    float: Codec(
        "a float", "float", ir.FloatAttr.get_f32, lambda attribute: ir.FloatAttr(attribute).value
    ),
    tuple[int, ...]: Codec(
        "an array of integers",
        "dense_array",
        _encode_integers,
        lambda attribute: tuple(ir.DenseI64ArrayAttr(attribute)),
    ),
    tuple[tuple[int, ...], ...]: Codec(
        "a list of arrays of integers", "array", _encode_rows, _decode_rows
    ),
    Pairs: Codec("a list of pairs of integers", "array", _encode_rows, _decode_pairs),
    OpenSize: Codec("a size", "integer string", _encode_size, _decode_size),
    OpenSizes: Codec("an array of sizes", "dense_array array", _encode_sizes, _decode_sizes),
    OpenRows: Codec("a list of arrays of sizes", "array", _encode_open_rows, _decode_open_rows),
    OpenPairs: Codec(
        "a list of pairs of sizes",
        "array",
        _encode_open_rows,
        lambda attribute: tuple((low, high) for low, high in _decode_open_rows(attribute)),
    ),
    Array: Codec("a dense array", "dense_typed_elements", encode_array, decode_array),
    str: Codec("text", "string", ir.StringAttr.get, decode_text),
    tuple[float, ...]: Codec(
        "an array of floats",
        "dense_array",
        lambda values: ir.DenseF32ArrayAttr.get(list(map(float, values))),
        lambda attribute: tuple(ir.DenseF32ArrayAttr(attribute)),
    ),
    tuple[TensorType, ...]: Codec(
        "a list of tensor types",
        "array",
        lambda types: ir.ArrayAttr.get([ir.TypeAttr.get(encode_type(each)) for each in types]),
        lambda listed: tuple(decode_type(ir.TypeAttr(each).value) for each in ir.ArrayAttr(listed)),
    ),
}


def codec(annotation: Any) -> Codec:
    """The codec for an attribute that an op declares with this annotation."""
    if isinstance(annotation, type) and issubclass(annotation, StrEnum):
        return Codec(
            f"one of {', '.join(annotation)}",
            "string",
            lambda value: ir.StringAttr.get(annotation(value).value),
            lambda attribute: annotation(ir.StringAttr(attribute).value),
        )
    require(annotation in _CODECS, f"an op cannot have an attribute of type {annotation}")
    return _CODECS[annotation]
