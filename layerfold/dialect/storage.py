"""The module around a network's layers, and its text and bytecode.

module attributes {nn.version = 2 : i64} {
  func.func @main(%x: tensor<2xf32> {nn.name = "x"}) -> (tensor<2xf32> {nn.name = "y"}) {...}
}
"""

import hashlib
import io
import re
import subprocess
import sys
from binascii import unhexlify
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np
from iree.compiler import ir

from layerfold.dialect import migration
from layerfold.dialect.contexts import count_weights, network_context
from layerfold.dialect.types import require
from layerfold.errors import FileError, printable
from layerfold.support.children import run_tool
from layerfold.support.files import PathLike, as_path, replacing
from layerfold.support.limits import check_graphs

if TYPE_CHECKING:
    from layerfold.dialect.network import Network

VERSION = 2

MAGIC = b"ML\xefR"
# Each has a `save`. They build on the dialect, which knows them only by name, and loads one on use.
_EXPORTERS = {".onnx": "layerfold.exporters.onnx"}
_ELIDED_ABOVE = 16
_UNNAMED = re.compile(r" loc\(unknown\)$", re.MULTILINE)
_NAMED = re.compile(r' loc\("[^"\n]*"\)')
_NOT_CODE = re.compile(r'"(?:[^"\\\n]++|\\.)*+"|//.*|->|>=')
_ESCAPE = re.compile(rb"\\\\|\\([0-9A-F]{2})")
_DEEPEST_BRACKETS = 256
_ODD_ELEMENTS = re.compile(r"\barray<(?!(?:i1|i8|i16|i32|i64|f32|f64)\b)(\w+)|\bdense<\[*\(")
_PROPERTIES = re.compile(r'^\s*(?:%\S+ = )?"(nn\.\w+)"\([^()]*\) <', re.MULTILINE)

# For every op that they hand out, the bindings search the disk for this module, until it is found.
sys.modules.setdefault("iree.compiler.dialects.nn", ModuleType("iree.compiler.dialects.nn"))


def empty_module(context: ir.Context | None = None) -> ir.Module:
    with context or network_context(), ir.Location.unknown() as nowhere:
        module = ir.Module.create()
        _stamp(module)
        attributes = {
            "sym_name": ir.StringAttr.get("main"),
            "function_type": ir.TypeAttr.get(ir.FunctionType.get([], [])),
        }
        function = ir.Operation.create(
            "func.func", attributes=attributes, regions=1, ip=ir.InsertionPoint(module.body)
        )
        body = function.regions[0].blocks.append()
        ir.Operation.create("func.return", loc=nowhere, ip=ir.InsertionPoint(body))
    return module


def _stamp(module: ir.Module) -> None:
    version = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), VERSION)
    module.operation.attributes["nn.version"] = version


def module_of(function: ir.OpView) -> ir.Module:
    """A new module with a copy of `function`, which shares its weights."""
    with function.context, ir.Location.unknown():
        module = ir.Module.create()
        _stamp(module)
        _copy_function(function, module.body, "main")
    return module


def embed(module: ir.Module, region: ir.Region, symbol: str) -> None:
    """Put a copy of the function of `module` into an empty region, in the current context."""
    if module.context is not ir.Context.current:
        module = ir.Module.parse(bytecode(module))
    _copy_function(module.body.operations[0], region.blocks.append(), symbol)


def _copy_function(function: ir.OpView, block: ir.Block, symbol: str) -> None:
    copy = function.operation.clone(ip=ir.InsertionPoint(block))
    copy.attributes["sym_name"] = ir.StringAttr.get(symbol)


def only_function(blocks: Sequence[ir.Block]) -> ir.OpView:
    """The function that is all there is in a module or in a layer's region."""
    functions = [function for block in blocks for function in block.operations]
    single = len(blocks) == len(functions) == 1 and functions[0].operation.name == "func.func"
    single = single and not blocks[0].arguments and len(functions[0].regions[0].blocks) == 1
    require(single, "expected one func.func")
    last = terminator(functions[0])
    require(last.name == "func.return", "the function must end with a return")
    return functions[0]


def terminator(function: ir.OpView) -> ir.Operation:
    return next(iter(reversed(function.regions[0].blocks[0].operations))).operation


def parse_module(source: str | bytes, context: ir.Context) -> ir.Module:
    if isinstance(source, bytes) and source.startswith(MAGIC):
        source = _rewritten(source)
    else:
        source = source if isinstance(source, str) else source.decode("utf-8-sig", errors="replace")
        _check_nesting(source)
    try:
        return ir.Module.parse(source, context)
    except RuntimeError:  # The bindings could not decode MLIR's own message.
        raise FileError("not valid MLIR: a name in it is not UTF-8") from None
    except ir.MLIRError as error:
        if isinstance(source, str) and (bare := _NAMED.sub("", source)) != source:
            parse_module(bare, context)  # With no layer's name in its place, it gives the line.
        raise FileError(f"not valid MLIR: {_first_diagnostic(error)}") from None


