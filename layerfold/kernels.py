"""What a kernel of your own is written with. Ours use the same."""

from layerfold.lowering.cpu.family import Family, KernelPlan, Site
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer, Dispatch
from layerfold.lowering.emit.expressions import (
    Expr,
    Index,
    as_index,
    concatenate,
    constant,
    intrinsic,
    lesser,
    shuffle,
    where,
)
from layerfold.lowering.emit.loops import balanced, blocks, branch, chunks, loop, summing, when
from layerfold.lowering.gpu.family import Family as ShaderFamily, each_vector
from layerfold.lowering.kernels.epilogue import Accumulators, Epilogue
from layerfold.lowering.kernels.factors import Factors, can_pack
from layerfold.lowering.kernels.pixels import Pixels
from layerfold.lowering.kernels.post_ops import PostOps
from layerfold.lowering.scheduling import Choices

__all__ = [
    "Accumulators",
    "Buffer",
    "Choices",
    "Dispatch",
    "Epilogue",
    "Expr",
    "Factors",
    "Family",
    "Index",
    "InstructionSet",
    "KernelPlan",
    "Pixels",
    "PostOps",
    "ShaderFamily",
    "Site",
    "as_index",
    "balanced",
    "blocks",
    "branch",
    "can_pack",
    "chunks",
    "concatenate",
    "constant",
    "each_vector",
    "intrinsic",
    "lesser",
    "loop",
    "shuffle",
    "summing",
    "when",
    "where",
]
