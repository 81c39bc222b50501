"""The module around a network's layers, and its text and bytecode.

module attributes {nn.version = 1 : i64} {
  func.func @main(%x: tensor<2xf32> {nn.name = "x"}) -> (tensor<2xf32> {nn.name = "y"}) {...}
}
"""

import io
import re
import sys
from collections.abc import Sequence
from types import ModuleType

from iree.compiler import ir

from layerfold.dialect.types import require
from layerfold.errors import FileError, printable

VERSION = 1

_BYTECODE_MAGIC = b"ML\xefR"
_ELIDED_ABOVE = 16
_UNNAMED = re.compile(r" loc\(unknown\)$", re.MULTILINE)
_NAMED = re.compile(r' loc\("[^"\n]*"\)')
_PROPERTIES = re.compile(r'^\s*(?:%\S+ = )?"(nn\.\w+)"\([^()]*\) <', re.MULTILINE)

# For every op that they hand out, the bindings search the disk for this module, until it is found.
sys.modules.setdefault("iree.compiler.dialects.nn", ModuleType("iree.compiler.dialects.nn"))


def _context() -> ir.Context:
    """Weights live as long as their context, so each network gets its own."""
    context = ir.Context()
    context.enable_multithreading(False)
    # IREE's bindings cannot register a dialect from Python.
    context.allow_unregistered_dialects = True
    return context


def empty_module(context: ir.Context | None = None) -> ir.Module:
    with context or _context(), ir.Location.unknown() as nowhere:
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
    if isinstance(source, bytes) and not source.startswith(_BYTECODE_MAGIC):
        source = source.decode("utf-8-sig", errors="replace")
    try:
        return ir.Module.parse(source, context)
    except ir.MLIRError as error:
        if isinstance(source, str) and (bare := _NAMED.sub("", source)) != source:
            parse_module(bare, context)  # With no layer's name in its place, it gives the line.
        raise FileError(f"not valid MLIR: {_first_diagnostic(error)}") from None


def parse(source: str | bytes) -> ir.Module:
    """A module of the right form, whose layers are still to be verified."""
    module = parse_module(source, _context())
    _check_version(module)
    only_function([module.body])

    def unname(operation: ir.Operation) -> ir.WalkResult:
        if operation.name in ("builtin.module", "func.func", "func.return"):
            operation.location = ir.Location.unknown(module.context)
        return ir.WalkResult.ADVANCE

    module.operation.walk(unname)
    # The bindings hide the properties of an unregistered op, which would read as defaults.
    if found := _PROPERTIES.search(text(module, elide=True)):
        raise FileError(f"{found[1]} has properties, <{{...}}>; write them as attributes, {{...}}")
    return module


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


def rename(module: ir.Module, symbol: str) -> None:
    module.operation.attributes["sym_name"] = ir.StringAttr.get(symbol, module.context)
