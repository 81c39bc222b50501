"""From the `nn` dialect to an IREE module."""

from layerfold.lowering.iree_compile import assembly as assembly, compile_module as compile_module
from layerfold.lowering.program import lower as lower
