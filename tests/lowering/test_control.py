"""Branches, loops, groups and Debug layers, compiled and in the reference."""

import json
from functools import partial

import numpy as np
import pytest

import layerfold as lf
from layerfold.dialect import StandIn, add_mul_add, rule
from tests.support.machine import installed, run_module
from tests.support.networks import Cases, small_classifier

VECTOR, COUNT, FLAG = lf.TensorType([3]), lf.TensorType([], "int32"), lf.TensorType([1], "bool")
X = np.float32([1, -2, 3])


def function(body, *types):
    network = lf.Network()
    results = body(network, *(network.input(f"x{i}", type) for i, type in enumerate(types)))
    for index, value in enumerate(results if isinstance(results, tuple) else [results]):
        network.output(f"y{index}", value)
    return network


@pytest.fixture(params=["reference", "compiled", "threaded"])
def engine(request):
    """Gives the function that runs a network, after it has been saved and read back."""

    def prepare(network, **options):
        network = lf.Network.parse(network.text())
        if request.param == "reference":
            return partial(lf.evaluate, network, **options)
        return lf.Session(lf.compile(network), 1 + (request.param == "threaded"), **options).run

    return prepare


def test_nested_switches_run_only_the_branch_that_is_taken(engine):
    def body(n, x, p, q):
        outside, (no, yes) = x * 10, n.switch(x, p)
        never, always = n.switch(n.debug(yes + outside, name="outer"), q)
        inner = n.merge(n.debug(always * 2, name="inner"), never - yes)
        return n.merge(no * -1, inner), outside

    seen = []
    run = engine(function(body, VECTOR, FLAG, FLAG), debug=lambda name, _: seen.append(name))
    for p, q, factor, names in (
        (0, 1, -1, []),
        (1, 0, 10, ["outer"]),
        (1, 1, 22, ["outer", "inner"]),
    ):
        seen.clear()
        assert run([X, np.bool_([p]), np.bool_([q])])[0].tolist() == (X * factor).tolist()
        assert seen == names


def test_merges_that_share_a_branch_run_it_once(engine):
    def body(n, x, p):
        no, yes = n.switch(x, p)
        shared = n.debug(yes * 2, name="shared")
        first = n.merge(no, shared)
        again = n.switch(first * 3, p)
        return first, n.merge(no + 1, shared + 1), n.merge(again[0], again[1] * 5 + shared)

    seen = []
    run = engine(function(body, VECTOR, FLAG), debug=lambda name, _: seen.append(name))
    assert np.array_equal(run([X, np.bool_([1])]), [X * 2, X * 2 + 1, X * 32])
    assert np.array_equal(run([X, np.bool_([0])]), [X, X + 1, X * 3])
    assert seen == ["shared"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda n, x, p: n.switch(x, p)[0], "lies on one branch"),
        (lambda n, x, p: n.merge(x, x), "opposite branches"),
        (lambda n, x, p: n.addition(*n.switch(x, p)), "different branches"),
    ],
)
def test_branches_that_do_not_pair_up(body, message):
    for stage in lf.Network.verify, lf.compile:
        with pytest.raises(lf.NetworkError, match=message):
            stage(function(body, VECTOR, FLAG))


