"""Cutting a network into a network for each part, and numbering the tensors between them."""

from collections.abc import Sequence
from typing import NamedTuple

from layerfold.dialect import Constant, Network, Op, State, Value
from layerfold.support.signature import Array, TensorSpec

Indices = tuple[int, ...]


class Piece(NamedTuple):
    """A part's network, and the number of each of its inputs and outputs."""

    network: Network
    inputs: Indices
    outputs: Indices


class Split(NamedTuple):
    """`carried` is the state that parts share: its tensor, its update and its first value.

    The flag says whether the update is made in place.
    """

    tensors: tuple[TensorSpec, ...]
    sources: Indices
    sinks: Indices
    pieces: list[Piece]
    carried: list[tuple[int, int, Array, bool]]


def split(network: Network, parts: Sequence[Sequence[Op]]) -> Split:
    """`parts` has every layer but the constants, each after those that it reads."""
    if len(parts) > 1:
        return _Cutter(network, parts).split()
    ends = [*network.inputs.items(), *network.outputs.items()]
    numbers, count = tuple(range(len(ends))), len(network.inputs)
    whole = Piece(network, numbers[:count], numbers[count:])
    return Split(tuple(x.type.spec(name) for name, x in ends), *whole[1:], [whole], [])


class _Cutter:
    def __init__(self, network: Network, parts: Sequence[Sequence[Op]]) -> None:
        self.network, self.parts = network, parts
        self.places = {op: index for index, ops in enumerate(parts) for op in ops}
        self.numbers: dict[Value, int] = {}
        states = network.states
        self.owners = {name: self._owner(state, states) for name, state in states.items()}
        self.shared = [state for name, state in states.items() if self.owners[name] is None]
        self.leaving = dict.fromkeys(
            [*network.outputs.values(), *(s.following for s in self.shared)]
        )

    def _owner(self, state: State, states: dict[str, State]) -> int | None:
        """The part that alone reads a state and updates it, if there is one."""
        maker = state.following.producer
        passes_on = [*self.network.outputs.values(), *(each.following for each in states.values())]
        if maker is None or maker not in self.places or state.value in passes_on:
            return None
        homes = {self.places[op] for op in (maker, *state.value.users)}
        return homes.pop() if len(homes) == 1 else None

    def _number(self, value: Value) -> int:
        return self.numbers.setdefault(value, len(self.numbers))

    def split(self) -> Split:
        network = self.network
        sources = tuple(map(self._number, network.inputs.values()))
        pieces = list(map(self._piece, range(len(self.parts))))
        sinks = tuple(map(self._number, network.outputs.values()))
        carried = [
            (self._number(s.value), self._number(s.following), s.initial, False)
            for s in self.shared
        ]
        names = {x: name for side in (network.outputs, network.inputs) for name, x in side.items()}
        tensors = (x.type.spec(names.get(x, f"tensor{index}")) for x, index in self.numbers.items())
        return Split(tuple(tensors), sources, sinks, pieces, carried)

    def _piece(self, index: int) -> Piece:
        ops, piece, copies = self.parts[index], self.network.blank(), dict[Value, Value]()
        states = {name: s for name, s in self.network.states.items() if self.owners[name] == index}
        for name, state in states.items():
            copies[state.value] = piece.state(name, state.value.type, state.initial)
        # The last part gives any output that is a constant.
        given = [y for y in self.leaving if _is_constant(y) and index == len(self.parts) - 1]
        read = dict.fromkeys([*(x for op in ops for x in op.operands), *given])
        piece.copy_layers([x.producer for x in read if x.producer and _is_constant(x)], copies)
        inputs = [x for x in read if x not in copies and self._place(x) != index]
        types = {f"tensor{self._number(x)}": x.type for x in inputs}
        copies |= zip(inputs, piece.add_inputs(types), strict=True)
        piece.copy_layers(ops, copies)
        for y in (y for op in ops for y in op.results):
            if y in self.leaving or any(self.places[user] != index for user in y.users):
                given.append(y)
        piece.add_outputs({f"tensor{self._number(y)}": copies[y] for y in given})
        for name, state in states.items():
            piece.update(name, copies[state.following])
        return Piece(piece, tuple(map(self._number, inputs)), tuple(map(self._number, given)))

    def _place(self, value: Value) -> int | None:
        return self.places.get(value.producer) if value.producer else None


def _is_constant(value: Value) -> bool:
    return isinstance(value.producer, Constant)
