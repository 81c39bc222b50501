"""Writes `tests/fixtures/cpuref.npz`, with `cpuref.cpp` built against Arm NN 23.08 and 20.08.

    python -m tests.importers.armnn.record NEW_PROGRAM OLD_PROGRAM

It holds CpuRef's answers to each case, and for each type a file of all its cases as Arm NN's own
serializer writes it. Layerfold only supplies the results' shapes, which Arm NN checks.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.support.armnn import Graph
from tests.support.armnn_layers import CASES, SERIALIZED, add_case, graph_of
from tests.support.machine import ROOT


def run(program, graph):
    """CpuRef's answers, and the file as Arm NN writes it back."""
    results = graph.evaluate()
    for slot, y in zip(graph.sinks, results, strict=True):
        info = graph.base(slot.layer)["outputs"][slot.output]["info"]
        if info.get("dimensionality") == 0:
            info |= {"dimensionality": 1, "shape": y.shape}
    with tempfile.TemporaryDirectory() as name:
        (file := (folder := Path(name)) / "given.armnn").write_bytes(graph.write())
        inputs = [f"in{index}" for index in range(len(graph.feeds))]
        outputs = [f"out{index}" for index in range(len(results))]
        for key, array in zip(inputs, graph.feeds, strict=True):
            array.tofile(folder / key)
        subprocess.run([program, file, folder, *inputs, *outputs], check=True)
        pairs = zip(outputs, results, strict=True)
        answers = [np.fromfile(folder / key, y.dtype).reshape(y.shape) for key, y in pairs]
        return answers, np.fromfile(folder / "again.armnn", np.uint8)


def record(new, old):
    arrays = {}
    for name in CASES:
        graph = graph_of(name)
        answers, _ = run(old if graph.is_old else new, graph)
        arrays |= {f"{name}/{index}": y for index, y in enumerate(answers)}
    for dtype, names in SERIALIZED.items():
        graph = Graph()
        for name in names:
            add_case(graph, name)
        arrays[dtype] = run(new, graph)[1]
    np.savez_compressed(ROOT / "tests/fixtures/cpuref.npz", **arrays)


if __name__ == "__main__":
    record(*sys.argv[1:])