def test_a_loop_with_a_kernel_and_a_branch_inside_and_its_limit(engine):
    types = COUNT, COUNT, VECTOR, lf.TensorType([0, 2])

    def turn(n, i, count, x, nothing):
        odd = n.cast(n.elementwise_binary(i, i.like(2), "floor_mod"), dtype="bool")
        rotate = function(lambda n, x: n.fully_connected(x, x.like(np.eye(3)[[1, 2, 0]])), VECTOR)
        return (
            i + 1,
            count,
            n.conditional(odd, [x], rotate, function(lambda n, x: x + 1, VECTOR)),
            nothing,
        )

    def body(n, count, x):
        test = function(lambda n, i, count, *_: n.comparison(i, count, "less"), *types)
        start = count.like(0), count, x, x.like(np.empty((0, 2)))
        return n.while_loop(start, test, function(turn, *types), limit=5, name='a "loop"\n')[2:]

    run = engine(function(body, COUNT, VECTOR))
    with pytest.raises(
        lf.LayerfoldError,
        match=r'^layer "a "loop"\\n" \(nn.while_loop\) is still looping .* of 5 turns$',
    ):
        run([np.int32(6), X])
    for count in 0, 1, 5:
        x, nothing = run([np.int32(count), X])
        assert (x.tolist(), nothing.shape) == (
            (np.roll(X, -(count // 2)) + (count + 1) // 2).tolist(),
            (0, 2),
        )


def test_debug_shows_every_type_even_if_nothing_reads_it(engine):
    cases, seen = Cases(0), {}
    for dtype in "uint8", "bool", "bfloat16", "int64":
        cases.network.debug(cases.feed(cases.data((2, 3), dtype)), name=dtype)
    cases.output(cases.network.debug(cases.feed(np.empty((0, 2), "f")), name="float32"))
    engine(cases.network, debug=seen.__setitem__)(cases.inputs)
    for array in cases.inputs:
        shown = seen[array.dtype.name]
        assert (shown.dtype, shown.shape, shown.tobytes()) == (
            array.dtype,
            array.shape,
            array.tobytes(),
        )


def test_debug_prints_writes_files_and_lets_errors_through(engine, tmp_path, capsys):
    names = "../up/\x1b", "long" * 99
    network = function(lambda n, x: n.debug(n.debug(x, name=names[0]) * 2, name=names[1]), VECTOR)
    engine(network)([X])
    first, _ = map(json.loads, capsys.readouterr().err.splitlines())
    assert first == {"layer": names[0], "dtype": "float32", "shape": [3], "data": [1, -2, 3]}
    engine(network, debug=tmp_path)([X])
    assert [np.load(path).tolist() for path in sorted(tmp_path.iterdir())] == [
        [1, -2, 3],
        [2, -4, 6],
    ]
    with pytest.raises(ZeroDivisionError):
        engine(network, debug=lambda *_: 1 / 0)([X])
    with pytest.raises(lf.InputError, match="a function or a folder that exists"):
        engine(network, debug=tmp_path / "missing")([X])


def test_a_fused_group_is_left_whole_and_computes_its_layers(engine):
    network = lf.optimize(function(lambda n, x: add_mul_add(x, x, x, x, min=0, max=9), VECTOR))
    assert [op.mnemonic for op in network.ops] == ["fused"]
    assert np.array_equal(engine(network)([X]), [[2, -4, 6], [3, 6, 9]])


def test_a_stand_in_is_refused_until_it_is_replaced(engine):
    @rule
    def triple(op: StandIn):
        return op.inputs[0] * 3

    network = function(lambda n, x: n.stand_in([x], "Triple", [VECTOR], name="odd"), VECTOR)
    with pytest.raises(lf.UnsupportedError, match='Triple: layer "odd"') as caught:
        engine(network)([X])
    assert caught.value.missing == ("Triple",)
    assert np.array_equal(engine(lf.optimize(network, [triple]))([X]), [X * 3])


def test_a_precompiled_module_is_called_where_it_can_be(tmp_path):
    inner, cases = small_classifier(dtype="uint8"), Cases(0)
    (source,) = inner.network.inputs.values()
    for array in inner.inputs[0], inner.inputs[0][:, ::-1]:
        cases.output(lf.precompile(inner.network, [cases.feed(array, source.type.quantization)]))
    other = "cortex-a53" if lf.targets.host().architecture == "x86_64" else "x86-64"
    cases.output(lf.precompile(inner.network, [cases.network.inputs["x1"]], other))
    cases.network.save(tmp_path / "outer.mlirbc")
    lf.compile(tmp_path / "outer.mlirbc").save(tmp_path / "outer.lfm")
    assert len(lf.Model.load(tmp_path / "outer.lfm").plan.parts[0].imports) == 1
    cases.check(lf.Session(tmp_path / "outer.lfm").run(cases.inputs))
    lf.export(cases.network, tmp_path / "bare.vmfb")
    cases.check(
        run_module(
            [installed("iree-run-module")], tmp_path / "bare.vmfb", cases.inputs, 3, tmp_path
        )
    )


def test_it_is_the_module_that_runs_and_not_the_body():
    network = function(
        lambda n, x: lf.precompile(function(lambda n, x: x * 2, VECTOR), [x]), VECTOR
    )
    (op,) = network.ops
    with network.before(op):
        changed = network.rebuild(op, body=function(lambda n, x: x, VECTOR))
    network.replace(op, changed.results)
    assert np.array_equal(lf.Session(lf.compile(network)).run([X]), [X * 2])


def test_a_loop_starts_from_a_tensor_that_lies_behind_another():
    """Its offset is a 64-bit argument of a block, which one of 32 bits could overwrite."""
    cases, shapes = Cases(0), ([16, 2, 16], [2, 16], [16, 2, 16], [16, 16])
    n, types = cases.network, [COUNT, *map(lf.TensorType, shapes)]

    def step(n, i, ys, h, xs, w):
        h = n.gather(xs, i) + n.fully_connected(h, w)
        return i + 1, n.scatter_nd(n.reshape(i, (1,)), h, ys), h, xs, w

    condition = function(lambda n, i, *_: n.comparison(i, i.like(16), "less"), *types)
    for _ in range(2):
        w, xs, h = (cases.input(each) * 0.1 for each in shapes[:0:-1])
        zeros = n.constant(np.int32(0)), n.constant(np.zeros(shapes[0], np.float32))
        cases.output(n.while_loop([*zeros, h, xs, w], condition, function(step, *types))[1])
    cases.check(cases.compiled())
    blocks = [x for x in lf.emit(n, "vm").splitlines() if x.strip().startswith("^bb")]
    assert any("i64" in each for each in blocks)
    assert not [each for each in blocks if "i64" in each and "i32" in each]
