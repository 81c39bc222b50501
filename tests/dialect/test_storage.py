"""Reading MLIR that people wrote or damaged."""

import pytest

import layerfold as lf
from tests.support.networks import small_classifier

TEXT = """\
func.func @main(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %0 = "nn.transpose"(%x) {perm = array<i64: 1, 0>} : (tensor<2x3xf32>) \
    -> tensor<3x2xf32> loc("flip")
  return %0 : tensor<3x2xf32>
}
"""


@pytest.mark.parametrize("saved", [TEXT, "\ufeff" + TEXT, TEXT.replace("\n", "\r\n")])
def test_text_needs_no_names_and_no_version(saved, tmp_path):
    (path := tmp_path / "net.mlir").write_bytes(saved.encode())
    network = lf.load(path)
    assert [*network.inputs, *network.outputs] == ["input_0", "output_0"]
    assert "nn.version = 2" in str(network)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1, 0", "0, 1", r'layer "flip" \(nn.transpose\): .*\[2x3\], but is written as .*\[3x2\]'),
        ("1, 0", "1, 1", 'layer "flip".*must permute'),
        ("nn.transpose", "nn.transpos", 'layer "flip": unknown op.*did you mean "nn.transpose"'),
        ("{perm = array<i64: 1, 0>}", "", 'layer "flip".*perm is missing'),
        ("array<i64: 1, 0>", '"10"', 'layer "flip".*perm must be an array of integers'),
        ("{perm", "{extra = 1, perm", 'layer "flip".*no attribute named "extra"'),
        ("{perm = array<i64: 1, 0>}", "<{perm = array<i64: 1, 0>}>", "write them as attributes"),
        ("(%x) {perm = array<i64: 1, 0>} : (tensor<2x3xf32>)", "() : ()", "needs 1 operand"),
        ("2x3xf32", "?x3xf32", 'input "input_0".*names each'),
        ("f32", "f64", 'input "input_0": unknown element type "f64"'),
        ("return %0", "return %9", "not valid MLIR: line 3"),
        (TEXT, "module {}", "expected one func.func"),
        (TEXT, f"module attributes {{nn.version = 99}} {{{TEXT}}}", "newer layerfold"),
    ],
)
def test_a_fault_names_the_file_and_the_place(old, new, message, tmp_path):
    (path := tmp_path / "net.mlir").write_text(TEXT.replace(old, new))
    with pytest.raises(lf.LayerfoldError, match=rf"net\.mlir: .*{message}"):
        lf.load(path)


def test_a_layer_with_no_name_is_known_by_its_line():
    with pytest.raises(lf.NetworkError, match='layer "line 2"'):
        lf.Network.parse(TEXT.replace(' loc("flip")', "").replace("1, 0", "1, 1"))


def test_elided_weights_are_refused():
    with pytest.raises(lf.NetworkError, match="elided"):
        lf.Network.parse(small_classifier().network.text(elide=True))


def test_truncated_bytecode_is_refused():
    whole = small_classifier().network.bytecode()
    for length in range(4, len(whole), 97):
        with pytest.raises(lf.FileError, match="not valid MLIR"):
            lf.Network.parse(whole[:length])


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (r'"nn.floor"(%x) : (tensor<f32>) -> tensor<f32> loc("\FF")', "is not UTF-8"),
        (r'"nn.\C3"(%x) : (tensor<f32>) -> tensor<f32>', "is not UTF-8"),
        (r'"nn.floor"(%x) {"\80" = 1} : (tensor<f32>) -> tensor<f32>', "is not UTF-8"),
        ('"nn.softmax"(%x) {axis = loc("a")} : (tensor<f32>) -> tensor<f32>', "holds a location"),
        ('"nn.floor"(%x) {a = [array<i0: 0>]} : (tensor<f32>) -> tensor<f32>', "holds i0 numbers"),
        ('"nn.mean"(%x) {axes = array<ui8>} : (tensor<f32>) -> tensor<f32>', "holds ui8 numbers"),
        (
            '"nn.constant"() {value = dense<(1.0,2.0)> : tensor<complex<f32>>} : () -> tensor<f32>',
            "holds complex numbers",
        ),
    ],
)
def test_what_would_abort_the_bindings_is_refused(layer, message):
    text = "func.func @main(%x: tensor<f32>) -> tensor<f32> {{\n%y = {}\nreturn %y : tensor<f32>}}"
    with pytest.raises(lf.FileError, match=message):
        lf.Network.parse(text.format(layer))
    named = r'"nn.floor"(%x) : (tensor<f32>) -> tensor<f32> loc("\C3\A9\\FF = loc(")'
    assert lf.Network.parse(text.format(named)).ops[0].name == "\xe9\\FF = loc("
