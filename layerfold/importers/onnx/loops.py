"""Loop and Scan. A `while_loop` carries each scan output whole, and writes a row of it a turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx import GraphProto, ValueInfoProto

from layerfold.dialect import Network, Span, TensorType, Value, require
from layerfold.dialect.ops.control import walk
from layerfold.dialect.ops.sizes import DefineSize
from layerfold.dialect.types import BOOL, INT64
from layerfold.importers.onnx.graph import Named
from layerfold.importers.onnx.node import Node, Results, converts
from layerfold.importers.onnx.source import fixed_shape, reads
from layerfold.importers.refusals import supports
from layerfold.importers.sizes import Unknown
from layerfold.importers.values import along, plain, reshaped
from layerfold.support.dimensions import greatest, is_open, names_in, typical
from layerfold.support.limits import MOST_ELEMENTS

# The most elements that are set aside for the outputs of turns that may never come.
_MOST_SPARE = 1 << 22

Turn = Callable[[Value, list[Value], list[Value]], list[Value]]
"""From the turn's number, the states and the values read, to the next states and then the rows."""


@dataclass(frozen=True, kw_only=True)
class _Loop:
    node: Node
    turn: Turn
    states: list[Value]
    read: list[Value]

    @cached_property
    def trial(self) -> Network:
        """One turn, for what only converting the body can tell."""
        count, types = len(self.states), [TensorType((), INT64), *(x.type for x in self.states)]
        return self.node.evaluator.subgraph(
            self.node.network,
            types,
            self.read,
            lambda _, values: self.turn(values[0], values[1 : count + 1], values[count + 1 :]),
        )

    @cached_property
    def rows(self) -> list[TensorType]:
        """Those of the scan outputs."""
        rows = [y.type for y in self.trial.sinks[len(self.states) :]]
        is_steady = not _defined_sizes(self.trial) & names_in([row.shape for row in rows])
        supports(is_steady, "with a scan output whose shape depends on the data of a turn")
        return rows

    @property
    def always_goes_on(self) -> bool:
        """Whether the first state starts true, and each turn keeps it or makes it true."""

        def holds(x: Value) -> bool:
            return evaluator.is_known(x) and bool(evaluator.array(x, "condition").item())

        evaluator, following = self.node.evaluator, self.trial.sinks[0]
        return holds(self.states[0]) and (following == self.trial.sources[1] or holds(following))

    def run(
        self, trips: Value | None, room: int | None, may_stop: bool
    ) -> tuple[Value, list[Value], list[Value]]:
        """The number of turns, the last states and, given `room` for them, the scan outputs.

        If it `may_stop`, its first state says whether to go on.
        """
        network, count = self.node.network, len(self.states)
        rows = [] if room is None else self.rows
        blanks = [self.node.full((room or 0, *row.shape), 0, row.dtype) for row in rows]
        carried = [self.node.literal(0), *self.states, *blanks]

        def more(inner: Network, values: list[Value]) -> list[Value]:
            tests = [values[1]] if may_stop else []
            tests += [inner.comparison(values[0], values[-1], "less")] if trips else []
            return [inner.logical_binary(tests[0], tests[1], "and") if tests[1:] else tests[0]]

        def body(inner: Network, values: list[Value]) -> list[Value]:
            time, states, outputs = (
                values[0],
                values[1 : count + 1],
                values[count + 1 : len(carried)],
            )
            made = self.turn(time, states, values[len(carried) :][: len(self.read)])
            place = inner.reshape(time, (1,))
            # The loop's own count is in range, so no turn need wait for a check.
            written = (
                inner.scatter_nd(place, row, y, bounds="lenient")
                for row, y in zip(made[count:], outputs, strict=False)
            )
            return [time + 1, *map(_shaped_like, made, states), *written]

        # Where only its condition may end it, the usual limit catches a loop that never does.
        limit = {"limit": MOST_ELEMENTS} if room is not None or not may_stop else {}
        read = [*self.read, *filter(None, [trips])]
        with network.naming(self.node.name):
            turns, *last = self.node.evaluator.loop(
                carried, read, more, body, self.node.name, **limit
            )
        return turns, last[:count], last[count:]

    def counted(self, count: int) -> list[Value]:
        """The last states and the scan outputs of exactly `count` turns."""
        if count == 0:
            return [*self.states, *(self.node.full((0, *y.shape), 0, y.dtype) for y in self.rows)]
        trips = reshaped(self.node.literal(count), ())
        _, states, outputs = self.run(trips, count, may_stop=False)
        return [*states, *outputs]


def _shaped_like(new: Value, old: Value) -> Value:
    """Open sizes that are spelled otherwise are checked to be the same when it runs."""
    require(new.type.dtype == old.type.dtype, f"its body turns {old.type} into {new.type}")
    if new.shape == old.shape or new.type.size == old.type.size == 1:
        return reshaped(new, old.shape)
    gaps = [a - b for a, b in zip(new.shape, old.shape, strict=False)]
    may_fit = new.rank == old.rank and all(is_open(gap) or gap == 0 for gap in gaps)
    supports(may_fit, "with a carried value whose shape changes from turn to turn")
    return new.network.same_shape(new, old.shape)


