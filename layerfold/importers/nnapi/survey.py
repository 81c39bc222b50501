"""What can be told of each operation of a model before it has inputs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from layerfold.dialect import Network
from layerfold.errors import UnsupportedError
from layerfold.importers.nnapi.graph import Scope, input_names
from layerfold.importers.nnapi.model import Model
from layerfold.importers.nnapi.node import CONVERTERS, tensor_type
from layerfold.importers.nnapi.types import OperandType, Operation
from layerfold.importers.nnapi.validation import execution_order
from layerfold.importers.refusals import NeedsValues


@dataclass
class Survey:
    """By the index of the operation: why it is refused, or that it is `deferred` to execution.

    `network` has the layers of all the others, each as an output.
    """

    network: Network
    refusals: dict[int, str]
    deferred: set[int] = field(default_factory=set)


def survey(model: Model, refusals: Mapping[int, str]) -> Survey:
    """An operation that is refused or deferred leaves the outputs that it declares."""
    scope = Scope(model, Network(), {})
    found = Survey(scope.network, dict(refusals))

    def declare(index: int, name: str) -> None:
        operand = model.operands[index]
        if operand.shape is not None and operand.type != OperandType.UINT32:
            scope.values[index] = scope.network.input(name, tensor_type(operand, operand.shape))

    for name, index in input_names(model).items():
        declare(index, name)
    for index in execution_order(model):
        operation = model.operations[index]
        if lacking := sorted(set(_lacking(model, operation))):
            found.refusals.setdefault(index, f"layerfold has no {' or '.join(lacking)}")
        elif index not in found.refusals:
            _try(scope, index, found)
        for y in operation.outputs:
            if y in scope.values:
                scope.network.output(f"operand{y}", scope.value(y))
            else:
                declare(y, f"operand{y}")
    return found


def _try(scope: Scope, index: int, found: Survey) -> None:
    operation, given = scope.model.operations[index], scope.model.input_indexes
    optional = CONVERTERS[operation.type].signature.optional(*map(len, operation[1:]))
    may_lose_one = any(operation.inputs[place] in given for place in optional)
    if may_lose_one or not scope.is_ready(index):
        found.deferred.add(index)
        return
    try:
        scope.convert(index)
    except NeedsValues:
        found.deferred.add(index)
    except UnsupportedError as error:
        found.refusals[index] = f"layerfold has no {operation.type} {error}"


def _lacking(model: Model, operation: Operation) -> Iterator[str]:
    waiting, seen = [(model, operation)], set[Model]()
    while waiting:
        model, operation = waiting.pop()
        yield from [operation.type] * (operation.type not in CONVERTERS)
        for inner in (model.operands[index].value for index in operation.inputs):
            if isinstance(inner, Model) and inner not in seen:
                seen.add(inner)
                waiting += ((inner, each) for each in inner.operations)
