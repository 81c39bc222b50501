"""What a layer needs of open sizes. What cannot be proved is noted, for each call to check."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from layerfold.dialect.types import require
from layerfold.support.constraints import Constraint
from layerfold.support.dimensions import Dim, is_at_least
from layerfold.support.signature import Shape

_NOTED = ContextVar[list[Constraint] | None]("noted", default=None)


@contextmanager
def noting() -> Iterator[list[Constraint]]:
    token = _NOTED.set(noted := list[Constraint]())
    try:
        yield noted
    finally:
        _NOTED.reset(token)


def _note(constraint: Constraint) -> None:
    if (noted := _NOTED.get()) is not None:
        noted.append(constraint)


def require_at_least(size: int, bound: int, message: str) -> None:
    """Like `require(size >= bound, message)`, for sizes that may be open."""
    if not is_at_least(size, bound):
        require(not is_at_least(bound, size + 1), message)
        _note(Constraint(first=size, second=bound))


def unified(first: int, second: int, message: str) -> int:
    """The simpler of two sizes that must be equal. Their order does not matter."""
    if first == second:
        return first
    require(not is_at_least(first, second + 1) and not is_at_least(second, first + 1), message)
    kept, other = sorted((first, second), key=_complexity)
    _note(Constraint(first=other, second=kept, is_equation=True))
    return kept


def unified_shapes(first: Shape, second: Shape, message: str) -> Shape:
    require(len(first) == len(second), message)
    return tuple(unified(a, b, message) for a, b in zip(first, second, strict=True))


def _complexity(size: int) -> tuple[int, int, str]:
    """A number is the simplest, and then what has the fewest quotients and limits."""
    if not isinstance(size, Dim):
        return 0, 0, ""
    atoms = sum(len(x.text) for monomial in size.terms for x in monomial if x.operands)
    return 1 + atoms, len(size.text), size.text
