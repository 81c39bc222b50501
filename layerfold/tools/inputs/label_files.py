"""The names of classes in a text: one a line, in order or with their indices."""

import re
from collections.abc import Collection

from layerfold.errors import InputError, quoted

_INDEX = r"""["']?(?P<index>\d{1,9})(?:\.0(?! ))?["']?"""
_LEADING = re.compile(rf"[{{\s]*{_INDEX}(?:(?:\s*[:,;=)|]|\.\s|\s+-\s|\s)(?P<name>.*))?")
_TRAILING = re.compile(rf"[{{\s]*(?P<name>.*[^\s:,;=])[\s:,;=]+{_INDEX}[,}}]*")
_EMPTY = re.compile(r"[{}\s,;]*|```.*")
_UNNAMED = "?"


def class_names(text: str, counts: Collection[int]) -> list[str]:
    """A name for each class. The `counts` that the model allows settle some doubts."""
    lines = [line.strip() for line in text.rstrip().splitlines()]
    filled = {n: line for n, line in enumerate(lines, 1) if not _EMPTY.fullmatch(line)}
    plain = lines if len(lines) in counts or len(filled) not in counts else [*filled.values()]
    for pattern in _LEADING, _TRAILING:
        found = {n: match for n, line in filled.items() if (match := pattern.fullmatch(line))}
        names = [_unquoted(match["name"] or "") for match in found.values()]
        # Numbers are part of the names if nothing else tells those apart, as in "30 mph".
        if len(set(names)) < 2 or (2 * len(found) <= len(filled) and len(found) not in counts):
            continue
        indices = [int(match["index"]) for match in found.values()]
        strays = [n for n in filled if n > min(found) and n not in found]
        named, top = dict(zip(indices, names, strict=True)), max(indices)
        has_gaps = len(plain) not in counts and top + 1 in counts and pattern is _LEADING
        if not strays and len(named) == len(indices) and (top + 1 == len(named) or has_gaps):
            return [named.get(index) or _UNNAMED for index in range(top + 1)]
        # In the order of their lines, from 0 or from 1, they agree with taking them by line.
        places = {n: place for place, n in enumerate(filled)}
        shifts = {index - places[n] for n, index in zip(found, indices, strict=True)}
        if top <= len(plain) and shifts not in ({0}, {1}) and 2 * len(named) > len(plain):
            again = [n for i, n in enumerate(found) if indices[i] in indices[:i]]
            line, cause = (
                (strays[0], "has no index")
                if strays
                else (again[0], "repeats an index")
                if again
                else ([*found][indices.index(top)], "has an index past the last class")
            )
            raise InputError(
                f"line {line}: {quoted(filled[line][:40])} {cause}; "
                "give each class its own, counting from 0, or give none"
            )
    return plain


def _unquoted(name: str) -> str:
    """A name without the punctuation of the CSV, JSON or Python that it was in."""
    name = name.strip().rstrip(",;")
    found = re.fullmatch(r"""u?(["'])(.*)\1\s*}?""", name)
    return found[2] if found else name
