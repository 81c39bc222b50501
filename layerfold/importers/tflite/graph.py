"""Walking a TFLite graph, and gathering everything in it that layerfold lacks."""

from collections import defaultdict
from collections.abc import Iterable

from layerfold.dialect import Network, Value, constant_value, require
from layerfold.dialect.types import INT32
from layerfold.errors import NetworkError, UnsupportedError, quoted
from layerfold.importers.shapes import fix_shapes
from layerfold.importers.tflite import flatbuffer
from layerfold.importers.tflite.flatbuffer import Operator, Subgraph, Tensor
from layerfold.importers.tflite.node import CONVERTERS, Node, supports, tensor_type
from layerfold.reference.interpreter import evaluate_op
from layerfold.signature import Shapes


def import_tflite(content: bytes, shapes: Shapes) -> Network:
    """The main graph of a TFLite model. Each layer is named after the tensor that it writes."""
    main, *others = flatbuffer.read(content)
    importer = _Importer()
    importer.convert(main, shapes)
    for operator in (operator for graph in others for operator in graph.operators):
        if importer.missing and operator.name not in CONVERTERS:
            importer.lacks(operator, "")
    if importer.missing:
        lines = [
            f"\n  {what}: {quoted(names[0])}" + f" and {len(names) - 1} more" * (len(names) > 1)
            for what, names in sorted(importer.missing.items())
        ]
        raise UnsupportedError(f"layerfold cannot import{''.join(lines)}", sorted(importer.missing))
    return importer.network


class _Importer:
    def __init__(self) -> None:
        self.network = Network()
        self.values: dict[Tensor, Value] = {}
        self.missing: dict[str, list[str]] = defaultdict(list)

    def convert(self, graph: Subgraph, shapes: Shapes) -> None:
        inputs = _by_unique_name(graph.inputs)
        fixed = fix_shapes({name: tensor.signature for name, tensor in inputs.items()}, shapes)
        for name, tensor in inputs.items():
            try:
                self.values[tensor] = self.network.input(name, tensor_type(tensor, fixed[name]))
            except UnsupportedError as error:
                self.missing[f"a model {error}"].append(name)
        for operator in graph.operators:
            try:
                self._convert_operator(operator)
            except UnsupportedError as error:
                self.lacks(operator, str(error))
            except NetworkError:
                if not self.missing:  # Otherwise a stand-in's stale shape may be the cause.
                    raise
        if not self.missing:
            for name, tensor in _by_unique_name(graph.outputs).items():
                self.network.output(name, self._value_of(tensor))

    def lacks(self, operator: Operator, form: str) -> None:
        layer = operator.outputs[0].name if operator.outputs else operator.name
        self.missing[f"{operator.name} {form}".strip()].append(layer)

    def _convert_operator(self, operator: Operator) -> None:
        supports(operator.name in CONVERTERS, "")
        require(operator.outputs, f"{operator.name} has no output")
        node = Node(self.network, operator, self._value_of)
        try:
            converted = CONVERTERS[operator.name](node)
            results = [converted] if isinstance(converted, Value) else converted
            require(len(results) == len(operator.outputs), f"it has {len(results)} output(s)")
            for tensor, value in zip(operator.outputs, results, strict=True):
                self.values[tensor] = _relabelled(tensor, _folded(value))
        except NetworkError as error:
            if quoted(name := operator.outputs[0].name) in str(error):
                raise
            raise NetworkError(f"layer {quoted(name)} ({operator.name}): {error}") from None

    def _value_of(self, tensor: Tensor) -> Value:
        if tensor not in self.values:
            type = tensor_type(tensor)
            if tensor.data is not None:
                value = self.network.constant(
                    tensor.data, name=tensor.name, quantization=type.quantization
                )
            else:
                # Stand in for the result of an unsupported operator, to check those that read it.
                require(self.missing, f"nothing computes the tensor {quoted(tensor.name)}")
                value = self.network.input(f"\0{len(self.values)}", type)
            self.values[tensor] = value
        return self.values[tensor]


def _folded(value: Value) -> Value:
    """Arithmetic on shapes becomes constants, which later operators take as attributes."""
    op = value.producer
    if op is None or not op.operands or value.type.dtype != INT32:
        return value
    # One operator may become several layers, which share its name.
    operands = [_folded(x) if x.producer and x.producer.name == op.name else x for x in op.operands]
    known = [data for data in map(constant_value, operands) if data is not None]
    if len(known) < len(op.operands):
        return value
    return value.network.constant(evaluate_op(op, known)[value.index], name=op.name)


def _relabelled(tensor: Tensor, value: Value) -> Value:
    """LiteRT's reshapes and pools copy codes, even where the file gives them a new meaning."""
    found, declared = value.type, tensor_type(tensor)
    require(found.dtype == declared.dtype, f"its result is {found}, but the file says {declared}")
    if declared.quantization in (None, found.quantization):
        return value
    supports(found.quantization, "that gives plain integers a quantization")
    return value.network.activation(
        value,
        "linear",
        alpha=declared.scale / found.scale,
        offset=(found.zero_point - declared.zero_point) * declared.scale,
        name=tensor.name,
        quantization=declared.quantization,
    )


def _by_unique_name(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
    named: dict[str, Tensor] = {}
    for index, tensor in enumerate(tensors):
        named[f"{tensor.name}_{index}" if tensor.name in named else tensor.name] = tensor
    return named
