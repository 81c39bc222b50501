"""An ONNX model, checked and brought to one form: no local functions, and a recent opset."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, NodeProto, checker, helper, inliner, version_converter

from layerfold.errors import FileError, UnsupportedError, printable, quoted
from layerfold.importers.onnx.node import CONVERTERS, OLD, operator_name
from layerfold.importers.onnx.tensors import dtype_of
from layerfold.importers.refusals import Shortfall
from layerfold.support.limits import check_graphs, check_layers
from layerfold.support.signature import DType, Shape

# Older models are converted to this. Later opsets only add to it, or make attributes inputs.
OLDEST_OPSET = 13
# Initializers with more elements stay out of what ONNX's tools see, since each copies a model
# several times. Smaller ones may be shapes, which its converter reads.
_SMALL = 256


@dataclass(frozen=True)
class Source:
    """`graph` lacks the large initializers, which are `detached`. `path` is the file, if any."""

    graph: GraphProto
    detached: dict[str, onnx.TensorProto]
    opset: int
    path: Path | None
    annotations: dict[str, dict[str, str]]
    """For a quantized tensor, the initializers that hold its scale and its zero point."""

    @classmethod
    def parse(cls, content: bytes, path: Path | None) -> "Source":
        try:
            return cls.of(ModelProto.FromString(content), path)
        except DecodeError:
            raise FileError("it is not an ONNX model, or it is damaged") from None

    @classmethod
    def of(cls, model: ModelProto, path: Path | None = None) -> "Source":
        if not model.graph.output or not model.opset_import:
            raise FileError("it is not a whole ONNX model: it lacks outputs or an opset")
        graph = model.graph
        _check_size(model)
        _require_text(model)
        large = {
            x.name: x for x in graph.initializer if math.prod(x.dims) > _SMALL or x.external_data
        }
        inputs = [x for x in graph.input if x.name not in large]
        inputs += (helper.make_tensor_value_info(n, x.data_type, x.dims) for n, x in large.items())
        small = [x for x in graph.initializer if x.name not in large]
        light = helper.make_graph(
            _in_order(graph), "main", inputs, graph.output, small, None, graph.value_info
        )
        light.sparse_initializer.extend(graph.sparse_initializer)
        versions = {
            "" if x.domain == "ai.onnx" else x.domain: x.version for x in model.opset_import
        }
        opset, latest = versions.get("", OLDEST_OPSET), onnx.defs.onnx_opset_version()
        if not 0 < opset <= latest:
            message = f"it uses opset {opset}, and the latest that onnx knows here is {latest}"
            raise UnsupportedError(message, [f"opset {opset}"])
        imports = [helper.make_opsetid(*each) for each in (versions | {"": opset, OLD: 1}).items()]
        whole = helper.make_model(light, opset_imports=imports, functions=model.functions)
        annotations = {
            each.tensor_name: {x.key: x.value for x in each.quant_parameter_tensor_names}
            for each in graph.quantization_annotation
        }
        return cls(_current(whole, opset).graph, large, max(opset, OLDEST_OPSET), path, annotations)

    @cached_property
    def inputs(self) -> dict[str, onnx.TypeProto]:
        """An input that has an initializer is a constant."""
        constants = {*self.detached, *(x.name for x in self.graph.initializer)}
        return {x.name: x.type for x in self.graph.input if x.name not in constants}

    def dtype(self, name: str) -> DType:
        try:
            return dtype_of(self.inputs[name].tensor_type.elem_type)
        except UnsupportedError as error:
            (missing := Shortfall()).note(f"a model {error}", name)
            raise missing.error() from None

    @property
    def fixed_shapes(self) -> dict[str, Shape] | None:
        """Those of the inputs, unless one has an open dimension."""
        found = {name: fixed_shape(type) for name, type in self.inputs.items()}
        fixed = {name: shape for name, shape in found.items() if shape is not None}
        return fixed if len(fixed) == len(found) else None

    def refuse_unknown_operators(self) -> None:
        missing = Shortfall()
        for node in (each for each in nodes_in(self.graph) if not is_operator(each, self.opset)):
            missing.note(operator_name(node), node_name(node))
        missing.report()


def fixed_shape(type: onnx.TypeProto) -> Shape | None:
    sizes = [x.dim_value if x.HasField("dim_value") else -1 for x in type.tensor_type.shape.dim]
    is_fixed = type.tensor_type.HasField("shape") and min(sizes, default=0) >= 0
    return tuple(sizes) if is_fixed else None


def node_name(node: NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def schema_of(node: NodeProto, opset: int) -> onnx.defs.OpSchema | None:
    is_standard = not node.domain and onnx.defs.has(node.op_type, opset)
    return onnx.defs.get_schema(node.op_type, opset) if is_standard else None


def is_operator(node: NodeProto, opset: int) -> bool:
    """Whether it has a converter, or ONNX defines it as a function of other operators."""
    schema = schema_of(node, opset)
    is_function = schema and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]
    return operator_name(node) in CONVERTERS or bool(is_function)


def nodes_in(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for attribute in (each for each in node.attribute if each.HasField("g")):
            yield from nodes_in(attribute.g)


def reads(node: NodeProto) -> list[str]:
    """Its inputs, and the names that its subgraphs take from around it."""
    names = list(node.input)
    for graph in (each.g for each in node.attribute if each.HasField("g")):
        own = {x.name for x in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in reads(inner))]
        names += (name for name in (*used, *(y.name for y in graph.output)) if name not in own)
    return list(dict.fromkeys(filter(None, names)))


def _in_order(graph: GraphProto) -> list[NodeProto]:
    """Tools that edit a graph often leave its nodes unsorted, and ONNX Runtime takes that."""
    nodes = list(graph.node)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {i: [makers[x] for x in reads(node) if x in makers] for i, node in enumerate(nodes)}
    if all(other < index for index, others in needs.items() for other in others):
        return nodes
    try:
        return [nodes[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        culprit = quoted(node_name(nodes[error.args[1][0]]))
        raise FileError(f"the node {culprit} depends on itself") from None


def _check_size(model: ModelProto) -> None:
    """Before ONNX's inliner spells the functions out. A graph is known by its place in a list."""
    bodies = [*(each.node for each in model.functions), model.graph.node]
    functions = {(f.domain, f.name, f.overload): index for index, f in enumerate(model.functions)}

    @cache
    def contents(index: int) -> tuple[int, list[int]]:
        nodes, first = bodies[index], len(bodies)
        check_layers(len(nodes))
        bodies.extend(
            each.g.node for node in nodes for each in node.attribute if each.HasField("g")
        )
        called = ((node.domain, node.op_type, node.overload) for node in nodes)
        inner = [functions[key] for key in called if key in functions]
        return len(nodes), [*inner, *range(first, len(bodies))]

    check_graphs([len(bodies) - 1], contents)


