"""Whole models: shapes, branches, functions, files, and what is refused."""

import numpy as np
import onnx
import pytest
from onnx.parser import parse_model

import layerfold as lf
from tests.support.onnx import Graph, imported, layers


def text(body, opset=18, imports=""):
    return parse_model(f'<ir_version: 9, opset_import: ["": {opset}{imports}]> {body}')


def test_a_chain_of_shapes_is_folded():
    g = Graph()
    x = g.input(2, 3, 4)
    rows = g.Unsqueeze(g.Mul(g.Gather(g.Shape(x), 0), g.Gather(g.Shape(x), 1)), [0])
    assert layers(imported(g.model(g.Reshape(x, g.Concat(rows, [-1], axis=0))))) == ["reshape"]


def test_open_dimensions():
    model = text("g(float[N, T] a, float[N, T] b) => (float[N, T] y) { y = Add(a, b) }")
    assert imported(model).inputs["a"].type.spec("a").shape == (1, "T")
    assert imported(model, shapes={"b": (2, 5)}).inputs["a"].shape == (2, 5)
    batched = text("g(float[N, 3] a) => (float[N, 3] y) { y = Relu(a) }")
    assert imported(batched).inputs["a"].shape == (1, 3)


BRANCHES = """g(bool c, float[2] x) => (float[?] y) {
    w = Constant<value = float[2] {10, 20}>()
    y = If(%s) <then_branch = a() => (float[?] p) { p = Add(x, w) },
                else_branch = b() => (float[?] q) { q = %s }>
}"""


def test_a_branch_at_run_time():
    session = lf.Session(lf.compile(imported(text(BRANCHES % ("c", "Neg(x)")))))
    results = [session.run([np.array(c), np.float32([1, 2])])[0].tolist() for c in (True, False)]
    assert results == [[11, 22], [-1, -2]]


def test_a_branch_that_is_never_taken_is_not_read():
    body = BRANCHES.replace("y = If", "k = Constant<value = bool {1}>() y = If")
    assert layers(imported(text(body % ("k", "StringNormalizer(x)")))) == ["elementwise_binary"]


def test_local_functions_and_unsorted_nodes():
    model = text(
        """g(float[2] x) => (float[2] y) { y = Neg(t) t = own.Scaled<by = 3.0>(x) }
        <domain: "own", opset_import: ["": 18]>
        Scaled<by>(a) => (b) { c = Constant<value_float: float = @by>() b = Mul(a, c) }""",
        imports=', "own": 1',
    )
    assert lf.evaluate(imported(model), [np.float32([1, 2])])[0].tolist() == [-3, -6]


def test_halves_are_rounded_only_at_a_cast_or_an_output():
    model = text("""g(float16[1] x) => (float16[1] y, float16[1] z) {
        big = Constant<value = float16[1] {28672}>()
        sum = Add(x, big) y = Sub(sum, big)
        wide = Cast<to = 1>(x) kept = Constant<value = float[1] {8192}>()
        more = Add(wide, kept) narrow = Cast<to = 10>(more) z = Sub(narrow, big) }""")
    assert [y.item() for y in lf.evaluate(imported(model), [np.float16([1])])] == [1, 0]


def test_everything_that_is_lacking_is_listed_at_once():
    model = text(
        """g(float[2] x, int64[1] s) => (float[2] y) {
        a = StringNormalizer(x) b = acme.Warp(a) c = Squeeze(x, s) y = SequenceLength(c) }""",
        imports=', "acme": 1',
    )
    with pytest.raises(lf.UnsupportedError) as caught:
        imported(model)
    wanted = (
        "SequenceLength",
        "Squeeze with its axes computed at run time",
        "StringNormalizer",
        "acme.Warp",
    )
    assert caught.value.missing == wanted


