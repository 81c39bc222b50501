"""Changing a network. Layers stay in order, and a change that is refused leaves no trace."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from iree.compiler import ir

from layerfold.dialect import ports, storage
from layerfold.dialect.graph import Graph
from layerfold.dialect.op import Op, Value
from layerfold.dialect.ports import Port
from layerfold.dialect.types import require
from layerfold.errors import NetworkError, blaming, unknown

if TYPE_CHECKING:
    from layerfold.dialect.network import Network

Values = Value | Sequence[Value]


class Section(NamedTuple):
    """Some layers, the values that they read from outside, and those that they give to it."""

    ops: list[Op]
    inputs: list[Value]
    outputs: list[Value]


class Editable(Graph):
    """The part of a Network that rewires and erases its layers."""

    def erase(self, op: Op) -> None:
        """Remove a layer that nothing reads. Any later use of it raises an error."""
        self.changing()
        self.operation(op)
        if any(result.is_used for result in op.results):
            raise NetworkError(f"{op} cannot be erased while its result is used")
        self.release(op).erase()

    def erase_dead(self) -> None:
        """Remove the layers that no output depends on, and that have no effect."""
        for op in reversed(self.ops):
            if op.is_dead:
                self.erase(op)

    def replace(self, op: Op, values: Values) -> None:
        """Give the users of `op` these values instead, and erase it."""
        self.changing()
        self.operation(op)
        with blaming(op):
            values = self.check_replacement(op.results, values)
            self._hoist(values, op)
        for old, new in zip(op.results, values, strict=True):
            old.mlir.replace_all_uses_with(new.mlir)
        self.erase(op)

    def replace_uses(self, old: Value, new: Value) -> None:
        """Whatever reads `old` reads `new` instead, but for the layers that `new` is made by."""
        self.changing()
        self.check_replacement([old], [new])
        users = old.users
        makers = self._makers([new], users[0]) if users else set()
        if first := next((user for user in users if user not in makers), None):
            self._hoist([new], first)
        for owner in [*(user.mlir for user in users if user not in makers), self._return]:
            for index, operand in enumerate(list(owner.operands)):
                if operand == old.mlir:
                    self._rewire(owner, index, new)

    def set_operand(self, op: Op, index: int, value: Value) -> None:
        """Make `op` read `value`, of the same type, as `op.operands[index]`."""
        self.changing()
        with blaming(op):
            old, _ = self._operand(op, index), self.handle(value)
            require(value.type == old.type, f"operand {index} is {old.type}, not {value.type}")
            self._hoist([value], op)
        self._rewire(op.mlir, index, value)

    def insert_before(self, op: Op, index: int, make: Callable[[Value], Value]) -> Value:
        """Put the layers that `make` builds on one edge: that into `op.operands[index]`."""
        with self.tentatively(), self.before(op):
            new = make(self._operand(op, index))
            self.set_operand(op, index, new)
        return new

    def insert_after(self, value: Value, make: Callable[[Value], Value]) -> Value:
        """Put the layers that `make` builds between `value` and all that reads it."""
        self.handle(value)
        with self.tentatively():
            new = make(value)
            self.replace_uses(value, new)
        return new

    def set_output(self, name: str, value: Value) -> None:
        """Make `value`, of any type, the output `name`."""
        listed, values = self.results, self.sinks
        values[self._output(name)] = value
        self._set_results(listed, values)

    def remove_output(self, name: str) -> None:
        listed, values, index = self.results, self.sinks, self._output(name)
        del listed[index], values[index]
        self._set_results(listed, values)

    def part(self, ops: Iterable[Op]) -> Section:
        """The boundary of these layers. No path may leave them and come back."""
        members = dict.fromkeys(ops)
        require(members, "a part needs a layer")
        for op in members:
            self.operation(op)
        ordered = sorted(members, key=self.position)
        read = (x for op in ordered for x in op.operands if x.producer not in members)
        inputs = list(dict.fromkeys(read))
        if loop := sorted(self._makers(inputs, ordered[0]) & set(members), key=self.position):
            raise NetworkError(f"a path from {loop[0]} leaves these layers, and comes back")
        made = (y for op in ordered for y in op.results)
        outputs = [y for y in made if y.is_output or any(u not in members for u in y.users)]
        return Section(ordered, inputs, outputs)

    def extract(self, ops: Iterable[Op], with_constants: bool = False) -> "Network":
        """A new Network of these layers, with the inputs and outputs of their `part`.

        Weights are among those inputs, which no kernel can pack, unless it is `with_constants`.
        """
        ops = list(ops)
        makers = (x.producer for op in ops for x in op.operands if with_constants)
        constants = {each for each in makers if each and each.mnemonic == "constant"}
        part, network = self.part([*ops, *constants]), self.blank()
        copies = {x: network.input(f"x{i}", x.type) for i, x in enumerate(part.inputs)}
        network.copy_layers(part.ops, copies)
        made = (y for y in part.outputs if y.producer not in constants)
        for index, value in enumerate(made):
            network.output(f"y{index}", copies[value])
        return network

    def substitute(
        self, ops: Iterable[Op], replacement: "Network | Callable[..., Values]"
    ) -> list[Value]:
        """Replace layers by those of a Network, or those that a function of their inputs builds."""
        self.changing()
        part = self.part(ops)
        with self.tentatively():
            if isinstance(replacement, Editable):
                made: Values = self._network.inline(replacement, part.inputs)
            else:
                made = replacement(*part.inputs)
            with blaming("the part"):
                values = self.check_replacement(part.outputs, made)
            apart = self._makers(values, part.ops[0]).isdisjoint(part.ops)
            require(apart, "the replacement reads a layer that it replaces")
        for old, new in zip(part.outputs, values, strict=True):
            self.replace_uses(old, new)
        for op in reversed(part.ops):
            self.erase(op)
        return values

    def blank(self) -> "Network":
        """An empty Network, which would share any weights that it is given with this one."""
        return type(self._network)(storage.empty_module(self.module.context))

    def _operand(self, op: Op, index: int) -> Value:
        require(index in range(len(self.operation(op).operands)), f"there is no operand {index!r}")
        return op.operands[index]

    def _output(self, name: str) -> int:
        places = {port.name: i for i, port in enumerate(self.results) if not port.is_state}
        require(name in places, unknown("output", name, places))
        return places[name]

    def _set_results(self, listed: list[Port], values: Sequence[Value]) -> None:
        self.changing()
        handles = list(map(self.handle, values))
        with self.module.context:
            self._return = ports.set_results(self._function, listed, handles)
        self.revision += 1

    def _rewire(self, owner: ir.Operation, index: int, value: Value) -> None:
        owner.operands[index] = value.mlir
        self.revision += 1

    def _makers(self, values: Iterable[Value], first: Op) -> set[Op]:
        """The layers that `values` depend on, from `first` on."""
        found: set[Op] = set()
        waiting = list(values)
        while waiting:
            value = waiting.pop()
            if (op := value.producer) and op not in found and not self.precedes(value, first):
                found.add(op)
                waiting += op.operands
        return found

    def _hoist(self, values: Iterable[Value], op: Op) -> None:
        """Move whatever makes `values` ahead of `op`."""
        late = self._makers(values, op)
        require(op not in late, "the new value depends on it, and must be computed before it")
        for each in sorted(late, key=self.position):
            each.mlir.move_before(op.mlir)
            self._place(each, op)
