"""The errors that layerfold raises, and the pieces that their messages share."""

import json
import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

__all__ = [
    "BoundsError",
    "CheckError",
    "CompileError",
    "FallbackWarning",
    "FileError",
    "InputError",
    "LayerfoldError",
    "NetworkError",
    "PluginError",
    "ScheduleError",
    "TargetError",
    "UnsupportedError",
]

# Terminal controls, line breaks, changes of writing direction, and bytes that were not text.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MOST_CHOICES = 100


class LayerfoldError(Exception):
    """The base of every error that layerfold raises."""


class FileError(LayerfoldError):
    """A file cannot be read or written, or is not what its name says."""


class NetworkError(LayerfoldError):
    """A network, or a change to one, breaks a rule of the dialect."""


class UnsupportedError(LayerfoldError):
    """A model needs things that layerfold lacks; `missing` lists them all."""

    def __init__(self, message: str, missing: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.missing = tuple(missing)


class OpenSizeError(UnsupportedError):
    """What was asked of an open size has no one answer. A rule that meets this does not fire."""


class InputError(LayerfoldError):
    """An array or an argument does not fit the model."""


class BoundsError(InputError):
    """A gather or a scatter was given an index that is out of range."""


class ScheduleError(InputError):
    """A schedule asks for what a layer cannot do, or was made for another layer."""


class TargetError(LayerfoldError):
    """A target is unknown, or this machine cannot run it."""


class CompileError(LayerfoldError):
    """IREE's compiler failed, or ran out of time or memory. `report` is all that it said."""

    report = ""


class PluginError(LayerfoldError):
    """A user's rule, pass, op or lowering raised the exception that is this one's `__cause__`."""


class CheckError(LayerfoldError):
    """A rule or a pass changed an answer."""


class FallbackWarning(UserWarning):
    """A preferred target is missing, so a later one is used."""


@contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Put a file's or a layer's name before the message of any error of ours raised inside."""
    try:
        yield
    except LayerfoldError as error:
        error.args = error.args if subject is None else (f"{subject}: {error}",)
        raise


@contextmanager
def running(subject: object = None) -> Iterator[None]:
    """Around code that may be a user's: what it raises becomes our error, and says where."""
    try:
        try:
            yield
        except LayerfoldError:
            raise
        except (Exception, SystemExit) as error:
            raise PluginError(_described(error)) from error
    except LayerfoldError as error:
        error.args = error.args if subject is None else (f"{subject}: {error}",)
        raise


def _described(error: BaseException) -> str:
    """The line is the last one in the first file that is neither ours nor `contextlib`."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = Path(__file__).parent
    theirs = [
        frame
        for frame in frames
        if not Path(frame.filename).is_relative_to(ours) and "contextlib" not in frame.filename
    ]
    last = [frame for frame in theirs if frame.filename == theirs[0].filename][-1:]
    place = "".join(f" ({Path(frame.filename).name}, line {frame.lineno})" for frame in last)
    return printable(f"{type(error).__name__}: {error}{place}")


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that it cannot drive a terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def quoted(name: object) -> str:
    """A user's name for something, as a message shows it."""
    return f'"{printable(str(name))}"'


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`."""
    known = list(known)
    if close := get_close_matches(str(name), known, n=1, cutoff=0.75):
        return f"unknown {kind} {quoted(name)}; did you mean {quoted(close[0])}?"
    if kind == "layer":  # A converter's names are long, and people type a part of one.
        known = [each for each in known if str(name) in each] or known
    choices = ", ".join(known[:_MOST_CHOICES]) + ", ..." * (len(known) > _MOST_CHOICES)
    return f"unknown {kind} {quoted(name)}; choose from {printable(choices)}"


_FAULT = "layerfold fault: "


def run_time_fault(message: str, kind: type[LayerfoldError] = LayerfoldError) -> str:
    """`message`, marked so that `fault_in` finds it in whatever IREE puts around it."""
    return _FAULT + json.dumps(message) + f" ({kind.__name__})" * (kind is not LayerfoldError)


def fault_in(report: str) -> LayerfoldError | None:
    if not (rest := report.partition(_FAULT)[2]):
        return None
    message, end = json.JSONDecoder().raw_decode(rest)
    named = (x for x in (BoundsError, InputError) if rest.startswith(f" ({x.__name__})", end))
    return next(named, LayerfoldError)(message)
