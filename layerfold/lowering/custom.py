"""Users' lowerings, which take the place of ours."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile
from typing import Any, overload

from iree.compiler import ir

from layerfold.dialect import Op, require
from layerfold.dialect.rewriting import Kinds, matched_by
from layerfold.errors import NetworkError, printable, running
from layerfold.lowering.emit.tensors import Tensor, stored, tensor_type
from layerfold.support.signature import describe

Emitter = Callable[..., Tensor | Sequence[Tensor]]
Condition = Callable[[Any], object]


@dataclass(frozen=True)
class Lowering:
    """A function from an op, and a Tensor for each operand, to a Tensor for each result."""

    name: str
    matches: Kinds
    function: Emitter
    when: Condition | None = None

    def claims(self, op: Op) -> bool:
        if not isinstance(op, self.matches):
            return False
        with running(f"lowering {self.name} on {op}"):
            return self.when is None or bool(self.when(op))

    def emit(self, op: Op, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        """What it emits is checked here, while the fault can still be put to its name."""
        block = ir.InsertionPoint.current.block
        last = list(islice(reversed(block.operations), 1))
        restricted = op.network.restricted("a lowering cannot change the network", building=False)
        with running(f"lowering {self.name} on {op}"), restricted:
            made = self.function(op, *operands)
            results: Sequence[Any] = made if isinstance(made, list | tuple) else [made]
            require(len(results) == len(op.results), f"it must give {len(op.results)} Tensor(s)")
            for tensor, type in zip(results, (y.type for y in op.results), strict=True):
                require(isinstance(tensor, Tensor), f"expected a Tensor, but got {tensor!r}")
                fits = (tensor.shape, tensor.dtype) == (type.shape, stored(type.dtype))
                fits &= tensor.mlir.type == tensor_type(type.shape, type.dtype)
                require(fits, f"its result is {type}, not {describe(tensor.shape, tensor.dtype)}")
            for emitted in takewhile(lambda each: each not in last, reversed(block.operations)):
                _verify(emitted)
        return results


def _verify(emitted: ir.OpView) -> None:
    try:
        emitted.operation.verify()
    except ir.MLIRError as error:
        cause = printable(error.error_diagnostics[0].message[:200])
        raise NetworkError(f"it emitted invalid MLIR: {cause}") from None


@overload
def lowering(function: Emitter, /) -> Lowering: ...
@overload
def lowering(*, when: Condition) -> Callable[[Emitter], Lowering]: ...
def lowering(function: Emitter | None = None, /, *, when: Condition | None = None) -> Any:
    """Make a lowering for the op or the trait that the first argument is annotated with.

    With `when`, it takes only the layers for which `when(op)` is true.
    """
    if function is None:
        return partial(lowering, when=when)
    return Lowering(function.__name__, matched_by(function, "lowering"), function, when)


def claimant(lowerings: Sequence[Lowering], op: Op) -> Lowering | None:
    return next((each for each in lowerings if each.claims(op)), None)
