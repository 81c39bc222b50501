"""Walking a TFLite graph, and gathering everything in it that layerfold lacks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from layerfold.dialect import BlockwiseDequantize, Constant, Network, StandIn, Value, require
from layerfold.dialect.sizing import has_open_sizes
from layerfold.dialect.verifier import check_declared
from layerfold.errors import NetworkError, UnsupportedError, quoted
from layerfold.importers.evaluator import ConstantEvaluator
from layerfold.importers.options import ImportOptions
from layerfold.importers.refusals import Shortfall, converting, supports
from layerfold.importers.tflite.flatbuffer import Operator, Subgraph, Tensor
from layerfold.importers.tflite.node import (
    CONVERTERS,
    Node,
    refuse_unsupported,
    relabelled,
    tensor_type,
)
from layerfold.importers.tflite.splicing import find_splices
from layerfold.importers.tflite.variables import Handles, Variable, find_handles

# A complex tensor has one more axis in the dialect, and only these converters know that.
_ON_COMPLEX = {"COMPLEX_ABS", "IMAG", "REAL", "RESHAPE", "RFFT2D", "SHAPE", "SQUEEZE"}


@dataclass
class Import:
    """What the graphs of one model share while they are converted."""

    subgraphs: Sequence[Subgraph]
    options: ImportOptions
    missing: Shortfall = field(default_factory=Shortfall)
    evaluator: ConstantEvaluator = field(default_factory=ConstantEvaluator)

    @contextmanager
    def noting(self, what: str, layer: str) -> Iterator[None]:
        """Go on past what is unsupported, so that it can all be reported at once."""
        try:
            with self.missing.noting(what, layer):
                yield
        except NetworkError:
            if not self.missing:  # Otherwise a placeholder's stale shape may be the cause.
                raise


class GraphImporter:
    """Give it the `values` of the graph's inputs and of its `variables`, then `convert`."""

    def __init__(self, shared: Import, graph: Subgraph, handles: Handles) -> None:
        self.shared, self.graph, self.handles = shared, graph, find_handles(graph, handles)
        self.network = Network()
        self.values: dict[Tensor, Value] = {}
        self.variables: dict[Variable, Value] = {}
        self.postponed = find_splices(graph)
        """Operators that are converted only if the tensor that they write is asked for."""

    def convert(self) -> None:
        for operator in self.graph.operators:
            if self.postponed.keys().isdisjoint(operator.outputs):
                self._convert_noting(Node(self, operator))

    def _convert_noting(self, node: Node) -> None:
        name, kind = node.name, node.operator.name
        with self.shared.noting(kind, name), converting(name, kind), self.network.naming(name):
            self._convert(node)

    def _convert(self, node: Node) -> None:
        outputs = [each for each in node.operator.outputs if each not in self.handles]
        try:
            converted = _converted(node)
        except UnsupportedError:
            if not self.shared.options.stand_ins or not outputs:
                raise
            inputs = [self.value_of(each) for each in node.operator.inputs if each]
            converted = node.build(
                StandIn, inputs, node.operator.name, [*map(tensor_type, outputs)]
            )
        results = [converted] if isinstance(converted, Value) else converted
        if node.operator.name == "LSTM":  # Further outputs are its kernel's working memory.
            del outputs[len(results) :]
        require(len(results) == len(outputs), f"it has {len(results)} output(s)")
        for tensor, value in zip(outputs, results, strict=True):
            self.values[tensor] = self.shared.evaluator.sizes.folded(
                self._as_declared(tensor, value)
            )
            if tensor in self.variables:
                self.assign(tensor, value)

    def _as_declared(self, tensor: Tensor, value: Value) -> Value:
        found, declared, options = value.type, tensor_type(tensor), self.shared.options
        require(
            found.dtype == declared.dtype, f"its result is {found}, but the file says {declared}"
        )
        if declared.quantization:
            value = relabelled(value, declared, tensor.name)
        # Old converters give no shape where they do not know it.
        checks = options.validate_shapes or options.allow_expanded_dims
        if (
            checks
            and tensor.shape
            and None not in tensor.signature
            and not found.is_open
            and found.shape != declared.shape
        ):
            check_declared(
                [value.type],
                [value.type.with_shape(declared.shape)],
                options.allow_expanded_dims,
                "declared",
            )
            return self.network.reshape(value, declared.shape, name=tensor.name)
        return value

    def value_of(self, tensor: Tensor) -> Value:
        if tensor in self.variables:
            return self.variables[tensor]
        if operator := self.postponed.pop(tensor, None):
            self._convert_noting(Node(self, operator))
        if tensor not in self.values:
            type = tensor_type(tensor)
            if (data := tensor.data) is not None:
                data = np.stack([data.real, data.imag], -1) if data.dtype.kind == "c" else data
                value = self.network.constant(data, name=tensor.name, result=type)
            else:
                # For the result of an unsupported operator, to check those that read it.
                require(self.shared.missing, f"nothing computes the tensor {quoted(tensor.name)}")
                value = self.network.input(f"\0{len(self.values)}", type)
            self.values[tensor] = value
        return self.values[tensor]

    def read(self, variable: Variable) -> Value:
        require(variable in self.variables, "its variable is unknown")
        return self.variables[variable]

    def assign(self, variable: Variable, value: Value) -> None:
        held = self.read(variable).type
        supports(value.shape == held.shape, "that changes the shape of a variable")
        name = variable if isinstance(variable, str) else variable.name
        self.variables[variable] = relabelled(value, held, name)

    def drop_unused(self) -> None:
        """The constants and the arithmetic on sizes that became attributes, or were folded."""
        if has_open_sizes(self.network):
            self.network.erase_dead()
        for op in self.network.ops:
            if isinstance(op, BlockwiseDequantize | Constant) and op.is_dead:
                self.network.erase(op)


def _converted(node: Node) -> Value | Sequence[Value]:
    operator: Operator = node.operator
    supports(operator.name in CONVERTERS, "")
    refuse_unsupported(operator, *operator.inputs, *operator.outputs, *operator.intermediates)
    types = {each.type for each in (*operator.inputs, *operator.outputs) if each}
    supports("complex64" not in types or operator.name in _ON_COMPLEX, "with complex64 tensors")
    return CONVERTERS[operator.name](node)
