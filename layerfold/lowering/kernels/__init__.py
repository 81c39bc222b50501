"""Vector kernels for CPUs, generated for each layer's exact shapes and weights."""

from layerfold.lowering.kernels.arm import Neon, NeonDotprod, NeonI8mm
from layerfold.lowering.kernels.instruction_set import InstructionSet as InstructionSet
from layerfold.lowering.kernels.x86 import Avx2, Avx512, Avx512Vbmi, Avx512Vnni
from layerfold.targets import Target


def best_instruction_set(target: Target) -> InstructionSet:
    """The best instruction set that `target` has."""
    for kind in Avx512Vbmi, Avx512Vnni, Avx512, Avx2, NeonI8mm, NeonDotprod, Neon:
        if kind.architecture == target.architecture and set(kind.features) <= set(target.features):
            return kind()
    return InstructionSet()
