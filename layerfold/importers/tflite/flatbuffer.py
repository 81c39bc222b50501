"""A TFLite file as plain Python values. Everything is read at once, so damage shows up here."""

import inspect
import math
import struct
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tflite

from layerfold.errors import FileError, quoted
from layerfold.signature import Array, Shape


@dataclass(frozen=True, eq=False)
class Tensor:
    """`signature` is `shape` with None for each open dimension. Only constants have `data`."""

    name: str
    type: str
    shape: Shape
    signature: tuple[int | None, ...]
    scales: list[float]
    zero_points: list[int]
    axis: int
    data: Array | None
    is_sparse: bool


@dataclass(frozen=True)
class Operator:
    """`options` have their readers' names, such as `StrideW`. Omitted inputs are None."""

    name: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any]


@dataclass(frozen=True)
class Subgraph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


def read(content: bytes) -> list[Subgraph]:
    """The subgraphs of a model, the main one first."""
    if content[4:8] != b"TFL3":
        raise FileError("not a TFLite model: it lacks the TFL3 identifier")
    try:
        model = tflite.Model.GetRootAs(content)
        codes = [_code(code) for code in _tables(model, "OperatorCodes")]
        buffers = [_buffer(buffer, content) for buffer in _tables(model, "Buffers")]
        subgraphs = [_subgraph(each, codes, buffers) for each in _tables(model, "Subgraphs")]
    except (struct.error, IndexError, KeyError, OverflowError, TypeError, ValueError):
        raise FileError("the model is truncated or damaged") from None
    if not subgraphs:
        raise FileError("the model has no graph")
    return subgraphs


@cache
def enumeration(name: str) -> dict[int, str]:
    """The members of one of the schema's enums, by value."""
    members = vars(getattr(tflite, name)).items()
    return {value: member for member, value in members if not member.startswith("_")}


def _tables(parent: Any, field: str) -> list[Any]:
    return list(map(getattr(parent, field), range(getattr(parent, f"{field}Length")())))


def _numbers(parent: Any, field: str) -> list[Any]:
    present = parent is not None and getattr(parent, f"{field}Length")()
    return list(getattr(parent, f"{field}AsNumpy")().tolist()) if present else []


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _code(code: Any) -> str:
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    name = enumeration("BuiltinOperator").get(number, f"builtin operator {number}")
    return f"custom operator {quoted(_text(code.CustomCode()))}" if name == "CUSTOM" else name


def _buffer(buffer: Any, content: bytes) -> Array | None:
    if buffer.Offset() > 1:  # Newer converters append the data after the flatbuffer.
        return np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset())
    return np.asarray(buffer.DataAsNumpy()) if buffer.DataLength() else None


def _subgraph(graph: Any, codes: list[str], buffers: list[Array | None]) -> Subgraph:
    tables = enumerate(_tables(graph, "Tensors"))
    tensors = {index: _tensor(table, index, buffers) for index, table in tables}

    def listed(parent: Any, field: str) -> list[Tensor]:
        return [tensors[index] for index in _numbers(parent, field)]

    operators = [
        Operator(
            codes[table.OpcodeIndex()],
            [None if index == -1 else tensors[index] for index in _numbers(table, "Inputs")],
            listed(table, "Outputs"),
            _options(table),
        )
        for table in _tables(graph, "Operators")
    ]
    return Subgraph(listed(graph, "Inputs"), listed(graph, "Outputs"), operators)


# Types that numpy has under the same name. The data of any other is left unread.
_NUMERIC = {"float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool"}


def _tensor(table: Any, index: int, buffers: list[Array | None]) -> Tensor:
    type = enumeration("TensorType").get(table.Type(), f"type {table.Type()}").lower()
    shape, is_sparse = tuple(_numbers(table, "Shape")), table.Sparsity() is not None
    signature = _numbers(table, "ShapeSignature") or shape
    data = None
    if type in _NUMERIC and not is_sparse:
        if table.Buffer() and (raw := buffers[table.Buffer()]) is not None:
            data = np.frombuffer(raw, type, math.prod(shape)).reshape(shape)
        elif 0 in shape:
            data = np.empty(shape, type)
    quantization = table.Quantization()
    return Tensor(
        name=_text(table.Name()) or f"tensor_{index}",
        type=type,
        shape=shape,
        signature=tuple(None if size < 0 else size for size in signature),
        scales=_numbers(quantization, "Scale"),
        zero_points=_numbers(quantization, "ZeroPoint"),
        axis=quantization.QuantizedDimension() if quantization else 0,
        data=data,
        is_sparse=is_sparse,
    )


def _options(operator: Any) -> dict[str, Any]:
    kind = enumeration("BuiltinOptions").get(operator.BuiltinOptionsType(), "NONE")
    if kind == "NONE" or (table := operator.BuiltinOptions()) is None:
        return {}
    options = getattr(tflite, kind)()
    options.Init(table.Bytes, table.Pos)
    scalars, vectors = _option_names(kind)
    found = {name: getattr(options, name)() for name in scalars}
    return found | {name: _numbers(options, name) for name in vectors}


@cache
def _option_names(kind: str) -> tuple[list[str], list[str]]:
    """The scalar and the vector fields of an options table, going by its reader's methods."""
    methods = dict(inspect.getmembers(getattr(tflite, kind), inspect.isfunction))
    vectors = [name for name in methods if f"{name}AsNumpy" in methods]
    plain = [name for name, method in methods.items() if method.__code__.co_argcount == 1]
    return [name for name in plain if not name.startswith(tuple(vectors))], vectors
