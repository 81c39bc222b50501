"""Walking an ONNX graph, and gathering everything in it that layerfold lacks."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import onnx
from onnx import GraphProto, NodeProto, SparseTensorProto, TensorProto, helper, inliner

from layerfold.dialect import Network, StandIn, TensorType, Value, require
from layerfold.dialect.types import FLOAT32, HALVES
from layerfold.dialect.verifier import check_declared
from layerfold.errors import NetworkError, UnsupportedError, quoted
from layerfold.importers.evaluator import ConstantEvaluator
from layerfold.importers.onnx.node import CONVERTERS, Node, operator_name
from layerfold.importers.onnx.source import (
    Source,
    fixed_shape,
    is_operator,
    node_name,
    nodes_in,
    reads,
    schema_of,
)
from layerfold.importers.onnx.tensors import array_of, dtype_of
from layerfold.importers.options import ImportOptions
from layerfold.importers.refusals import Shortfall, converting, supports
from layerfold.importers.values import plain
from layerfold.support.signature import DType

Named = Value | TensorProto | SparseTensorProto | None
"""An initializer is read when it is first used. None is the result of an unsupported node."""


@dataclass
class Import:
    """What the graphs of one model share while they are converted."""

    source: Source
    options: ImportOptions
    evaluator: ConstantEvaluator = field(default_factory=ConstantEvaluator)
    missing: Shortfall = field(default_factory=Shortfall)
    unrounded: dict[Value, Value] = field(default_factory=dict)


class Skipped(Exception):
    """A node depends on one that has been reported as unsupported."""


@dataclass
class Scope:
    """The names that a graph's nodes can read. In a function's, all layers have one `name`."""

    shared: Import
    network: Network
    opset: int
    values: dict[str, Named]
    name: str | None = None

    def value(self, name: str) -> Value:
        require(name in self.values, f"nothing computes the tensor {quoted(name)}")
        if (found := self.values[name]) is None:
            raise Skipped
        if not isinstance(found, Value):
            data = array_of(found, self.shared.source.path)
            found = self.values[name] = self.network.constant(data, name=name)
        return found

    def convert(self, graph: GraphProto) -> list[Value | None]:
        self.values |= {each.name: each for each in graph.initializer}
        self.values |= {each.values.name: each for each in graph.sparse_initializer}
        declared = {each.name: each.type for each in (*graph.value_info, *graph.output)}
        for proto in graph.node:
            node = Node(self, proto, self.name or node_name(proto), schema_of(proto, self.opset))
            results: Sequence[Value | None] = [None] * len(proto.output)
            try:
                noting = self.shared.missing.noting(operator_name(proto), node.name)
                with noting, self.network.naming(node.name):
                    results = self._results(node, declared)
            except Skipped:
                self._note_unknown(proto)
            self.values.update(zip(proto.output, results, strict=False))
        return [
            None if self.values.get(y.name, y) is None else self.value(y.name) for y in graph.output
        ]

    def _note_unknown(self, proto: NodeProto) -> None:
        for node in nodes_in(GraphProto(node=[proto])):
            if not is_operator(node, self.opset):
                self.shared.missing.note(operator_name(node), node_name(node))

    def inside(self, network: Network, values: dict[str, Named], graph: GraphProto) -> list[Value]:
        """The outputs of a subgraph, which can read `values`."""
        results = Scope(self.shared, network, self.opset, values, self.name).convert(graph)
        if None in results:
            raise Skipped
        return [each for each in results if each]

    def captured(self, proto: NodeProto) -> dict[str, Value]:
        return {name: self.value(name) for name in reads(proto)}

    def _results(self, node: Node, declared: dict[str, onnx.TypeProto]) -> list[Value]:
        proto, options = node.proto, self.shared.options
        shapes = [fixed_shape(declared.get(name, onnx.TypeProto())) for name in proto.output]
        try:
            with converting(node.name, proto.op_type):
                results = self._converted(node)
        except UnsupportedError:
            if not options.stand_ins or None in shapes:
                raise
            dtypes = (dtype_of(declared[name].tensor_type.elem_type) for name in proto.output)
            types = [
                TensorType(shape or (), dtype) for shape, dtype in zip(shapes, dtypes, strict=True)
            ]
            inputs = list(map(plain, self.captured(proto).values()))
            return list(self.network.build(StandIn, inputs, operator_name(proto), types).results)
        supports(not any(proto.output[len(results) :]), f"with over {len(results)} output(s)")
        if options.validate_shapes or options.allow_expanded_dims:
            for index, (y, shape) in enumerate(zip(results, shapes, strict=False)):
                if shape is not None and shape != y.shape and not y.type.is_open:
                    wanted, lenient = y.type.with_shape(shape), options.allow_expanded_dims
                    check_declared([y.type], [wanted], lenient, f"declared of {quoted(node.name)}")
                    results[index] = self.network.reshape(y, shape)
        return results

    def _converted(self, node: Node) -> list[Value]:
        supports(is_operator(node.proto, self.opset), "")
        if (converter := CONVERTERS.get(operator_name(node.proto))) is None:
            return self.expanded(node)
        try:
            made = converter.function(node)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            # The checker knows the type of each attribute, but not its length or its range.
            raise NetworkError(f"its attributes do not fit its inputs ({error})") from None
        results = list(
            map(self.shared.evaluator.sizes.folded, [made] if isinstance(made, Value) else made)
        )
        if converter.typed:
            return results
        first = 2 if node.proto.op_type == "OneHot" else 0  # Its depth may be any float.
        types = (self.value(name).type for name in node.proto.input[first:] if name)
        dtype = next((type.dtype for type in types if type.is_float), FLOAT32)
        if dtype not in HALVES:
            return results
        return [self.rounded(y, dtype) if y.type.dtype == FLOAT32 else y for y in results]

    def rounded(self, y: Value, dtype: DType) -> Value:
        """A float32 result as `dtype`. The layers that read it still get it whole."""
        if dtype == FLOAT32:
            return y
        self.shared.unrounded[narrow := self.network.cast(y, dtype=dtype)] = y
        return narrow

    def expanded(self, node: Node) -> list[Value]:
        """By ONNX's own definition of the operator."""
        schema, call, values = node.schema, NodeProto(), self.captured(node.proto)
        assert schema
        call.CopyFrom(node.proto)
        for name in schema.attributes.keys() - {each.name for each in call.attribute}:
            call.attribute.extend(_default(schema, name))
        types = [_declared(values.get(name)).SerializeToString() for name in call.input]
        if schema.has_context_dependent_function:  # type: ignore[attr-defined]
            body = schema.get_context_dependent_function(call.SerializeToString(), types)  # type: ignore[attr-defined]
            function = onnx.FunctionProto.FromString(body)
        else:
            function = schema.function_body
        supports(function.node, "in this form")
        call.domain = function.domain = "function"
        opset = next(each.version for each in function.opset_import if not each.domain)
        names = [name for name in call.output if name]
        inputs, outputs = ([*map(helper.make_empty_tensor_value_info, x)] for x in (values, names))
        model = helper.make_model(
            helper.make_graph([call], "call", inputs, outputs),
            opset_imports=[*function.opset_import, helper.make_opsetid(call.domain, 1)],
            functions=[function],
        )
        scope = Scope(self.shared, self.network, opset, {}, node.name)
        results = scope.inside(
            self.network, {**values}, inliner.inline_local_functions(model).graph
        )
        found = dict(zip(names, results, strict=True))
        return [found.get(name, results[0]) for name in call.output]


def _default(schema: onnx.defs.OpSchema, name: str) -> list[onnx.AttributeProto]:
    default = schema.attributes[name].default_value
    return [default] if default.type else []


def _declared(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    element = helper.np_dtype_to_tensor_dtype(value.type.dtype)
    return helper.make_tensor_type_proto(element, value.type.spec("").shape)
