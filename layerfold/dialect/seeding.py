"""Making each `random` layer a function of one key, which changes from call to call.

After that no pass has to know of chance: the numbers depend on a source, as any others do.
"""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np

from layerfold.dialect.network import Network
from layerfold.dialect.op import Op, Value
from layerfold.dialect.ops.control import Conditional, Group, WhileLoop, walk
from layerfold.dialect.ops.random import Random
from layerfold.dialect.types import INT32, TensorType
from layerfold.support.seeds import KEY_WORDS, NEXT_CALL, NEXT_TURN, first_key

_KEY, _TYPE = "layerfold.key", TensorType((KEY_WORDS,), INT32)
# Entering a loop multiplies the turn by 2**32 over the golden ratio. So the turns that it counts
# lie as far as can be from those that it counts in the other turns of a loop around it.
_SPREAD = np.array([1, 1, 1, 0x9E3779B9], np.uint32).view(INT32)


def is_random(network: Network) -> bool:
    return any(isinstance(op, Random) for op in walk(network))


def with_key_input(network: Network) -> Network:
    """A copy that takes each call's key after its inputs."""
    copy = network.copy()
    _draw_from(copy.input(_KEY, _TYPE), count())
    return copy


def with_key_state(network: Network, seed: int | None) -> Network:
    """A copy that keeps the key as state, and counts its calls there."""
    copy = network.copy()
    _draw_from(key := copy.state(_KEY, _TYPE, first_key(seed)), count())
    with copy.naming(_KEY):
        copy.update(_KEY, key + NEXT_CALL)
    return copy


def _draw_from(key: Value, streams: Iterator[int]) -> None:
    network = key.network
    for op in network.ops:
        if isinstance(op, Random) or any(map(is_random, op.subgraphs.values())):
            with network.before(op):
                results = _keyed(op, key, streams)
            network.replace(op, results)


def _keyed(op: Op, key: Value, streams: Iterator[int]) -> list[Value]:
    network = key.network

    def inside(subgraph: Network, advances: bool = False) -> Network:
        inner = subgraph.blank()
        types = {str(i): x.type for i, x in enumerate([*subgraph.sources, key])}
        *inputs, own = inner.add_inputs(types)
        outputs = inner.inline(subgraph, inputs)
        with inner.naming(op.name):
            outputs += [own + NEXT_TURN] if advances else []
        inner.add_outputs({str(i): y for i, y in enumerate(outputs)})
        _draw_from(own, streams)
        return inner

    match op:
        case Random():
            return [_drawn(op, key, next(streams))]
        case Conditional():
            branches = {"then": inside(op.then), "otherwise": inside(op.otherwise)}
            return list(network.rebuild(op, inputs=[*op.inputs, key], **branches).results)
        case WhileLoop():
            graphs = {"condition": inside(op.condition), "body": inside(op.body, advances=True)}
            loop = network.rebuild(op, inputs=[*op.inputs, key * _SPREAD], **graphs)
            return list(loop.results[:-1])
    assert isinstance(op, Group)
    return network.inline(inside(op.body), [*op.inputs, key])


def _drawn(op: Random, key: Value, stream: int) -> Value:
    network, size = key.network, op.result.type.size
    if op.seed < 0:
        key += np.array([0, stream, 0, 0])
    else:
        key = key * (NEXT_CALL + NEXT_TURN) + first_key(op.seed)
    if op.distribution == "uniform":
        return network.reshape(network.threefry(key, size), op.shape)
    # Box and Muller's transform.
    both = network.threefry(key, 2 * size)
    first, second = (network.slice(both, (start,), (size,)) for start in (0, size))
    radius = network.elementwise_unary(network.elementwise_unary(first, "log") * -2, "sqrt")
    return network.reshape(radius * network.elementwise_unary(second * math.tau, "cos"), op.shape)
