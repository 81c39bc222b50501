"""Making state of outputs that feed inputs, as a decoder's cache does."""

import re
from collections.abc import Mapping

from layerfold.dialect import CacheUpdate, Concat, Network, Op, Value
from layerfold.dialect.axes import inverse
from layerfold.errors import InputError, blaming, quoted, unknown
from layerfold.support.dimensions import Dim

Feedback = Mapping[str, str] | bool


def with_feedback(network: Network, feedback: Feedback) -> Network:
    """Each output becomes its input's value in the next call, and both leave the signature."""
    inputs, outputs, copy = network.inputs, network.outputs, network.blank()
    pairs = _guessed(network) if feedback is True else dict(feedback or {})
    for role, names, known in ("output", pairs, outputs), ("input", pairs.values(), inputs):
        for name in (each for each in names if each not in known):
            raise InputError(unknown(role, name, known))
    if len(fed := set(pairs.values())) < len(pairs):
        raise InputError("two outputs cannot feed one input")
    types = {name: x.type for name, x in inputs.items() if name not in fed}
    copies = dict(zip(map(inputs.__getitem__, types), copy.add_inputs(types), strict=True))
    updates = {name: each.following for name, each in network.states.items()}
    for name, state in network.states.items():
        copies[state.value] = copy.state(name, state.value.type, state.initial)
    for output, name in pairs.items():
        with blaming(f"feeding {quoted(output)} back"):
            copies[inputs[name]], updates[name] = (
                copy.state(name, inputs[name].type),
                outputs[output],
            )
    copy.copy_layers(network.ops, copies)
    copy.add_outputs({name: copies[y] for name, y in outputs.items() if name not in pairs})
    copy.update_all({name: copies[y] for name, y in updates.items()})
    copy.set_hints(network.hints)
    return copy


def _guessed(network: Network) -> dict[str, str]:
    """`present.X` feeds `past.X`, or `past_key_values.X`."""
    pasts = {m[1]: m[0] for name in network.inputs if (m := re.fullmatch(r"past\w*\.(.+)", name))}
    presents = (m for name in network.outputs if (m := re.fullmatch(r"present\w*\.(.+)", name)))
    if not (pairs := {m[0]: pasts[m[1]] for m in presents if m[1] in pasts}):
        raise InputError("no output present.X has an input past.X; name the pairs to feed back")
    return pairs


def with_growing_states(network: Network) -> Network:
    """A state that a layer extends along its open axis is kept with that axis first.

    New rows then go after the old ones, and none of those has to move.
    """
    joins = {}
    for name, (x, following, _) in network.states.items():
        op, axes = following.producer, [i for i, n in enumerate(x.shape) if isinstance(n, Dim)]
        if op and op.operands[:1] == (x,) and [_extended_axis(op)] == axes:
            joins[op] = name, (*axes, *(axis for axis in range(x.rank) if axis not in axes))
    if not joins:
        return network
    copy, orders = network.blank(), dict(joins.values())
    types = {name: x.type for name, x in network.inputs.items()}
    copies = dict(zip(network.inputs.values(), copy.add_inputs(types), strict=True))
    stored, updates = dict[str, Value](), dict[str, Value]()
    for name, (x, _, initial) in network.states.items():
        if (order := orders.get(name)) is None:
            copies[x] = copy.state(name, x.type, initial)
        else:
            stored[name] = copy.state(name, x.type.permuted(order))
            copies[x] = copy.transpose(stored[name], inverse(order), name=name)
    for op in network.ops:
        if op not in joins:
            copy.copy_layers([op], copies)
            continue
        name, order = joins[op]
        with copy.naming(op.name):
            rows = copy.transpose(_added(op, [copies[x] for x in op.operands]), order)
            updates[name] = copy.append(stored[name], rows)
            copies[op.result] = copy.transpose(updates[name], inverse(order))
    copy.add_outputs({name: copies[y] for name, y in network.outputs.items()})
    copy.update_all({k: updates.get(k) or copies[x.following] for k, x in network.states.items()})
    copy.set_hints(network.hints)
    return copy


def _extended_axis(op: Op) -> int | None:
    if isinstance(op, Concat) and not op.origins and op.inputs[1:]:
        return op.result.type.normalize(op.axis)
    return 2 if isinstance(op, CacheUpdate) else None


def _added(op: Op, operands: list[Value]) -> Value:
    """What `op` puts after the first of `operands`."""
    network = operands[0].network
    if isinstance(op, Concat):
        return network.concat(operands[1:], op.axis)
    cache, rows, start = operands
    is_at_end = network.comparison(start, start.like(cache.shape[2]), "equal")
    message = (
        "new positions must follow all those in a cache that is fed back; "
        "give an attention mask of ones for the old and the new together"
    )
    network.assertion(network.reduce(is_at_end, range(start.rank), False, "min"), message)
    return rows