def test_stand_ins():
    model = text("g(float[2] x) => (int32[3] y) { y = acme.Warp(x) }", imports=', "acme": 1')
    assert imported(model, stand_ins=True).ops[0].operator == "acme.Warp"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (text("g(float[2] x) => (float[2] y) { y = Relu(x) }", 999), "opset 999"),
        (text("g(float[2] x) => (float[2] y) { y = Relu(z) }"), 'nothing computes the tensor "z"'),
        (text("g(float[2] x) => (float[2] y) { y = Relu(z) z = Neg(y) }"), "depends on itself"),
        (text("g(float[2] x) => (float[2] y) { y = Relu<a = 1>(x) }"), 'the node "y" is not valid'),
        (text("g(double[2] x) => (double[2] y) { y = Relu(x) }"), "with double tensors"),
        (text("g(float[2] x) => (float[2] y) { y = Conv(x, x) }"), r'layer "y" \(Conv\)'),
    ],
)
def test_refusals(model, message):
    with pytest.raises(lf.LayerfoldError, match=message):
        imported(model)


@pytest.fixture
def external(tmp_path):
    g = Graph()
    model = g.model(g.Add(g.input(400), np.arange(400.0)))
    (tmp_path / "model").mkdir()
    path = tmp_path / "model/model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return path


def test_external_data_is_read_and_is_part_of_the_caches_key(external):
    def last():
        return lf.Session(lf.compile(external)).run([np.zeros(400, np.float32)])[0][-1]

    assert last() == 399
    np.ones(400, np.float32).tofile(external.with_name("weights.bin"))
    assert last() == 1


def test_external_data_that_is_short_or_missing(external):
    (weights := external.with_name("weights.bin")).write_bytes(bytes(9))
    with pytest.raises(lf.FileError, match=r'"weights.bin", is cut short'):
        lf.load(external)
    weights.unlink()
    with pytest.raises(lf.FileError, match=r'"weights.bin", is missing'):
        lf.load(external)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_cannot_leave_the_folder(external, way):
    outside = external.with_name("weights.bin").rename(external.parent.parent / "outside.bin")
    external.with_name("link").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    locations = {"relative": "../outside.bin", "absolute": str(outside), "link": "link"}
    model.graph.initializer[0].external_data[0].value = locations[way]
    external.write_bytes(model.SerializeToString())
    with pytest.raises(lf.FileError, match="outside the model's folder"):
        lf.load(external)


def test_a_hubs_links_into_one_folder_of_blobs_are_followed(external, tmp_path):
    for name in "model.onnx", "weights.bin":
        (tmp_path / "snapshot").mkdir(exist_ok=True)
        (tmp_path / "snapshot" / name).symlink_to(external.with_name(name))
    assert layers(lf.load(tmp_path / "snapshot/model.onnx")) == ["elementwise_binary"]


def test_a_damaged_file(external):
    for content in external.read_bytes()[:40], b"<html>not found</html>":
        external.write_bytes(content)
        with pytest.raises(lf.FileError, match=r"model.onnx: it is not a"):
            lf.load(external)


def test_a_transformer_block_is_recognized_and_moves_no_data():
    g = Graph(13)
    x = g.input(1, 5, 8)
    d = g.Sub(x, g.ReduceMean(x, axes=[-1]))
    x = g.Div(d, g.Sqrt(g.Add(g.ReduceMean(g.Pow(d, 2.0), axes=[-1]), 1e-5)))
    q, k, v = (
        g.Transpose(g.Reshape(g.MatMul(x, g.noise(8, 8)), [1, 5, 2, 4]), perm=perm)
        for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = g.MatMul(q, k)
    powers = g.Exp(g.Sub(scores, g.ReduceMax(scores, axes=[-1])))
    mixed = g.MatMul(g.Div(powers, g.ReduceSum(powers, [-1])), v)
    x = g.MatMul(g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [1, 5, 8]), g.noise(8, 8))
    y = g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)), 0.5)
    assert set(layers(g.check(y, compiled=True))) == {
        "activation",
        "attention",
        "fully_connected",
        "layer_normalization",
        "reshape",
    }
