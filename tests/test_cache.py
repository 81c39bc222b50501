import subprocess
import sys

import pytest

import layerfold as lf
from layerfold import cache, lowering
from tests.support.networks import Cases
from tests.support.tflite import Graph


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERFOLD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    """The compiler's calls. Only whether it starts matters here, so it is replaced."""
    calls = []
    monkeypatch.setattr(lowering, "compile_module", lambda *given: calls.append(given) or b"code")
    return calls


def network(seed=0, name="y"):
    cases = Cases(seed)
    y = cases.network.fully_connected(cases.input((1, 40)), cases.weights((40, 40), 0))
    cases.network.output(name, y)
    return cases.network


def tflite(path, operator):
    graph = Graph()
    graph.operator(operator, [graph.input((1, 2), name="x")], graph.tensor([]))
    return graph.save(path / "model.tflite")


def test_whatever_affects_the_result_is_in_the_key(compilations, tmp_path, monkeypatch):
    variants = [
        lambda: lf.compile(network()),
        lambda: lf.compile(network(seed=1)),
        lambda: lf.compile(network(name="z")),
        lambda: lf.compile(network(), target="cortex-a76"),
        lambda: lf.compile(network(), threads=2),
        lambda: lf.compile(network(), kernels=False),
        lambda: lf.compile(tflite(tmp_path, "RELU")),
        lambda: lf.compile(tflite(tmp_path, "TANH")),
        lambda: lf.compile(tflite(tmp_path, "TANH"), shapes={"x": (3, 2)}),
    ]
    for variant in variants * 2:
        variant()
    assert len(compilations) == len(variants)
    monkeypatch.setattr(cache, "_toolchain", lambda: b"another release")
    variants[0]()
    assert len(compilations) == len(variants) + 1


def test_a_damaged_entry_is_rebuilt(compilations, folder):
    lf.compile(network())
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"code", b"junk"))
    assert [lf.compile(network()).plan.parts[0].module.tobytes() for _ in range(2)] == [b"code"] * 2
    assert len(compilations) == 2


def test_a_cache_that_cannot_be_written_is_no_obstacle(compilations, folder):
    folder.write_text("a file in the folder's place")
    assert lf.compile(network()).plan.parts[0].module.tobytes() == b"code"


def test_a_cached_run_does_not_even_import_the_compiler(tmp_path):
    script = """if True:
        import sys, layerfold as lf
        lf.compile(sys.argv[1])
        print("iree.compiler" in sys.modules)
    """
    command = [sys.executable, "-c", script, tflite(tmp_path, "RELU")]
    assert [subprocess.check_output(command, text=True) for _ in range(2)] == ["True\n", "False\n"]
