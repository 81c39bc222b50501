"""The rows and cells of a text of numbers, as people, spreadsheets and programs write them."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from layerfold.errors import InputError, quoted

# A spreadsheet's errors begin as comments do.
_COMMENT = re.compile(r"#(?!N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE)!).*|^\s*```.*")
_SEPARATOR = re.compile(r'"?sep=(.)"?[\s,;]*', re.IGNORECASE)
_WORD = re.compile(r'[^\s,;|\[\]"]+')
_PLAIN = re.compile(r'[^\s,;\[\]"]+')
_GROUPS = r"[-+]?[1-9]\d{0,2}(?:[%s]\d{3})+"
_SPACES = " \u00a0\u202f'"
# These are 1.234,5 or 0,5; then 1,234.5; and then a number that could be of either kind.
_DECIMAL_COMMA = re.compile(rf"(?:{_GROUPS % f'.{_SPACES}'}|[-+]?\d+),\d+(?:[eE][-+]?\d+)?")
_DECIMAL_POINT = re.compile(rf"{_GROUPS % f',{_SPACES}'}\.\d+")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Cell(NamedTuple):
    line: int
    text: str


Row = list[Cell]


@dataclass(frozen=True)
class Table:
    """Each cell should be a number as Python spells it. `remarks` say what was assumed."""

    rows: list[Row]
    remarks: list[str] = field(default_factory=list)


def read_table(text: str) -> Table:
    """The table in `text`, without its comments, its heading and any column of row names."""
    lines = [
        Cell(number, bare)
        for number, line in enumerate(text.replace("\u2212", "-").splitlines(), 1)
        if _WORD.search(bare := _COMMENT.sub("", line))
    ]
    named = _SEPARATOR.fullmatch(lines[0].text) if lines else None
    if not (lines := lines[bool(named) :]):
        return Table([])
    separator = named[1] if named else _separator(lines)
    rows, remarks = [_cells(line, separator) for line in lines], []
    start = next((i for i, row in enumerate(rows) if not _is_heading(row, rows[-1])), 0)
    is_indexed = _has_row_names(rows[start:], [str(n) for n in range(len(rows[start]) - 1)])
    if start := start + is_indexed:
        remarks.append(f"line {lines[start - 1].line} is taken to end a heading")
        if is_indexed or _has_row_names(rows[start - 1 :], None):
            rows = [row[1:] for row in rows]
            remarks.append("the first column is taken to name the rows")
    lines, rows = lines[start:], rows[start:]
    if any("[" in line.text for line in lines):
        return Table(list(filter(None, _bracketed(lines))), remarks)
    _refuse_holes(rows)
    cells = [cell for row in rows for cell in row]
    if has_commas := _has_decimal_commas(cells, separator == ";"):
        remarks.append("its commas are taken as decimal marks")
    elif separator == ";" and any(len(_numbers(cell, False)) > 1 for cell in cells):
        rows = [[cell] for cell in cells if cell.text]  # As in 1 2 3; 4 5 6.
    return Table([[n for c in row for n in _numbers(c, has_commas)] for row in rows], remarks)


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _has_words(text: str) -> bool:
    return any(not _is_number(w) and any(map(str.isalpha, w)) for w in _WORD.findall(text))


def _separator(lines: Sequence[Cell]) -> str:
    """What parts the cells, going by the lines of numbers. A space stands for any white space."""
    numeric = [line.text for line in lines if not _has_words(line.text)] or [lines[-1].text]
    text = re.sub(r'"[^"\n]*"', "0", "\n".join(numeric))
    if marks := [mark for mark in ";\t|" if mark in text]:
        return marks[0]
    return "," if "," in text and not re.search(r"\d +[-+\d]", text) else " "


def _cells(line: Cell, separator: str) -> Row:
    try:
        text = line.text.strip() if separator == " " else line.text
        # A whole tensor may be on one line, which is longer than the reader allows a cell to be.
        texts = (
            next(csv.reader([text], delimiter=separator, skipinitialspace=True))
            if '"' in text
            else text.split(None if separator == " " else separator)
        )
    except (csv.Error, ValueError) as error:
        raise InputError(f"line {line.line} is not a row of a table: {error}") from None
    return [Cell(line.line, each.strip()) for each in texts]


def _is_heading(row: Row, last: Row) -> bool:
    """A row as wide as the data, with numbers among its words, is data with a fault in it."""
    texts, data = ([cell.text for cell in each if cell.text] for each in (row, last))
    has_numbers = any(re.search(r"\d", text) and not _has_words(text) for text in texts)
    return any(map(_has_words, texts)) and (not has_numbers or len(texts) != len(data))


def _has_row_names(rows: Sequence[Row], columns: list[str] | None) -> bool:
    """pandas and R leave the corner above the rows' names empty. Columns may be just numbered."""
    (corner, *names), *body = rows
    is_full = all(len(row) == len(names) + 1 and row[0].text for row in body)
    is_header = columns in (None, [name.text for name in names]) and all(n.text for n in names)
    return bool(body and names) and not corner.text and is_full and is_header


def _bracketed(lines: Sequence[Cell]) -> Iterator[Row]:
    """In a list as numpy, JSON or MATLAB has it, a bracket or a semicolon ends a row."""
    row: Row = []
    for line, text in lines:
        for word in re.findall(rf"[\[\];]|{_PLAIN.pattern}", text):
            if word in ("[", "]", ";"):
                yield row
                row = []
            else:
                row.append(Cell(line, word))
    yield row


def _refuse_holes(rows: Sequence[Row]) -> None:
    """Passing over an empty cell would move every later number."""
    if len(set(map(len, rows))) == 1:
        for index, column in enumerate(zip(*rows, strict=True), 1):
            if 0 < len(empty := [cell for cell in column if not cell.text]) < len(column):
                raise InputError(f"line {empty[0].line}: column {index} is empty; give it a number")


def _has_decimal_commas(cells: Sequence[Cell], is_usual: bool) -> bool:
    """Whether each comma is within one number. Unless that `is_usual`, 1,234 is in doubt."""
    commas = [cell for cell in cells if "," in cell.text]
    if not commas or not all(_DECIMAL_COMMA.fullmatch(cell.text) for cell in commas):
        return False
    points = [cell for cell in cells if "." in cell.text and "," not in cell.text]
    if any("." in cell.text for cell in commas):  # Points are shown to part thousands.
        points = [cell for cell in points if not re.fullmatch(_GROUPS % ".", cell.text)]
    if points:
        raise InputError(
            f"line {commas[0].line} has {quoted(commas[0].text)} and line {points[0].line} has "
            f"{quoted(points[0].text)}; write one decimal mark, and none between thousands"
        )
    if not is_usual and all(_EITHER.fullmatch(cell.text) for cell in commas):
        raise InputError(
            f"line {commas[0].line}: the comma in {quoted(commas[0].text)} may mark decimals or "
            "thousands; write decimal points, and no mark between thousands"
        )
    return True


def _numbers(cell: Cell, has_commas: bool) -> Row:
    """A cell has several if its file mixes separators."""
    text = cell.text
    if has_commas:
        text = re.sub(f"[.{_SPACES}]", "", text) if _is_grouped(text) else text
        return [Cell(cell.line, text.replace(",", "."))] if text else []
    if _DECIMAL_POINT.fullmatch(text):
        text = re.sub(f"[,{_SPACES}]", "", text)
    return [Cell(cell.line, word) for word in _PLAIN.findall(text)]


def _is_grouped(text: str) -> bool:
    return bool(re.fullmatch(_GROUPS % f".{_SPACES}", text.partition(",")[0]))
