"""Open sizes: expressions over named sizes, such as `past + seq` or `(width + 1) // 2`.

An expression is kept as a polynomial whose variables are atoms, none of which is ever negative: a
name, a quotient, or the positive part of another expression. Equal polynomials compare equal.

An ordering that holds for some sizes and not for others raises `OpenSizeError`. So code that was
written for numbers either gives what is right for every size, or stops.
"""

import math
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Literal, NoReturn, cast

from layerfold.errors import OpenSizeError

# Far above what any model needs. Past them, a file could make an expression grow without end.
_MOST_TERMS, _MOST_CHARACTERS = 64, 4096
# What a planner takes a named size to be.
_TYPICAL = 256
_NAME = r"[A-Za-z_][A-Za-z0-9_.]*"
_TOKEN = re.compile(rf"\s*(//|[-+*(),]|[0-9]{{1,19}}|{_NAME})")


@dataclass(frozen=True, order=True)
class Atom:
    """A `name`; a `quotient` of its two operands; or the `positive` part of its one."""

    text: str
    kind: Literal["name", "quotient", "positive"] = field(default="name", compare=False)
    operands: tuple[int, ...] = field(default=(), compare=False)


Monomial = tuple[Atom, ...]

if TYPE_CHECKING:  # It stands wherever a size does, and has the same operators.
    _Size = int
else:
    _Size = object


class Dim(_Size):
    """A size that is not a number. It is true, since it may be more than 0."""

    terms: dict[Monomial, int]
    text: str

    @cached_property
    def names(self) -> frozenset[str]:
        atoms = {atom for monomial in self.terms for atom in monomial}
        return frozenset(x.text for x in atoms if x.kind == "name") | names_in(
            [x.operands for x in atoms]
        )

    @property
    def is_name(self) -> bool:
        return self.text in self.names

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return repr(self.text)

    def __format__(self, spec: str) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        """Whether they are the same for all sizes, as far as their form shows."""
        return isinstance(other, Dim | str) and self.text == str(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.text,)

    def __index__(self) -> NoReturn:
        raise OpenSizeError(f"with the open size {self}")

    __int__ = __float__ = __index__

    def __add__(self, other: int) -> int:
        if (terms := _terms(other)) is None:
            return NotImplemented
        return _collected([*self.terms.items(), *terms.items()])

    def __mul__(self, other: int) -> int:
        if (terms := _terms(other)) is None:
            return NotImplemented
        return _collected(
            (tuple(sorted(first + second)), a * b)
            for first, a in self.terms.items()
            for second, b in terms.items()
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: int) -> int:
        return NotImplemented if _terms(other) is None else self + -other

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __floordiv__(self, other: int) -> int:
        return NotImplemented if _terms(other) is None else _quotient(self, as_size(other))

    def __rfloordiv__(self, other: int) -> int:
        return _quotient(as_size(other), self)

    def __mod__(self, other: int) -> int:
        return NotImplemented if _terms(other) is None else self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __ge__(self, other: int) -> bool:
        return NotImplemented if _terms(other) is None else _decided(self - other)

    def __le__(self, other: int) -> bool:
        return NotImplemented if _terms(other) is None else _decided(other - self)

    def __gt__(self, other: int) -> bool:
        return NotImplemented if _terms(other) is None else _decided(self - other - 1)

    def __lt__(self, other: int) -> bool:
        return NotImplemented if _terms(other) is None else _decided(other - self - 1)

    def __abs__(self) -> int:
        return greatest(self, -self)


def _terms(size: Any) -> dict[Monomial, int] | None:
    if isinstance(size, Dim):
        return size.terms
    return {(): operator.index(size)} if hasattr(size, "__index__") else None


def _collected(terms: Iterable[tuple[Monomial, int]]) -> int:
    totals = defaultdict[Monomial, int](int)
    for monomial, factor in terms:
        totals[monomial] += factor
    kept = sorted((each for each in totals.items() if each[1]), key=lambda x: (-len(x[0]), x[0]))
    if not kept or not kept[0][0]:
        return totals[()]
    size = object.__new__(Dim)
    size.terms, size.text = dict(kept), _spelled(kept)
    if len(kept) > _MOST_TERMS or len(size.text) > _MOST_CHARACTERS:
        raise OpenSizeError("with an open size whose expression is too long")
    return size


def _spelled(terms: list[tuple[Monomial, int]]) -> str:
    def term(monomial: Monomial, factor: int) -> str:
        number = [str(abs(factor))] * (abs(factor) != 1 or not monomial)
        is_bare = len(monomial) == factor == 1
        atoms = (x.text if is_bare or x.kind != "quotient" else f"({x.text})" for x in monomial)
        return f" {'-' if factor < 0 else '+'} {' * '.join([*number, *atoms])}"

    text = "".join(term(*each) for each in sorted(terms, key=lambda each: each[1] < 0))
    return text[3:] if text[1] == "+" else f"-{text[3:]}"


