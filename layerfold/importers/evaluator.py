"""What is known of a network's values while it is imported, and the subgraphs that share that."""

from collections.abc import Callable, Sequence

import numpy as np

from layerfold.dialect import Network, Op, Sizes, TensorType, Value, WhileLoop, require
from layerfold.errors import OpenSizeError, UnsupportedError
from layerfold.importers.refusals import NeedsValues
from layerfold.importers.sizes import SizeEvaluator
from layerfold.reference.interpreter import evaluate_op, has_reference
from layerfold.support.signature import Array

# A shape, an axis or a scale never comes of a tensor with more elements than this.
_LARGEST = 1 << 24

Builder = Callable[[Network, list[Value]], Sequence[Value]]
"""From an empty network and its inputs to its outputs."""


class ConstantEvaluator:
    """Values are computed only when a converter asks, so weights are left as they are stored."""

    def __init__(self) -> None:
        self._arrays: dict[Value, Array] = {}
        self._sources: dict[Value, frozenset[Value]] = {}
        self.sizes = SizeEvaluator(self)

    def pending(self, value: Value, done: Callable[[Value], bool]) -> list[Op]:
        """The layers that `value` depends on, each after its operands', short of those `done`."""
        ordered: dict[Op, None] = {}
        waiting = [(value, False)]
        while waiting:
            each, is_ready = waiting.pop()
            if (op := each.producer) is None or op in ordered or done(each):
                continue
            if is_ready:
                ordered[op] = None
            else:
                waiting += [(each, True), *((x, False) for x in op.operands)]
        return list(ordered)

    def sources(self, value: Value) -> frozenset[Value]:
        """The inputs that it depends on, and the results that only running the model can give."""

        def of(each: Value) -> frozenset[Value]:
            return self._sources.get(each, frozenset([each]))

        for op in self.pending(value, self._sources.__contains__):
            if has_reference(op):
                found = frozenset[Value]().union(*map(of, op.operands))
                if not found and (op.is_open or op.has_effect):
                    found = frozenset(op.results)
                self._sources |= dict.fromkeys(op.results, found)
        return of(value)

    def is_known(self, value: Value) -> bool:
        return not self.sources(value)

    def array(self, value: Value, role: str) -> Array:
        """The data of a value that becomes an attribute. It is refused if it is not known."""
        if not self.is_known(value):
            raise self.refusal(value, f"with its {role} computed at run time")
        for op in self.pending(value, self._arrays.__contains__):
            fits = not op.operands or all(y.type.size <= _LARGEST for y in op.results)
            require(fits, f"its {role} comes of a tensor that is too large")
            arrays = evaluate_op(op, [self._arrays[x] for x in op.operands])
            self._arrays.update(zip(op.results, arrays, strict=True))
        return self._arrays[value]

    def refusal(self, value: Value, message: str) -> UnsupportedError:
        """For what could be imported if `value` were known."""
        sources = self.sources(value)
        if any(isinstance(x.producer, Sizes) for x in sources):
            return OpenSizeError(message.replace("computed at run time", "made of open sizes"))
        names = [name for x in sources for name, each in x.network.inputs.items() if each == x]
        return NeedsValues(message, (), names) if names else UnsupportedError(message)

    def subgraph(
        self, outer: Network, carried: Sequence[TensorType], read: Sequence[Value], build: Builder
    ) -> Network:
        """Its inputs are `carried`, and then what `passed(read)` lists.

        `build` is given a value for each of `carried` and of `read`. Those that are known are
        constants there, so that kernels can pack them.
        """
        inner = outer.blank()
        values = [inner.input(f"carried{index}", type) for index, type in enumerate(carried)]
        copies = {x: inner.input(f"read{i}", x.type) for i, x in enumerate(self.passed(read))}
        self._sources |= {copy: self.sources(x) for x, copy in copies.items()}
        self.sizes.pass_on(copies)
        for x in (each for each in read if each not in copies):
            inner.copy_layers(self.pending(x, copies.__contains__), copies)
        for index, y in enumerate(build(inner, [*values, *(copies[x] for x in read)])):
            inner.output(f"result{index}", y)
        inner.erase_dead()
        return inner

    def passed(self, read: Sequence[Value]) -> list[Value]:
        return [x for x in dict.fromkeys(read) if not self.is_known(x)]

    def loop(
        self,
        initial: Sequence[Value],
        read: Sequence[Value],
        condition: Builder,
        body: Builder,
        name: str,
        limit: int = WhileLoop.limit.default,  # type: ignore[attr-defined]
    ) -> list[Value]:
        """The last of the values that start as `initial`. Both builders get those and `read`."""
        outer, types = initial[0].network, [x.type for x in initial]

        def named(build: Builder, keeps: bool) -> Network:
            def inside(inner: Network, values: list[Value]) -> list[Value]:
                with inner.naming(name):
                    return [*build(inner, values), *inner.sources[len(types) :] * keeps]

            return self.subgraph(outer, types, read, inside)

        inputs, graphs = (
            [*initial, *self.passed(read)],
            (named(condition, False), named(body, True)),
        )
        return list(outer.build(WhileLoop, inputs, *graphs, limit).results[: len(types)])

    def scan(
        self,
        sequences: Sequence[Value],
        states: Sequence[Value],
        read: Sequence[Value],
        step: Callable[..., Sequence[Value]],
        name: str,
    ) -> list[Value]:
        """`step(*items, *states, *read)` gives an output like the first state, and the next states.

        The results are the outputs for all the items along the first axis, and the last states.
        """
        network, length = states[0].network, sequences[0].shape[0]
        if length == 1:
            items = (network.reshape(x, x.shape[1:]) for x in sequences)
            output, *following = step(*items, *states, *read)
            return [network.reshape(output, (1, *output.shape)), *following]

        def more(inner: Network, values: list[Value]) -> list[Value]:
            return [inner.comparison(values[0], values[0].like(length), "less")]

        def body(inner: Network, values: list[Value]) -> list[Value]:
            time, outputs, *rest = values
            held, rest = rest[: len(states)], rest[len(states) :]
            # The loop's own count is in range, so no turn need wait for a check.
            items = [inner.gather(x, time, bounds="lenient") for x in rest[: len(sequences)]]
            output, *following = step(*items, *held, *rest[len(sequences) :])
            outputs = inner.scatter_nd(inner.reshape(time, (1,)), output, outputs, bounds="lenient")
            return [time + 1, outputs, *following]

        blank = states[0].type.with_shape((length, *states[0].shape))
        start = network.constant(np.array(0, np.int32)), network.fill(blank.shape, result=blank)
        return self.loop([*start, *states], [*sequences, *read], more, body, name, length)[1:]
