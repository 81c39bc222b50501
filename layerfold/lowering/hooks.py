"""Users' changes to a lowered module: MLIR pass pipelines, transform scripts and functions."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from iree.compiler import ir
from iree.compiler.passmanager import PassManager

from layerfold.dialect import require, storage
from layerfold.errors import CompileError, InputError, blaming, printable, quoted, running
from layerfold.lowering.emit.builder import children, host_operations, new_context
from layerfold.lowering.emit.dispatch import KERNEL
from layerfold.lowering.names import tagged
from layerfold.lowering.profiling import layers_at
from layerfold.support.files import PathLike, reading

Edit = Callable[[ir.Module], object]
_ENTRY, _SEQUENCE = "__transform_main", "transform.named_sequence"
_LONGEST_CAUSE = 300
# What simplifying a kernel may bring into it, and compiling it alone still takes.
_LINKABLE = re.compile(
    r"arith\.(?!ceildiv|floordiv)\w+|scf\.(for|if|yield)|ub\.poison|memref\.(load|store)"
    r"|vector\.(broadcast|extract|insert|shuffle|from_elements|to_elements|load|store|fma)"
)


@dataclass(frozen=True)
class Hook:
    """Its `function` edits a lowered module in place. A `.lfm`'s recipe keeps its `name`."""

    name: str
    function: Edit

    def run(self, module: ir.Module) -> None:
        """What it leaves is checked here, while the fault can still be put to its name."""
        promised = _interface(module)
        with running(f"hook {quoted(self.name)}"), module.context, ir.Location.unknown():
            made = self.function(module)
            require(made is None or made is module, "it must edit the module in place")
            try:
                module.operation.verify()
            except ir.MLIRError as error:
                raise CompileError(f"it left invalid MLIR: {_cause(error)}") from None
            kept = _interface(module)
            for name in (each for each in promised if kept.get(each) != promised[each]):
                raise CompileError(
                    f"it must keep the function {name}, with the type {promised[name][0]} "
                    "and its attributes"
                )


Hookable = Hook | Edit | PathLike
Hooks = Hookable | Sequence[Hookable]


def hook(given: Hookable) -> Hook:
    """Make a hook of a pass pipeline, of a transform script or its `.mlir` file, or of a function.

    A function is given the `ir.Module`, and edits it in place.
    """
    if isinstance(given, Hook):
        return given
    if isinstance(given, str) and _SEQUENCE in given:
        digest = hashlib.sha256(text := given.encode(errors="replace")).hexdigest()
        return _script(f"script-{digest[:8]}", text)
    if isinstance(given, os.PathLike) or (isinstance(given, str) and given.endswith(".mlir")):
        with reading(given) as file:
            return _script(Path(given).name, file.read())
    if isinstance(given, str):
        with blaming(f"hook {quoted(given)}"):
            _passes(given, new_context())
        return Hook(given, partial(_run_pipeline, given))
    if not callable(given):
        kinds = "a pass pipeline, a transform script or a function"
        raise InputError(f"a hook is {kinds}, not {type(given).__name__}")
    return Hook(getattr(given, "__name__", type(given).__name__), given)


def as_hooks(given: Hooks) -> list[Hook]:
    is_list = isinstance(given, Sequence) and not isinstance(given, str | bytes)
    return [hook(each) for each in (given if is_list else [given])]  # type: ignore[arg-type, union-attr]


def run_hooks(hooks: Sequence[Hook], module: ir.Module) -> None:
    """A kernel that is no longer only loops and vectors is left for IREE's own pipeline."""
    if not hooks:
        return
    known = {each.name for kernel in _kernels(module) for each in _contents(kernel)}
    for each in hooks:
        with tagged(module):
            each.run(module)
    calls = Counter(
        each.attributes["entry_points"][0].value[0]
        for each in host_operations(module.operation)
        if each.name == "flow.dispatch"
    )
    for kernel in _kernels(module):
        names = [each.name for each in _contents(kernel)]
        is_plain = all(name in known or _LINKABLE.fullmatch(name) for name in names)
        is_single = names.count("func.func") == calls[kernel.attributes["sym_name"].value] == 1
        if not (is_plain and is_single):
            del kernel.attributes[KERNEL]


def _kernels(module: ir.Module) -> list[ir.Operation]:
    return [each.operation for each in module.body.operations if KERNEL in each.attributes]


def _contents(kernel: ir.Operation) -> Iterator[ir.Operation]:
    for each in children(kernel):
        yield from host_operations(each)


def _interface(module: ir.Module) -> dict[str, tuple[ir.Attribute | None, ...]]:
    """What callers count on, of each public function."""
    keys = "function_type", "sym_visibility", "arg_attrs", "res_attrs", "iree.reflection"
    return {
        each.attributes["sym_name"].value: tuple(each.attributes.get(key) for key in keys)
        for each in module.body.operations
        if each.operation.name == "func.func" and "sym_visibility" not in each.attributes
    }


def _passes(pipeline: str, context: ir.Context) -> PassManager:
    if not pipeline.strip() or printable(line := " ".join(pipeline.split())) != line:
        raise InputError("expected a pass pipeline, such as canonicalize,cse, or a .mlir file")
    whole = line if line.startswith("builtin.module(") else f"builtin.module({line})"
    try:
        return PassManager.parse(whole, context)
    except ValueError as error:
        cause = re.sub(r"^.*?error: ", "", str(error).strip().partition("\n")[0])
        raise InputError(f"not a pass pipeline: {cause[:_LONGEST_CAUSE]}") from None


def _run_pipeline(pipeline: str, module: ir.Module) -> None:
    try:
        _passes(pipeline, module.context).run(module.operation)
    except ir.MLIRError as error:
        raise CompileError(f"a pass failed: {_cause(error)}") from None


def _script(name: str, text: bytes) -> Hook:
    with blaming(f"hook {quoted(name)}"):
        _entry(storage.parse_module(text, new_context()))
    return Hook(name, partial(_run_script, text))


def _entry(script: ir.Module) -> ir.Operation:
    symbols = ir.SymbolTable(script.operation)
    entry = symbols[_ENTRY].operation if _ENTRY in symbols else None
    if entry is None or entry.name != _SEQUENCE or not len(entry.regions[0].blocks):
        raise InputError(f"a transform script needs a {_SEQUENCE} @{_ENTRY}")
    return entry


def _run_script(text: bytes, module: ir.Module) -> None:
    from iree.compiler.dialects.transform.interpreter import apply_named_sequence

    script = storage.parse_module(text, module.context)
    try:
        apply_named_sequence(module, _entry(script), script)
    except ValueError as error:
        said = " ".join(str(error).partition("Diagnostic message")[2].split()).lstrip(": ")
        cause = re.sub(r'^at loc\("-":(\d+):\d+\)', r"line \1", said)
        raise CompileError(f"the script failed: {printable(cause[:_LONGEST_CAUSE])}") from None


def _cause(error: ir.MLIRError) -> str:
    for first in error.error_diagnostics:
        layers = "".join(f" (layer {quoted(each)})" for each in layers_at(first.location)[:1])
        return printable(first.message[:_LONGEST_CAUSE]) + layers
    return "it gave no reason"
