"""Layers that hold networks of their own."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from layerfold.dialect.fields import RegionField
from layerfold.dialect.guards import require_predicate
from layerfold.dialect.network import Network
from layerfold.dialect.op import Op, Operand, Value, Verbatim
from layerfold.dialect.ops.structural import StandIn
from layerfold.dialect.types import TensorType, require
from layerfold.errors import UnsupportedError, printable
from layerfold.support.signature import Array

Subgraph = Annotated[Network, RegionField]
"""A field that holds a Network. The layer keeps a copy, and reading the field gives another."""


class Conditional(Verbatim, name="conditional"):
    """The outputs of `then` for the inputs if `predicate` holds, and else those of `otherwise`."""

    predicate: Operand
    inputs: tuple[Operand, ...]
    then: Subgraph
    otherwise: Subgraph

    def infer(self) -> tuple[TensorType, ...]:
        require_predicate(self.predicate)
        first = _outputs(self.then, self.inputs, "then")
        second = _outputs(self.otherwise, self.inputs, "otherwise")
        require(first == second, f"one branch gives {_listed(first)}, and one {_listed(second)}")
        return first


class WhileLoop(Verbatim, name="while_loop"):
    """While `condition` of the values is true, they become the outputs of `body`.

    They start as `inputs`, and keep their types. More than `limit` turns are an error.
    """

    inputs: tuple[Operand, ...]
    condition: Subgraph
    body: Subgraph
    limit: int = 100_000

    @property
    def overrun(self) -> str:
        return f"{self} is still looping after its limit of {self.limit} turns"

    @property
    def timed_out(self) -> str:
        return f"{self} is still looping after its time-out"

    def infer(self) -> tuple[TensorType, ...]:
        condition = self.condition
        require(len(_outputs(condition, self.inputs, "condition")) == 1, "give one condition")
        require_predicate(condition.sinks[0])
        types = _outputs(self.body, self.inputs, "body")
        kept = types == tuple(value.type for value in self.inputs)
        require(kept, f"the body must keep the types of its inputs, but gives {_listed(types)}")
        require(0 <= self.limit < 2**31, "limit must be from 0 to 2**31 - 1")
        return types


class Group(Verbatim):
    """Computes the outputs of `body` for its inputs."""

    inputs: tuple[Operand, ...]
    body: Subgraph

    def infer(self) -> tuple[TensorType, ...]:
        return _outputs(self.body, self.inputs, "body")


class Fused(Group, name="fused"):
    """The layers of `body` as one, which rules do not take apart. `add_mul_add` builds Arm NN's."""


class PreCompiled(Group, name="pre_compiled"):
    """Calls `function` of the IREE `module` that was compiled from `body`; see `precompile`.

    The module is code for `architecture` with these `features`, separated by commas. Where it
    cannot be called, on another CPU or IREE version or in a bare export, `body` is compiled anew.
    """

    module: Array
    function: str
    architecture: str
    iree_version: str
    features: str = ""

    def infer(self) -> tuple[TensorType, ...]:
        require(self.module.dtype == "uint8" and self.module.ndim == 1, "module must be bytes")
        names = self.function.split(".")
        qualified = len(names) == 2 and all(name.isidentifier() for name in names)
        require(qualified, "function must be given as module.function")
        return super().infer()


def add_mul_add(
    a: Value,
    b: Value,
    scale: Value,
    offset: Value,
    steps: Sequence[Any] = (None,) * 3,
    **clamp: Any,
) -> tuple[Value, ...]:
    """A `fused` layer for `a + b` and `(a + b) * scale + offset`, clamped to `min` and `max`.

    If the operands are quantized, `steps` has the quantization of each of the three operations.
    """
    body, operands = Network(), {"a": a, "b": b, "scale": scale, "offset": offset}
    value, *others = (body.input(name, each.type) for name, each in operands.items())
    require(len(steps) == 3, "give a quantization for each of the three operations")
    for other, operation, quantization in zip(others, ("add", "mul", "add"), steps, strict=True):
        value = body.elementwise_binary(value, other, operation, quantization=quantization)
    body.output("sum", body.ops[0].result)
    body.output("result", body.activation(value, "clamp", quantization=steps[2], **clamp))
    return a.network.build(Fused, list(operands.values()), body).results


def walk(network: Network, groups: bool = True) -> Iterator[Op]:
    """Every layer, each followed by those of its subgraphs: without `groups`, not a Group's."""
    for op in network.ops:
        yield op
        if len(op.mlir.regions) and (groups or not isinstance(op, Group)):
            for subgraph in op.subgraphs.values():
                yield from walk(subgraph, groups)


def refuse_stand_ins(network: Network) -> None:
    if found := [op for op in walk(network) if isinstance(op, StandIn)]:
        lines = "".join(f"\n  {printable(op.operator)}: {op}" for op in found)
        missing = sorted({op.operator for op in found})
        raise UnsupportedError(f"replace the layers that only stand in for{lines}", missing)


def _outputs(subgraph: Network, inputs: Sequence[Value], role: str) -> tuple[TensorType, ...]:
    require(not subgraph.states, f"{role} cannot have state; pass that in and out as a value")
    taken, given = ([value.type for value in values] for values in (subgraph.sources, inputs))
    require(taken == given, f"{role} takes {_listed(taken)}, but is given {_listed(given)}")
    return tuple(value.type for value in subgraph.sinks)


def _listed(types: Sequence[TensorType]) -> str:
    return f"({', '.join(map(str, types))})"
