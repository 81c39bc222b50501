"""The model's protobuf and, if that cannot hold the weights, a file of external data beside it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import BinaryIO

import numpy as np
from onnx import GraphProto, TensorProto, ValueInfoProto, helper

from layerfold.dialect import TensorType
from layerfold.exporters.onnx.graph import Body, Edge, Node
from layerfold.exporters.onnx.naming import all_names, bodies, prune
from layerfold.numerics.codes import packed_codes
from layerfold.support.files import PathLike, as_path, replacing
from layerfold.support.integers import ceil_div

MOST_INLINE_BYTES = 2**31 - 2**27
"""A protobuf holds under 2 GiB, of which the nodes need a part."""

_NIBBLES = TensorProto.INT4, TensorProto.UINT4
# Smaller tensors may be shapes, which tools must find in the model. Larger ones can be mapped.
_PAGE = 4096

Names = Mapping[Node | Edge, str]


def write_model(
    main: Body, given: Mapping[Edge, str], scales: Mapping[Edge, Sequence[Edge]], path: PathLike
) -> None:
    """`scales` has the scale and the zero point of each quantized input and output."""
    prune(main, {*given, *(x for pair in scales.values() for x in pair)})
    names, opset = all_names(main, given), helper.make_opsetid("", _opset(main))
    version = helper.find_min_ir_version_for([opset])
    model = helper.make_model(
        GraphProto(), opset_imports=[opset], ir_version=version, producer_name="layerfold"
    )
    initializers = _fill(model.graph, main, names, "main")
    for x, pair in scales.items():
        annotation = model.graph.quantization_annotation.add(tensor_name=names[x])
        for key, each in zip(("SCALE_TENSOR", "ZERO_POINT_TENSOR"), pair, strict=True):
            annotation.quant_parameter_tensor_names.add(key=key, value=names[each])
    total = sum(_size(x) for body in bodies(main) for x in body.constants)
    beside = as_path(path).with_name(f"{as_path(path).name}.data")
    with replacing(path) as file, ExitStack() as stack:
        data = stack.enter_context(replacing(beside)) if total > MOST_INLINE_BYTES else None
        for tensor, x in initializers:
            if data and _size(x) >= _PAGE:
                _append(data, beside.name, tensor, _bytes(x))
            else:
                tensor.raw_data = _bytes(x)
        file.write(model.SerializeToString())
        file.flush()  # If the disk is full, neither file is replaced.


def _opset(main: Body) -> int:
    """21 only where it is needed: there, ONNX Runtime's optimizer fails on some graphs of int8."""
    nodes = (node for body in bodies(main) for node in body.nodes)
    conversions = (x for x in nodes if x.operator in ("DequantizeLinear", "QuantizeLinear"))
    return 20 + any(
        "block_size" in node.attributes or any(x and x.dtype == np.int16 for x in node.inputs)
        for node in conversions
    )


def _fill(proto: GraphProto, body: Body, names: Names, name: str) -> list[tuple[TensorProto, Edge]]:
    """It returns the initializers, its subgraphs' too, which still lack their data."""
    proto.name, initializers = name, []
    proto.input.extend(_declared(body.inputs.items(), names))
    proto.output.extend(_declared(body.outputs.items(), names))
    for x in body.constants:
        assert x.data is not None
        tensor = proto.initializer.add(name=names[x], data_type=_element(x), dims=x.data.shape)
        initializers.append((tensor, x))
    for node in body.nodes:
        inputs, outputs = (
            [names[x] if x else "" for x in xs] for xs in (node.inputs, node.outputs)
        )
        made = proto.node.add(op_type=node.operator, name=names[node], input=inputs, output=outputs)
        for key, value in node.attributes.items():
            if isinstance(value, Body):
                inner = made.attribute.add(name=key, type="GRAPH").g
                initializers += _fill(inner, value, names, f"{names[node]}/{key}")
            else:
                made.attribute.append(helper.make_attribute(key, value))
    return initializers


def _declared(ends: Iterable[tuple[Edge, TensorType]], names: Names) -> list[ValueInfoProto]:
    return [helper.make_tensor_value_info(names[x], _element(x), t.spec("").shape) for x, t in ends]


def _element(x: Edge) -> int:
    return helper.np_dtype_to_tensor_dtype(x.dtype)


def _size(x: Edge) -> int:
    assert x.data is not None
    return ceil_div(x.data.size, 2) if _element(x) in _NIBBLES else x.data.nbytes


def _bytes(x: Edge) -> bytes:
    assert x.data is not None
    if _element(x) in _NIBBLES:
        return packed_codes(x.data.view(np.uint8).ravel() & 15, 4).tobytes()
    return np.ascontiguousarray(x.data).tobytes()


def _append(file: BinaryIO, location: str, tensor: TensorProto, content: bytes) -> None:
    file.write(bytes(-file.tell() % _PAGE))
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in ("location", location), ("offset", file.tell()), ("length", len(content)):
        tensor.external_data.add(key=key, value=str(value))
    file.write(content)
