"""Which layers a GPU takes."""

from layerfold.dialect import (
    Conditional,
    Debug,
    LstmCell,
    NonMaxSuppression,
    Op,
    Recurrence,
    ScatterNd,
    TopK,
    WhileLoop,
)
from layerfold.targets.gpus import Gpu

_SEQUENTIAL = {
    Conditional: "its branch depends on data",
    WhileLoop: "its turns depend on data",
    Debug: "it shows its value on the host",
    LstmCell: "its steps are sequential",
    Recurrence: "its steps are sequential",
    NonMaxSuppression: "suppression is sequential",
    ScatterNd: "updates that meet are sequential",
    TopK: "sorting is sequential",
}
_SHORTS = ("shaderInt16", "storageBuffer16BitAccess")
_BYTES = ("shaderInt8", "storageBuffer8BitAccess")
# Codes less their zero point take 16 bits. IREE spells 64 bits out in pairs of 32, where it must.
_NEEDS = {
    "bool": _BYTES,
    "int8": (*_BYTES, *_SHORTS),
    "uint8": (*_BYTES, *_SHORTS),
    "int16": _SHORTS,
    "bfloat16": _SHORTS,
    "float16": ("shaderFloat16", *_SHORTS),
}


def refusal(gpu: Gpu, op: Op) -> str | None:
    """Why `gpu` declines `op`, as far as that can be told before compiling it."""
    if reason := next((why for kind, why in _SEQUENTIAL.items() if isinstance(op, kind)), None):
        return reason
    for type in (value.type for value in (*op.operands, *op.results)):
        if missing := [
            name for name in _NEEDS.get(type.dtype.name, ()) if name not in gpu.features
        ]:
            return f"{type.dtype.name} needs {' and '.join(missing)}"
        if type.bytes > gpu.limits.buffer_bytes:
            return too_large(type.bytes, gpu.limits.buffer_bytes)
    return None


def too_large(size: int, limit: int) -> str:
    return f"it needs a buffer of {size:,} bytes, and the limit is {limit:,}"
