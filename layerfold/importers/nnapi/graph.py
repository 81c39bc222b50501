"""An NNAPI model as a Network, and what can be told of each operation before it is run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from layerfold.dialect import Network, Value, WhileLoop, require
from layerfold.errors import InputError, quoted
from layerfold.importers.evaluator import ConstantEvaluator
from layerfold.importers.nnapi.model import Model
from layerfold.importers.nnapi.node import CONVERTERS, Node, tensor_type
from layerfold.importers.nnapi.types import Lifetime, Operand
from layerfold.importers.nnapi.validation import execution_order
from layerfold.importers.options import ImportOptions
from layerfold.importers.refusals import Shortfall, converting, supports
from layerfold.importers.shapes import input_shapes
from layerfold.importers.values import reshaped
from layerfold.support.dimensions import is_open
from layerfold.support.signature import Array


def layer_name(model: Model, index: int) -> str:
    return f"{model.operations[index].type}_{index}"


@dataclass
class Scope:
    """The values of one subgraph's operands. A nested one's layers have its caller's `name`."""

    model: Model
    network: Network
    values: dict[int, Value | None]
    """None for an input that is omitted."""
    evaluator: ConstantEvaluator = field(default_factory=ConstantEvaluator)
    loop_limit: int = WhileLoop.limit.default  # type: ignore[attr-defined]
    name: str | None = None

    def is_omitted(self, index: int) -> bool:
        has_none = self.model.operands[index].lifetime == Lifetime.NO_VALUE
        return has_none or self.values.get(index, self) is None

    def value(self, index: int) -> Value:
        if (found := self.values.get(index)) is None:
            operand = self.model.operands[index]
            assert operand.data is not None
            found = self.values[index] = self.constant(operand, operand.data)
        return found

    def constant(self, operand: Operand, data: Array) -> Value:
        type = tensor_type(operand, data.shape)
        return self.network.constant(data.view(type.dtype), result=type)

    def is_ready(self, index: int) -> bool:
        """Whether the operation of this index has a value for each input."""
        inputs, operands = self.model.operations[index].inputs, self.model.operands
        return all(
            i in self.values or operands[i].lifetime > Lifetime.SUBGRAPH_OUTPUT for i in inputs
        )

    def convert(self, index: int) -> None:
        operation = self.model.operations[index]
        node = Node(self, operation, self.name or layer_name(self.model, index))
        supports(operation.type in CONVERTERS, f"with {operation.type} in it" * bool(self.name))
        with converting(node.name, operation.type), self.network.naming(node.name):
            made = CONVERTERS[operation.type].function(node)
            results = [made] if isinstance(made, Value) else made
            require(len(results) >= len(operation.outputs), f"it has {len(results)} output(s)")
            pairs = zip(operation.outputs, results, strict=False)
            self.values |= {i: self._as_declared(i, y) for i, y in pairs}

    def _as_declared(self, index: int, y: Value) -> Value:
        """Where numpy would give a scalar, NNAPI gives a tensor of one element.

        Where an open size is declared as a number, each execution checks that it is.
        """
        operand = self.model.operands[index]
        y = reshaped(y, (1,)) if not y.rank and operand.type.is_tensor else y
        if len(operand.dimensions) == y.rank:
            sizes = zip(operand.dimensions, y.shape, strict=True)
            y = self.network.respelled(y, tuple(declared or own for declared, own in sizes))
        fits = operand.admits(y.shape) and y.type == tensor_type(operand, y.shape)
        declared = f" ({q})" if (q := tensor_type(operand, y.shape).quantization) else ""
        require(fits, f"it gives {y.type}, but operand {index} is {operand}{declared}")
        return y

    def call(
        self, model: Model, name: str, network: Network, arguments: Sequence[Value]
    ) -> list[Value]:
        """Add the layers of a subgraph to `network`, and give its outputs."""
        count = len(model.input_indexes)
        require(len(arguments) == count, f"a subgraph takes {count} inputs, not {len(arguments)}")
        for index, x in zip(model.input_indexes, arguments, strict=True):
            operand = model.operands[index]
            fits = operand.admits(x.shape) and x.type == tensor_type(operand, x.shape)
            require(fits, f"a subgraph takes {operand}, but is given {x.type}")
        values: dict[int, Value | None] = dict(zip(model.input_indexes, arguments, strict=True))
        inner = Scope(model, network, values, self.evaluator, self.loop_limit, name)
        for index in execution_order(model):
            inner.convert(index)
        return list(map(inner.value, model.output_indexes))


def input_names(model: Model) -> dict[str, int]:
    return {f"input{place}": index for place, index in enumerate(model.input_indexes)}


def import_nnapi(
    model: Model,
    options: ImportOptions,
    constants: Mapping[str, Array] | None = None,
    omitted: Collection[str] = (),
    loop_limit: int = Scope.loop_limit,
) -> Network:
    """Inputs and outputs are named by their place. Those among `constants` become constants."""
    if options.signature is not None:
        raise InputError("only a TFLite model has signatures")
    scope, names = Scope(model, Network(), {}, loop_limit=loop_limit), input_names(model)
    network, constants = scope.network, constants or {}
    declared = {
        name: [size or None for size in model.operands[index].dimensions]
        or [None] * np.size(options.shapes.get(name, ()))
        for name, index in names.items()
        if name not in omitted
    }
    scope.values |= dict.fromkeys(names[name] for name in omitted)
    types = {}
    shapes = input_shapes(declared, options.shapes)
    if lacking := [x for x, shape in shapes.items() if is_open(shape) and x not in options.shapes]:
        listed = ", ".join(
            f"{quoted(x)} ({'x'.join(str(n or '?') for n in declared[x])})" for x in lacking
        )
        raise InputError(f"input {listed} has open dimensions; give them with --shape NAME=1x2x3")
    for name, shape in shapes.items():
        operand = model.operands[names[name]]
        if name in constants:
            scope.values[names[name]] = scope.constant(operand, constants[name])
        else:
            types[name] = tensor_type(operand, shape)
    scope.values |= zip(map(names.__getitem__, types), network.add_inputs(types), strict=True)
    missing = Shortfall()
    for index in execution_order(model):
        type = model.operations[index].type
        with missing.noting(type, layer_name(model, index)):
            if scope.is_ready(index) or type not in CONVERTERS:
                scope.convert(index)
    missing.report()
    network.add_outputs({f"output{i}": scope.value(y) for i, y in enumerate(model.output_indexes)})
    network.erase_dead()
    return network