def _of(atom: Atom) -> int:
    return _collected([((atom,), 1)])


def _bracketed(size: int) -> str:
    return f"({size})" if isinstance(size, Dim) and not size.is_name else str(size)


def _quotient(dividend: int, divisor: int) -> int:
    if isinstance(divisor, Dim):
        if (exact := _exact_quotient(dividend, divisor)) is not None:
            return exact
    elif not isinstance(dividend, Dim):
        return dividend // divisor
    elif divisor < 0:
        return _quotient(-dividend, -divisor)
    else:
        terms = dividend.terms.items()
        whole = _collected((monomial, factor // divisor) for monomial, factor in terms)
        if not isinstance(rest := dividend - whole * divisor, Dim):
            return whole
        common = math.gcd(divisor, *(factor for monomial, factor in rest.terms.items() if monomial))
        rest = _collected((monomial, n // common) for monomial, n in rest.terms.items())
        return whole + _reduced_quotient(cast(Dim, rest), divisor // common)
    text = f"{_bracketed(dividend)} // {_bracketed(divisor)}"
    return _of(Atom(text, "quotient", (dividend, divisor)))


def _reduced_quotient(dividend: Dim, divisor: int) -> int:
    """(a // b + c) // d is (a + b * c) // (b * d), so a chain of strides makes one quotient."""
    for monomial, factor in dividend.terms.items():
        if len(monomial) == factor == 1 and monomial[0].kind == "quotient":
            inner, by = monomial[0].operands
            if not isinstance(by, Dim):
                return _quotient(inner + (dividend - _of(monomial[0])) * by, by * divisor)
    return _of(Atom(f"{_bracketed(dividend)} // {divisor}", "quotient", (dividend, divisor)))


def _exact_quotient(dividend: int, divisor: Dim) -> int | None:
    (leading, by), quotient = next(iter(divisor.terms.items())), 0
    for _ in range(_MOST_TERMS):
        if not isinstance(dividend, Dim):
            return None if dividend else quotient
        monomial, factor = next(iter(dividend.terms.items()))
        rest = list(monomial)
        for atom in leading:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % by:
            return None
        step = _collected([(tuple(rest), factor // by)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return None


def exact_quotient(dividend: int, divisor: int) -> int | None:
    """None, unless it leaves no remainder for any sizes."""
    if isinstance(divisor, Dim):
        return _exact_quotient(dividend, divisor)
    return None if dividend % divisor else dividend // divisor


def magnitude(size: int) -> tuple[int, int]:
    """A key that sorts sizes of which each divides the next."""
    monomial, factor = next(iter((_terms(size) or {}).items()))
    return len(monomial), abs(factor)


def _positive_part(size: int) -> int:
    if is_at_least(size, 0):
        return size
    if is_at_least(0, size):
        return 0
    if next(iter(cast(Dim, size).terms.values())) < 0:
        return size + _positive_part(-size)
    return _of(Atom(f"max({size}, 0)", "positive", (size,)))


def greatest(first: int, second: int) -> int:
    return second + _positive_part(first - second)


def least(first: int, second: int) -> int:
    return first - _positive_part(first - second)


def is_at_least(first: int, second: int) -> bool:
    """Whether that can be shown for all sizes."""
    gap = first - second
    return _is_natural(gap) if isinstance(gap, Dim) else gap >= 0


@lru_cache(1 << 14)
def _is_natural(size: Dim) -> bool:
    """An atom that it is linear in gives way to its bounds, the outermost first."""
    if min(size.terms.values()) >= 0:
        return True
    atoms = (atom for monomial in size.terms for atom in monomial if atom.kind != "name")
    if not (atom := max(atoms, key=lambda each: (len(each.text), each.text), default=None)):
        return False
    if any(monomial.count(atom) > 1 for monomial in size.terms):
        return False
    having = ((x, factor) for x, factor in size.terms.items() if atom in x)
    slope = _collected((tuple(y for y in x if y != atom), factor) for x, factor in having)
    rest, operand = size - slope * _of(atom), atom.operands[0]
    if not (rises := is_at_least(slope, 0)) and not is_at_least(0, slope):
        return False
    if atom.kind == "positive":
        return (any if rises else all)(is_at_least(rest + slope * x, 0) for x in (0, operand))
    if rises and is_at_least(rest, 0):
        return True
    if isinstance(by := atom.operands[1], Dim):
        return not rises and is_at_least(operand, 0) and is_at_least(rest + slope * operand, 0)
    return is_at_least(rest * by + slope * (operand - (by - 1) * rises), 1 - by)


def _decided(gap: int) -> bool:
    if (holds := is_at_least(gap, 0)) or is_at_least(-1, gap):
        return holds
    raise OpenSizeError(f"with the open size {', '.join(sorted(names_in(gap)))}")


def is_open(sizes: Any) -> bool:
    """Whether a size is an expression, or any in nested tuples and lists is."""
    return any(map(is_open, sizes)) if isinstance(sizes, tuple | list) else isinstance(sizes, Dim)


def names_in(sizes: Any) -> frozenset[str]:
    if isinstance(sizes, tuple | list):
        return frozenset[str]().union(*map(names_in, sizes))
    return sizes.names if isinstance(sizes, Dim) else frozenset()


def evaluated(
    size: Dim, known: Callable[[int], Any], atom: Callable[[Atom, list[Any]], Any]
) -> Any:
    """In any arithmetic. `known` gives a number or an inner size there, and `atom` an atom."""
    total = None
    for monomial, factor in size.terms.items():
        atoms = [atom(each, list(map(known, each.operands))) for each in monomial]
        term = math.prod(atoms[1:], start=atoms[0]) * factor if atoms else known(factor)
        total = term if total is None else total + term
    return total


def substituted(sizes: Any, values: Mapping[str, int]) -> Any:
    """A size, or nested tuples of them, with these names replaced."""
    if isinstance(sizes, tuple):
        return tuple(substituted(each, values) for each in sizes)
    if not isinstance(sizes, Dim) or sizes.names.isdisjoint(values):
        return sizes

    total = 0
    for monomial, term in sizes.terms.items():  # Each call of a decoder passes here.
        for atom in monomial:
            term *= _substituted_atom(atom, values)
        total += term
    return total


def _substituted_atom(atom: Atom, values: Mapping[str, int]) -> int:
    if atom.kind == "name":
        return values[atom.text] if atom.text in values else _of(atom)
    operands = substituted(atom.operands, values)
    if atom.kind == "positive":
        return _positive_part(operands[0])
    dividend, divisor = operands
    if not isinstance(dividend, Dim):
        dividend = max(dividend, 0)
    return _quotient(dividend, divisor if isinstance(divisor, Dim) else max(divisor, 1))


def typical(size: int) -> int:
    """A number for a planner to weigh its choices by. Nothing but speed may depend on it."""
    if not isinstance(size, Dim):
        return size
    return max(int(substituted(size, dict.fromkeys(size.names, _TYPICAL))), 1)


def as_name(text: str) -> str:
    """`text`, with what a name cannot have spelled as underscores."""
    plain = re.sub(r"[^A-Za-z0-9_.]", "_", text)[:100]
    return plain if re.fullmatch(_NAME, plain) else f"_{plain}"


def as_size(size: Any) -> int:
    """An integer, a Dim, or the text of either."""
    if isinstance(size, str):
        return parse(size)
    return size if isinstance(size, Dim) else operator.index(size)


@lru_cache(1 << 12)
def parse(text: str) -> int:
    """Names, integers, `+`, `-`, `*`, `//`, `min`, `max` and brackets. Else it is a ValueError."""
    tokens = _TOKEN.findall(text[:_MOST_CHARACTERS])[::-1]
    error = ValueError(f"{text[:60]!r} is not a size, a name or an expression of those")

    def takes(*wanted: str) -> str | None:
        return tokens.pop() if tokens and tokens[-1] in wanted else None

    def closed(inner: int, by: str) -> int:
        if not takes(by):
            raise error
        return inner

    def factor() -> int:
        if (token := tokens.pop()) == "-":
            return -factor()
        if token == "(":
            return closed(total(), ")")
        if token in ("min", "max") and takes("("):
            return (least if token == "min" else greatest)(
                closed(total(), ","), closed(total(), ")")
            )
        return _of(Atom(token)) if re.fullmatch(_NAME, token) else int(token)

    def product() -> int:
        size = factor()
        while sign := takes("*", "//"):
            size = size * factor() if sign == "*" else size // factor()
        return size

    def total() -> int:
        size = product()
        while sign := takes("+", "-"):
            size = size + product() if sign == "+" else size - product()
        return size

    if "".join(reversed(tokens)) != "".join(text.split()):
        raise error
    try:
        size = total()
    except (IndexError, OpenSizeError, RecursionError, ValueError, ZeroDivisionError):
        raise error from None
    if tokens:
        raise error
    return size
