"""MLIR contexts. Weights live as long as their context, so each network gets its own.

A network and its ops refer to each other, so only Python's collector frees one. That counts
objects, and cannot see weights: left to itself, it lets dozens of dropped networks pile up.
"""

import gc

from iree.compiler import ir

# A collection takes about as long as loading this much.
_BYTES_BETWEEN_COLLECTIONS = 8 << 20

_unseen = 0


def count_weights(size: int) -> None:
    """Note that a context has taken this many bytes."""
    global _unseen
    _unseen += size


def network_context() -> ir.Context:
    global _unseen
    if _unseen > _BYTES_BETWEEN_COLLECTIONS:
        _unseen = 0
        gc.collect()
    context = ir.Context()
    context.enable_multithreading(False)
    # IREE's bindings cannot register a dialect from Python.
    context.allow_unregistered_dialects = True
    return context
