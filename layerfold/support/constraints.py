"""What a model needs of its open sizes, and the check of a call against that."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from layerfold.errors import InputError, quoted
from layerfold.support.dimensions import Dim, as_size, names_in, substituted
from layerfold.support.limits import MOST_ELEMENTS
from layerfold.support.signature import Shape, TensorSpec


@dataclass(frozen=True, kw_only=True)
class Constraint:
    """The size `first` must be at least `second` or, if it `is_equation`, just that."""

    first: int
    second: int
    is_equation: bool = False
    layer: str = ""

    @cached_property
    def names(self) -> frozenset[str]:
        return names_in((self.first, self.second))

    @property
    def is_limit(self) -> bool:
        """Whether it keeps a tensor within the limit on elements."""
        return self.first == MOST_ELEMENTS and not self.is_equation

    def holds(self, sizes: Mapping[str, int]) -> bool:
        first, second = substituted((self.first, self.second), sizes)
        return bool(first == second if self.is_equation else first >= second)

    def __str__(self) -> str:
        if self.is_limit:
            return f"layer {quoted(self.layer)} would pass the limit of {MOST_ELEMENTS:,} elements"
        return f"layer {quoted(self.layer)} needs {self._condition()}"

    def _condition(self) -> str:
        first, second, gap = self.first, self.second, self.first - self.second
        assert isinstance(gap, Dim)
        for monomial, factor in gap.terms.items():
            if self.is_equation and len(monomial) == 1 and monomial[0].operands:
                inner, *divisor = monomial[0].operands
                if not divisor and len(gap.terms) == 1:
                    return Constraint(first=0, second=inner)._condition()
                if divisor and gap * divisor[0] == -factor * (inner % divisor[0]):
                    return f"{inner} to be a multiple of {divisor[0]}"
        if self.is_equation:
            return f"{first} to equal {second}"
        bound = gap.terms.get((), 0)
        if max(factor for monomial, factor in gap.terms.items() if monomial) < 0:
            return f"{bound - gap} to be at most {bound}"
        return f"{gap - bound} to be at least {-bound}"

    def to_json(self) -> dict[str, Any]:
        sides = {"first": str(self.first), "second": str(self.second)}
        return sides | {"is_equation": self.is_equation, "layer": self.layer}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Constraint":
        sides = {key: as_size(stored[key]) for key in ("first", "second")}
        if not isinstance(sides["first"] - sides["second"], Dim):
            raise ValueError("a constraint has no open size")
        return cls(**sides, is_equation=bool(stored["is_equation"]), layer=str(stored["layer"]))


def distinct(constraints: Iterable[Constraint]) -> list[Constraint]:
    """The first of those that say the same."""
    firsts: dict[tuple[int, bool], Constraint] = {}
    for each in constraints:
        firsts.setdefault((each.first - each.second, each.is_equation), each)
    return list(firsts.values())


def bound_sizes(specs: Sequence[TensorSpec], shapes: Sequence[Shape]) -> dict[str, int]:
    """What each named size is, for inputs of these shapes. They must agree on it."""
    axes = [
        (spec, size, given)
        for spec, shape in zip(specs, shapes, strict=True)
        for size, given in zip(spec.sizes, shape, strict=True)
        if isinstance(size, Dim)
    ]
    sizes, sources = dict[str, int](), dict[str, str]()
    for spec, size, given in axes:
        if size.is_name and size.text not in sizes:
            sizes[size.text], sources[size.text] = given, spec.name
    faults = []
    for spec, size, given in axes:
        if (wanted := substituted(size, sizes)) != given:
            others = ", ".join(dict.fromkeys(quoted(sources[x]) for x in sorted(size.names)))
            faults.append(f"{size} is {given} in {quoted(spec.name)}, but {wanted} by {others}")
    if faults:
        raise InputError(f"the inputs disagree on a size: {'; '.join(faults)}")
    return sizes


def check_sizes(constraints: Iterable[Constraint], sizes: Mapping[str, int]) -> None:
    """Those that wait for a size from data are passed over."""
    for each in constraints:
        if each.names <= sizes.keys() and not each.holds(sizes):
            given = " and ".join(f"{name} is {sizes[name]}" for name in sorted(each.names))
            raise InputError(f"{given}, but {each}")
