"""The module around a network's layers, and its text and bytecode.

module attributes {nn.version = 1 : i64} {
  func.func @main(%x: tensor<2xf32> {nn.name = "x"}) -> (tensor<2xf32> {nn.name = "y"}) {...}
}
"""

import io
import re
from collections.abc import Sequence

from iree.compiler import ir

from layerfold.dialect.types import require
from layerfold.errors import FileError, printable

VERSION = 1

_BYTECODE_MAGIC = b"ML\xefR"
_ELIDED_ABOVE = 16
_PROPERTIES = re.compile(r'^\s*(?:%\S+ = )?"(nn\.\w+)"\([^()]*\) <', re.MULTILINE)


def _context() -> ir.Context:
    """Weights live as long as their context, so each network gets its own."""
    context = ir.Context()
    context.enable_multithreading(False)
    # IREE's bindings cannot register a dialect from Python.
    context.allow_unregistered_dialects = True
    return context


def empty_module() -> ir.Module:
    with _context(), ir.Location.unknown() as nowhere:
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


def clone(module: ir.Module) -> ir.Module:
    with module.context, ir.Location.unknown():
        copy = ir.Module.create()
        _stamp(copy)
        module.body.operations[0].operation.clone(ip=ir.InsertionPoint(copy.body))
    return copy


def names(function: ir.OpView, key: str, count: int) -> list[str]:
    """The names of the inputs (`arg_attrs`) or outputs (`res_attrs`), which text may leave out."""
    role = "input" if key == "arg_attrs" else "output"
    found = [f"{role}_{index}" for index in range(count)]
    if key in function.attributes:
        for index, attributes in enumerate(function.attributes[key]):
            if "nn.name" in attributes:
                require(isinstance(attributes["nn.name"], ir.StringAttr), "nn.name must be text")
                found[index] = attributes["nn.name"].value_bytes.decode(errors="replace")
    require(len(set(found)) == count, f"two {role}s have the same name")
    return found


def set_signature(function: ir.OpView, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Name the function's arguments and results, and bring its type up to date with its body."""
    body = function.regions[0].blocks[0]
    returned = next(iter(reversed(body.operations))).operands
    type = ir.FunctionType.get(body.arguments.types, [value.type for value in returned])
    function.attributes["function_type"] = ir.TypeAttr.get(type)
    for key, listed in ("arg_attrs", inputs), ("res_attrs", outputs):
        named = [ir.DictAttr.get({"nn.name": ir.StringAttr.get(name)}) for name in listed]
        function.attributes[key] = ir.ArrayAttr.get(named)


def parse(source: str | bytes) -> ir.Module:
    """A module of the right form, whose layers are still to be verified."""
    if isinstance(source, bytes) and not source.startswith(_BYTECODE_MAGIC):
        source = source.decode("utf-8-sig", errors="replace")
    try:
        module = ir.Module.parse(source, _context())
    except ir.MLIRError as error:
        raise FileError(f"not valid MLIR: {_first_diagnostic(error)}") from None
    _check_version(module)
    functions = list(module.body.operations)
    single = len(functions) == 1 and functions[0].operation.name == "func.func"
    require(single and len(functions[0].regions[0].blocks) == 1, "expected one func.func")
    *_, last = functions[0].regions[0].blocks[0].operations
    require(last.operation.name == "func.return", "the function must end with a return")
    for frame in module, functions[0], last:
        frame.operation.location = ir.Location.unknown(module.context)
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
    return printed.replace(" loc(unknown)\n", "\n").removesuffix(" loc(unknown)").rstrip() + "\n"


def bytecode(module: ir.Module) -> bytes:
    module.operation.write_bytecode(buffer := io.BytesIO())
    return buffer.getvalue()
