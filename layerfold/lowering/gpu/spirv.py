"""Compiling for a GPU in two steps, between which we check the limits that IREE does not."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from iree.compiler import ir

from layerfold.errors import CompileError
from layerfold.gpus import Gpu
from layerfold.lowering.builder import new_context
from layerfold.lowering.failures import blamed, named_in
from layerfold.lowering.gpu.shaders import MOST_WORKGROUPS
from layerfold.lowering.gpu.support import Declined, too_large

Compiler = Callable[..., bytes]
"""From a module and flags to what `iree-compile` prints."""

PHASE = "executable-targets"
_FEATURES = {
    "DotProduct": "shaderIntegerDotProduct",
    "Float16": "shaderFloat16",
    "Int16": "shaderInt16",
    "Int64": "shaderInt64",
    "Int8": "shaderInt8",
    "StorageBuffer16BitAccess": "storageBuffer16BitAccess",
    "StorageBuffer8BitAccess": "storageBuffer8BitAccess",
}
# Every device allows an allocation of this many bytes.
_LARGEST_ALLOCATION = 1 << 30


def compile_for_gpu(
    module: ir.Module, gpu: Gpu, layers: Collection[str], compiler: Compiler
) -> tuple[ir.Module, Gpu]:
    """`module` at `PHASE`, and `gpu` with only the features and the buffer size that it needs."""
    try:
        code = compiler(module, f"--compile-to={PHASE}", "--emit-mlir-bytecode")
    except CompileError as error:
        if names := blamed(error, layers):
            raise Declined(dict.fromkeys(names, str(error))) from None
        raise
    module = ir.Module.parse(code, new_context())
    reasons, largest, used = dict[str, str](), 0, set[str]()
    with module.context, ir.Location.unknown():
        for operation in list(operations(module.operation)):
            if (
                operation.name == "hal.return"
                and max(_numbers(operation.operands), default=0) > MOST_WORKGROUPS
            ):
                reasons |= dict.fromkeys(
                    _culprits(operation, layers),
                    f"it needs over {MOST_WORKGROUPS:,} workgroups in a row",
                )
            elif operation.name == "spirv.module":
                used.update(re.findall(r"\w+", str(operation.attributes["vce_triple"])))
            for size, limit in _sizes(operation, gpu):
                largest = max(largest, size * (operation.name == "stream.cmd.dispatch"))
                if size > limit:
                    reasons |= dict.fromkeys(_culprits(operation, layers), too_large(size, limit))
    if reasons:
        raise Declined(reasons)
    features = tuple(sorted(name for capability, name in _FEATURES.items() if capability in used))
    if missing := [name for name in features if name not in gpu.features]:
        raise CompileError(f"IREE's code needs {', '.join(missing)}, which {gpu.name} lacks")
    limits = gpu.limits._replace(buffer_bytes=largest, workgroups=MOST_WORKGROUPS)
    return module, replace(gpu, features=features, limits=limits)


def operations(operation: ir.Operation) -> Iterator[ir.Operation]:
    yield operation
    for region in () if operation.name == "spirv.module" else operation.regions:
        for inner in (each for block in region.blocks for each in block.operations):
            yield from operations(inner.operation)


def _sizes(operation: ir.Operation, gpu: Gpu) -> Iterator[tuple[int, int]]:
    """The bytes of each range that it binds or allocates, and their limit."""
    operands, limit = list(operation.operands), _LARGEST_ALLOCATION
    if operation.name == "stream.cmd.dispatch":
        lengths = operation.attributes["operandSegmentSizes"][5]
        operands, limit = operands[len(operands) - lengths :], gpu.limits.buffer_bytes
    elif operation.name not in ("stream.resource.alloc", "stream.resource.alloca"):
        return
    yield from ((size, limit) for size in _numbers(operands))


def _numbers(values: Iterable[ir.Value]) -> list[int]:
    makers = (x.owner.operation for x in values if isinstance(x, ir.OpResult))
    return [each.attributes["value"].value for each in makers if each.name == "arith.constant"]


def _culprits(operation: ir.Operation, layers: Collection[str]) -> list[str]:
    """The layers that it came from or, if it names none, all. Lowered text is one, unnamed."""
    return named_in(str(operation.location), layers) or list(layers) or [""]
