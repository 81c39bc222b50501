"""An ONNX model as a Network."""

from collections.abc import Mapping, Sized
from contextlib import suppress

from onnx import TensorShapeProto

from layerfold.dialect import Network, Quantization, TensorType, Value, apply_rules
from layerfold.dialect.sizing import with_unified_names
from layerfold.errors import InputError, NetworkError, blaming, quoted
from layerfold.importers import blockwise
from layerfold.importers.onnx import qdq
from layerfold.importers.onnx.graph import Import, Scope
from layerfold.importers.onnx.quantization import labelled
from layerfold.importers.onnx.source import Source
from layerfold.importers.onnx.tensors import array_of
from layerfold.importers.options import ImportOptions
from layerfold.importers.shapes import input_shapes
from layerfold.importers.values import plain
from layerfold.support.signature import Array, Shape, Shapes


def import_onnx(
    source: Source, options: ImportOptions, constants: Mapping[str, Array] | None = None
) -> Network:
    """Inputs that are among `constants` become those. Each layer is named after its node."""
    if options.signature is not None:
        raise InputError("only a TFLite model has signatures")
    shared, network, constants = Import(source, options), Network(), constants or {}
    scope = Scope(shared, network, source.opset, dict(source.detached))
    types = {}
    for name, shape in _shapes(source, options.shapes, options.keeps_batch).items():
        with blaming(f"input {quoted(name)}"):
            types[name] = _annotated(source, name, TensorType(shape, source.dtype(name)))
        if name in constants:
            scope.values[name] = network.constant(constants[name], name=name)
            del types[name]
    scope.values |= zip(types, network.add_inputs(types), strict=True)
    shared.evaluator.sizes.taken.update(network.open_sizes)
    results = scope.convert(source.graph)
    shared.missing.report()
    outputs: dict[str, Value] = {}
    for index, (declared, value) in enumerate(zip(source.graph.output, results, strict=True)):
        assert value
        name = declared.name
        while name in outputs:
            name += f"_{index}"
        with network.naming(value.producer.name if value.producer else name):
            type = _annotated(source, declared.name, TensorType(value.shape, value.type.dtype))
            outputs[name] = (
                labelled(value, type.quantization) if type.quantization else plain(value)
            )
    network.add_outputs(outputs)
    network.erase_dead()
    apply_rules(network, (*qdq.RULES, *blockwise.RULES))
    return with_unified_names(network)


def _annotated(source: Source, name: str, type: TensorType) -> TensorType:
    """`type`, quantized if the graph gives that input or output one scale and one zero point."""
    roles = source.annotations.get(name, {})
    names = [roles.get(key) for key in ("SCALE_TENSOR", "ZERO_POINT_TENSOR")]
    found = {x.name: x for x in source.graph.initializer if x.name in names} if roles else {}
    if len(found) == 2:
        with suppress(NetworkError):  # It is only a note, on which no answer depends.
            scale, zero_point = (array_of(found[each], source.path) for each in names)
            return TensorType(type.shape, type.dtype, Quantization(scale, zero_point))
    return type


def _shapes(source: Source, given: Shapes, keeps_batch: bool) -> dict[str, Shape]:
    def size(dimension: TensorShapeProto.Dimension) -> int | str | None:
        if dimension.HasField("dim_value") and dimension.dim_value >= 0:
            return dimension.dim_value
        is_named = dimension.dim_param.strip("?") and dimension.dim_param != "None"
        return dimension.dim_param if is_named else None

    declared, shapeless = dict[str, list[int | str | None]](), []
    for name, type in source.inputs.items():
        source.dtype(name)
        if type.tensor_type.HasField("shape"):
            declared[name] = list(map(size, type.tensor_type.shape.dim))
        elif isinstance(given, Mapping) and isinstance(shape := given.get(name), Sized):
            declared[name] = [None] * len(shape)
        else:
            shapeless.append(name)
    if shapeless:
        source.refuse_unknown_operators()
        names, flag = ", ".join(map(quoted, shapeless)), quoted(f"{shapeless[0]}=1x3x224x224")
        raise InputError(f"input {names} has no shape; give one, as in --shape {flag}")
    return input_shapes(declared, given, keeps_batch)
