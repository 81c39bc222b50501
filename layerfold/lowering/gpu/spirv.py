"""Reading and mending the SPIR-V in IREE's executables."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from iree.compiler import ir

from layerfold.lowering.emit.builder import children, host_operations
from layerfold.support.signature import Array

_MAGIC, _HEADER_WORDS = 0x07230203, 5
# IREE says 1.0, but it marks arithmetic as not wrapping and lists buffers as in this version.
_VERSION = 0x00010400
_OP_EXECUTION_MODE, _OP_CAPABILITY, _LOCAL_SIZE = 16, 17, 17
_OP_DECORATE, _NO_UNSIGNED_WRAP = 71, 4470
_ACCESS_CHAINS, _BITWISE_ATOMICS, _SEMANTICS = (65, 66), (240, 241), 5
_ON_SUBGROUPS = range(61, 69)


class Capability(IntEnum):
    """SPIR-V's number for each, under the name of the Vulkan feature that it needs."""

    shaderFloat16 = 9
    shaderInt64 = 11
    shaderInt16 = 22
    shaderInt8 = 39
    storageBuffer16BitAccess = 4433
    storageBuffer8BitAccess = 4448
    shaderIntegerDotProduct = 6019


@dataclass
class Needs:
    """Of some shaders."""

    features: set[str] = field(default_factory=set)
    has_subgroups: bool = False
    invocations: int = 1

    def add(self, binary: ir.Operation) -> None:
        words = _words(binary)
        for start in _starts(words):
            for _, opcode, operands in _instructions(words[start : start + words[start - 1]]):
                if opcode == _OP_CAPABILITY:
                    self.features.update(each.name for each in Capability if each == operands[0])
                    self.has_subgroups |= operands[0] in _ON_SUBGROUPS
                elif opcode == _OP_EXECUTION_MODE and operands[1] == _LOCAL_SIZE:
                    self.invocations = max(self.invocations, math.prod(operands[2:]))


def mend(binary: ir.Operation) -> None:
    """Give it its true version, and take back what would let a driver go wrong.

    IREE says that no sum in an address wraps as unsigned, which one with a negative term does. And
    it makes each atomic a fence, which ours need not be, and an old lavapipe takes for a barrier.
    """
    data, words = binary.attributes["data"], _words(binary).copy()
    for start in list(_starts(words)):
        module = words[start : start + words[start - 1]]
        module[1], is_kept = max(module[1], _VERSION), np.ones(len(module), bool)
        zeros = {}  # By a pointer into a buffer, the constant that picks its block's one member.
        for at, opcode, operands in _instructions(module):
            if opcode == _OP_DECORATE and operands[1] == _NO_UNSIGNED_WRAP:
                is_kept[at : at + 1 + len(operands)] = False
            elif opcode in _ACCESS_CHAINS:
                zeros[operands[1]] = operands[3]
            elif opcode in _BITWISE_ATOMICS:
                module[at + _SEMANTICS] = zeros[operands[2]]
        kept = module[is_kept]
        module[:], words[start - 1] = np.pad(kept, (0, len(module) - len(kept))), len(kept)
    content = np.asarray(data).copy()
    content[: words.nbytes] = words.view(content.dtype)
    binary.attributes["data"] = ir.DenseElementsAttr.get(
        content, type=data.type, context=data.context
    )


def binaries(module: ir.Module) -> list[ir.Operation]:
    """Of a module at the phase `hal`."""
    executables = (x for x in host_operations(module.operation) if x.name == "hal.executable")
    return [x for each in executables for x in children(each) if "data" in x.attributes]


def _words(binary: ir.Operation) -> Array:
    content = np.asarray(binary.attributes["data"]).tobytes()
    return np.frombuffer(content, np.uint32, len(content) // 4)


def _starts(words: Array) -> Iterator[int]:
    """Each module lies aligned, after the count of its words."""
    end = 0
    for start in np.flatnonzero(words == _MAGIC).tolist():
        if start >= end:
            end = start + int(words[start - 1])
            yield start


def _instructions(module: Array) -> Iterator[tuple[int, int, list[int]]]:
    """The place, the opcode and the operands of each."""
    at, words = _HEADER_WORDS, module.tolist()
    while at < len(words):
        end = at + (words[at] >> 16)
        yield at, words[at] & 0xFFFF, words[at + 1 : end]
        at = end
