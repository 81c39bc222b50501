"""Seeded mutations of every kind of file either load and verify, or raise an error of ours."""

import io
import json
import random
import re
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import layerfold as lf
from tests.support.armnn_layers import CASES, graph_of
from tests.support.machine import ROOT, corpus
from tests.support.nnapi import adder, counter
from tests.support.onnx import Graph

FIXTURES = ROOT / "tests/fixtures"
NUMBERS = b"0", b"-1", b"1", b"2", b"7", b"99999999999", b"1e39", b"null"


def onnx_seed():
    g = Graph(11)
    x = g.Conv(g.input(1, 2, 5, 5), g.noise(2, 1, 3, 3), group=2, pads=[1, 1, 1, 1])
    x = g.Resize(g.MaxPool(x, kernel_shape=[2, 2]), np.float32([]), [1.0, 1.0, 2.0, 2.0])
    x = g.Slice(g.Reshape(g.Transpose(x, perm=[0, 2, 3, 1]), [-1, 4]), [1], [9], [0], [2])
    return g.model(g.Softmax(g.Gemm(x, g.noise(4, 2)))).SerializeToString()


def seeds(kind):
    if kind in ("tflite", "onnx"):
        found = [path.read_bytes() for path in sorted(corpus("reported").glob(f"*.{kind}"))]
        return found + [onnx_seed()] * 3 * (kind == "onnx")
    if kind == "armnn":
        by_layer = {(x.layers[x.sinks[0].layer][0], x.is_old): x for x in map(graph_of, CASES)}
        return [graph.write() for graph in by_layer.values()]
    if kind == "json":
        return [json.dumps(model.to_dict()).encode() for model in (adder(), counter())]
    return [path.read_bytes() for path in sorted(FIXTURES.glob(f"*.{kind}"))]


def mutated(content, chance, is_text):
    for _ in range(chance.choice((1, 1, 2, 4))):
        start, way = chance.randrange(len(content) or 1), chance.randrange(8)
        end, new = start + 1, bytes([chance.choice((0, 1, 255, 127, chance.randrange(256)))])
        if is_text and way > 2 and (found := re.compile(rb"\d+").search(content, start)):
            (start, end), new = found.span(), chance.choice(NUMBERS)
        elif way == 0:
            end, new = start + chance.randrange(64), b""
        content = content[:start] + new + content[end:]
    return content


def with_mutated_member(content, chance):
    """Its checksums are right, so the damage gets as far as whatever reads that member."""
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(new := io.BytesIO(), "w") as to,
    ):
        chosen = chance.choice([name for name in old.namelist() if name.endswith(".json")])
        for name in old.namelist():
            to.writestr(
                name, mutated(old.read(name), chance, True) if name == chosen else old.read(name)
            )
    return new.getvalue()


def run(model):
    if sum(spec.size for spec in model.inputs) < 1 << 20:
        session = lf.Session(model)
        session.run([np.ones(spec.shape, spec.dtype) for spec in session.inputs])


def fuzz(kind, count, folder):
    """In a process of its own, which a signal would kill. Some of what loads is also run."""
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    originals, path, loaded = seeds(kind), Path(folder) / f"case.{kind}", 0
    if kind == "lfm":  # The fixtures are for another CPU, so a Session would refuse them.
        for name in "version1.mlir", "version1_control.mlir":
            lf.compile(FIXTURES / name, profile=True).save(path)
            originals.append(path.read_bytes())
    for index in range(int(count)):
        chance = random.Random(index)
        if kind == "lfm" and index % 2:
            path.write_bytes(with_mutated_member(chance.choice(originals), chance))
        else:
            path.write_bytes(mutated(chance.choice(originals), chance, kind in ("json", "mlir")))
        try:
            (network := lf.load(path)).verify()
            loaded += 1
            if kind == "lfm":
                run(lf.Model.load(path))
            elif loaded % 200 == 20 and network.memory().peak < 1 << 20:
                run(lf.compile(network, cache=False))
        except lf.LayerfoldError as error:
            if isinstance(error, lf.PluginError):
                raise
    print(loaded)


@pytest.mark.parametrize("count", [80, pytest.param(6000, marks=pytest.mark.conformance)])
@pytest.mark.parametrize("kind", ["tflite", "onnx", "armnn", "mlir", "mlirbc", "json", "lfm"])
def test_mutations(kind, count, tmp_path):
    """If it fails, the file that did it is left in `tmp_path`."""
    assert seeds(kind)
    command = [sys.executable, "-m", "tests.test_fuzz", kind, str(count), tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stderr[-3000:]
    assert int(done.stdout) < count


if __name__ == "__main__":
    fuzz(*sys.argv[1:])
