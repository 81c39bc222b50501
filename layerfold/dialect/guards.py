"""`switch` and `merge`, and which values lie on a branch between them."""

from typing import TYPE_CHECKING, NamedTuple

from layerfold.dialect.op import Op, Operand, Value, Verbatim
from layerfold.dialect.types import BOOL, TensorType, require
from layerfold.errors import blaming

if TYPE_CHECKING:
    from layerfold.dialect.network import Network


class Switch(Verbatim, name="switch"):
    """Sends `input` to its first result if `predicate` is false, and else to its second.

    The layers that depend on the other result do not run. Both branches must end in a `merge`.
    """

    input: Operand
    predicate: Operand

    def infer(self) -> tuple[TensorType, TensorType]:
        require_predicate(self.predicate)
        return self.input.type, self.input.type


class Merge(Verbatim, name="merge"):
    """Whichever of its operands was computed. They come from opposite branches of one predicate."""

    first: Operand
    second: Operand

    def infer(self) -> TensorType:
        first, second = self.first.type, self.second.type
        require(first == second, f"the branches differ: {first} and {second}")
        return first


def require_predicate(value: Value) -> None:
    fits = value.type.dtype == BOOL and value.type.size == 1
    require(fits, f"a predicate must be one bool, not {value.type}")


class Branch(NamedTuple):
    predicate: Value
    taken_if: bool


Guard = tuple[Branch, ...]
"""The branches that a value lies on, from the outermost in."""


def find_guards(network: "Network") -> dict[Value, Guard]:
    """The guard of each value that has one. It is an error if the branches do not nest."""
    guards: dict[Value, Guard] = {}
    ops = network.ops
    if not any(isinstance(op, Switch | Merge) for op in ops):
        return guards
    for op in ops:
        with blaming(op):
            pairs = zip(op.results, result_guards(op, guards), strict=True)
            guards |= {value: guard for value, guard in pairs if guard}
    for port, value in zip(network.results, network.sinks, strict=True):
        require(value not in guards, f"{port} lies on one branch of a switch; merge the branches")
    return guards


def result_guards(op: Op, guards: dict[Value, Guard]) -> list[Guard]:
    found = [guards.get(operand, ()) for operand in op.operands]
    if isinstance(op, Merge):
        first, second = found
        opposite = first and second == (*first[:-1], (first[-1].predicate, not first[-1].taken_if))
        require(opposite, "its operands must come from opposite branches of one predicate")
        return [first[:-1]]
    inner = max(found, key=len, default=())
    nested = all(guard == inner[: len(guard)] for guard in found)
    require(nested, "its operands lie on different branches of a switch")
    require(not (inner and op.has_effect) or op.result.is_used, "its branch must end in a merge")
    if isinstance(op, Switch):
        return [(*inner, Branch(op.predicate, taken)) for taken in (False, True)]
    return [inner] * len(op.results)
