"""Which layers each dispatch computes. Its location says that, and IREE keeps locations."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from iree.compiler import ir

from layerfold.dialect import Op
from layerfold.dialect.ops.matrix import multiply_adds
from layerfold.errors import FileError, LayerfoldError, printable
from layerfold.lowering.emit.builder import host_operations, new_context
from layerfold.support.dimensions import as_size, is_open, typical
from layerfold.support.probing import PROBE

_KERNEL = "layerfold.kernel "


def kernel_location(ops: Sequence[Op], kernel: str) -> ir.Location:
    facts = {
        "layers": list(dict.fromkeys(op.name for op in ops)),
        "kernel": kernel,
        "multiply_adds": str(total) if is_open(total := sum(map(multiply_adds, ops))) else total,
        "arithmetic": "integers"
        if max(ops, key=lambda op: typical(multiply_adds(op))).operands[0].type.quantization
        else "floats",
    }
    return described(json.dumps(facts), ops[0].name)


def described(facts: str, layer: str) -> ir.Location:
    return ir.Location.name(_KERNEL + facts, ir.Location.name(layer))


def description_at(location: ir.Location) -> str | None:
    """A kernel's facts, as JSON. A layer's own location has no child, whatever its name."""
    if isinstance(location, ir.CallSiteLoc):
        return description_at(location.callee)
    is_nested = isinstance(location, ir.NameLoc) and isinstance(location.child_loc, ir.NameLoc)
    if is_nested and location.name_str.startswith(_KERNEL):
        return str(location.name_str.removeprefix(_KERNEL))
    return None


def _facts(location: ir.Location) -> dict[str, Any]:
    if (text := description_at(location)) is None:
        return {"layers": list(dict.fromkeys(_names(location))), "kernel": "portable"}
    with suppress(ValueError, RecursionError, LayerfoldError):  # Lowered text can be edited.
        match facts := json.loads(text):
            case {
                "layers": [*layers],
                "kernel": str(),
                "multiply_adds": int() | str() as count,
                "arithmetic": "integers" | "floats",
                **others,
            } if not others and all(isinstance(each, str) for each in layers):
                as_size(count)
                return dict(facts)
    raise FileError(f"the description of a kernel is damaged: {printable(text[:200])}")


def layers_at(location: ir.Location) -> list[str]:
    return list(_facts(location)["layers"])


def _calls(module: ir.Module) -> Iterator[ir.Operation]:
    return (each for each in host_operations(module.operation) if each.name == "flow.dispatch")


def arithmetics(module: ir.Module) -> set[str]:
    """Those in which its kernels multiply."""
    kernels = (_facts(each.location) for each in _calls(module))
    return {each["arithmetic"] for each in kernels if each.get("multiply_adds")}


def dispatches(flow: bytes, layers: Collection[str]) -> Iterator[dict[str, Any]]:
    """The name, layers, kernel and work of each, from a module at IREE's phase `flow`."""
    module = ir.Module.parse(flow, new_context())
    for call in _calls(module):
        facts, name = _facts(call.location), call.attributes["entry_points"][0].value[-1]
        if not name.startswith(PROBE):
            yield facts | {"name": name, "layers": tuple(x for x in facts["layers"] if x in layers)}


def _names(location: ir.Location) -> Iterator[str]:
    if isinstance(location, ir.NameLoc):
        yield location.name_str
    elif isinstance(location, ir.FusedLoc):
        yield from (name for each in location.locations for name in _names(each))
    elif isinstance(location, ir.CallSiteLoc):
        yield from _names(location.callee)
