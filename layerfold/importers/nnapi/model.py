"""An NNAPI model: built step by step, or from plain data."""

import json
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layerfold.errors import blaming, unknown
from layerfold.importers.nnapi.pools import Region
from layerfold.importers.nnapi.status import DriverError, Status, valid
from layerfold.importers.nnapi.types import (
    OPERATIONS,
    ChannelQuant,
    Lifetime,
    Operand,
    OperandType,
    Operation,
)
from layerfold.importers.nnapi.validation import validate
from layerfold.support.signature import Array


@dataclass(eq=False)
class Model:
    """Operands and operations, each known by its index. Operations may be added in any order.

    If it is `relaxed`, float32 may be computed in float16.
    """

    operands: list[Operand] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    input_indexes: tuple[int, ...] = ()
    output_indexes: tuple[int, ...] = ()
    relaxed: bool = False

    def add_operand(
        self,
        type: OperandType | str | int,
        dimensions: Iterable[int] = (),
        scale: float = 0.0,
        zero_point: int = 0,
        *,
        channel_quant: tuple[int, Iterable[float]] | None = None,
        value: "ArrayLike | Region | Model | None" = None,
    ) -> int:
        """Its index. `channel_quant` is an axis and its scales; for `value`, see `set_value`."""
        with _as_invalid(f"operand {len(self.operands)}"):
            names = OperandType.__members__
            valid(type in names or not isinstance(type, str), unknown("operand type", type, names))
            kind = OperandType[type] if isinstance(type, str) else OperandType(type)
            channels = channel_quant and ChannelQuant(
                operator.index(channel_quant[0]), tuple(map(float, channel_quant[1]))
            )
            fields = _indexes(dimensions), float(scale), operator.index(zero_point), channels
            operand = Operand(kind, *fields)
            self.operands.append(operand if value is None else _holding(operand, value))
        return len(self.operands) - 1

    def set_value(self, index: int, value: "ArrayLike | Region | Model | None") -> None:
        """Numbers, which are copied; a Region, which is not; a subgraph; or None, to omit it."""
        with _as_invalid(f"operand {index}"):
            valid(index in range(len(self.operands)), "there is no such operand")
            self.operands[index] = _holding(self.operands[index], value)

    def add_operation(self, type: str | int, inputs: Iterable[int], outputs: Iterable[int]) -> int:
        """Its index. `type` is a name, such as `"CONV_2D"`, or a code."""
        with _as_invalid(f"operation {len(self.operations)}"):
            name = dict(enumerate(OPERATIONS)).get(type, type)  # type: ignore[arg-type]
            valid(name in OPERATIONS, unknown("operation", type, OPERATIONS))
            self.operations.append(Operation(str(name), _indexes(inputs), _indexes(outputs)))
        return len(self.operations) - 1

    def identify_inputs_and_outputs(self, inputs: Iterable[int], outputs: Iterable[int]) -> None:
        with _as_invalid("the inputs and outputs"):
            sides = {Lifetime.SUBGRAPH_INPUT: _indexes(inputs)}
            sides[Lifetime.SUBGRAPH_OUTPUT] = _indexes(outputs)
            for index in (each for side in sides.values() for each in side):
                valid(index in range(len(self.operands)), f"there is no operand {index}")
        self.input_indexes, self.output_indexes = sides.values()
        for lifetime, side in sides.items():
            for index in (i for i in side if not self.operands[i].lifetime):
                self.operands[index] = replace(self.operands[index], lifetime=lifetime)

    def validate(self) -> None:
        """Raise a `DriverError` with `INVALID_ARGUMENT` if it breaks one of NNAPI's rules."""
        validate(self)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Model":
        """A validated model, from what `to_dict` gives. Other keys are ignored."""
        with _as_invalid("the model"):
            graphs = [stored, *stored.get("referenced", ())]
            main, *referenced = models = [cls() for _ in graphs]
            for model, graph in zip(models, graphs, strict=True):
                model._fill(graph, referenced)
            main.relaxed = bool(stored.get("relaxed"))
        main.validate()
        return main

    @classmethod
    def from_json(cls, text: str | bytes) -> "Model":
        try:
            return cls.from_dict(json.loads(text))
        except (RecursionError, ValueError) as error:
            raise DriverError(f"it is not JSON: {error}", Status.INVALID_ARGUMENT) from None

    def _fill(self, graph: Mapping[str, Any], referenced: Sequence["Model"]) -> None:
        for index, each in enumerate(graph["operands"]):
            channels = each.get("channel_quant")
            self.add_operand(
                each["type"],
                each.get("dimensions", ()),
                each.get("scale", 0),
                each.get("zero_point", 0),
                channel_quant=channels and (channels["channel_dim"], channels["scales"]),
            )
            with _as_invalid(f"operand {index}"):
                names, name, value = Lifetime.__members__, each["lifetime"], each.get("value")
                valid(name in names, unknown("lifetime", name, names))
                if name == "SUBGRAPH":
                    valid(value[0] in range(len(referenced)), f"there is no subgraph {value[0]}")
                    value = referenced[value[0]]
                operand = self.operands[index]
                operand = operand if value is None else _holding(operand, value)
                self.operands[index] = replace(operand, lifetime=names[name])
        for each in graph["operations"]:
            self.add_operation(each["type"], each["inputs"], each["outputs"])
        self.input_indexes = _indexes(graph["input_indexes"])
        self.output_indexes = _indexes(graph["output_indexes"])

    def to_dict(self, flat: Any = np.ndarray.tolist) -> dict[str, Any]:
        """Plain data, for JSON. `flat` is applied to each constant, as a flat array."""
        self.validate()
        graphs = [self]

        def operand(each: Operand) -> dict[str, Any]:
            value = None if each.data is None else flat(each.data.ravel())
            if isinstance(each.value, Model):
                graphs.extend([each.value] * (each.value not in graphs))
                value = [graphs.index(each.value) - 1]
            names = {"type": each.type.name, "lifetime": each.lifetime.name, "value": value}
            channels = each.channel_quant and each.channel_quant._asdict()
            return vars(each) | names | {"channel_quant": channels}

        main, *referenced = (
            {
                "operands": list(map(operand, graph.operands)),
                "operations": [each._asdict() for each in graph.operations],
                "input_indexes": graph.input_indexes,
                "output_indexes": graph.output_indexes,
            }
            for graph in graphs  # It grows as subgraphs are met.
        )
        return main | {"referenced": referenced, "relaxed": self.relaxed}


