"""Instruction sets. Each is a small class that describes what a CPU's vectors can do."""

from layerfold.lowering.cpu.isa.arm import Neon, NeonDotprod, NeonI8mm
from layerfold.lowering.cpu.isa.core import CORES
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet as InstructionSet
from layerfold.lowering.cpu.isa.x86 import Avx2, Avx512, Avx512Vbmi, Avx512Vnni
from layerfold.targets import Target


def best_instruction_set(target: Target) -> InstructionSet:
    """The best instruction set that `target` has."""
    for kind in Avx512Vbmi, Avx512Vnni, Avx512, Avx2, NeonI8mm, NeonDotprod, Neon:
        if kind.architecture == target.architecture and set(kind.features) <= set(target.features):
            return kind(CORES.get(target.cpu))
    return InstructionSet()