def _require_text(message: Message) -> None:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    for field in message.DESCRIPTOR.fields:
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE) and field.name != "doc_string":
            value = getattr(message, field.name)
            for each in value if field.is_repeated else [value] * message.HasField(field.name):
                if isinstance(each, bytes):
                    raise FileError(f"it is damaged: a {field.name} in it is not text")
                if isinstance(each, Message):
                    _require_text(each)


def _current(model: ModelProto, opset: int) -> ModelProto:
    context = checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {each.domain: each.version for each in model.opset_import}
    subject = "it"
    try:
        model = inliner.inline_local_functions(model, True) if model.functions else model
        for node in nodes_in(model.graph):
            node.domain = "" if node.domain == "ai.onnx" else node.domain
            if not node.domain and not schema_of(node, opset):
                node.domain = OLD  # The converter raises on an operator that it does not know.
            # The checker would look for a subgraph's names, and for a constant's file.
            elif not any(each.HasField("g") or each.HasField("t") for each in node.attribute):
                subject = f"the node {quoted(node_name(node))}"
                checker.check_node(node, context)
        subject = "it"
        if opset >= OLDEST_OPSET:
            return model
        if opset < 9 and any(node.op_type == "Scan" for node in nodes_in(model.graph)):
            raise UnsupportedError("a Scan of opset 8, with its batch axis, is not supported")
        # Declared shapes may be stale, and ours are inferred.
        del model.graph.value_info[:]
        return _converted(model, opset)
    except (
        checker.ValidationError,
        onnx.shape_inference.InferenceError,
        version_converter.ConvertError,
        IndexError,
        RuntimeError,
        ValueError,
    ) as error:
        cause = printable(str(error).strip().partition("\n")[0].rpartition("` failed: ")[2][:300])
        raise FileError(f"{subject} is not valid in opset {opset}: {cause}") from None


def _converted(model: ModelProto, opset: int) -> ModelProto:
    """Two old ways to resize have no later spelling, so they are put back afterwards."""
    dropped = {}
    for node in (each for each in nodes_in(model.graph) if each.op_type == "Resize"):
        if opset == 10:
            dropped[node.output[0]] = helper.make_attribute("nearest_mode", "ceil_if_shrinking")
        for each in (x for x in node.attribute if x.s == b"tf_half_pixel_for_nn"):
            dropped[node.output[0]] = helper.make_attribute(each.name, each.s)
            each.s = b"half_pixel"
    model = version_converter.convert_version(model, OLDEST_OPSET)
    for node in nodes_in(model.graph):
        if node.op_type == "Resize" and (old := dropped.get(node.output[0])):
            others = [each for each in node.attribute if each.name != old.name]
            del node.attribute[:]
            node.attribute.extend([*others, old])
    return model
