"""One file adds rules, passes, ops, lowerings and pipelines."""

import numpy as np
import pytest

import layerfold as lf
from layerfold.dialect import OPS, Activation, Convolution2d, Softmax
from layerfold.lowering import Tensor, elementwise, lowering, portable_lowering
from layerfold.lowering.iree import tools
from tests.support.machine import ROOT
from tests.support.networks import small_classifier

X = np.float32([-1, 2])
SCALING = """
from layerfold.dialect import Activation, rule

@rule
def scaled(op: Activation):
    return op.input * {factor}
"""


@pytest.fixture
def network():
    network = lf.Network()
    network.output(
        "y", network.activation(network.input("x", lf.TensorType((2,))), "abs", name="a")
    )
    return network


@pytest.fixture
def write(tmp_path):
    def write(text, name="plugin.py"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def answer(network, **options):
    return lf.Session(lf.compile(network, **options)).run([X])[0].tolist()


def test_editing_a_plugin_or_what_it_reads_invalidates_the_cache(network, write, monkeypatch):
    calls, real = [], tools.run_tool
    monkeypatch.setattr(tools, "run_tool", lambda *given: calls.append(0) or real(*given))
    for factor in 2, 3, 2:
        assert answer(network, plugins=write(SCALING.format(factor=factor))) == [
            -factor,
            2 * factor,
        ]
    assert len(calls) == 2
    plugin = write(SCALING.format(factor="int(__import__('os').environ['FACTOR'])"))
    for factor in 4, 5:
        monkeypatch.setenv("FACTOR", str(factor))
        assert answer(network, plugins=plugin) == [-factor, 2 * factor]
    assert answer(network) == [1, 2]


def test_a_plugin_names_its_passes_and_may_replace_the_pipeline(network, write):
    text = """
from layerfold.passes import graph_pass
from neighbour import scaled

@graph_pass
def add_one(network):
    network.insert_after(network.outputs["y"], lambda y: y + 1)
"""
    write(SCALING.format(factor=5), "neighbour.py")
    assert answer(network, plugins=write(text)) == [-4, 11]
    assert answer(network, plugins=write(text), passes=["add-one"]) == [2, 3]
    assert answer(network, plugins=write(f"{text}\nPIPELINE = [add_one, add_one]")) == [3, 4]


def test_a_plugins_op_is_saved_loaded_and_run(tmp_path, monkeypatch):
    monkeypatch.setitem(OPS, "softsign", type("Placeholder", (), {}))  # It is removed afterwards.
    plugin, network = lf.load_plugin(ROOT / "examples/new_op.py"), lf.Network()
    network.output("y", network.softsign(network.input("x", lf.TensorType((2,))), 3))
    network.save(path := tmp_path / "net.mlir")
    np.testing.assert_allclose(answer(path, plugins=ROOT / "examples/new_op.py"), [-0.25, 0.4])
    np.testing.assert_allclose(answer(network, plugins=plugin), [-0.25, 0.4])
    with pytest.raises(lf.UnsupportedError, match="no lowering"):
        lf.compile(path)
    lf.compile(network, plugins=plugin).save(path := tmp_path / "net.lfm")
    del OPS["softsign"]
    with pytest.raises(lf.NetworkError, match=r'needs the plugin "new_op.py" \(for nn.softsign\)'):
        lf.load(path)
    with pytest.raises(lf.NetworkError, match=r'needs the plugin "new_op.py"'):
        lf.compile(path)
    np.testing.assert_allclose(answer(path, plugins=ROOT / "examples/new_op.py"), [-0.25, 0.4])


def test_a_lowering_takes_the_place_of_a_kernel_and_its_epilogue():
    cases, taken = small_classifier(), []

    @lowering(when=lambda op: op.stride == (2, 2))
    def strided(op: Convolution2d, *operands):
        taken.append(op.name)
        return portable_lowering(op, *operands)

    cases.check(cases.compiled(plugins=strided))
    assert len(taken) == 1
    texts = [lf.emit(cases.network, "lowered", plugins=each) for each in ([], strided)]
    assert [text.count("stream.executable private @conv") for text in texts] == [2, 1]


def test_a_lowering_takes_the_place_of_a_decomposition():
    @lowering
    def sevens(op: lf.dialect.L2Normalization, x):
        return Tensor.full(x.shape, x.dtype, 7)

    network = lf.Network()
    network.output("y", network.l2_normalization(network.input("x", lf.TensorType((2,)))))
    assert answer(network, plugins=sevens) == [7, 7]


@pytest.mark.parametrize(
    ("emit", "message"),
    [
        (lambda x: None, "expected a Tensor"),
        (lambda x: x.reshape((1, 2)), r"its result is float32\[2\], not float32\[1x2\]"),
        (lambda x: elementwise(lambda e: e.to("int32"), x, dtype=x.dtype), "invalid MLIR"),
        (lambda x: x.missing, "AttributeError"),
    ],
)
def test_a_faulty_lowering_is_named(network, emit, message):
    @lowering
    def faulty(op: Activation | Softmax, x):
        return emit(x)

    with pytest.raises(lf.LayerfoldError, match=f'lowering faulty on layer "a".*{message}'):
        lf.compile(network, plugins=faulty)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = (", r"plugin.py: SyntaxError.*line 1"),
        ("\nimport absent", r"plugin.py: ModuleNotFoundError.*line 2"),
        ("from layerfold.dialect import *\nclass A(Op, name='pad'): ...", "already has an op"),
        (SCALING.replace("scaled", "cse"), "cannot take the name of the pass cse"),
        ("PIPELINE = ['cse', 'nothing']", 'unknown pass "nothing"'),
        ("PIPELINE = 3", "expected a pass's name"),
    ],
)
def test_a_faulty_file_is_named(network, write, text, message):
    with pytest.raises(lf.LayerfoldError, match=message):
        lf.optimize(network, plugins=write(text))
