"""Open sizes as values of the code being emitted."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, cast

from layerfold.lowering.emit.expressions import Expr, as_index, knowing_sizes
from layerfold.support.dimensions import Atom, Dim, evaluated


class SizeValues:
    """Computes each size once, in `place`. `named` gives the value of a name."""

    def __init__(
        self,
        named: Callable[[str], Expr],
        place: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self._named, self._place, self._values = named, place, dict[Dim | Atom, Expr]()

    def __call__(self, size: Dim) -> Expr:
        if size not in self._values:
            with self._place():
                self._values[size] = evaluated(size, as_index, self._atom)
        return self._values[size]

    def _atom(self, atom: Atom, operands: list[Expr]) -> Expr:
        if atom not in self._values:
            if atom.kind == "name":
                self._values[atom] = self._named(atom.text)
            elif atom.kind == "positive":
                self._values[atom] = operands[0].maximum(0)
            elif isinstance(atom.operands[1], Dim):
                self._values[atom] = operands[0].maximum(0) // operands[1].maximum(1)
            else:
                self._values[atom] = operands[0] // operands[1]
        return self._values[atom]


_NAMES = ContextVar[dict[str, Expr] | None]("names", default=None)


@contextmanager
def host_sizes() -> Iterator[dict[str, Expr]]:
    """A block of the host program. It knows the names of those around it, and may add more."""
    token = _NAMES.set(names := dict(_NAMES.get() or {}))
    try:
        with knowing_sizes(SizeValues(names.__getitem__)):
            yield names
    finally:
        _NAMES.reset(token)


def host_names() -> dict[str, Expr]:
    return cast(dict[str, Expr], _NAMES.get())
