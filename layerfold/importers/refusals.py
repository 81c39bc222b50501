"""Refusing what layerfold lacks, and reporting all of it at once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from layerfold.errors import NetworkError, UnsupportedError, printable, quoted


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


def report(missing: Mapping[str, Sequence[str]], inputs: Iterable[str] = ()) -> UnsupportedError:
    """`missing` has the layers that need each thing. Constant `inputs` might supply them."""
    lines = [
        f"\n  {printable(what)}: {quoted(names[0])}"
        + f" and {len(names) - 1} more" * (len(names) > 1)
        for what, names in sorted(missing.items())
    ]
    message = f"layerfold cannot import{''.join(lines)}"
    if inputs:
        return NeedsValues(message, sorted(missing), inputs)
    return UnsupportedError(message, sorted(missing))
