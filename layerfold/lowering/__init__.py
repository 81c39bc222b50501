"""From the `nn` dialect to an IREE module."""

from layerfold.lowering.iree_compile import assembly, compile_module
from layerfold.lowering.program import lower

__all__ = ["assembly", "compile_module", "lower"]
