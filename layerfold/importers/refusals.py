"""Refusing what layerfold lacks, and reporting all of it at once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from layerfold.errors import NetworkError, OpenSizeError, UnsupportedError, printable, quoted


class NeedsValues(UnsupportedError):
    """It would be supported if these `inputs` of the model were constants."""

    def __init__(self, message: str, missing: Iterable[str], inputs: Iterable[str]) -> None:
        super().__init__(message, missing)
        self.inputs = frozenset(inputs)


def supports(condition: object, otherwise: str) -> None:
    """Refuse a valid form of an operator; `otherwise` completes "CONV_2D ...", say."""
    if not condition:
        raise UnsupportedError(otherwise)


@contextmanager
def converting(layer: str, operator: str) -> Iterator[None]:
    """Name the layer in any fault found in it, unless the builder has."""
    try:
        yield
    except NetworkError as error:
        if quoted(layer) in str(error):
            raise
        raise NetworkError(f"layer {quoted(layer)} ({operator}): {error}") from None


class Shortfall:
    """Collects all that a model needs and layerfold lacks, with the layers that need each thing."""

    def __init__(self) -> None:
        self._layers: dict[str, dict[str, None]] = {}
        self._inputs: set[str] = set()
        self._has_open_sizes = False

    def __bool__(self) -> bool:
        return bool(self._layers)

    def note(self, what: str, layer: str) -> None:
        self._layers.setdefault(what, {})[layer] = None

    @contextmanager
    def noting(self, operator: str, layer: str) -> Iterator[None]:
        """Go on past an operator that is refused."""
        try:
            yield
        except UnsupportedError as error:
            self.note(f"{operator} {error}".strip(), layer)
            self._has_open_sizes |= isinstance(error, OpenSizeError)
            self._inputs |= error.inputs if isinstance(error, NeedsValues) else set()

    def report(self) -> None:
        if self:
            raise self.error()

    def error(self) -> UnsupportedError:
        lines = [
            f"\n  {printable(what)}: {quoted(first)}" + f" and {len(others)} more" * bool(others)
            for what, (first, *others) in sorted(self._layers.items())
        ]
        message, missing = f"layerfold cannot import{''.join(lines)}", sorted(self._layers)
        if self._has_open_sizes:
            message += "\ngive such a size a number, with --shape NAME=N or shapes={NAME: N}"
        if self._inputs:
            return NeedsValues(message, missing, self._inputs)
        return UnsupportedError(message, missing)
