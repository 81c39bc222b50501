import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import layerfold as lf
from layerfold.support.memory import aligned
from tests.support.networks import Cases, small_classifier


def placed(values, offset=0):
    """A copy that starts `offset` bytes past a multiple of 64."""
    raw = aligned((values.nbytes + offset,), np.dtype("u1"))
    array = np.ndarray(values.shape, values.dtype, raw, offset)
    array[...] = values
    return array


def read_only(values):
    array = placed(values)
    array.flags.writeable = False
    return array


def cropped(values):
    return np.pad(values, [(0, 0), (2, 1), (1, 3), (0, 1)])[:, 2:-1, 1:-3, :-1]


LAYOUTS = {
    "aligned": placed,
    "16 bytes off": lambda values: placed(values, 16),
    "1 byte off": lambda values: placed(values, 1),
    "reversed channels": lambda values: placed(values[..., ::-1])[..., ::-1],
    "crop": cropped,
    "Fortran order": lambda values: placed(values.T).T,
    "big-endian": lambda values: placed(values.astype(">f4")),
}


def operands(model, seed=0):
    cases = Cases(seed)
    return [cases.data(spec.shape) for spec in model.inputs]


def check(results, a, b):
    np.testing.assert_array_equal(results[0], (a - b).transpose(0, 2, 1, 3))
    np.testing.assert_array_equal(results[1], np.abs(a))


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), read_only], ids=[*LAYOUTS, "read-only"])
def test_inputs_in_any_layout(difference, layout):
    a, b = operands(difference)
    arrays = [layout(a), layout(b)]
    check(lf.Session(difference).run(arrays), a, b)
    np.testing.assert_array_equal(arrays, [a, b])


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=list(LAYOUTS))
def test_out_is_filled_in_any_layout(difference, layout):
    a, b = operands(difference)
    out = [layout(np.zeros(spec.shape, "f")) for spec in difference.outputs]
    results = lf.Session(difference).run([a, b], out=out)
    assert all(result is given for result, given in zip(results, out, strict=True))
    check(out, a, b)


def test_one_array_passed_twice_and_as_an_output(difference):
    session, (a, b) = lf.Session(difference), operands(difference)
    same = placed(a)
    check(session.run([same, same]), a, a)
    gap = same.reshape(difference.outputs[0].shape)
    check(session.run({"b": b, "a": same}, out={"gap": gap, "size": placed(b)}), a, b)


@pytest.mark.parametrize("threads", [1, 2])
def test_results_are_the_callers_and_calls_take_turns(difference, threads):
    session = lf.Session(difference, threads)
    feeds = [operands(difference, seed) for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(session.run, feeds))
    del session
    for result, feed in zip(results, feeds, strict=True):
        check(result, *feed)


def test_aligned_arrays_are_not_copied(difference):
    session, arrays = lf.Session(difference), [placed(x) for x in operands(difference)]
    out = [aligned(spec.shape, spec.dtype) for spec in difference.outputs]
    ports = session._runner._sources + session._runner._sinks
    for port in ports:
        port.spare[...] = 7
    tracemalloc.start()
    session.run(arrays, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000
    assert all((port.spare == 7).all() == port.is_large for port in ports)
    check(out, *arrays)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda s, a: s.run([a, a[0]]),
            r'input "b" must be an array of float32\[1x.*not float32\[',
        ),
        (lambda s, a: s.run([a.astype(float), a]), r'input "a" must .*, not float64'),
        (lambda s, a: s.run([a, a.tolist()]), r'input "b" must .*, not list'),
        (lambda s, a: s.run([a]), r'has 2 input\(s\) \("a", "b"\), but got 1'),
        (lambda s, a: s.run(a), "as a list or a dict"),
        (lambda s, a: s.run({"a": a}), 'input "b" is missing'),
        (lambda s, a: s.run({"a": a, "b": a, "c": a}), 'unknown input "c"'),
        (lambda s, a: s.run([a, a], out=[a[0], a]), 'output "gap" must be'),
        (lambda s, a: s.run([a, a], out=[a.swapaxes(1, 2), read_only(a)]), '"size".*read-only'),
        (lambda s, a: s.run([a, a], out=[a.swapaxes(1, 2), a]), '"size" shares its memory'),
        (lambda s, a: lf.Session("any.lfm", threads=0), "threads must be"),
        (lambda s, a: lf.Session(lf.Network()), "expected a compiled Model"),
    ],
)
def test_a_bad_call_names_its_fault_and_the_session_goes_on(difference, call, message):
    session, (a, b) = lf.Session(difference), operands(difference)
    with pytest.raises(lf.InputError, match=message):
        call(session, a)
    session.reset()
    check(session.run([a, b]), a, b)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_outputs_that_no_layer_computes(dtype):
    cases = Cases(0, dtype)
    network, x, scalar = cases.network, cases.input((3, 5)), cases.input(())
    computed, empty = network.transpose(x, (1, 0)), cases.input((0, 2))
    cases.input((4,))
    constants = [network.constant(data) for data in (cases.data((40,)), np.ones((2, 2), "i4"))]
    for value in x, x, scalar, computed, computed, network.transpose(empty, (1, 0)), *constants:
        cases.output(value)
    cases.check()


def test_a_model_with_nothing_to_compute():
    cases = Cases(0)
    cases.output(cases.network.activation(cases.input((0,)), "abs"))
    cases.check()


def test_the_signature_has_the_sources_quantization():
    network = small_classifier().network
    (spec,), type = lf.Session(lf.compile(network)).inputs, network.inputs["x1"].type
    assert spec == lf.TensorSpec("x1", type.shape, np.dtype("int8"), type.scale, type.zero_point)


def test_a_session_needs_only_numpy_and_irees_runtime(difference, tmp_path):
    difference.save(path := tmp_path / "model.lfm")
    script = """if True:
        import sys
        for name in "iree.compiler PIL platformdirs rich tflite typer".split():
            sys.modules[name] = None
        import layerfold as lf, numpy as np
        session = lf.Session(sys.argv[1])
        print(session.run([np.full(x.shape, -2, x.dtype) for x in session.inputs])[1].max())
    """
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "2.0\n"


def test_closing_a_session_with_workers_right_after_a_call_never_hangs(tmp_path):
    lf.compile(small_classifier().network).save(path := tmp_path / "model.lfm")
    script = """if True:
        import sys, layerfold as lf, numpy as np
        model = lf.Model.load(sys.argv[1])
        arrays = [np.zeros(x.shape, x.dtype) for x in model.inputs]
        for _ in range(500):
            lf.Session(model, threads=2).run(arrays)
        (left_open := lf.Session(model, threads=2)).run(arrays)
    """
    # Several at once, since it takes a busy machine to hold a worker back.
    with ThreadPoolExecutor(3) as pool:
        run = partial(subprocess.run, capture_output=True, timeout=120)
        for done in pool.map(run, [[sys.executable, "-c", script, path]] * 3):
            assert (done.returncode, done.stderr) == (0, b"")


def test_its_repr_says_what_it_takes_and_where_it_runs():
    network = lf.Network()
    network.output("y\n", -network.input("x", lf.TensorType(("n", 3))))
    session = lf.Session(lf.compile(network), threads=2)
    ports = r'("x": float32[n, 3]) -> ("y\n": float32[n, 3])'
    assert repr(session) == f"<Session {ports} on {session.targets[0]}, 2 threads>"
