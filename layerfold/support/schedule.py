"""Schedules: the choices that take the place of the planner's, and their JSON files."""

import json
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

from layerfold.errors import FileError, ScheduleError, blaming, quoted
from layerfold.support.files import PathLike, reading, replacing

Choice = str | int | bool
LAYER = "layer"
"""The field of an entry that says which layer it was made for."""
_FORMAT = 1


@dataclass(frozen=True)
class Schedule:
    """For each of some `layers`, by name, some choices. A tile is `"6x32"`, or `(6, 32)`.

    `tuning` is where a tuner keeps its progress. One that `is_lenient` skips what does not apply.
    """

    layers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    tuning: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    is_lenient: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.layers, Mapping) or not isinstance(self.tuning, Mapping):
            raise ScheduleError("a schedule is a JSON file, or a dict of choices for each layer")
        vars(self)["layers"] = {name: _entry(name, each) for name, each in self.layers.items()}

    @classmethod
    def of(cls, given: "Schedules") -> "Schedule":
        if isinstance(given, Schedule):
            return given
        return (
            cls.load(given)
            if isinstance(given, str | os.PathLike)
            else cls({} if given is None else given)
        )

    @classmethod
    def load(cls, path: PathLike) -> Self:
        with reading(path) as file:
            try:
                stored = json.load(file, object_pairs_hook=_without_repeats)
            except (ValueError, RecursionError) as error:
                raise FileError(f"it is not JSON: {error}") from None
            if not isinstance(stored, dict) or "layers" not in stored:
                raise FileError('a schedule is {"layers": {NAME: {CHOICE: VALUE}}}')
            if stored.get("format", _FORMAT) != _FORMAT:
                raise FileError(f"its format is {quoted(stored['format'])}; upgrade layerfold")
            return cls(stored["layers"], stored.get("tuning", {}))

    def save(self, path: PathLike) -> None:
        stored = {"format": _FORMAT, "layers": self.layers}
        with replacing(path) as file:
            extras = {"tuning": self.tuning} if self.tuning else {}
            file.write(json.dumps(stored | extras, indent=2).encode() + b"\n")

    def lenient(self) -> Self:
        return replace(self, is_lenient=True)


Schedules = Schedule | Mapping[str, Mapping[str, Any]] | PathLike | None


def _entry(layer: object, choices: object) -> dict[str, Choice]:
    with blaming(f"the schedule of layer {quoted(layer)}"):
        if not isinstance(layer, str) or not isinstance(choices, Mapping):
            raise ScheduleError(
                'give a name and a dict of choices, as in {"conv": {"tile": "6x32"}}'
            )
        return {str(name): _plain(name, choices[name]) for name in choices}


def _plain(name: object, value: object) -> Choice:
    if isinstance(value, list | tuple) and all(map(_is_whole, value)):
        return "x".join(map(str, value))
    if isinstance(value, Integral) and _is_whole(value):
        return int(value)
    if not isinstance(value, str | bool):
        raise ScheduleError(f"{quoted(name)} must be a word, a whole number, true or false")
    return value


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name in (name for name, count in Counter(name for name, _ in pairs).items() if count > 1):
        raise FileError(f"it has {quoted(name)} twice")
    return dict(pairs)
