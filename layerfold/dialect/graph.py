"""Looking at the layers of an MLIR module, and changing them safely."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, cast

from iree.compiler import ir

from layerfold.dialect import encoding, ports, storage
from layerfold.dialect.op import OPS, Op, Value, location_name
from layerfold.dialect.ports import Port
from layerfold.dialect.types import TensorType, require
from layerfold.errors import NetworkError, blaming, quoted, unknown
from layerfold.signature import Array

if TYPE_CHECKING:
    from layerfold.dialect.network import Network


class State(NamedTuple):
    """A tensor that is kept between calls: `value` in this one, and `following` in the next."""

    value: Value
    following: Value
    initial: Array


class Graph:
    """The part of a Network that holds its module and hands out views of it."""

    def __init__(self, module: ir.Module) -> None:
        self.module = module
        self._function = self.module.body.operations[0]
        self.body = self._function.regions[0].blocks[0]
        # One view for each operation, so that erasing it can disarm every handle to it. The key is
        # its first result: an operation's own hash changes when its operands do.
        self._views: dict[ir.Value, Op] = {}
        self._types: dict[ir.Type, TensorType] = {}
        self._anchor: Op | None = None

    @property
    def _network(self) -> "Network":
        return cast("Network", self)

    # Looking

    @property
    def ops(self) -> list[Op]:
        """The layers, each after those that it reads."""
        return [self.view(each.operation) for each in list(self.body.operations)[:-1]]

    @property
    def inputs(self) -> dict[str, Value]:
        return _named(self.arguments, self.sources, state=False)

    @property
    def outputs(self) -> dict[str, Value]:
        return _named(self.results, self.sinks, state=False)

    @property
    def states(self) -> dict[str, State]:
        values = _named(self.arguments, self.sources, state=True)
        following = _named(self.results, self.sinks, state=True)
        require(set(values) == set(following), "each state needs an argument and a result")
        initial = {port.name: port.state for port in self.arguments if port.is_state}
        dense = all(isinstance(each, ir.DenseElementsAttr) for each in initial.values())
        require(dense, "nn.state must hold the initial value, as a dense array")
        return {
            name: State(value, following[name], encoding.decode_array(initial[name]))
            for name, value in values.items()
        }

    @property
    def arguments(self) -> list[Port]:
        return ports.read(self._function, "input")

    @property
    def results(self) -> list[Port]:
        return ports.read(self._function, "output")

    @property
    def sources(self) -> list[Value]:
        """The value of each argument: inputs and state."""
        return list(map(self.value, self.body.arguments))

    @property
    def sinks(self) -> list[Value]:
        """The value of each result: outputs, and the state for the next call."""
        return list(map(self.value, self._return.operands))

    @property
    def _return(self) -> ir.Operation:
        return storage.terminator(self._function)

    def view(self, operation: ir.Operation) -> Op:
        if len(results := operation.results) and (op := self._views.get(results[0])):
            return op
        with blaming(f"layer {quoted(location_name(operation.location))}"):
            dialect, _, mnemonic = operation.name.partition(".")
            if dialect != "nn" or mnemonic not in OPS:
                raise NetworkError(unknown("op", operation.name, (f"nn.{name}" for name in OPS)))
            require(len(results), "it has no result")
        return self._views.setdefault(results[0], OPS[mnemonic](self._network, operation))

    def value(self, value: ir.Value) -> Value:
        if op := self._views.get(value):  # Asking MLIR for the owner is many times slower.
            return Value(self._network, op, 0)
        if isinstance(value, ir.BlockArgument):
            return Value(self._network, None, value.arg_number)
        return Value(self._network, self.view(value.owner.operation), value.result_number)

    def decode_type(self, type: ir.Type) -> TensorType:
        if (decoded := self._types.get(type)) is None:
            decoded = self._types[type] = encoding.decode_type(type)
        return decoded

    def own(self, value: Value) -> ir.Value:
        """MLIR's handle for `value`, once it is known that a new layer may read it."""
        require(isinstance(value, Value), f"expected a value, but got {type(value).__name__}")
        require(value.network is self, "that value belongs to another network")
        if self._anchor and not _precedes(value, self._anchor):
            raise NetworkError(f"{value} is computed after the place where this layer would go")
        return value.mlir

    # Changing

    @contextmanager
    def before(self, op: Op) -> Iterator[None]:
        """Build layers just before `op`, and under its name unless they are given another."""
        require(op.network is self, "that layer belongs to another network")
        previous, self._anchor = self._anchor, op
        try:
            yield
        finally:
            self._anchor = previous

    def check_replacement(self, op: Op, values: Sequence[Value]) -> list[ir.Value]:
        """MLIR checks none of this, and a slip would corrupt the module."""
        require(op.network is self, "it belongs to another network")
        require(len(values) == len(op.results), f"it has {len(op.results)} result(s) to replace")
        for old, new in zip(op.results, values, strict=True):
            if self.own(new).type != old.mlir.type:
                raise NetworkError(f"its result is {old.type}, but the replacement is {new.type}")
            require(_precedes(new, op), "its replacement must be computed before it")
        return [value.mlir for value in values]

    def replace(self, op: Op, values: Sequence[Value]) -> None:
        """Give the users of `op` these values instead, and erase it."""
        with blaming(op):
            for old, new in zip(op.results, self.check_replacement(op, values), strict=True):
                old.mlir.replace_all_uses_with(new)
        self.erase(op)

    def erase(self, op: Op) -> None:
        """Remove a layer that nothing reads. Any later use of it raises an error."""
        if any(result.is_used for result in op.results):
            raise NetworkError(f"{op} cannot be erased while its result is used")
        self.release(op).erase()

    def release(self, op: Op) -> ir.Operation:
        """Disarm the view of an operation that is about to be freed."""
        require(op.network is self, "that layer belongs to another network")
        operation = op.mlir
        del self._views[operation.results[0]]
        op.forget()
        return operation


def _named(listed: list[Port], values: list[Value], state: bool) -> dict[str, Value]:
    pairs = zip(listed, values, strict=True)
    return {port.name: value for port, value in pairs if port.is_state == state}


def _precedes(value: Value, op: Op) -> bool:
    return value.producer is None or value.producer.mlir.is_before_in_block(op.mlir)
