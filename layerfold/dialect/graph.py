"""The views of an MLIR module's layers, kept in step with it as it changes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, NamedTuple, cast

from iree.compiler import ir

from layerfold.dialect import encoding, ports, storage
from layerfold.dialect.op import OPS, Op, Value, location_name
from layerfold.dialect.ports import Port
from layerfold.dialect.types import TensorType, require
from layerfold.errors import NetworkError, blaming, quoted, unknown
from layerfold.support.signature import Array

if TYPE_CHECKING:
    from layerfold.dialect.network import Network


class State(NamedTuple):
    """A tensor that is kept between calls: `value` in this one, and `following` in the next."""

    value: Value
    following: Value
    initial: Array


Observer = Callable[[Op], object]


@dataclass(eq=False)
class _Observers:
    added: Observer | None
    erased: Observer | None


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
        self._name: str | None = None
        self._return = storage.terminator(self._function)
        self._is_numbered, self._serials = False, count()
        self._observers: list[_Observers] = []
        self._journals: list[list[Op]] = []
        self._restriction: tuple[str, bool] | None = None
        self.revision = 0
        """A number that every change raises."""

    @property
    def _network(self) -> "Network":
        return cast("Network", self)

    # Looking

    @property
    def ops(self) -> list[Op]:
        """The layers, each after those that it reads."""
        return [self.view(each.operation) for each in list(self.body.operations)[:-1]]

    def __iter__(self) -> Iterator[Op]:
        """The layers that it has now, in order, but for those that are erased before their turn."""
        return (op for op in self.ops if not op.is_erased)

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
        handle = self.handle(value)
        if self._anchor and not self.precedes(value, self._anchor):
            raise NetworkError(f"{value} is computed after the place where this layer would go")
        return handle

    def handle(self, value: Value) -> ir.Value:
        require(isinstance(value, Value), f"expected a value, but got {type(value).__name__}")
        require(value.network is self, "that value belongs to another network")
        return value.mlir

    def operation(self, op: Op) -> ir.Operation:
        require(isinstance(op, Op), f"expected a layer, but got {type(op).__name__}")
        require(op.network is self, "that layer belongs to another network")
        return op.mlir

    # Order. MLIR's own test renumbers the whole block after a few insertions, which is quadratic.

    def position(self, op: Op) -> tuple[float, ...]:
        """A key that sorts layers into their order."""
        if not self._is_numbered:
            self._is_numbered = True
            for each in self.ops:
                self._place(each, None)
        return op.place

    def precedes(self, value: Value, op: Op) -> bool:
        return value.producer is None or self.position(value.producer) < self.position(op)

    def _place(self, op: Op, successor: Op | None) -> None:
        """Note that `op` now comes just before `successor`, or last."""
        if self._is_numbered:
            op.place = (*(successor.place[:-1] if successor else ()), next(self._serials), math.inf)

    # The steps that every change is made of

    @contextmanager
    def before(self, op: Op) -> Iterator[None]:
        """Build layers just before `op`, and under its name unless they are given another."""
        self.operation(op)
        previous, self._anchor = self._anchor, op
        try:
            yield
        finally:
            self._anchor = previous

    @contextmanager
    def naming(self, name: str) -> Iterator[None]:
        """Meanwhile, new layers have this name unless they are given another."""
        previous, self._name = self._name, name
        try:
            yield
        finally:
            self._name = previous

    @contextmanager
    def observing(
        self, added: Observer | None = None, erased: Observer | None = None
    ) -> Iterator[None]:
        """Meanwhile, call `added(op)` after each new layer, and `erased(op)` before each goes."""
        self._observers.append(pair := _Observers(added, erased))
        try:
            yield
        finally:
            self._observers.remove(pair)

    @contextmanager
    def restricted(self, reason: str, building: bool) -> Iterator[None]:
        """Meanwhile, a change is an error; with `building`, one other than adding layers."""
        previous, self._restriction = self._restriction, (reason, building)
        try:
            yield
        finally:
            self._restriction = previous

    def changing(self, building: bool = False) -> None:
        """Called before each change."""
        if self._restriction:
            reason, may_build = self._restriction
            require(building and may_build, reason)

    @contextmanager
    def tentatively(self) -> Iterator[list[Op]]:
        """Lists the layers that are built meanwhile, and discards them if there is an error."""
        built: list[Op] = []
        self._journals.append(built)
        try:
            yield built
        except BaseException:
            self.discard(built)
            raise
        finally:
            self._journals.pop()

    def discard(self, built: Sequence[Op]) -> None:
        """Erase those of these new layers that nothing reads. MLIR's driver has not seen them."""
        for op in reversed(built):
            if not op.is_erased and not any(result.is_used for result in op.results):
                self.release(op).erase()

    def adopt(self, op: Op) -> None:
        """Take in the view of an operation that was just inserted at the anchor."""
        self._views[op.mlir.results[0]] = op
        self._place(op, self._anchor)
        self.revision += 1
        for journal in self._journals:
            journal.append(op)
        self._notify([each.added for each in self._observers], op)

    def release(self, op: Op) -> ir.Operation:
        """Disarm the view of an operation that is about to be freed."""
        operation = self.operation(op)
        self._notify([each.erased for each in self._observers], op)
        del self._views[operation.results[0]]
        op.forget()
        self.revision += 1
        return operation

    def _notify(self, observers: list[Observer | None], op: Op) -> None:
        for observer in filter(None, observers):
            with self.restricted("an observer cannot change the network", building=False):
                observer(op)

    def check_replacement(self, old: Sequence[Value], new: object) -> list[Value]:
        """MLIR checks none of this, and a slip would corrupt the module."""
        values = list(new) if isinstance(new, list | tuple) else [cast(Value, new)]
        handles = list(map(self.handle, values))
        require(len(values) == len(old), f"it has {len(old)} result(s) to replace")
        for was, now, handle in zip(old, values, handles, strict=True):
            if handle.type != self.handle(was).type:
                raise NetworkError(f"its result is {was.type}, but the replacement is {now.type}")
        return values


def _named(listed: list[Port], values: list[Value], state: bool) -> dict[str, Value]:
    pairs = zip(listed, values, strict=True)
    return {port.name: value for port, value in pairs if port.is_state == state}
