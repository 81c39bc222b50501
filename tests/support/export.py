"""Exported networks, held against ONNX's checker, ONNX Runtime and our own importer."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

import layerfold as lf
from layerfold.importers.onnx.source import nodes_in
from tests.support.networks import assert_close, describe
from tests.support.onnx import imported, onnx_runtime


def exported(network):
    with TemporaryDirectory() as folder:
        network.save(path := Path(folder, "model.onnx"))
        model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert [each.domain for each in model.opset_import] == [""]
    return model


def operators(model):
    return [node.op_type for node in nodes_in(model.graph)]


def _without_bfloat16(network):
    """ONNX Runtime takes and gives no such array, so float32 stands in for it at both ends."""
    ends = [*network.sources, *network.sinks]
    if not any(x.type.dtype == "bfloat16" for x in ends):
        return network
    outer, inputs = lf.Network(), []
    for name, x in network.inputs.items():
        is_narrow = x.type.dtype == "bfloat16"
        given = outer.input(name, lf.TensorType(x.shape) if is_narrow else x.type)
        inputs.append(outer.cast(given, dtype="bfloat16") if is_narrow else given)
    for name, y in zip(network.outputs, outer.inline(network, inputs), strict=True):
        outer.output(name, outer.cast(y, dtype="float32") if y.type.dtype == "bfloat16" else y)
    return outer


def _with_nan_as_zero(model):
    """ONNX does not say which code NaN gets. Ours is the zero point."""
    copy, make = onnx.ModelProto.FromString(model.SerializeToString()), onnx.helper.make_node
    del copy.graph.node[:]
    copy.graph.node.append(make("Constant", [], ["#zero"], value_float=0.0))
    for node in model.graph.node:
        x, y = node.input[:1], f"#{node.name}"
        if node.op_type == "QuantizeLinear":
            copy.graph.node.append(make("IsNaN", x, [f"{y}?"]))
            copy.graph.node.append(make("Where", [f"{y}?", "#zero", *x], [y]))
            x = [y]
        copy.graph.node.append(node)
        copy.graph.node[-1].input[:1] = x
    return copy


def check_export(network, *feeds, steps=0, peer_steps=1):
    """Codes are within `steps` once it is imported again, and `peer_steps` in ONNX Runtime."""
    model = exported(outer := _without_bfloat16(network))
    peer, again = onnx_runtime(_with_nan_as_zero(model)), imported(model, keeps_batch=True)
    assert [*again.inputs, *again.outputs] == [*network.inputs, *network.outputs]
    for feed in feeds:
        pairs = zip(outer.inputs.items(), feed, strict=True)
        given = {name: np.asarray(array, x.type.dtype) for (name, x), array in pairs}
        results = lf.evaluate(network, feed), peer.run(None, given), lf.evaluate(again, given)
        for y, expected, theirs, ours in zip(network.outputs.values(), *results, strict=True):
            for who, got, most in ("ONNX Runtime", theirs, peer_steps), ("again", ours, steps):
                got = got.astype(expected.dtype) if expected.dtype == "bfloat16" else got
                assert_close(
                    got, expected, most * bool(y.type.quantization), f"{who}: {describe(y)}"
                )
    return model, again
