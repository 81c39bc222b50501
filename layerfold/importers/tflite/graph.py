"""Walking a TFLite graph, and gathering everything in it that layerfold lacks."""

from collections import defaultdict
from collections.abc import Iterable

from layerfold.dialect import Activation, Network, Value, require
from layerfold.errors import NetworkError, UnsupportedError, quoted
from layerfold.importers.shapes import fix_shapes
from layerfold.importers.tflite import flatbuffer
from layerfold.importers.tflite.flatbuffer import Operator, Subgraph, Tensor
from layerfold.importers.tflite.node import CONVERTERS, Node, supports, tensor_type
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
        require(len(operator.outputs) == 1, f"{operator.name} must have one output")
        node = Node(self.network, operator, self._value_of)
        try:
            self.values[operator.outputs[0]] = _relabelled(node, CONVERTERS[operator.name](node))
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


def _relabelled(node: Node, value: Value) -> Value:
    """LiteRT's reshapes and pools copy codes, even where the file gives them a new meaning."""
    found, declared = value.type, node.result_type
    require(found.dtype == declared.dtype, f"its result is {found}, but the file says {declared}")
    if declared.quantization in (None, found.quantization):
        return value
    supports(found.quantization, "that gives plain integers a quantization")
    offset = (found.zero_point - declared.zero_point) * declared.scale
    return node.compute(
        Activation, value, "linear", alpha=declared.scale / found.scale, offset=offset
    )


def _by_unique_name(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
    named: dict[str, Tensor] = {}
    for index, tensor in enumerate(tensors):
        named[f"{tensor.name}_{index}" if tensor.name in named else tensor.name] = tensor
    return named
