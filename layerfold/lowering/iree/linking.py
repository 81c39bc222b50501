"""Taking the kernels out of a lowered module, and leaving calls to their object files."""

import hashlib
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from iree.compiler import ir

from layerfold.dialect.types import INT32
from layerfold.lowering.emit import native
from layerfold.lowering.emit.builder import (
    attribute,
    children,
    create,
    host_operations,
    index_attribute,
    inside,
    new_context,
    segments,
    value,
)
from layerfold.lowering.emit.dispatch import KERNEL, SCALAR
from layerfold.lowering.emit.expressions import element_type
from layerfold.lowering.iree.elf import calls_another
from layerfold.lowering.iree.flags import cpu_features
from layerfold.lowering.iree.objects import KernelSource
from layerfold.lowering.profiling import layers_at
from layerfold.support.memory import ALIGNMENT
from layerfold.targets import Target

STUBS = "kernels"
_UNNAMED, _HOLDER = "layerfold_unnamed", "_holder"
# Where the assembler has another name than LLVM.
_EXTENSIONS = {"fullfp16": "fp16"}
# Under a target that picks its kernels as it loads, each is compiled for just what it uses.
_NEEDS = {"llvm.aarch64.neon.sdot": "dotprod", "llvm.aarch64.neon.smmla": "i8mm"}


@dataclass(frozen=True, kw_only=True)
class _Found:
    """A kernel in the host program, and the dispatch that calls it."""

    executable: ir.Operation
    dispatch: ir.Operation
    source: KernelSource
    layout: ir.Attribute


class Linker:
    """Works on a copy of `module`. `sources` has each distinct kernel once.

    Their code leaves the `reserved` registers alone.
    """

    def __init__(self, module: ir.Module, target: Target, reserved: Sequence[str] = ()) -> None:
        with module.context, ir.Location.unknown():
            self._host = module.operation.clone(ip=False).operation
            self._symbols = ir.SymbolTable(self._host)
            dispatches = [x for x in host_operations(self._host) if x.name == "flow.dispatch"]
            called = {
                x: self._symbols[x.attributes["entry_points"][0].value[0]] for x in dispatches
            }
            self._found = [
                _taken_out(executable.operation, dispatch, target, reserved)
                for dispatch, executable in called.items()
                if KERNEL in executable.attributes
            ]
        self.sources = list({each.source.symbol: each.source for each in self._found}.values())

    def link(self, objects: Mapping[str, bytes]) -> tuple[bytes, dict[str, bytes]]:
        """The host program, and the files that it names.

        A kernel that calls the C library stays in it, since only there does IREE supply that.
        """
        alone = {symbol for symbol, code in objects.items() if not calls_another(code, symbol)}
        linked = [each for each in self._found if each.source.symbol in alone]
        distinct = list({each.source.symbol: each for each in linked}.values())
        with self._host.context, ir.Location.unknown():
            if distinct:
                with ir.InsertionPoint.at_block_begin(self._host.regions[0].blocks[0]):
                    _stubs(distinct)
            for each in linked:
                entry = ir.SymbolRefAttr.get([STUBS, _stub_name(each.source)])
                each.dispatch.attributes["entry_points"] = attribute([entry])
                each.executable.erase()
        self._host.write_bytecode(buffer := io.BytesIO())
        return buffer.getvalue(), {x.source.file: objects[x.source.symbol] for x in distinct}


def _stub_name(source: KernelSource) -> str:
    """It is what a profile calls the kernel."""
    return source.symbol.removesuffix("_code")


def _taken_out(
    executable: ir.Operation, dispatch: ir.Operation, target: Target, reserved: Sequence[str]
) -> _Found:
    """Its text has no layer's name in it, so equal code has an equal digest."""
    _, module, _ = children(executable)
    (function,) = children(module)
    layout = pipeline_layout(*map(len, _arguments(function)))
    if target.extensions:
        names = {each.attributes["intrin"].value for each in _intrinsics(function)}
        target = replace(target, features=tuple(_NEEDS[x] for x in _NEEDS if x in names))
    kind = _target(target, _UNNAMED, SCALAR in executable.attributes, reserved)
    # IREE makes every function local but its library's, so the assembler is told otherwise.
    directives = [f".globl {_UNNAMED}", f".hidden {_UNNAMED}, {_UNNAMED}_library_query"]
    text = _alone(
        _UNNAMED, kind, layout, directives, lambda: _bind(function.clone().operation, layout)
    )
    mnemonic = executable.attributes["sym_name"].value.rpartition("_")[0]
    symbol = f"{mnemonic}_{hashlib.sha256(text.encode()).hexdigest()[:16]}_code"
    source = KernelSource(
        symbol=symbol,
        text=text.replace(_UNNAMED, symbol).encode(),
        layers=layers_at(dispatch.location),
    )
    return _Found(executable=executable, dispatch=dispatch, source=source, layout=layout)


def _intrinsics(function: ir.Operation) -> list[ir.Operation]:
    return [each for each in host_operations(function) if each.name == "llvm.call_intrinsic"]


def _alone(
    name: str,
    kind: ir.Attribute,
    layout: ir.Attribute,
    assembly: list[str],
    fill: Callable[[], object],
) -> str:
    """The text of an executable with one function, which `fill` emits."""
    public = {"sym_name": name, "sym_visibility": "public"}
    with ir.InsertionPoint((holder := ir.Module.create()).body):
        alone = create("hal.executable", regions=1, **public)
    with inside(alone):
        with inside(create("hal.executable.variant", regions=1, target=kind, **public)):
            create(
                "hal.executable.export",
                regions=2,
                layout=layout,
                ordinal=index_attribute(0),
                **public,
            )
            with inside(create("builtin.module", regions=1, **{"llvm.module_asm": assembly})):
                fill()
            create("hal.executable.variant_end")
        create("hal.executable_end")
    text = alone.get_asm(print_generic_op_form=True, use_local_scope=True, assume_verified=True)
    del holder
    return str(text)


