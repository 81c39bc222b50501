"""Which layers a GPU takes."""

from layerfold.dialect import (
    Conditional,
    CumulativeSum,
    Debug,
    LstmCell,
    NonMaxSuppression,
    Op,
    Recurrence,
    ScatterNd,
    SoftSuppression,
    TopK,
    TruePlaces,
    WhileLoop,
)
from layerfold.dialect.types import FLOAT16
from layerfold.targets.gpus import Gpu

_SEQUENTIAL = {
    Conditional: "its branch depends on data",
    WhileLoop: "its turns depend on data",
    CumulativeSum: "its steps are sequential",
    TruePlaces: "its steps are sequential",
    Debug: "it shows its value on the host",
    LstmCell: "its steps are sequential",
    Recurrence: "its steps are sequential",
    NonMaxSuppression: "suppression is sequential",
    SoftSuppression: "suppression is sequential",
    ScatterNd: "updates that meet are sequential",
    TopK: "sorting is sequential",
}


def refusal(gpu: Gpu, op: Op) -> str | None:
    """Why `gpu` declines `op`, as far as that can be told before compiling it."""
    if reason := next((why for kind, why in _SEQUENTIAL.items() if isinstance(op, kind)), None):
        return reason
    for type in (value.type for value in (*op.operands, *op.results)):
        if type.dtype == FLOAT16 and "shaderFloat16" not in gpu.features:
            return "float16 needs shaderFloat16"
        if not type.is_open and type.bytes > gpu.limits.buffer_bytes:
            return too_large(type.bytes, gpu.limits.buffer_bytes)
    return None


def too_large(size: int, limit: int) -> str:
    return f"it needs a buffer of {size:,} bytes, and the limit is {limit:,}"
