"""Writing Arm NN's files."""

from dataclasses import dataclass, replace

import flatbuffers
import numpy as np

import layerfold as lf
from layerfold.importers.armnn import schema


def pack(builder, described, given):
    """A table. A union is `(kind, fields)`, and a number as a key is a field beyond the last."""
    writes, number = [], 0
    for key, kind in described.items():
        if (value := given.get(key)) is not None:
            writes += _field(builder, number, kind, value)
        number += 1 + isinstance(kind, schema.Union)
    later = {key: x for key, x in given.items() if key not in described and x is not None}
    writes += [(number + key, np.uint32(value)) for key, value in later.items()]
    builder.StartObject(max([number, *(slot + 1 for slot, _ in writes)]))
    for slot, value in writes:
        if isinstance(value, int):
            builder.PrependUOffsetTRelative(value)
        else:
            builder.Prep(min(value.nbytes, 4), value.nbytes)
            for byte in value.tobytes()[::-1]:
                builder.PrependUint8(byte)
        builder.Slot(slot)
    return builder.EndObject()


def _field(builder, number, kind, value):
    """Each slot that it takes, with a numpy scalar or the offset of what is written already."""
    if isinstance(kind, np.generic):
        return [(number, np.array(value, kind.dtype))]
    if isinstance(kind, schema.Enum):
        return [(number, np.uint8(kind.members.index(value) if isinstance(value, str) else value))]
    if isinstance(kind, schema.Union):
        name, fields = value
        index = list(kind.tables).index(name) + 1 if isinstance(name, str) else name
        table = pack(builder, kind.tables.get(name, {"base": schema.BASE}), fields)
        return [(number, np.uint8(index)), (number + 1, table)]
    if kind is str:
        return [(number, builder.CreateString(value))]
    if isinstance(kind, dict):
        return [(number, pack(builder, kind, value))]
    if not isinstance(kind[0], dict):
        return [(number, builder.CreateNumpyVector(np.array(value, kind[0].dtype)))]
    tables = [pack(builder, kind[0], each) for each in value]
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    return [(number, builder.EndVector())]


@dataclass(frozen=True)
class Type:
    """`dtype` is numpy's name or the file's number. A tuple of scales runs along `axis`."""

    dtype: str | int = "float32"
    scale: float | tuple = 0.0
    zero_point: int = 0
    axis: int = 0

    def info(self, shape):
        """A size of None is not specified, and a shape of None has no rank."""
        info = {"dtype": self.dtype, "zero_point": self.zero_point, "shape": []}
        if isinstance(self.scale, tuple):
            info |= {"scale": self.scale[0], "scales": self.scale, "axis": self.axis}
        else:
            info["scale"] = self.scale
        if shape is None:
            return info | {"dimensionality": 0}
        if not shape:
            return info | {"dimensionality": 2, "shape": [1]}
        if None in shape:
            info["is_specified"] = [size is not None for size in shape]
        return info | {"shape": [size or 0 for size in shape]}


FLOAT, INT32, BOOL = Type(), Type("int32"), Type("bool")
SYMMETRIC_INT8 = 9


def stored(array, type=None):
    """A tensor that a layer holds."""
    array = np.asarray(array)
    width = f"i{array.itemsize}"
    info = (type or Type(array.dtype.name)).info(array.shape)
    return {"info": info, "data": (width, {"words": array.ravel().view(width)})}


@dataclass(frozen=True)
class Slot:
    layer: int
    output: int = 0
    override: dict | None = None

    def seen_as(self, type, shape):
        return replace(self, override=type.info(shape))


class Graph:
    """`is_old` leaves out the feature versions, as Arm NN did before 20.02."""

    def __init__(self, is_old=False):
        self.is_old, self.layers, self.feeds, self.sinks = is_old, [], [], []

    def add(self, kind, inputs, outputs=(FLOAT,), shapes=None, name=None, **parts):
        """The results, which have no declared shapes unless `shapes` lists them."""
        index = len(self.layers)
        base = {
            "index": index,
            "name": f"{kind}{index}" if name is None else name,
            "inputs": [
                {"index": i, "source": (x.layer, x.output), "info": x.override}
                | {"is_overridden": bool(x.override)}
                for i, x in enumerate(inputs)
            ],
            "outputs": [
                {"index": i, "info": type.info(shapes and shapes[i])}
                for i, type in enumerate(outputs)
            ],
        }
        if "binding_id" in parts:
            base = {"base": base, "binding_id": parts.pop("binding_id")}
        self.layers.append((kind, {"base": base} | parts))
        results = [Slot(index, i) for i in range(len(outputs))]
        return results[0] if len(results) == 1 else results

    def input(self, array, type=None, shape=..., binding_id=None, name=None):
        self.feeds.append(array := np.asarray(array))
        shapes = [array.shape if shape is ... else shape]
        binding_id = len(self.feeds) - 1 if binding_id is None else binding_id
        types = [type or Type(array.dtype.name)]
        return self.add("Input", [], types, shapes, name, binding_id=binding_id)

    def constant(self, array, type=None):
        types = [type or Type(array.dtype.name)]
        return self.add("Constant", [], types, [array.shape], value=stored(array, type))

    def output(self, values, binding_id=None, name=None):
        for value in values if isinstance(values, list) else [values]:
            chosen = len(self.sinks) if binding_id is None else binding_id
            self.add("Output", [value], (), name=name, binding_id=chosen)
            self.sinks.append(value)
        return self

    def base(self, index):
        base = self.layers[index][1]["base"]
        return base.get("base", base)

    def write(self, layers=schema.LAYERS, **root):
        for key, side in ("input_ids", "Input"), ("output_ids", "Output"):
            bases = [fields["base"] for kind, fields in self.layers if kind == side]
            root[key] = [x["base"]["index"] if self.is_old else x["binding_id"] for x in bases]
        if not self.is_old:
            root.setdefault("versions", dict.fromkeys(schema.graph(layers)["versions"], 1))
        root["layers"] = [{"layer": each} for each in self.layers]
        builder = flatbuffers.Builder()
        builder.Finish(pack(builder, schema.graph(layers), root))
        return bytes(builder.Output())

    def evaluate(self, **options):
        (network := lf.load(self.write(), **options)).verify()
        return lf.evaluate(network, self.feeds)
