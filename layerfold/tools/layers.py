"""Looking at the tensors inside a network."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from layerfold.errors import InputError, unknown

if TYPE_CHECKING:
    from layerfold.dialect import Network


def expose(network: "Network", names: Iterable[str]) -> None:
    """Make each layer's result an output of its name. Of namesakes, the last is the source's."""
    layers = {op.name: op for op in network.ops}
    outputs = network.outputs
    added = [name for name in names if name not in outputs]
    for name in (each for each in added if each not in layers):
        raise InputError(unknown("layer", name, layers))
    network.add_outputs({name: layers[name].results[0] for name in added})


def prefix(network: "Network", count: int) -> "Network":
    """Its first `count` layers, with all that later ones read from them as outputs."""
    ops, part = network.ops[:count], network.blank()
    copies = {x: part.input(name, x.type) for name, x in network.inputs.items()}
    for name, state in network.states.items():
        copies[state.value] = part.state(name, state.value.type, state.initial)
    part.copy_layers(ops, copies)
    for index, y in enumerate(network.part(ops).outputs or ops[-1].results):
        part.output(f"y{index}", copies[y])
    return part
