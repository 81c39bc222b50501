"""Small ONNX models, and ONNX Runtime's answers for them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import layerfold as lf
from layerfold.importers.onnx import Source, import_onnx
from layerfold.importers.options import ImportOptions
from tests.support.networks import assert_close


class Graph:
    """`graph.Relu(x)` adds a node. An array or a number among its inputs is an initializer."""

    def __init__(self, opset=19, seed=0):
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.nodes, self.initializers, self.feed, self.declared = [], [], {}, {}

    def noise(self, *shape, dtype="float32"):
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.random.standard_normal(shape), dtype)
        return self.random.integers(0, 256, shape).astype(dtype)

    def input(self, *shape, dtype="float32", data=None):
        name = f"x{len(self.feed)}"
        self.feed[name] = self.noise(*shape, dtype=dtype) if data is None else np.asarray(data)
        return name

    def open(self, *shape, dtype="float32"):
        """An input whose sizes may be names."""
        self.declared[name := self.input(dtype=dtype)] = shape
        return name

    def _name(self, given):
        if isinstance(given, str):
            return given
        array = np.asarray(given)
        array = array.astype(np.float32) if array.dtype == float else array
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, domain="", **attributes):
            names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
            given = list(map(self._name, inputs))
            self.nodes.append(helper.make_node(operator, given, names, domain=domain, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def model(self, outputs):
        outputs = [outputs] if isinstance(outputs, str) else outputs
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), self.declared.get(name, x.shape)
            )
            for name, x in self.feed.items()
        ]
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(self.nodes, "test", inputs, results, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def check(self, outputs, steps=0, compiled=False):
        """The optimized network, once it and the imported one agree with ONNX Runtime."""
        model = self.model(outputs)
        expected, network = onnx_runtime(model).run(None, self.feed), imported(model)
        optimized = lf.optimize(network)
        results = [lf.evaluate(each, self.feed) for each in (network, optimized)]
        if compiled:
            results.append(lf.Session(lf.compile(network, cache=False)).run(self.feed))
        for each in results:
            for ours, theirs in zip(each, expected, strict=True):
                assert_close(ours, theirs, steps)
        return optimized

    def check_open(self, outputs, shapes, *feeds):
        """Compiled once for `shapes`, it agrees with ONNX Runtime on its own feed and on others."""
        model = self.model(outputs)
        for each in model.graph.input:
            each.type.tensor_type.ClearField("shape")
        shapes = {name: x.shape for name, x in self.feed.items()} | shapes
        session = lf.Session(lf.compile(imported(model, shapes=shapes), cache=False))
        for feed in (self.feed | each for each in ({}, *feeds)):
            expected = onnx_runtime(model).run(None, feed)
            for ours, theirs in zip(session.run(feed), expected, strict=True):
                assert_close(ours, theirs)
        return session


def imported(model, **options):
    return import_onnx(Source.of(model), ImportOptions(**options))


def onnx_runtime(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options)


def opened(model, **leading):
    """`model`, with names for the leading sizes of these inputs."""
    for x in model.graph.input:
        for axis, size in zip(x.type.tensor_type.shape.dim, leading.get(x.name, ()), strict=False):
            if isinstance(size, str):
                axis.dim_param = size
    return model


def check_at(model, feeds, **options):
    """One compilation and the reference agree with ONNX Runtime on each of `feeds`."""
    network, peer = imported(model), onnx_runtime(model)
    session = lf.Session(lf.compile(network, **options))
    for feed in feeds:
        for results in session.run(feed), lf.evaluate(network, feed):
            for ours, theirs in zip(results, peer.run(None, feed), strict=True):
                assert_close(ours, theirs)
    return session, network


def layers(network):
    return [op.mnemonic for op in network.ops if op.mnemonic != "constant"]
