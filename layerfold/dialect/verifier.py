"""Checking a whole network, as the builder checks each layer. MLIR does not know our rules."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from layerfold.dialect.guards import find_guards
from layerfold.dialect.op import Declared, Op
from layerfold.dialect.types import TensorType, require
from layerfold.errors import NetworkError, blaming, quoted
from layerfold.support.dimensions import Dim

if TYPE_CHECKING:
    from layerfold.dialect.network import Network


def verify(network: "Network") -> None:
    for ports, values in (network.arguments, network.sources), (network.results, network.sinks):
        for port, value in zip(ports, values, strict=True):
            with blaming(port):
                network.decode_type(value.mlir.type)
    for name, (value, following, initial) in network.states.items():
        with blaming(f"state {quoted(name)}"):
            check_update(value.type, following.type)
            first = first_type(value.type)
            fits = (initial.shape, initial.dtype) == (first.shape, first.dtype)
            require(fits, f"its initial value does not fit {value.type}")
    for op in network.ops:
        with blaming(op):
            _verify_op(op)
    find_guards(network)


def first_type(state: TensorType) -> TensorType:
    """The type that a state starts with: empty along its open axis, if it has one."""
    sizes = [size for size in state.shape if isinstance(size, Dim)]
    require(not sizes[1:] and all(x.is_name for x in sizes), "it can have one open size, a name")
    return state.with_shape(0 if isinstance(size, Dim) else size for size in state.shape)


def check_update(state: TensorType, update: TensorType) -> None:
    pairs = zip(state.shape, update.shape, strict=False)
    grown = (new if isinstance(old, Dim) else old for old, new in pairs)
    fits = state.rank == update.rank and update == state.with_shape(grown)
    require(fits, f"it is {state}, not {update}")


def _verify_op(op: Op) -> None:
    network, written = op.network, tuple(result.type for result in op.results)
    inferred = op.result_types(Declared(written[0].dtype, written[0].quantization))
    for name, subgraph in op.subgraphs.items():
        with blaming(name):
            verify(subgraph)
    if inferred != written:
        check_declared(inferred, written, network.allow_expanded_dims, "written")
        with network.before(op):
            pairs = zip(network.rebuild(op).results, written, strict=True)
            reshaped = [network.reshape(value, type.shape) for value, type in pairs]
        network.replace(op, reshaped)


def check_declared(
    inferred: Sequence[TensorType], declared: Sequence[TensorType], expanded: bool, how: str
) -> None:
    """With `expanded`, the shapes may differ in their axes of size 1."""

    def essence(type: TensorType) -> object:
        return type.squeezed() if expanded else type.shape, type.dtype, type.quantization

    if list(map(essence, inferred)) != list(map(essence, declared)):
        ours, theirs = (", ".join(map(str, types)) for types in (inferred, declared))
        raise NetworkError(f"its result is {ours}, but is {how} as {theirs}")
