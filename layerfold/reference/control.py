"""Evaluating a network: the order of its layers, its branches and loops, and its state."""

from collections import Counter
from collections.abc import MutableMapping, Sequence

import numpy as np

from layerfold.dialect import (
    Conditional,
    Debug,
    Group,
    Merge,
    Network,
    Op,
    Switch,
    Value,
    WhileLoop,
)
from layerfold.dialect.guards import find_guards
from layerfold.dialect.ops.control import refuse_stand_ins
from layerfold.errors import InputError, LayerfoldError
from layerfold.reference.interpreter import evaluate_op
from layerfold.support.debugging import Debugging, Observer, observer
from layerfold.support.signature import Array, Arrays, match
from layerfold.support.timeouts import in_time

# What a value holds on the branch of a switch that is not taken.
SKIPPED = np.empty(0)


def evaluate(
    network: Network,
    inputs: Arrays,
    *,
    state: MutableMapping[str, Array] | None = None,
    debug: Debugging = None,
) -> list[Array]:
    """The outputs of `network`, for a list of inputs or a dict of them by name.

    To keep state from call to call, pass one dict as `state` each time; empty, it is a fresh
    start. `debug` is as for a Session.
    """
    if not isinstance(network, Network):
        raise InputError(f"expected a Network, but got {type(network).__name__}")
    refuse_stand_ins(network)
    find_guards(network)
    specs = [value.type.spec(name) for name, value in network.inputs.items()]
    given = dict(zip(network.inputs.values(), match(specs, inputs), strict=True))
    states, kept = network.states, {} if state is None else state
    specs = [each.value.type.spec(name) for name, each in states.items()]
    held = match(specs, {name: each.initial for name, each in states.items()} | {**kept}, "state")
    given.update(zip((each.value for each in states.values()), held, strict=True))

    results = _run(network, [given[value] for value in network.sources], observer(debug))
    found = dict(zip(network.sinks, results, strict=True))

    def copied(value: Value) -> Array:
        return np.array(found[value], value.type.dtype, order="C")

    kept.update({name: copied(each.following) for name, each in states.items()})
    return list(map(copied, network.outputs.values()))


def _run(network: Network, arguments: Sequence[Array], observe: Observer) -> list[Array]:
    arrays, steps = dict(zip(network.sources, arguments, strict=True)), network.ops
    readers = Counter(network.sinks + [operand for op in steps for operand in op.operands])
    for op in steps:
        results = step(op, [arrays[operand] for operand in op.operands], observe)
        arrays.update(zip(op.results, results, strict=True))
        for operand in op.operands:
            readers[operand] -= 1
            if not readers[operand]:
                del arrays[operand]
    return [arrays[value] for value in network.sinks]


def step(op: Op, operands: list[Array], observe: Observer) -> list[Array]:
    if isinstance(op, Merge):
        return [operands[operands[0] is SKIPPED]]
    if any(operand is SKIPPED for operand in operands):
        return [SKIPPED] * len(op.results)
    match op:
        case Switch():
            return [SKIPPED, operands[0]] if operands[1].item() else [operands[0], SKIPPED]
        case Conditional():
            return _run(op.then if operands[0].item() else op.otherwise, operands[1:], observe)
        case WhileLoop():
            return _loop(op, operands, observe)
        case Group():
            return _run(op.body, operands, observe)
        case Debug():
            observe(op.name, np.array(operands[0]))
    return evaluate_op(op, operands)


def _loop(op: WhileLoop, values: list[Array], observe: Observer) -> list[Array]:
    condition, body, turns = op.condition, op.body, 0
    while _run(condition, values, observe)[0].item():
        if turns == op.limit:
            raise LayerfoldError(op.overrun)
        if not in_time():
            raise LayerfoldError(op.timed_out)
        values, turns = _run(body, values, observe), turns + 1
    return values
