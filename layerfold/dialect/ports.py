"""A network's inputs, outputs and state, as the arguments and results of its function.

Each has its name in `nn.name`. State is an argument with its initial value in `nn.state`, and a
result of the same name, marked `nn.state`, for the value that the next call gets.
"""

from collections.abc import Sequence
from typing import NamedTuple

from iree.compiler import ir

from layerfold.dialect.encoding import decode_text
from layerfold.dialect.storage import terminator
from layerfold.dialect.types import require
from layerfold.errors import NetworkError, quoted

_KEYS = {"input": "arg_attrs", "output": "res_attrs"}


class Port(NamedTuple):
    role: str
    name: str
    state: ir.Attribute | None = None

    @property
    def is_state(self) -> bool:
        return self.state is not None

    def __str__(self) -> str:
        return f"{'state' if self.is_state else self.role} {quoted(self.name)}"


def read(function: ir.OpView, role: str) -> list[Port]:
    """The arguments (role `input`) or the results (`output`). Text may leave their names out."""
    type, key = function.attributes["function_type"].value, _KEYS[role]
    count = len(type.inputs if role == "input" else type.results)
    ports = [Port(role, f"{role}_{index}") for index in range(count)]
    for index, stored in enumerate(function.attributes.get(key, ())):
        fields = {each.name: each.attr for each in stored}
        if (name := fields.get("nn.name")) is not None:
            require(isinstance(name, ir.StringAttr), "nn.name must be text")
        text = ports[index].name if name is None else decode_text(name)
        ports[index] = Port(role, text, fields.get("nn.state"))
    distinct = {(port.name, port.is_state) for port in ports}
    require(len(distinct) == count, f"two {role}s have the same name")
    return ports


def add_arguments(function: ir.OpView, added: Sequence[Port], types: Sequence[ir.Type]) -> None:
    ports = extended(function, "input", added)
    for port, type in zip(added, types, strict=True):
        function.regions[0].blocks[0].add_argument(type, ir.Location.name(port.name))
    _write(function, "input", ports)


def set_results(function: ir.OpView, ports: list[Port], values: list[ir.Value]) -> ir.Operation:
    """Replace the function's terminator, and give the new one."""
    old = terminator(function)
    point = ir.InsertionPoint(old)
    new = ir.Operation.create("func.return", operands=values, loc=old.location, ip=point)
    old.erase()
    _write(function, "output", ports)
    return new.operation


def extended(function: ir.OpView, role: str, added: Sequence[Port]) -> list[Port]:
    ports = read(function, role)
    taken = {(each.name, each.is_state) for each in ports}
    for port in (each for each in added if (each.name, each.is_state) in taken):
        raise NetworkError(f"{port}: another {'state' if port.is_state else role} has that name")
    return [*ports, *added]


def _write(function: ir.OpView, role: str, ports: list[Port]) -> None:
    """Store one side's ports, and bring the function's type up to date with its body."""
    returned = [value.type for value in terminator(function).operands]
    type = ir.FunctionType.get(function.regions[0].blocks[0].arguments.types, returned)
    function.attributes["function_type"] = ir.TypeAttr.get(type)
    stored = [
        {"nn.name": ir.StringAttr.get(port.name)}
        | ({"nn.state": port.state} if port.is_state else {})
        for port in ports
    ]
    function.attributes[_KEYS[role]] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, stored)))
