"""A module's state, which is all in one variable.

With a variable for each tensor, their places would be known only at run time, and IREE would then
record its commands anew at each call.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from iree.compiler import ir

from layerfold.dialect import Append, Network, State, Value
from layerfold.dialect.types import UINT8
from layerfold.lowering.emit.builder import create, segments, value
from layerfold.lowering.emit.expressions import as_index
from layerfold.lowering.emit.tensors import Tensor, literal, open_extents, stored, tensor_type
from layerfold.support.dimensions import names_in
from layerfold.support.memory import ALIGNMENT
from layerfold.support.signature import Array

_SYMBOL = "state"


class Variable:
    """Declares it at the insertion point. Each of `states` must have elements."""

    def __init__(self, states: Sequence[State]) -> None:
        self._arrays = [each.initial for each in states]
        self._reference = {"global": ir.FlatSymbolRefAttr.get(_SYMBOL)}
        # Through a bitcast, IREE cannot have a layer write its result in place.
        first, *others = {stored(array.dtype) for array in self._arrays}
        self._dtype = UINT8 if others else first
        pieces = [array.tobytes() + bytes(-array.nbytes % ALIGNMENT) for array in self._arrays]
        self._starts = [0, *accumulate(len(each) // self._dtype.itemsize for each in pieces[:-1])]
        self._initial = np.frombuffer(b"".join(pieces), self._dtype)
        initial = literal(self._initial)
        create(
            "util.global",
            sym_name=_SYMBOL,
            sym_visibility="private",
            type=initial.type,
            is_mutable=ir.UnitAttr.get(),
            initial_value=initial,
        )

    def _length(self, array: Array) -> int:
        return array.nbytes // self._dtype.itemsize

    def load(self) -> list[Tensor]:
        whole = Tensor.emit(
            "util.global.load", [], self._initial.shape, self._dtype, **self._reference
        )
        tensors = []
        for start, array in zip(self._starts, self._arrays, strict=True):
            shape = (self._length(array),)
            operands = [whole.mlir, as_index(start).mlir, as_index(*shape).mlir]
            part = value(
                "flow.tensor.slice", operands, tensor_type(shape, self._dtype), **_groups()
            )
            tensors.append(Tensor(part, shape, self._dtype).bitcast(array.shape, array.dtype))
        return tensors

    def store(self, tensors: Sequence[Tensor]) -> None:
        whole = Tensor.emit("flow.tensor.alloca", [], self._initial.shape, self._dtype).mlir
        for start, array, x in zip(self._starts, self._arrays, tensors, strict=True):
            part = x.bitcast((self._length(array),), self._dtype)
            operands = [whole, as_index(start).mlir, part.mlir]
            whole = value("flow.tensor.update", operands, whole.type, **_groups())
        create("util.global.store", [whole], **self._reference)

    def reset(self) -> None:
        create("util.global.store", [Tensor.constant(self._initial).mlir], **self._reference)


def _groups() -> dict[str, ir.Attribute]:
    return {"operandSegmentSizes": segments(1, 0, 1, 1, 0)}


def growth(network: Network, state: State) -> Append | None:
    """The layer that updates `state` by adding rows, if a caller can tell beforehand how many."""
    op = state.following.producer
    is_foreseen = names_in(state.following.shape) <= set(network.open_sizes)
    return op if isinstance(op, Append) and op.input == state.value and is_foreseen else None


def borrowed(buffer: ir.Value, x: Value) -> Tensor:
    """The start of the caller's `buffer`. A dispatch that is tied to it writes there."""
    type, extents = tensor_type(x.shape, x.type.dtype), open_extents(x.shape)
    fields = {"target_encoding": type, "operandSegmentSizes": segments(1, len(extents), 0, 0)}
    return Tensor(
        value("hal.tensor.import", [buffer, *extents], type, **fields), x.shape, x.type.dtype
    )
