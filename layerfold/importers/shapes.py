"""The shapes of a model's inputs, from what it declares and what its user gives."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from layerfold.errors import InputError, quoted, unknown
from layerfold.support.dimensions import Dim, as_name, as_size, names_in, parse, substituted
from layerfold.support.signature import Shape, Shapes

Declared = Mapping[str, Sequence[int | str | None]]
"""Each input's sizes: a number, the text that names an open one, or None for one with no name."""

_BATCH = re.compile("batch", re.IGNORECASE)
_LENGTH = re.compile("seq|len|time|frame|token|step|sample|point", re.IGNORECASE)


def input_shapes(declared: Declared, given: Shapes, keeps_batch: bool = False) -> dict[str, Shape]:
    """What is given for a named size serves each input that has it. An open batch defaults to 1."""
    if not isinstance(given, Mapping):
        raise InputError(f"give the shapes as a dict, not {type(given).__name__}")
    texts = {x: dict.fromkeys(shape) for x, shape in declared.items()}
    names = _names([x for sizes in texts.values() for x in sizes if isinstance(x, str)])
    taken = set(names_in(list(names.values())))

    def size_of(name: str, axis: int, size: int | str | None) -> int:
        if size is not None:
            return names[size] if isinstance(size, str) else size
        taken.add(fresh := _unused(as_name(f"{name}_{axis}"), taken))
        return parse(fresh)

    shapes = {x: tuple(size_of(x, *each) for each in enumerate(s)) for x, s in declared.items()}
    vectors = {x for x, shape in shapes.items() if len(shape) == 1} - taken
    given = {k: (x,) if k in vectors and isinstance(x, int) else x for k, x in given.items()}
    sizes = {} if keeps_batch else dict.fromkeys(_batches(declared, shapes), 1)
    sizes |= _given_sizes(shapes, names, given)
    whole = {name: _shape(name, x, shapes[name]) for name, x in given.items() if _is_shape(x)}
    return {name: substituted(shape, sizes) for name, shape in shapes.items()} | whole


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _names(texts: Sequence[str]) -> dict[str, int]:
    """Exporters also write expressions there, such as `past + 1`. Any other text is a name."""
    plain = {text for text in texts if as_name(text) == text}
    found = {text: parse(text) for text in plain}
    for text in (each for each in dict.fromkeys(texts) if each not in found):
        with suppress(ValueError):
            if isinstance(size := parse(text), Dim) and size.names <= plain:
                found[text] = size
        if text not in found:
            found[text] = parse(_unused(as_name(text), set(names_in(list(found.values())))))
    return found


def _batches(declared: Declared, shapes: Mapping[str, Shape]) -> set[str]:
    """Those that are called so or else, where nothing says otherwise, those that come first."""
    called = {name for name in names_in(list(shapes.values())) if _BATCH.search(name)}
    later = names_in([shape[1:] for shape in shapes.values()])
    for name, shape in shapes.items():
        if shape[1:] and isinstance(first := shape[0], Dim) and first.is_name:
            is_unnamed = declared[name][0] is None
            is_other = first.text in later or _LENGTH.search(first.text) or called & later
            called |= {first.text} if is_unnamed or not is_other else set()
    return called


def _is_shape(given: Any) -> bool:
    return not isinstance(given, str) and getattr(given, "ndim", hasattr(given, "__len__")) > 0


def _given_sizes(
    shapes: Mapping[str, Shape], names: Mapping[str, int], given: Shapes
) -> dict[str, int]:
    known = {name: name for name in sorted(names_in(list(shapes.values())))}
    known |= {text: str(size) for text, size in names.items() if str(size) in known}
    sizes: dict[str, int] = {}
    for name, value in given.items():
        if _is_shape(value):
            if name not in shapes:
                hint = "; as an open size, it takes one number" * (name in known)
                raise InputError(unknown("input", name, shapes) + hint)
            pairs = zip(shapes[name], _shape(name, value, shapes[name]), strict=True)
            sizes |= {old.text: new for old, new in pairs if isinstance(old, Dim) and old.is_name}
    for name, value in (each for each in given.items() if not _is_shape(each[1])):
        if name in known:
            (size,) = _sizes([value], f"the size {quoted(name)} cannot be {value!r}")
            if (other := sizes.get(known[name], size)) != size and any(
                map(_is_shape, given.values())
            ):
                raise InputError(f"the size {quoted(name)} is given as both {size} and {other}")
            sizes[known[name]] = size
        elif name in shapes:
            raise InputError(
                f"input {quoted(name)} is {_pattern(shapes[name])}; give all its sizes"
            )
        elif known:
            raise InputError(unknown("open size", name, known))
        else:
            raise InputError(f"the model has no open size {quoted(name)}, nor any other")
    return sizes


def _pattern(shape: Shape) -> str:
    return f"[{', '.join(map(str, shape))}]"


def _shape(name: str, given: Any, declared: Shape) -> Shape:
    message = f"input {quoted(name)} is {_pattern(declared)}, so it cannot have the shape {given}"
    if len(given) != len(declared):
        raise InputError(message)
    return _sizes(given, message)


def _sizes(given: Sequence[Any], message: str) -> Shape:
    try:
        sizes = tuple(map(as_size, given))
    except (TypeError, ValueError):
        raise InputError(message) from None
    if any(not isinstance(size, Dim) and size < 0 for size in sizes):
        raise InputError(message)
    return sizes
