"""NNAPI's rules for a model. Those on shapes are the dialect's, and apply as it is converted."""

import math
from collections import Counter
from contextlib import nullcontext
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

import numpy as np

from layerfold.errors import NetworkError, blaming
from layerfold.importers.nnapi.node import CONVERTERS
from layerfold.importers.nnapi.pools import Region
from layerfold.importers.nnapi.status import DriverError, Status, valid
from layerfold.importers.nnapi.types import Lifetime, Operand, OperandType, Operation
from layerfold.support.limits import MOST_AXES, MOST_ELEMENTS, check_graphs

if TYPE_CHECKING:
    from layerfold.importers.nnapi.model import Model

_CONSTANT = Lifetime.CONSTANT_COPY, Lifetime.CONSTANT_REFERENCE
_WRITTEN = Lifetime.TEMPORARY_VARIABLE, Lifetime.SUBGRAPH_OUTPUT


def validate(model: "Model") -> None:
    graphs: dict[Model, None] = {}

    def contents(graph: "Model") -> tuple[int, list["Model"]]:
        """A subgraph that no operation calls is checked too."""
        graphs[graph] = None
        held = {
            i: x.value for i, x in enumerate(graph.operands) if isinstance(x.value, type(model))
        }
        calls = Counter(index for each in graph.operations for index in each.inputs)
        return len(graph.operations), [held[i] for i in held for _ in range(calls[i] or 1)]

    try:
        check_graphs([model], contents)
    except NetworkError as error:
        raise DriverError(str(error), Status.INVALID_ARGUMENT) from None
    for index, graph in enumerate(graphs):
        with blaming(f"subgraph {index - 1}") if index else nullcontext():
            _check_graph(graph)


def _check_graph(model: "Model") -> None:
    valid(model.operations and model.output_indexes, "a model needs an operation and an output")
    for index, operand in enumerate(model.operands):
        with blaming(f"operand {index}"):
            _check_operand(operand)
    sides = {"input": model.input_indexes, "output": model.output_indexes}
    for role, listed in sides.items():
        lifetime = Lifetime[f"SUBGRAPH_{role.upper()}"]
        marked = [i for i, operand in enumerate(model.operands) if operand.lifetime == lifetime]
        fits = sorted(listed) == marked
        valid(fits, f"the {role}s are {list(listed)}, but the {lifetime.name}s are {marked}")
    for index, operation in enumerate(model.operations):
        with blaming(f"operation {index} ({operation.type})"):
            _check_operation(model, operation)
    writes = Counter(index for operation in model.operations for index in operation.outputs)
    read = {*model.output_indexes, *(i for each in model.operations for i in each.inputs)}
    for index in (i for i, each in enumerate(model.operands) if each.lifetime in _WRITTEN):
        valid(writes[index] <= 1, f"operand {index} is written by several operations")
        valid(writes[index] or index not in read, f"no operation writes operand {index}")
    execution_order(model)


def execution_order(model: "Model") -> list[int]:
    """The indexes of its operations, each after those that it reads from."""
    writers = {y: index for index, each in enumerate(model.operations) for y in each.outputs}
    needs = {
        index: [writers[x] for x in each.inputs if x in writers]
        for index, each in enumerate(model.operations)
    }
    if all(other < index for index, others in needs.items() for other in others):
        return list(needs)
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        message = f"the operations {error.args[1][1:]} form a cycle"
        raise DriverError(message, Status.INVALID_ARGUMENT) from None


def _check_operand(operand: Operand) -> None:
    type, value = operand.type, operand.value
    valid(type.is_tensor or not operand.dimensions, f"a scalar {type.name} has no dimensions")
    valid(min(operand.dimensions, default=0) >= 0, "a size cannot be negative")
    valid(len(operand.dimensions) <= MOST_AXES, f"it has more than {MOST_AXES} axes")
    valid(math.prod(filter(None, operand.dimensions)) <= MOST_ELEMENTS, f"{operand} is too large")
    _check_quantization(operand)
    is_graph = value is not None and not isinstance(value, np.ndarray | Region)
    marks = {is_graph, type == OperandType.SUBGRAPH, operand.lifetime == Lifetime.SUBGRAPH}
    valid(len(marks) == 1, "a subgraph has SUBGRAPH as its type and its lifetime, and a Model")
    if not is_graph:
        is_constant = operand.lifetime in _CONSTANT
        valid(is_constant == (value is not None), "a constant has a value, and nothing else has")
        valid(all(operand.dimensions) or not is_constant, "a constant's sizes must be known")
    if isinstance(value, Region):
        value.check()
        fits = value.length == operand.length
        valid(fits, f"{operand} takes {operand.length} bytes, but its region has {value.length}")


def _check_quantization(operand: Operand) -> None:
    type, scale, point = operand.type, operand.scale, operand.zero_point
    if type == OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL:
        axis, scales = operand.channel_quant or (-1, ())
        fits = axis in range(len(operand.dimensions)) and operand.dimensions[axis] == len(scales)
        valid(fits, f"{operand} needs a scale for each index of one of its axes")
    else:
        valid(operand.channel_quant is None, f"{type.name} has no scales for its channels")
        scales = (scale,) if "QUANT" in type.name else ()
    tiny, huge = float(np.finfo(np.float32).smallest_subnormal), float(np.finfo(np.float32).max)
    valid(all(tiny <= each <= huge for each in scales), "a scale must be positive and finite")
    if "_ASYMM" in type.name:
        limits = np.iinfo(type.dtype)
        valid(limits.min <= point <= limits.max, f"the zero point {point} is outside {type.name}")
    else:
        valid(not point, f"{type.name} has no zero point")
    may_scale = scales == (scale,) or (type == OperandType.TENSOR_INT32 and scale > 0)
    valid(may_scale or not scale, f"{type.name} cannot have the scale {scale}")


def _check_operation(model: "Model", operation: Operation) -> None:
    for index in (*operation.inputs, *operation.outputs):
        valid(index in range(len(model.operands)), f"there is no operand {index}")
    inputs, outputs = ([model.operands[i] for i in side] for side in operation[1:])
    valid(inputs and outputs, "it needs inputs and outputs")
    for index, operand in zip(operation.outputs, outputs, strict=True):
        valid(operand.lifetime in _WRITTEN, f"it writes operand {index}, a {operand.lifetime.name}")
    if converter := CONVERTERS.get(operation.type):
        converter.signature.check(inputs, outputs)
