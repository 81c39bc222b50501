"""Evaluating a network: the order of its layers, its branches and loops, and its state."""

from collections import Counter
from collections.abc import MutableMapping, Sequence

import numpy as np

from layerfold.dialect import (
    Conditional,
    Debug,
    DefineSize,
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
from layerfold.dialect.seeding import is_random, with_key_state
from layerfold.dialect.sizing import check_names, constraints_of, has_open_sizes
from layerfold.errors import InputError, LayerfoldError
from layerfold.reference.interpreter import evaluate_at, evaluate_op
from layerfold.support.constraints import bound_sizes, check_sizes
from layerfold.support.debugging import Debugging, Observer, observer
from layerfold.support.limits import MOST_ELEMENTS
from layerfold.support.seeds import check_seed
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
    seed: int | None = None,
) -> list[Array]:
    """The outputs of `network`, for a list of inputs or a dict of them by name.

    To keep state from call to call, pass one dict as `state` each time; empty, it is a fresh
    start. `debug` and `seed` are as for a Session.
    """
    if not isinstance(network, Network):
        raise InputError(f"expected a Network, but got {type(network).__name__}")
    check_seed(seed)
    refuse_stand_ins(network)
    network = with_key_state(network, seed) if is_random(network) else network
    find_guards(network)
    specs = [value.type.spec(name) for name, value in network.inputs.items()]
    given = dict(zip(network.inputs.values(), match(specs, inputs), strict=True))
    states, kept = network.states, {} if state is None else state
    others = [each.value.type.spec(name) for name, each in states.items()]
    held = match(others, {name: each.initial for name, each in states.items()} | {**kept}, "state")
    given.update(zip((each.value for each in states.values()), held, strict=True))
    sizes = {}
    if has_open_sizes(network):
        check_names(network)
        sizes = bound_sizes([*specs, *others], [array.shape for array in given.values()])

    results = _run(network, [given[value] for value in network.sources], observer(debug), sizes)
    found = dict(zip(network.sinks, results, strict=True))

    def copied(value: Value) -> Array:
        return np.array(found[value], value.type.dtype, order="C")

    kept.update({name: copied(each.following) for name, each in states.items()})
    return list(map(copied, network.outputs.values()))


def _run(
    network: Network, arguments: Sequence[Array], observe: Observer, outer: dict[str, int]
) -> list[Array]:
    sizes = dict(outer)
    arrays, steps = dict(zip(network.sources, arguments, strict=True)), network.ops
    readers = Counter(network.sinks + [operand for op in steps for operand in op.operands])
    for op in steps:
        results = step(op, [arrays[operand] for operand in op.operands], observe, sizes)
        arrays.update(zip(op.results, results, strict=True))
        for operand in op.operands:
            readers[operand] -= 1
            if not readers[operand]:
                del arrays[operand]
    return [arrays[value] for value in network.sinks]


def step(op: Op, operands: list[Array], observe: Observer, sizes: dict[str, int]) -> list[Array]:
    """`sizes` has the number for each open size so far, and gains any that `op` defines."""
    if isinstance(op, Merge):
        return [operands[operands[0] is SKIPPED]]
    if any(operand is SKIPPED for operand in operands):
        return [SKIPPED] * len(op.results)
    if is_open := bool(sizes) and op.is_open:
        check_sizes(constraints_of([op]), sizes)
    match op:
        case DefineSize():
            if not 0 <= (size := int(operands[0].item())) <= MOST_ELEMENTS:
                raise InputError(op.out_of_range)
            sizes[str(op.size)] = size
            return operands
        case Switch():
            return [SKIPPED, operands[0]] if operands[1].item() else [operands[0], SKIPPED]
        case Conditional():
            branch = op.then if operands[0].item() else op.otherwise
            return _run(branch, operands[1:], observe, sizes)
        case WhileLoop():
            return _loop(op, operands, observe, sizes)
        case Group():
            return _run(op.body, operands, observe, sizes)
        case Debug():
            observe(op.name, np.array(operands[0]))
    return evaluate_at(op, operands, sizes) if is_open else evaluate_op(op, operands)


def _loop(
    op: WhileLoop, values: list[Array], observe: Observer, sizes: dict[str, int]
) -> list[Array]:
    condition, body, turns = op.condition, op.body, 0
    while _run(condition, values, observe, sizes)[0].item():
        if turns == op.limit:
            raise LayerfoldError(op.overrun)
        if not in_time():
            raise LayerfoldError(op.timed_out)
        values, turns = _run(body, values, observe, sizes), turns + 1
    return values
