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
from layerfold.importers.tflite.packing import Level, densified, nibbles
from layerfold.limits import check_bytes, check_layers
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
    is_variable: bool


@dataclass(frozen=True)
class Operator:
    """`options` have their readers' names, such as `StrideW`. Omitted inputs are None."""

    name: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any]
    custom_options: bytes
    intermediates: list[Tensor]


@dataclass(frozen=True, eq=False)
class Subgraph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


@dataclass(frozen=True)
class Entry:
    """A way to call a model: a graph, with names for its inputs and outputs."""

    graph: Subgraph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(frozen=True)
class Model:
    """The main graph comes first."""

    subgraphs: list[Subgraph]
    signatures: dict[str, Entry]


def custom(name: str) -> str:
    """The `name` of an operator that is not a builtin."""
    return f"custom operator {quoted(name)}"


def read(content: bytes) -> Model:
    if content[4:8] != b"TFL3":
        raise FileError("not a TFLite model: it lacks the TFL3 identifier")
    try:
        model = tflite.Model.GetRootAs(content)
        graphs = _tables(model, "Subgraphs")
        check_layers(sum(graph.OperatorsLength() for graph in graphs))
        codes = [_code(code) for code in _tables(model, "OperatorCodes")]
        buffers = [_buffer(buffer, content) for buffer in _tables(model, "Buffers")]
        tensors = [_tensors(graph, buffers) for graph in graphs]
        subgraphs = [_subgraph(*each, codes) for each in zip(graphs, tensors, strict=True)]
        signatures = {
            _text(each.SignatureKey()): _entry(each, subgraphs, tensors)
            for each in _tables(model, "SignatureDefs")
        }
    except (struct.error, LookupError, MemoryError, OverflowError, TypeError, ValueError):
        raise FileError("the model is truncated or damaged") from None
    if not subgraphs:
        raise FileError("the model has no graph")
    return Model(subgraphs, signatures)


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
    return custom(_text(code.CustomCode())) if name == "CUSTOM" else name


def _buffer(buffer: Any, content: bytes) -> Array | None:
    if buffer.Offset() > 1:  # Newer converters append the data after the flatbuffer.
        return np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset())
    return np.asarray(buffer.DataAsNumpy()) if buffer.DataLength() else None


def _tensors(graph: Any, buffers: list[Array | None]) -> dict[int, Tensor]:
    tables = enumerate(_tables(graph, "Tensors"))
    return {index: _tensor(table, index, buffers) for index, table in tables}


def _entry(table: Any, subgraphs: list[Subgraph], tensors: list[dict[int, Tensor]]) -> Entry:
    index = table.SubgraphIndex()
    inputs, outputs = (
        {_text(each.Name()): tensors[index][each.TensorIndex()] for each in _tables(table, side)}
        for side in ("Inputs", "Outputs")
    )
    return Entry(subgraphs[index], inputs, outputs)


def _subgraph(graph: Any, tensors: dict[int, Tensor], codes: list[str]) -> Subgraph:
    def listed(parent: Any, field: str) -> list[Tensor]:
        return [tensors[index] for index in _numbers(parent, field)]

    operators = [
        Operator(
            codes[table.OpcodeIndex()],
            [None if index == -1 else tensors[index] for index in _numbers(table, "Inputs")],
            listed(table, "Outputs"),
            _options(table, "BuiltinOptions") | _options(table, "BuiltinOptions2"),
            bytes(_numbers(table, "CustomOptions")),
            listed(table, "Intermediates"),
        )
        for table in _tables(graph, "Operators")
    ]
    return Subgraph(listed(graph, "Inputs"), listed(graph, "Outputs"), operators)


# Types that numpy has under the same name. The data of any other is left unread.
_NUMERIC = {
    "bfloat16",
    "float16",
    "float32",
    "float64",
    "complex64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "bool",
}


def _tensor(table: Any, index: int, buffers: list[Array | None]) -> Tensor:
    type = enumeration("TensorType").get(table.Type(), f"type {table.Type()}").lower()
    shape = tuple(_numbers(table, "Shape"))
    signature = _numbers(table, "ShapeSignature") or shape
    data, raw = None, buffers[table.Buffer()] if table.Buffer() else None
    if type == "int4" and raw is not None:
        type, raw = "int8", nibbles(raw, math.prod(shape))
    if type in _NUMERIC:
        if (sparsity := table.Sparsity()) is not None:
            data = _densified(np.frombuffer(b"" if raw is None else raw, type), shape, sparsity)
        elif raw is not None:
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
        is_variable=table.IsVariable(),
    )


def _densified(values: Array, shape: Shape, sparsity: Any) -> Array:
    def vector(level: Any, field: str) -> Array | None:
        table = _member(level, field, "SparseIndexVector") if level.Format() else None
        return table and np.array(_numbers(table, "Values"), np.int64)

    check_bytes(math.prod(shape) * values.itemsize)
    levels = [
        Level(each.DenseSize(), vector(each, "ArraySegments"), vector(each, "ArrayIndices"))
        for each in _tables(sparsity, "DimMetadata")
    ]
    order, blocked = _numbers(sparsity, "TraversalOrder"), _numbers(sparsity, "BlockMap")
    return densified(values, shape, order, blocked, levels)


def _member(parent: Any, field: str, union: str) -> Any:
    """The table in a field that can hold one of several kinds, or None."""
    kind = enumeration(union).get(getattr(parent, f"{field}Type")(), "NONE")
    if kind == "NONE" or (table := getattr(parent, field)()) is None:
        return None
    member = getattr(tflite, kind)()
    member.Init(table.Bytes, table.Pos)
    return member


def _options(operator: Any, field: str) -> dict[str, Any]:
    if (options := _member(operator, field, field)) is None:
        return {}
    scalars, vectors = _option_names(type(options).__name__)
    found = {name: getattr(options, name)() for name in scalars}
    return found | {name: _numbers(options, name) for name in vectors}


@cache
def _option_names(kind: str) -> tuple[list[str], list[str]]:
    """The scalar and the vector fields of an options table, going by its reader's methods."""
    methods = dict(inspect.getmembers(getattr(tflite, kind), inspect.isfunction))
    vectors = [name for name in methods if f"{name}AsNumpy" in methods]
    plain = [name for name, method in methods.items() if method.__code__.co_argcount == 1]
    return [name for name in plain if not name.startswith(tuple(vectors))], vectors
