"""Write the pages and the stub that follow from the code: `make docs`.

A test fails when they are stale.
"""

import inspect
import re
import subprocess
import sys
from enum import StrEnum
from pathlib import Path

from layerfold.dialect import OPS, Op
from layerfold.dialect.builders import Builders
from layerfold.dialect.fields import REQUIRED, AttributeField, Field, OperandField
from layerfold.dialect.op import is_built_in
from layerfold.dialect.signatures import SHARED
from layerfold.importers import nnapi, onnx, tflite
from layerfold.passes import PASSES, RuleSet
from layerfold.passes.pipelines import RULES, dashed

FOLDER = Path(__file__).parent
NOTICE = "<!-- Written by `make docs`, from the code. -->"
STUB = FOLDER.parent / "layerfold/dialect/builders.pyi"
_STUB_HEAD = """\
# Written by `make docs`, from the ops' classes.
# ruff: noqa: E501

from collections.abc import Iterable, Sequence
from typing import Any, Literal, SupportsFloat, SupportsIndex, TypedDict, Unpack

import numpy as np
from numpy.typing import DTypeLike

from layerfold.dialect.network import Network
from layerfold.dialect.op import Value
from layerfold.dialect.tensor import Tensor
from layerfold.dialect.types import Quantization, TensorType
"""


def _shown(default: object) -> str:
    if isinstance(default, StrEnum):
        return f'"{default}"'
    return f"{default:g}" if isinstance(default, float) else str(default)


def _row(field: Field) -> str:
    if isinstance(field, AttributeField):
        kind = field.codec.description
    elif isinstance(field, OperandField):
        kind = "a list of operands" if field.variadic else "an operand"
    else:
        kind = "a Network"
    default = "" if field.default is REQUIRED else f"`{_shown(field.default)}`"
    return f"| `{field.name}` | {kind} | {default} |"


def _entry(kind: type[Op]) -> str:
    rows = "\n".join(map(_row, kind.fields))
    table = f"| field | is | default |\n| --- | --- | --- |\n{rows}"
    traits = [f"`{each.__name__}`" for each in kind.__mro__[1:-2]]
    matched = f"Class `{kind.__name__}`" + f"; traits {', '.join(traits)}" * bool(traits)
    return f"### {kind.mnemonic}\n\n{inspect.getdoc(kind)}\n\n{table}\n\n{matched}."


def layers() -> str:
    families: dict[str, list[type[Op]]] = {}
    for _, kind in sorted(OPS.items()):
        if kind.__module__.startswith("layerfold."):
            families.setdefault(kind.__module__.rpartition(".")[2], []).append(kind)
    parts = [
        f"# Layers\n\n{NOTICE}",
        "Each is a builder method of `Network`, which takes its fields in this order. "
        "[The dialect](dialect.md) has what they share.",
    ]
    for family, kinds in sorted(families.items()):
        parts += [f"## {family.title()}", *map(_entry, kinds)]
    return "\n\n".join(parts) + "\n"


def operators(converters: dict[str, object]) -> str:
    families: dict[str, list[str]] = {}
    for name, converter in sorted(converters.items()):
        function = getattr(converter, "function", converter)
        families.setdefault(function.__module__.rpartition(".")[2], []).append(f"`{name}`")
    rows = (f"| {family} | {', '.join(names)} |" for family, names in sorted(families.items()))
    return "\n".join(["| family | operators |", "| --- | --- |", *rows])


def _families() -> dict[str, RuleSet]:
    steps = {name: each.step for name, each in PASSES.items() if name not in ("fold", "decompose")}
    return {name: step for name, step in steps.items() if isinstance(step, RuleSet)}


def passes() -> str:
    families = _families()
    rows = (
        f"| `{name}` | {'Its [rules](#rules).' if name in families else each.summary} |"
        for name, each in PASSES.items()
    )
    return "\n".join(["| pass | what it does |", "| --- | --- |", *rows])


def rules() -> str:
    homes = {dashed(r.name): f"`{name}`" for name, each in _families().items() for r in each.rules}
    escaped = {name: re.sub(r"([*\[<])", r"\\\1", each.summary) for name, each in RULES.items()}
    rows = (f"| `{name}` | {homes.get(name, '')} | {text} |" for name, text in escaped.items())
    return "\n".join(["| rule | in the pass | what it does |", "| --- | --- | --- |", *rows])


def _filled(name: str, *tables: str) -> str:
    """A page, with the table under each notice written anew."""
    pattern, waiting = re.escape(NOTICE) + r"\n(\|.*\n)*", iter(tables)
    return re.sub(pattern, lambda _: f"{NOTICE}\n{next(waiting)}\n", (FOLDER / name).read_text())


def pages() -> dict[str, str]:
    return {
        "layers.md": layers(),
        "optimizer.md": _filled("optimizer.md", passes(), rules()),
        "nnapi.md": _filled("nnapi.md", operators(nnapi.CONVERTERS)),
        "onnx.md": _filled("onnx.md", operators(onnx.CONVERTERS)),
        "tflite.md": _filled("tflite.md", operators(tflite.CONVERTERS)),
    }


def _declaration(name: str) -> str:
    method = getattr(Builders, name)
    signature = inspect.signature(method)
    fields = [each for key, each in signature.parameters.items() if key not in ("self", *SHARED)]
    listed = re.sub(r"= -?inf\b", "= ...", "".join(f"{each}, " for each in fields))
    summary = " ".join(method.__doc__.partition("\n\n")[0].split())
    summary = re.sub(r"(?<=\.) [^.]*:$", "", summary)  # It introduces the next paragraph.
    head = f"def {name}(self, {listed}**shared: Unpack[_Shared]) -> {signature.return_annotation}"
    return f'    {head}:\n        """{summary} """\n'


def stub() -> str:
    """The builder methods, for type checkers and editors."""
    shared = "".join(f"    {key}: {accepted}\n" for key, accepted in SHARED.items())
    methods = "".join(_declaration(name) for name in sorted(OPS) if is_built_in(OPS[name]))
    text = f"{_STUB_HEAD}class _Shared(TypedDict, total=False):\n{shared}class Builders:\n{methods}"
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename", STUB]
    return subprocess.check_output(formatter, input=text, encoding="utf-8")


if __name__ == "__main__":
    STUB.write_text(stub())
    for name, text in pages().items():
        (FOLDER / name).write_text(text)