def _as_declared(y: Value, declared: ValueInfoProto) -> Value:
    """Where a turn's data give it a size, the declared shape is what all the turns share."""
    shape = fixed_shape(declared.type)
    is_own = names_in(y.shape) & _defined_sizes(y.network)
    if is_own and shape is not None and len(shape) == y.rank:
        return y.network.same_shape(y, shape)
    return y


def _defined_sizes(network: Network) -> set[str]:
    return {str(op.size) for op in network.ops if isinstance(op, DefineSize)}


def _body(node: Node) -> tuple[GraphProto, list[Value], Callable[..., list[Value]]]:
    """Its graph, what that reads from around it, and a function of its inputs and of those."""
    graph, around = node.attribute("body"), type(node.proto)(attribute=node.proto.attribute)
    require(graph, "it needs a body")
    captured = {name: node.scope.value(name) for name in reads(around)}

    def call(network: Network, *values: Value) -> list[Value]:
        names = [*(x.name for x in graph.input), *captured]
        require(len(names) == len(values), "its body does not have an input for each of its own")
        given: dict[str, Named] = dict(zip(names, values, strict=True))
        results = map(plain, node.scope.inside(network, given, graph))
        return list(map(_as_declared, results, graph.output))

    return graph, list(captured.values()), call


def _stored_from(node: Node, first: int) -> list[Value]:
    return [plain(node.stored(index)) for index in range(first, len(node.proto.input))]


@converts("Loop", typed=True)
def loop(node: Node) -> Results:
    """A loop that its condition ends cannot know how much room its scan outputs need.

    If its trip count is no help, it runs twice: first only to count its turns.
    """
    (graph, captured, call), sizes = _body(node), node.evaluator.sizes
    require(node.has(0) or node.has(1), "with no trip count and no condition it would never end")

    def turn(time: Value, states: list[Value], read: list[Value]) -> list[Value]:
        return call(time.network, time, *states, *read)

    holds = node.input(1) if node.has(1) else node.literal(True, BOOL)
    trips = reshaped(node.input(0), ()) if node.has(0) else None
    states = [holds, *_stored_from(node, 2)]
    made = _Loop(node=node, turn=turn, states=states, read=captured)
    may_stop = not (trips and made.always_goes_on)
    if len(graph.output) == len(states):
        return made.run(trips, None, may_stop)[1][1:]
    most = node.elements(0, "trip count")[0] if trips else None
    if most is not None and not isinstance(most, Unknown):
        room = greatest(most, 0)
        if room == 0 or not may_stop:
            return made.counted(room)[1:]
        if typical(room * sum(row.size for row in made.rows)) <= _MOST_SPARE:
            turns, last, outputs = made.run(trips, room, may_stop)
            used = Span(0, sizes.defined(turns, "turns"))
            return [*last[1:], *(along(y, 0, used) for y in outputs)]
    if trips and not may_stop:
        turns = node.network.elementwise_binary(trips, trips.like(0), "maximum")
    else:
        effects = [
            op for op in walk(made.trial) if op.has_effect and not isinstance(op, DefineSize)
        ]
        supports(
            not effects, "with scan outputs, no small trip count and a body that cannot run twice"
        )
        turns = made.run(trips, None, may_stop)[0]
    return made.counted(sizes.defined(turns, "turns"))[1:]


def _moved(x: Value, source: int, target: int) -> Value:
    order = list(range(x.rank))
    order.insert(x.type.normalize(target), order.pop(x.type.normalize(source)))
    return x.network.transpose(x, order) if order != sorted(order) else x


@converts("Scan", typed=True)
def scan(node: Node) -> Results:
    (graph, captured, call), inputs = _body(node), _stored_from(node, 0)
    scanned = node.attribute("num_scan_inputs")
    require(0 < scanned <= len(inputs), f"it does not have {scanned} inputs to scan")
    count = len(inputs) - scanned

    def listed(name: str, length: int) -> Sequence[int]:
        return list(node.attribute(f"scan_{name}", [0] * length))

    def turned(x: Value, is_reversed: int) -> Value:
        return node.network.reverse_v2(x, [0]) if is_reversed else x

    def turn(time: Value, states: list[Value], read: list[Value]) -> list[Value]:
        items = (time.network.gather(x, time, bounds="lenient") for x in read[:scanned])
        return call(time.network, *states, *items, *read[scanned:])

    ways = listed("input_axes", scanned), listed("input_directions", scanned)
    first, *others = (
        turned(_moved(x, axis, 0), back)
        for x, axis, back in zip(inputs[count:], *ways, strict=True)
    )
    length = first.shape[0]
    others = [
        x if x.shape[0] == length else node.network.same_shape(x, (length, *x.shape[1:]))
        for x in others
    ]
    read = [first, *others, *captured]
    results = _Loop(node=node, turn=turn, states=inputs[:count], read=read).counted(length)
    made = len(graph.output) - count
    ways = listed("output_axes", made), listed("output_directions", made)
    outputs = zip(results[count:], *ways, strict=True)
    return [*results[:count], *(_moved(turned(y, back), 0, axis) for y, axis, back in outputs)]
