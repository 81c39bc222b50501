import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import layerfold as lf
from layerfold.compiler import cache
from layerfold.compiler.build import Build
from layerfold.compiler.options import CompileOptions
from layerfold.lowering.iree import tools
from layerfold.passes import graph_pass
from tests.support.networks import Cases
from tests.support.tflite import Graph


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERFOLD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """Each model that is built. Only whether a build starts matters here, so they are all one."""
    calls, model = [], lf.compile(network(), cache=False)
    monkeypatch.setattr(Build, "model", lambda build: calls.append(build) or model)
    return calls


@pytest.fixture
def runs(monkeypatch):
    """For each run of one of IREE's tools: its name, and how many kernels it is given."""
    found, real = [], tools.run_tool

    def spy(name, flags, sources, *limits):
        found.append((name, sum(each.count(b'"hal.executable"(') for each in sources)))
        return real(name, flags, sources, *limits)

    monkeypatch.setattr(tools, "run_tool", spy)
    return found


def kernels_in(runs):
    """Those compiled since this was last asked."""
    count = sum(kernels for _, kernels in runs)
    runs.clear()
    return count


def network(seed=0, name="y"):
    cases = Cases(seed)
    y = cases.network.fully_connected(cases.input((1, 40)), cases.weights((40, 40), 0))
    cases.network.output(name, y)
    return cases.network


def tflite(path, operator):
    graph = Graph()
    graph.operator(operator, [graph.input((1, 2), name="x")], graph.tensor([]))
    return graph.save(path / "model.tflite")


def test_whatever_affects_the_result_is_in_the_key(builds, tmp_path, monkeypatch):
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
    assert len(builds) == len(variants)
    monkeypatch.setattr(cache, "_toolchain", lambda: b"another release")
    variants[0]()
    assert len(builds) == len(variants) + 1


def test_every_option_is_in_the_key():
    others = {"target": "cortex-a53", "threads": 2, "shapes": {"x": (1,)}, "signature": "encode"}
    others |= {"plugins": ["rule.py"], "passes": [], "iree_flags": ["--verify"], "dump": "folder"}
    others |= {"schedule": {"conv": {"tile": "4x8"}}}
    for option in fields(CompileOptions):
        other = others.get(option.name, not option.default)
        assert CompileOptions(**{option.name: other}).key != CompileOptions().key, option.name


def test_an_edit_anywhere_in_the_package_makes_its_models_stale(tmp_path):
    shutil.copytree(Path(lf.__file__).parent, tmp_path / "layerfold")
    script = "from layerfold.compiler import cache; print(cache._toolchain())"
    before = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    with (tmp_path / "layerfold/lowering/cpu/gemm/tiling.py").open("a") as file:
        file.write("# An edit.\n")
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) != before


def test_a_damaged_entry_is_rebuilt(builds, folder):
    code = lf.compile(network()).plan.parts[0].module.tobytes()
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes().replace(code, bytes(len(code))))
    assert [lf.compile(network()).plan.parts[0].module.tobytes() for _ in range(2)] == [code] * 2
    assert len(builds) == 2


def test_a_cache_that_cannot_be_written_is_no_obstacle(folder):
    folder.write_text("a file in the folder's place")
    cases = stack(0)
    cases.check(lf.Session(lf.compile(cases.network)).run(cases.inputs))


def stack(seed, last="relu"):
    """Three layers, of which the first two are alike."""
    cases = Cases(seed)
    x = cases.input((2, 24))
    for function in "tanh", "tanh", last:
        y = cases.network.fully_connected(x, cases.weights((24, 24), 0))
        x = cases.network.activation(y, function)
    cases.output(x)
    return cases


def check_compiled(cases):
    cases.check(lf.Session(lf.compile(cases.network)).run(cases.inputs))


def test_a_kernel_is_compiled_once_for_equal_layers_other_weights_and_the_next_edit(runs):
    check_compiled(stack(0))
    assert kernels_in(runs) == 2
    check_compiled(stack(1))
    assert runs == []
    check_compiled(stack(0, last="sigmoid"))
    assert kernels_in(runs) == 1


def test_damaged_kernels_are_rebuilt(runs, folder):
    check_compiled(stack(0))
    first, second, third = sorted(folder.glob("*.code"))
    second.write_bytes(second.read_bytes()[:-100])
    third.write_bytes(first.read_bytes())
    first.write_bytes(b"")
    runs.clear()
    check_compiled(stack(1))
    assert kernels_in(runs) == 2


def test_without_the_cache_nothing_is_read_or_written(folder):
    stack(0).compiled()
    assert not folder.exists()


def test_a_gpus_part_takes_two_runs_and_its_fallback_is_not_optimized_again(runs):
    seen = []

    @graph_pass
    def counted(network):
        seen.append(network)

    lf.compile(stack(0).network, "mali-g610,cortex-a76", passes=[counted])
    assert (len(seen), [name for name, _ in runs].count("iree-compile")) == (1, 2 + 1)


def test_a_cached_run_does_not_even_import_the_compiler(tmp_path):
    script = """if True:
        import sys, layerfold as lf
        lf.compile(sys.argv[1])
        print("iree.compiler" in sys.modules)
    """
    command = [sys.executable, "-c", script, tflite(tmp_path, "RELU")]
    assert [subprocess.check_output(command, text=True) for _ in range(2)] == ["True\n", "False\n"]