def holding(target: Target, source: KernelSource, assembly: str) -> KernelSource:
    """An executable that does nothing, but whose object file has a kernel's `assembly`."""
    name = source.symbol + _HOLDER

    def idle() -> None:
        type = ir.FunctionType.get([], [])
        with inside(create("func.func", regions=1, sym_name=name, function_type=type)):
            create("func.return")

    own = assembly.replace(".L", ".Lheld_").replace(source.symbol + "_library", name + "_library")
    extensions = "".join(f"+{_EXTENSIONS.get(each, each)}" for each in target.features)
    with new_context(), ir.Location.unknown():
        kind, lines = _target(target, name, False, ()), [f".arch armv8-a{extensions}", own, ".text"]
        return replace(source, text=_alone(name, kind, pipeline_layout(1, 0), lines, idle).encode())


def _arguments(function: ir.Operation) -> tuple[list[ir.Value], list[ir.Value]]:
    """Its bindings, and its open sizes."""
    arguments = list(function.regions[0].blocks[0].arguments)
    sizes = [each for each in arguments if each.type == element_type(INT32)]
    return [each for each in arguments if each not in sizes], sizes


def pipeline_layout(buffers: int, sizes: int) -> ir.Attribute:
    """Unless its bindings may be indirect, IREE records its commands anew at each call."""
    bindings = ", ".join(["#hal.pipeline.binding<storage_buffer, Indirect>"] * buffers)
    fields = f"constants = {sizes}, bindings = [{bindings}], flags = Indirect"
    return ir.Attribute.parse(f"#hal.pipeline.layout<{fields}>")


def _target(target: Target, name: str, is_scalar: bool, reserved: Sequence[str]) -> ir.Attribute:
    """As IREE's embedded ELF for that CPU, but left as an object file."""
    reserved = [*reserved, *["x18"] * (target.architecture == "aarch64")]
    features = cpu_features(target) + "".join(f",+reserve-{each}" for each in reserved)
    configuration = {
        "cpu": target.cpu,
        "cpu_features": features.lstrip(","),
        "target_triple": f"{target.architecture}-unknown-unknown-eabi-elf",
        "static_library_output": f"{name.removesuffix(_HOLDER)}.o",
        "link_static": ir.BoolAttr.get(True),
        "loop_vectorization": ir.BoolAttr.get(is_scalar),
        **dict.fromkeys(
            ("debug_symbols", "link_embedded", "link_ukernel_bitcode"), ir.BoolAttr.get(False)
        ),
    }
    return ir.Attribute.parse(
        f'#hal.executable.target<"llvm-cpu", "static", {attribute(configuration)}>'
    )


def _bind(function: ir.Operation, layout: ir.Attribute) -> None:
    """Make a dispatch's function find its bindings and its workgroup as the HAL passes them."""
    entry, (bindings, sizes) = function.regions[0].blocks[0], _arguments(function)
    for ordinal, size in enumerate(sizes):
        with ir.InsertionPoint.at_block_begin(entry):
            fields = {"layout": layout, "ordinal": index_attribute(ordinal)}
            size.replace_all_uses_with(
                value("hal.interface.constant.load", [], size.type, **fields)
            )
    for use in [use.owner.operation for binding in bindings for use in binding.uses]:
        binding, offset = use.operands
        with ir.InsertionPoint(use):
            memory = value(
                "hal.interface.binding.subspan",
                [offset],
                use.result.type,
                layout=layout,
                binding=index_attribute(bindings.index(binding)),
                alignment=index_attribute(ALIGNMENT),
                operandSegmentSizes=segments(1, 0),
            )
        use.result.replace_all_uses_with(memory)
        use.erase()
    for each in children(function):
        if each.name == "stream.dispatch.workgroup.id":
            with ir.InsertionPoint(each):
                fields = {"dimension": each.attributes["dimension"]}
                group = value("hal.interface.workgroup.id", [], each.result.type, **fields)
            each.result.replace_all_uses_with(group)
            each.erase()
    for index in reversed(range(len(entry.arguments))):
        entry.erase_argument(index)
    function.attributes["sym_name"] = attribute(_UNNAMED)
    function.attributes["function_type"] = attribute(ir.FunctionType.get([], []))


def _stubs(kernels: Sequence[_Found]) -> None:
    """One executable, each of whose exports passes its call on to an object's function."""
    type = ir.Type.parse("!llvm.func<i32 (ptr, ptr, ptr)>")
    stubs = create("hal.executable.source", regions=1, sym_name=STUBS, sym_visibility="private")
    with inside(stubs):
        for ordinal, each in enumerate(kernels):
            fields = {"sym_name": _stub_name(each.source), "layout": each.layout}
            export = create(
                "hal.executable.export", regions=2, ordinal=index_attribute(ordinal), **fields
            )
            *_, end = children(children(each.executable)[0])
            with inside(export, ir.Type.parse("!hal.device")):
                create("hal.return", [x.owner.clone().result for x in end.operands])
        with inside(create("builtin.module", regions=1)):
            for source in (each.source for each in kernels):
                file = ir.Attribute.parse(f'#hal.executable.object<{{path = "{source.file}"}}>')
                imported = {
                    "hal.executable.objects": [file],
                    "hal.import.static": ir.UnitAttr.get(),
                }
                create(
                    "llvm.func", regions=1, sym_name=source.symbol, function_type=type, **imported
                )
                with native.function(_stub_name(source), 3) as arguments:
                    create("llvm.return", [native.call(source.symbol, arguments)])
        create("hal.executable.source_end")
