"""An Arm NN file as plain Python values. Everything is read at once, so damage shows up here."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from layerfold.errors import FileError, UnsupportedError
from layerfold.importers.armnn import schema
from layerfold.importers.armnn.header import find_graph
from layerfold.importers.armnn.tables import Reader
from layerfold.importers.flatbuffer import field_offsets, later_fields, reporting_damage
from layerfold.support.limits import check_layers
from layerfold.support.signature import Array, DType

_NO_RANK, _SCALAR = 0, 2
# The numbers of Quantize, Dequantize, Merge, Switch and Concat in 19.05. Each layer also has a
# type, whose numbering did not change: it was then one below, and has since been two.
_MOVED = range(36, 41)


@dataclass(frozen=True, eq=False)
class Tensor:
    """`shape` has None for a size that is not specified, and is None if not even its rank is.

    Only a constant has `words`, which are the bits of its elements.
    """

    shape: tuple[int | None, ...] | None
    dtype: DType
    scales: Array
    zero_point: int
    axis: int
    words: Array | None = None


class Slot(NamedTuple):
    """One output of the layer with this `index`."""

    layer: int
    output: int


class Connection(NamedTuple):
    """A layer may see its input as another tensor than the one that was written."""

    source: Slot
    override: Tensor | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer:
    """`fields` are its descriptor's, and `tensors` those that it stores, by the schema's names.

    `unsupported` names what the file says of it that layerfold does not follow.
    """

    kind: str
    index: int
    name: str
    binding_id: int
    inputs: list[Connection]
    outputs: dict[Slot, Tensor]
    fields: dict[str, Any]
    tensors: dict[str, Tensor]
    unsupported: list[str]


@dataclass(frozen=True)
class Graph:
    """Before 21.08, depthwise weights were `[M, I, H, W]`."""

    layers: list[Layer]
    has_old_depthwise: bool


def read(content: bytes) -> Graph:
    if content[4:8] == b"TFL3":
        raise FileError("it is a TFLite model, so its name must end in .tflite")
    if (position := find_graph(content)) is None:
        raise FileError("not an Arm NN network, or its start is damaged")
    with reporting_damage():
        reader, described = Reader(content), schema.graph(schema.LAYERS)
        root = reader.at(position)
        versions = reader.field(root, 3, described["versions"], "feature versions")
        reader.unknown += [f"version {n} of its {key}" for key, n in versions.items() if n > 1]
        later = later_fields(content, position, len(described))
        if found := reader.unknown + [f"an unknown field {n} in its graph" for n in later]:
            raise UnsupportedError(f"its format is too new: it has {' and '.join(found)}", found)
        tables = reader.children(root, 0)
        check_layers(len(tables))
        numbered = [(reader.field(x, 0, np.uint8(0)), reader.child(x, 1)) for x in tables]
        kinds = dict(enumerate(_release(reader, numbered).items(), 1))
        layers = [
            _layer(reader, table, *kinds.get(number, (f"layer type {number}", None)))
            for number, table in numbered
        ]
    return Graph(layers, has_old_depthwise=not versions["weights_layout"])


def _release(reader: Reader, layers: list[tuple[int, Any]]) -> dict[str, schema.Table]:
    """The kinds of layer. The first two releases numbered them otherwise, and do not say so."""
    first_input = list(schema.LAYERS_19_02).index("Input") + 1
    for number, table in layers:
        if (base := reader.child(table, 0)) is None:
            raise ValueError("a layer is empty")
        if number == first_input and len(field_offsets(reader.content, base.Pos)) <= 2:
            return schema.LAYERS_19_02
        if number in _MOVED and reader.field(base, 2, schema.BASE["type"]) == number - 1:
            return schema.LAYERS_19_05
    return schema.LAYERS


def _layer(reader: Reader, table: Any, kind: str, described: schema.Table | None) -> Layer:
    reader.unknown = []
    if described is None:  # Every layer starts with its base.
        found = {"base": reader.field(table, 0, schema.BASE, "base")}
    else:
        found = reader.fields(table, described, "layer")
    base, fields = found.pop("base"), found.pop("descriptor", {})
    binding_id, base = base.get("binding_id", 0), base.get("base", base)
    stored = found.pop("tensors", found)
    return Layer(
        kind=kind,
        index=base["index"],
        name=base["name"],
        binding_id=binding_id,
        inputs=[
            Connection(Slot(*x["source"]), _tensor(x["info"]) if x["is_overridden"] else None)
            for x in sorted(base["inputs"], key=lambda slot: slot["index"])
        ],
        outputs={
            Slot(base["index"], x["index"]): _tensor(x["info"])
            for x in sorted(base["outputs"], key=lambda slot: slot["index"])
        },
        fields={key: x.tolist() if isinstance(x, np.ndarray) else x for key, x in fields.items()},
        tensors={
            key: replace(_tensor(x["info"]), words=x["data"]["words"])
            for key, x in stored.items()
            if x["data"]
        },
        unsupported=list(dict.fromkeys(reader.unknown)),
    )


def _tensor(info: dict[str, Any]) -> Tensor:
    """To Arm NN, a scalar has one axis of size 1, and a size of 0 is unknown."""
    unspecified = set(np.flatnonzero(~info["is_specified"]).tolist())
    sizes = enumerate(info["shape"].tolist())
    shape = tuple(None if axis in unspecified else size or None for axis, size in sizes) or None
    is_per_axis = len(info["scales"]) > 0
    return Tensor(
        shape={_NO_RANK: None, _SCALAR: (1,)}.get(info["dimensionality"], shape),
        dtype=np.dtype(info["dtype"]),
        scales=info["scales"] if is_per_axis else np.array([info["scale"]], np.float32),
        zero_point=0 if is_per_axis else info["zero_point"],
        axis=info["axis"],
    )
