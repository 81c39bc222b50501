"""The constraints that a network's layers put on its open sizes, and where each size comes from."""

from collections.abc import Iterable, Set
from dataclasses import replace

from layerfold.dialect.network import Network
from layerfold.dialect.op import Declared, Op
from layerfold.dialect.ops.control import walk
from layerfold.dialect.ops.sizes import DefineSize
from layerfold.dialect.requirements import noting, require_at_least
from layerfold.dialect.types import require
from layerfold.errors import blaming, quoted
from layerfold.support.constraints import Constraint, distinct
from layerfold.support.dimensions import Dim, is_open, names_in, parse
from layerfold.support.limits import MOST_ELEMENTS


def has_open_sizes(network: Network) -> bool:
    """Any other open size comes of those of its sources, or of one that a layer defines."""
    return bool(network.open_sizes) or any(isinstance(op, DefineSize) for op in walk(network))


def constraints_of(ops: Iterable[Op]) -> list[Constraint]:
    """Each once, in the name of the first layer that needs it. A subgraph has its own."""
    found: list[Constraint] = []
    for op in (each for each in ops if each.is_open):
        types = [y.type for y in op.results]
        with noting() as noted:
            op.result_types(Declared(types[0].dtype, types[0].quantization))
            for size in (size for type in types for size in type.shape):
                require_at_least(size, 0, "a size is negative")
        sizes = (type.size for type in types if is_open(type.size))
        noted += (Constraint(first=MOST_ELEMENTS, second=size) for size in sizes)
        found += (replace(each, layer=op.name) for each in noted)
    return distinct(found)


def check_names(network: Network, outer: Set[str] = frozenset()) -> None:
    """Each open size must be known by the time that a layer needs it."""
    axes = [size for x in network.sources for size in x.shape if isinstance(size, Dim)]
    known = {*outer, *(size.text for size in axes if size.is_name)}
    for name in sorted(names_in(axes) - known):
        require(False, f"no input has the size {quoted(name)} as an axis of its own")
    for op in network.ops:
        with blaming(op):
            if isinstance(op, DefineSize):
                require(str(op.size) not in known, f"the size {quoted(op.size)} is already defined")
                known.add(str(op.size))
            used = names_in([*(y.shape for y in op.results), *op.attributes.values()])
            for name in sorted(used - known):
                require(False, f"no input and no earlier layer defines the size {quoted(name)}")
            for subgraph in op.subgraphs.values():
                check_names(subgraph, known)


def with_unified_names(network: Network) -> Network:
    """Where a size that inputs name must equal an expression of others, that takes its place."""
    while names := set(network.open_sizes):
        equations = (x for x in constraints_of(network.ops) if x.is_equation and x.names <= names)
        if not (solution := next(filter(None, map(_solved, equations)), None)):
            break
        network = network.with_sizes(solution)
    return network


def _solved(equation: Constraint) -> dict[str, int] | None:
    """Only as a sum with no negative term, which cannot make the name negative."""
    gap = equation.first - equation.second
    for name in sorted(equation.names, key=lambda each: (len(each), each), reverse=True):
        for other in parse(name) - gap, parse(name) + gap:
            terms = other.terms if isinstance(other, Dim) else {(): other}
            is_plain = not any(atom.operands for monomial in terms for atom in monomial)
            if is_plain and name not in names_in(other) and min(terms.values()) >= 0:
                return {name: other}
    return None