def _rewritten(content: bytes) -> bytes:
    """MLIR's reader may abort, hang or fill the memory on damaged bytecode, so a child reads it."""
    flags = "--allow-unregistered-dialect", "--emit-bytecode", "--mlir-disable-threading"
    megabytes = len(content) >> 20
    with suppress(subprocess.TimeoutExpired):
        (done,) = run_tool("iree-opt", flags, [content], 20 + megabytes // 10, 512 + 16 * megabytes)
        if done.returncode == 0:
            return done.stdout
        if found := re.search(rb"error: (.{1,200})", done.stderr):
            raise FileError(f"not valid MLIR: {printable(found[1].decode(errors='replace'))}")
    raise FileError("not valid MLIR: its bytecode is damaged")


def _check_nesting(source: str) -> None:
    """MLIR's parser calls itself for each bracket, and would overflow the stack."""
    code = np.frombuffer(_NOT_CODE.sub("", source).encode(errors="replace"), np.uint8)
    steps = np.isin(code, list(b"([{<")).view(np.int8) - np.isin(code, list(b")]}>"))
    if np.cumsum(steps[steps != 0]).max(initial=0) > _DEEPEST_BRACKETS:
        raise FileError(f"its brackets are nested over {_DEEPEST_BRACKETS} deep")


def _contents(block: ir.Block) -> tuple[int, list[ir.Block]]:
    """Constants are not layers. Those of a subgraph are inside its function."""
    operations = [each.operation for each in block.operations]
    inner = (b for op in operations for region in op.regions for b in region.blocks)
    functions = (function for each in inner for function in each.operations)
    bodies = [body for each in functions for region in each.regions for body in region.blocks]
    return sum(op.name not in ("nn.constant", "func.return") for op in operations), bodies


def parse(source: str | bytes) -> ir.Module:
    """A module of the right form, whose layers are still to be verified."""
    module = parse_module(source, network_context())
    count_weights(len(source))
    _check_readable(text(module, elide=True))
    _check_version(module)
    check_graphs(only_function([module.body]).regions[0].blocks, _contents)

    def unname(operation: ir.Operation) -> ir.WalkResult:
        if operation.name in ("builtin.module", "func.func", "func.return"):
            operation.location = ir.Location.unknown(module.context)
        return ir.WalkResult.ADVANCE

    module.operation.walk(unname)
    return module


def _check_readable(printed: str) -> None:
    """The bindings abort on a name that is not UTF-8, and cannot show all else that MLIR parses."""
    for string in (each for each in _NOT_CODE.findall(printed) if "\\" in each):
        raw = _ESCAPE.sub(lambda found: unhexlify(found[1] or b"5C"), string.encode())
        if raw.decode(errors="ignore").encode() != raw:
            raise FileError(f"the name {printable(string[:80])} is not UTF-8")
    if re.search(r"[=,[] ?loc\(", code := _NOT_CODE.sub("", printed)):
        raise FileError("an attribute holds a location")
    if found := _ODD_ELEMENTS.search(code):
        raise FileError(f"an attribute holds {found[1] or 'complex'} numbers, which no layer takes")
    # They hide the properties of an unregistered op, which would read as defaults.
    if found := _PROPERTIES.search(printed):
        raise FileError(f"{found[1]} has properties, <{{...}}>; write them as attributes, {{...}}")


def _first_diagnostic(error: ir.MLIRError) -> str:
    first = error.error_diagnostics[0]
    line = re.search(r'":([1-9]\d*):\d+', str(first.location))
    return printable((f"line {line[1]}: " if line else "") + first.message[:200])


def _check_version(module: ir.Module) -> None:
    """Text written by hand may leave the version out, and is then taken to be current."""
    if "nn.version" in module.operation.attributes:
        version = module.operation.attributes["nn.version"]
        require(isinstance(version, ir.IntegerAttr), "nn.version must be an integer")
        if version.value > VERSION:
            raise FileError(
                f"it was saved by a newer layerfold (dialect version {version.value}, "
                f"and this one reads {VERSION}); upgrade layerfold"
            )
        if version.value < 2:
            migration.from_version_1(module)
    with module.context:
        _stamp(module)


def text(module: ir.Module, elide: bool) -> str:
    limit = _ELIDED_ABOVE if elide else None
    printed: str = module.operation.get_asm(
        large_elements_limit=limit, enable_debug_info=True, use_local_scope=True
    )
    return _UNNAMED.sub("", printed).rstrip() + "\n"


def bytecode(module: ir.Module) -> bytes:
    module.operation.write_bytecode(buffer := io.BytesIO())
    return buffer.getvalue()


def save(network: "Network", path: PathLike) -> None:
    if (suffix := as_path(path).suffix.lower()) in _EXPORTERS:
        import_module(_EXPORTERS[suffix]).save(network, path)
    elif suffix in (".mlir", ".mlirbc"):
        with replacing(path) as file:
            file.write(network.text().encode() if suffix == ".mlir" else network.bytecode())
    else:
        raise FileError(f"{path}: a network is saved as .mlir, .mlirbc or {', '.join(_EXPORTERS)}")


def digest(module: ir.Module) -> bytes:
    """Of its bytecode, which is never all in memory."""
    found = hashlib.sha256()
    module.operation.write_bytecode(SimpleNamespace(write=found.update))
    return found.digest()


def rename(module: ir.Module, symbol: str) -> None:
    module.operation.attributes["sym_name"] = ir.StringAttr.get(symbol, module.context)
