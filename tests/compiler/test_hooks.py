"""Hooks on the lowered module, and layers' names outside this process."""

import re
from pathlib import Path

import numpy as np
import pytest
from iree.compiler import ir

import layerfold as lf
from layerfold.lowering import hook
from layerfold.support.children import run_tool
from tests.support.networks import small_classifier

ODD_NAME = 'a "quoted"\nlayer'
TILE = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %found = transform.structured.match ops{["linalg.generic"]}
      attributes {layerfold.layer = "sum"} in %root : (!transform.any_op) -> !transform.any_op
    %tiled, %loop = transform.structured.tile_using_for %found tile_sizes [2]
      : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}
"""
FUSE = "func.func(linalg-fuse-elementwise-ops)"
X = np.arange(8, dtype=np.float32).reshape(4, 2)


@pytest.fixture
def network():
    network = lf.Network()
    x = network.input("x", lf.TensorType((4, 2)))
    square = network.elementwise_binary(x, x, "mul", name=ODD_NAME)
    network.output("y", network.elementwise_binary(square, x, "add", name="sum"))
    return network


def subtract(module):
    def visit(operation):
        if operation.name == "arith.addf":
            with ir.InsertionPoint(operation):
                new = ir.Operation.create("arith.subf", [operation.result.type], operation.operands)
            operation.result.replace_all_uses_with(new.result)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)


def answer(source, **options):
    return lf.Session(lf.compile(source, **options)).run([X])[0].tolist()


def test_a_function_changes_a_kernel_whatever_the_cache_has(network):
    assert answer(network) == (X * X + X).tolist()
    assert answer(network, hooks=subtract) == (X * X - X).tolist()
    assert answer(network, plugins=hook(subtract)) == (X * X - X).tolist()
    assert answer(network, hooks=[]) == (X * X + X).tolist()


@pytest.mark.parametrize("stage", ["lowered", "linalg"])
def test_a_pipeline_runs(network, stage):
    texts = [lf.emit(network, stage, kernels=False, hooks=x) for x in ([], FUSE)]
    assert [text.count("linalg.generic") for text in texts] == [2, 1]


def test_a_script_finds_a_layer_by_its_name(network, tmp_path):
    (path := tmp_path / "tile.mlir").write_text(TILE)
    for script in TILE, path, str(path):
        assert lf.emit(network, "lowered", kernels=False, hooks=script).count("scf.for") == 1
    assert answer(network, kernels=False, hooks=path) == (X * X + X).tolist()


@pytest.mark.parametrize(
    ("pipeline", "is_alone"), [("canonicalize,cse", True), ("convert-scf-to-cf", False)]
)
def test_a_kernel_is_compiled_alone_while_it_is_loops_and_vectors(pipeline, is_alone):
    cases = small_classifier()
    texts = [lf.emit(cases.network, "lowered", hooks=each) for each in ([], pipeline)]
    before, after = (text.count("attributes {layerfold.kernel") for text in texts)
    assert (after == before) == is_alone
    cases.check(cases.compiled(hooks=pipeline))


def raises(module):
    raise KeyError("lost")


def erases_main(module):
    ir.SymbolTable(module.operation)["main"].erase()


def erases_return(module):
    list(module.body.operations[0].regions[0].blocks[0].operations)[-1].erase()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("canonicalise", "not a pass pipeline: 'canonicalise' does not refer to a registered"),
        ("func.func(cse", "not a pass pipeline: .*parenthes"),
        ("cse{x=1}", "not a pass pipeline: .*option"),
        (" ", "expected a pass pipeline"),
        ("transform-interpreter", "a pass failed: .*__transform_main"),
        ("absent.mlir", "absent.mlir: cannot read"),
        (TILE.replace("tile_sizes", "sizes"), "not valid MLIR: line 6"),
        (TILE.replace("__transform_main", "other"), "needs a transform.named_sequence @__"),
        (TILE.replace("[2]", "[0, 0, 2]"), "the script failed: line 6.*too many tiles"),
        (raises, r'hook "raises": KeyError: .lost. \(test_hooks.py, line'),
        (erases_main, "it must keep the function main"),
        (erases_return, "it left invalid MLIR"),
        (str, "it must edit the module in place"),
        (3, "a hook is a pass pipeline, a transform script or a function, not int"),
    ],
    ids=lambda each: re.sub(r"\W", "", str(getattr(each, "__name__", each)))[:20],
)
def test_a_bad_hook_is_named(network, given, message):
    with pytest.raises(lf.LayerfoldError, match=message):
        lf.compile(network, kernels=False, hooks=given)


@pytest.mark.parametrize("kernels", [True, False])
def test_names_survive_iree_opt(kernels, tmp_path):
    network = small_classifier(dtype="float32").network
    last = next(iter(network.outputs.values()))
    network.output("odd", network.softmax(last, name=ODD_NAME))
    text = lf.emit(network, "lowered", kernels=kernels)
    (done,) = run_tool("iree-opt", ["--canonicalize", "--cse"], [text.encode()], 60, 4096)
    assert b"loc(" not in done.stdout
    (path := Path(tmp_path, "trip.mlir")).write_bytes(done.stdout)
    models = [lf.compile(each, kernels=kernels, profile=True) for each in (network, path)]
    rows = [[(x.layers, x.kernel, x.multiply_adds) for x in each.dispatches] for each in models]
    assert rows[0] == rows[1]
    assert any(ODD_NAME in layers for layers, _, _ in rows[1])


def test_a_damaged_description_is_refused(tmp_path):
    text = lf.emit(small_classifier().network, "lowered").replace("multiply_adds", "products")
    (path := tmp_path / "edited.mlir").write_text(text)
    with pytest.raises(lf.FileError, match=r"edited\.mlir: the description of a kernel is damaged"):
        lf.compile(path)
