from collections.abc import Callable, Sequence
from typing import Any

from layerfold.dialect import Lstm, QLstm, QuantizedLstm, UnidirectionalSequenceLstm, Value
from layerfold.dialect.ops.recurrent import GATES, NORM_EPSILON
from layerfold.dialect.types import INT8
from layerfold.importers.armnn.matrix import real_bias
from layerfold.importers.armnn.node import Node, converts, real
from layerfold.importers.refusals import supports

_ACTIVATIONS = {0: "none", 1: "relu", 3: "relu6", 4: "tanh", 6: "sigmoid"}
_FUNCTIONS: dict[str, tuple[Any, ...]] = {"none": ("linear",), "relu6": ("clamp", 0, 6)}


def _weights(node: Node, read: Callable[[Node, str], Value] = Node.constant) -> dict[str, Any]:
    """The descriptor decides: the file may also have tensors that it does not enable."""
    flags, gates = node.fields, GATES[node.fields.get("cifg", False) :]
    listed = dict.fromkeys(("input_weights", "recurrent_weights", "biases"), gates)
    if flags.get("has_peepholes"):
        listed["peephole_weights"] = tuple(gate for gate in gates if gate != "cell")
    if flags.get("has_norms"):
        listed["norm_weights"] = gates
    weights: dict[str, Any] = {
        role: [read(node, f"{role}.{gate}") for gate in some] for role, some in listed.items()
    }
    if flags.get("has_projection"):
        weights["projection_weights"] = read(node, "projection_weights")
        if "projection_bias" in node.layer.tensors:
            weights["projection_bias"] = read(node, "projection_bias")
    return weights


def _clips(node: Node) -> dict[str, Any]:
    return {name: max(node.fields[name], 0) for name in ("cell_clip", "projection_clip")}


def _in_floats(node: Node) -> dict[str, Any]:
    """The fields of an LSTM that computes in floats, as CpuRef does for every type."""
    number = node.fields["activation"]
    supports(number in _ACTIVATIONS, f"with an unknown activation ({number})")
    operands = zip(("input", "output_state", "cell_state"), map(real, node.inputs(3)), strict=True)
    weights = _weights(node, _for_floats)
    return dict(operands) | weights | _clips(node) | {"activation": _ACTIVATIONS[number]}


def _for_floats(node: Node, name: str) -> Value:
    """A symmetric int8 matrix can stay as it is."""
    type = (x := node.constant(name)).type
    if "bias" in name:
        return real(real_bias(x, node.stored(name)))
    is_codes = type.dtype == INT8 and type.quantization and type.axis is None
    return x if is_codes and x.rank == 2 and not type.zero_point else real(x)


def _encoded(node: Node, *results: Value) -> Sequence[Value]:
    return [node.encoded(y, index) for index, y in enumerate(results)]


@converts("Lstm")
def lstm(node: Node) -> Sequence[Value]:
    op = node.network.build(Lstm, **_in_floats(node))
    h, c = op.results
    return _encoded(node, _scratch(op), h, c, h)


def _scratch(op: Lstm) -> Value:
    """What CpuRef leaves in its working memory, which is an output. Unread, it is dropped.

    One after another, each `[B, U]`: the input gate, the new cell state after its activation, the
    forget gate, and the output before its projection. With CIFG, the input gate takes the forget
    gate's place instead.
    """
    network, cell = op.network, op.results[1]

    def gate(name: str, state: Value) -> Value:
        weights = op.gate(name)
        total = network.fully_connected(op.input, weights.input)
        total += network.fully_connected(op.output_state, weights.recurrent)
        if weights.peephole:
            total += weights.peephole * state
        if weights.norm:
            total = network.layer_normalization(total, epsilon=NORM_EPSILON) * weights.norm
        return network.activation(total + weights.bias, "sigmoid")

    activated = network.activation(cell, *_FUNCTIONS.get(op.activation, [str(op.activation)]))
    forget, hidden = gate("forget", op.cell_state), gate("output", cell) * activated
    if "input" in op.gates:
        parts = [gate("input", op.cell_state), activated, forget, hidden]
    else:
        parts = [activated, 1 - forget, hidden]
    return network.reshape(network.concat(parts), (cell.shape[0], len(parts) * cell.shape[1]))


@converts("UnidirectionalSequenceLstm")
def sequence_lstm(node: Node) -> Value | Sequence[Value]:
    """At first it gave only the sequence. Later, Arm NN demanded that shape of a state too."""
    network, time = node.network, int(not node.fields["time_major"])
    op = network.build(UnidirectionalSequenceLstm, **_in_floats(node), time_major=not time)
    *states, y = op.results
    if len(node.layer.outputs) == 1:
        return node.encoded(y)
    for index, state in enumerate(states):
        if len(node.result(index).shape or ()) == 3:
            step = network.reshape(state, (*state.shape[:time], 1, *state.shape[time:]))
            states[index] = network.broadcast_to(step, (*y.shape[:2], state.shape[1]))
    return _encoded(node, *states, y)


@converts("QLstm")
def q_lstm(node: Node) -> Sequence[Value]:
    weights = _weights(node)
    gates = GATES[4 - len(weights.get("norm_weights", ())) :]
    scales = node.picked("hidden_scale", "hidden_zero_point")
    scales["gate_scales"] = [node.fields[f"{gate}_scale"] for gate in gates]
    h, c = node.network.build(QLstm, *node.inputs(3), **weights, **scales, **_clips(node)).results
    return _encoded(node, h, c, h)


@converts("QuantizedLstm")
def quantized_lstm(node: Node) -> Sequence[Value]:
    """Here the cell state comes before the output state."""
    x, c, h = node.inputs(3)
    h, c = node.network.build(QuantizedLstm, x, h, c, **_weights(node)).results
    return _encoded(node, c, h)
