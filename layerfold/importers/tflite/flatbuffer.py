"""A TFLite file as plain Python values. Everything is read at once, so damage shows up here."""

import inspect
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from layerfold.errors import FileError, UnsupportedError, quoted
from layerfold.importers.flatbuffer import later_fields, reporting_damage
from layerfold.importers.tflite.packing import Level, densified, nibbles
from layerfold.support.limits import check_bytes, check_layers
from layerfold.support.signature import Array, Shape

_VERSION = 3
# What the schema has gained since the `tflite` package was generated from it.
_LATER_MEMBERS = {
    "BuiltinOperator": {209: "STABLEHLO_CASE"},
    "TensorType": {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"},
}
# By table and index: what the field means, and whether it is a vector rather than a uint32.
_LATER_FIELDS = {
    ("FullyConnectedOptions", 5): ("a quant_spec", True),
    ("Tensor", 10): ("weights in an external buffer", False),
}
_QUANTIZATION_DETAILS, _BLOCKWISE = {1: "custom", 3: "multi-axis"}, 2


class Blocks(NamedTuple):
    """Each `size` codes along the last axis have one of the `scales`, and of any `zero_points`."""

    scales: Array
    zero_points: Array | None
    size: int


@dataclass(frozen=True, eq=False)
class Tensor:
    """`signature` is `shape` with None for each open dimension. Only constants have `data`.

    `unsupported` names what the file says of it that layerfold does not follow.
    """

    name: str
    type: str
    shape: Shape
    signature: tuple[int | None, ...]
    scales: list[float]
    zero_points: list[int]
    axis: int
    data: Array | None
    is_variable: bool
    unsupported: list[str]
    bits: int = 8
    """Of the codes that `data` has in bytes."""
    blocks: Blocks | None = None


@dataclass(frozen=True)
class Operator:
    """`options` have their readers' names, such as `StrideW`. Omitted inputs are None.

    `unsupported` names what the file says of it that layerfold does not follow.
    """

    name: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any]
    custom_options: bytes
    intermediates: list[Tensor]
    unsupported: list[str]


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


class _Buffer(NamedTuple):
    data: Array | None
    unsupported: list[str]


def custom(name: str) -> str:
    """The `name` of an operator that is not a builtin."""
    return f"custom operator {quoted(name)}"


def read(content: bytes) -> Model:
    if content[4:8] != b"TFL3":
        raise FileError("not a TFLite model: it lacks the TFL3 identifier")
    with reporting_damage():
        model = tflite.Model.GetRootAs(content)
        if (version := model.Version()) > _VERSION:
            message = f"it has version {version} of TFLite's schema, and layerfold reads {_VERSION}"
            raise UnsupportedError(message, [f"schema version {version}"])
        graphs = _tables(model, "Subgraphs")
        check_layers(sum(graph.OperatorsLength() for graph in graphs))
        codes = [_code(code) for code in _tables(model, "OperatorCodes")]
        buffers = [
            _Buffer(_data(buffer, content), _unread(buffer)) for buffer in _tables(model, "Buffers")
        ]
        tensors = [_tensors(graph, buffers) for graph in graphs]
        subgraphs = [_subgraph(*each, codes, content) for each in zip(graphs, tensors, strict=True)]
        signatures = {
            _text(each.SignatureKey()): _entry(each, subgraphs, tensors)
            for each in _tables(model, "SignatureDefs")
        }
    if not subgraphs:
        raise FileError("the model has no graph")
    return Model(subgraphs, signatures)


@cache
def enumeration(name: str) -> dict[int, str]:
    """The members of one of the schema's enums, by value."""
    members = vars(getattr(tflite, name)).items()
    known = {value: member for member, value in members if not member.startswith("_")}
    return known | _LATER_MEMBERS.get(name, {})


def _unread(table: Any) -> list[str]:
    """The fields that a table has beyond those of its reader. Any might change a result."""
    if table is None:
        return []
    kind, content, found = type(table).__name__, table._tab.Bytes, []
    for index, place in later_fields(content, table._tab.Pos, _field_count(kind)).items():
        if (kind, index) not in _LATER_FIELDS:
            found.append(f"an unknown field {index} in its {kind}")
            continue
        name, is_vector = _LATER_FIELDS[kind, index]
        # A writer may store the 0, or the empty vector, that means none.
        if struct.unpack_from("<I", content, table._tab.Indirect(place) if is_vector else place)[0]:
            found.append(name)
    return found


@cache
def _field_count(kind: str) -> int:
    getattr(tflite, f"{kind}Start")(builder := flatbuffers.Builder(0))
    return len(builder.current_vtable)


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


def _data(buffer: Any, content: bytes) -> Array | None:
    if buffer.Offset() > 1:  # Newer converters append the data after the flatbuffer.
        return np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset())
    return np.asarray(buffer.DataAsNumpy()) if buffer.DataLength() else None


def _tensors(graph: Any, buffers: list[_Buffer]) -> dict[int, Tensor]:
    tables = dict(enumerate(_tables(graph, "Tensors")))
    tensors = {index: _tensor(table, index, buffers) for index, table in tables.items()}
    return {i: _with_blocks(x, tables[i].Quantization(), tensors) for i, x in tensors.items()}