@contextmanager
def _as_invalid(subject: str) -> Iterator[None]:
    with blaming(subject):
        try:
            yield
        except KeyError as error:
            raise DriverError(f"it lacks the key {error}", Status.INVALID_ARGUMENT) from None
        except (AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
            raise DriverError(f"it is malformed: {error}", Status.INVALID_ARGUMENT) from None


def _indexes(values: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(operator.index, values))


def _holding(operand: Operand, value: ArrayLike | Region | Model | None) -> Operand:
    if value is None:
        return replace(operand, lifetime=Lifetime.NO_VALUE, value=None)
    if isinstance(value, Model):
        return replace(operand, lifetime=Lifetime.SUBGRAPH, value=value)
    if isinstance(value, Region):
        value.check()
        return replace(operand, lifetime=Lifetime.CONSTANT_REFERENCE, value=value)
    return replace(operand, lifetime=Lifetime.CONSTANT_COPY, value=_stored(operand, value))


def _stored(operand: Operand, value: ArrayLike) -> Array:
    dtype, count = operand.type.dtype, math.prod(operand.dimensions)
    given = np.frombuffer(value, dtype) if isinstance(value, bytes) else np.asarray(value)
    valid(given.dtype.kind in "biuf", "its value must be numbers")
    valid(given.size == count, f"{operand} has {count} element(s), but is given {given.size}")
    with np.errstate(all="ignore"):
        stored = given.astype(dtype)
    valid(dtype.kind == "f" or np.array_equal(stored, given), f"{operand} cannot hold its value")
    return stored.reshape(operand.dimensions)
