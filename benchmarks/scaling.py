"""Show that importing and optimizing take time and memory linear in the number of layers.

    python benchmarks/scaling.py [LAYERS...]

Run it on an otherwise idle Linux machine. Each size is measured in a fresh process.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from versus_peers import afresh

import layerfold as lf

SHAPE = [1, 4, 4, 4]


def chain(layers: int) -> bytes:
    """A TFLite model of residual blocks, each with a convolution between two transposes."""
    graph, random = schema.SubGraphT([], [0], [], []), np.random.default_rng(0)
    model = schema.ModelT(3, [], [graph], buffers=[schema.BufferT()])
    names = ["TRANSPOSE", "CONV_2D", "TANH", "ADD"]
    codes = [getattr(schema.BuiltinOperator, name) for name in names]
    model.operatorCodes = [schema.OperatorCodeT(code, builtinCode=code) for code in codes]

    def tensor(data: np.ndarray | None = None) -> int:
        made = schema.TensorT(SHAPE, name=f"t{len(graph.tensors)}")
        if data is not None:
            made.shape, made.buffer = data.shape, len(model.buffers)
            made.type = getattr(schema.TensorType, data.dtype.name.upper())
            model.buffers.append(schema.BufferT(np.frombuffer(data.tobytes(), np.uint8)))
        graph.tensors.append(made)
        return len(graph.tensors) - 1

    def layer(name: str, *inputs: int) -> int:
        operator = schema.OperatorT(names.index(name), inputs, [tensor()])
        if name == "CONV_2D":
            operator.builtinOptionsType = schema.BuiltinOptions.Conv2DOptions
            operator.builtinOptions = schema.Conv2DOptionsT(strideW=1, strideH=1)
        graph.operators.append(operator)
        return operator.outputs[0]

    x, there, back = tensor(), tensor(np.int32([0, 2, 3, 1])), tensor(np.int32([0, 3, 1, 2]))
    for _ in range(layers // 5):
        weights = tensor(random.random((4, 1, 1, 4), np.float32))
        y = layer("TRANSPOSE", layer("CONV_2D", layer("TRANSPOSE", x, there), weights), back)
        x = layer("ADD", x, layer("TANH", y))
    graph.outputs = [x]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def measure(warm_up: Path, path: Path) -> tuple[float, float, float]:
    """Seconds to import and to optimize, and how far both together raise the peak memory."""
    lf.optimize(lf.load(warm_up))
    before, start = peak_mb(), time.perf_counter()
    network = lf.load(path)
    imported = time.perf_counter()
    lf.optimize(network)
    return imported - start, time.perf_counter() - imported, peak_mb() - before


def write(path: Path, layers: int) -> None:
    path.write_bytes(chain(layers))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sizes", nargs="*", type=int, default=[500, 5000, 50000], metavar="LAYERS")
    sizes = parser.parse_args().sizes
    print(*(f"{title:>12}" for title in ("layers", "import_s", "optimize_s", "mb")))
    with tempfile.TemporaryDirectory() as folder:
        small, path = Path(folder) / "small.tflite", Path(folder) / "chain.tflite"
        write(small, 10)
        for layers in sizes:
            afresh(write, path, layers)  # A child inherits its parent's peak.
            print(f"{layers:12}", *(f"{each:12.2f}" for each in afresh(measure, small, path)))


if __name__ == "__main__":
    main()