def _with_blocks(tensor: Tensor, quantization: Any, tensors: dict[int, Tensor]) -> Tensor:
    """The `tflite` package has no reader for this table."""
    if not quantization or quantization.DetailsType() != _BLOCKWISE:
        return tensor
    table = quantization.Details()
    scales, points, size = (table.GetSlot(4 + 2 * field, 0, Int32Flags) for field in range(3))
    shape = table.GetVectorAsNumpy(Int32Flags, at).tolist() if (at := table.Offset(10)) else []
    known = tensors[scales].data, tensors[points].data if points >= 0 else None
    lacking = {
        "at run time": tensor.data is None
        or known[0] is None
        or (points >= 0 and known[1] is None),
        "along several axes": math.prod(shape[:-1]) != 1,
        "with unknown fields": bool(later_fields(table.Bytes, table.Pos, 4)),
    }
    if found := [f"blockwise quantization {what}" for what, is_so in lacking.items() if is_so]:
        return replace(tensor, unsupported=[*tensor.unsupported, *found])
    blocks = Blocks(np.asarray(known[0]), known[1], shape[-1] if shape else size)
    return replace(tensor, blocks=blocks)


def _entry(table: Any, subgraphs: list[Subgraph], tensors: list[dict[int, Tensor]]) -> Entry:
    index = table.SubgraphIndex()
    inputs, outputs = (
        {_text(each.Name()): tensors[index][each.TensorIndex()] for each in _tables(table, side)}
        for side in ("Inputs", "Outputs")
    )
    return Entry(subgraphs[index], inputs, outputs)


def _subgraph(graph: Any, tensors: dict[int, Tensor], codes: list[str], content: bytes) -> Subgraph:
    def listed(parent: Any, field: str) -> list[Tensor]:
        return [tensors[index] for index in _numbers(parent, field)]

    def operator(table: Any) -> Operator:
        options, unsupported = dict[str, Any](), _unread(table)
        for field in "BuiltinOptions", "BuiltinOptions2":
            if (kind := getattr(table, f"{field}Type")()) not in enumeration(field):
                unsupported.append(f"options of an unknown kind ({field} {kind})")
            elif (member := _member(table, field, field)) is not None:
                options |= _options(member)
                unsupported += _unread(member)
        return Operator(
            name=codes[table.OpcodeIndex()],
            inputs=[None if i == -1 else tensors[i] for i in _numbers(table, "Inputs")],
            outputs=listed(table, "Outputs"),
            options=options,
            custom_options=_custom_options(table, content),
            intermediates=listed(table, "Intermediates"),
            unsupported=unsupported,
        )

    operators = list(map(operator, _tables(graph, "Operators")))
    return Subgraph(listed(graph, "Inputs"), listed(graph, "Outputs"), operators)


def _custom_options(operator: Any, content: bytes) -> bytes:
    if (offset := operator.LargeCustomOptionsOffset()) > 1:  # They are appended, as data may be.
        return np.frombuffer(content, np.uint8, operator.LargeCustomOptionsSize(), offset).tobytes()
    return bytes(_numbers(operator, "CustomOptions"))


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


def _tensor(table: Any, index: int, buffers: list[_Buffer]) -> Tensor:
    type = enumeration("TensorType").get(table.Type(), f"type {table.Type()}").lower()
    shape = tuple(_numbers(table, "Shape"))
    signature = _numbers(table, "ShapeSignature") or shape
    buffer = buffers[table.Buffer()] if table.Buffer() else _Buffer(None, [])
    data, raw, unsupported = None, buffer.data, list(_unsupported(table, buffer))
    bits = 8
    if type == "int4" and raw is not None:
        type, raw, bits = "int8", nibbles(raw, math.prod(shape)), 4
    if type in _NUMERIC and not unsupported:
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
        unsupported=unsupported,
        bits=bits,
    )


def _unsupported(tensor: Any, buffer: _Buffer) -> Iterator[str]:
    quantization, sparsity = tensor.Quantization(), tensor.Sparsity()
    if quantization and (kind := quantization.DetailsType()) not in (0, _BLOCKWISE):
        yield f"{_QUANTIZATION_DETAILS.get(kind, f'an unknown kind ({kind}) of')} quantization"
    if tensor.IsVariable() and buffer.data is not None and buffer.data.any():
        yield "initial data in a variable tensor"
    levels = _tables(sparsity, "DimMetadata") if sparsity else []
    for level in (each for each in levels if each.Format()):
        kinds = {level.ArraySegmentsType(), level.ArrayIndicesType()}
        if level.Format() not in enumeration("DimensionType"):
            yield f"an unknown sparse format ({level.Format()})"
        elif not kinds <= enumeration("SparseIndexVector").keys():
            yield "sparse indices of an unknown type"
    for table in tensor, quantization, sparsity, *levels:
        yield from _unread(table)
    yield from buffer.unsupported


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


def _options(options: Any) -> dict[str, Any]:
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
