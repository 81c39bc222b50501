"""Time a GRU and an LSTM with lengths against ONNX Runtime, on one thread, in turns.

    python benchmarks/recurrent.py [--steps N...] [--units N...] [--batch N]

Each layer is compiled once, with its steps and its batch open.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import layerfold as lf
from layerfold.importers.onnx import Source, import_onnx
from layerfold.importers.options import ImportOptions

LAYERS = {"GRU": (3, {"linear_before_reset": 1}), "LSTM": (4, {})}


def model_of(operator: str, units: int) -> onnx.ModelProto:
    (gates, fields), random = LAYERS[operator], np.random.default_rng(0)
    rows = gates * units
    shapes = {"w": (1, rows, units), "r": (1, rows, units), "b": (1, 2 * rows)}
    weights = [
        numpy_helper.from_array(random.normal(0, units**-0.5, shape).astype(np.float32), name)
        for name, shape in shapes.items()
    ]
    node = helper.make_node(operator, ["x", *shapes, "lengths"], ["y"], hidden_size=units, **fields)
    inputs = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["steps", "items", units]),
        helper.make_tensor_value_info("lengths", TensorProto.INT32, ["items"]),
    ]
    outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)]
    graph = helper.make_graph([node], operator, inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)


def milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, nargs="+", default=[2_000, 20_000])
    parser.add_argument("--units", type=int, nargs="+", default=[128, 256])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    given, options = parser.parse_args(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    print("layer units  steps  ours ms  peer ms  ratio      gap")
    for operator, units in product(LAYERS, given.units):
        model = model_of(operator, units)
        ours = lf.Session(lf.compile(import_onnx(Source.of(model), ImportOptions())))
        peer = onnxruntime.InferenceSession(model.SerializeToString(), options)
        for steps in given.steps:
            x = np.random.default_rng(1).standard_normal((steps, given.batch, units), np.float32)
            feed = {"x": x, "lengths": np.full(given.batch, steps, np.int32)}
            calls = partial(ours.run, feed), partial(peer.run, None, feed)
            gap = np.abs(calls[0]()[0] - calls[1]()[0]).max()
            a, b = np.min([list(map(milliseconds, calls)) for _ in range(given.rounds)], 0)
            print(f"{operator:5} {units:5} {steps:6} {a:8.2f} {b:8.2f} {a / b:6.2f} {gap:8.1e}")


if __name__ == "__main__":
    main()
