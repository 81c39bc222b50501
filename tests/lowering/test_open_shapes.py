"""One compilation serves every size."""

import numpy as np
import pytest
from onnx.parser import parse_model

import layerfold as lf
from tests.support.machine import ARM_CORES, emulated, installed, run_module
from tests.support.networks import DTYPES
from tests.support.open import SIZES, H, N, OpenCases, W, mixed, ones, session


@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(10))
def test_random_graphs_at_many_sizes(seed, dtype):
    cases = mixed(seed, dtype)
    run = session(cases.network, threads=1 + seed % 2).run
    for sizes in SIZES:
        cases.check_at(sizes, run, steps=1)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_portable_lowering(dtype):
    cases = mixed(20, dtype)
    run = session(cases.network, kernels=False).run
    for sizes in SIZES:
        cases.check_at(sizes, run, steps=1)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("cpu", ["host", *ARM_CORES])
def test_a_bare_module_under_the_stock_runner(cpu, dtype, tmp_path):
    tool, cases = "iree-run-module", mixed(21, dtype)
    runner, count = (
        [installed(tool)] if cpu == "host" else emulated(cpu, tool),
        len(cases.network.outputs),
    )
    lf.export(cases.network, module := tmp_path / "open.vmfb", target=cpu)
    for sizes in (1, 1, 1), (2, 5, 11), (0, 2, 3):
        cases.check_at(sizes, lambda x: run_module(runner, module, x, count, tmp_path), steps=1)


def test_sizes_are_saved_with_the_network_and_the_model(tmp_path):
    network = OpenCases(0).network
    network.output("y", network.concat([x := network.input("x", lf.TensorType((N, W, 2))), x], 1))
    for suffix in ".mlir", ".mlirbc":
        network.save(path := tmp_path / f"open{suffix}")
        assert lf.load(path).outputs["y"].shape == (N, 2 * W, 2)
    lf.compile(path, cache=False).save(saved := tmp_path / "open.lfm")
    assert lf.Session(saved).outputs[0].shape == ("n", "2 * w", 2)
    assert lf.load(saved, shapes={"w": 3}).outputs["y"].shape == (N, 6, 2)


@pytest.fixture(scope="module")
def windowed():
    network = lf.Network()
    x, y = (network.input(name, lf.TensorType((1, H, W, 4))) for name in "xy")
    network.output("z", network.convolution2d(x + y, network.constant(ones(4, 3, 3, 4))))
    return network, session(network)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ((5, 5), (6, 7), "h is 6 in .y., but 5 by .x.; w is 7 in .y., but 5 by .x."),
        ((5, 2), (5, 2), "w is 2, but"),
        ((0, 5), (0, 5), "h is 0, but"),
    ],
)
def test_a_call_that_breaks_a_constraint_names_the_size(windowed, first, second, message):
    network, compiled = windowed
    for run in compiled.run, lambda inputs: lf.evaluate(network, inputs):
        with pytest.raises(lf.InputError, match=message):
            run([ones(1, *first, 4), ones(1, *second, 4)])
    assert compiled.run([ones(1, 3, 4, 4)] * 2)[0].tolist() == np.full((1, 1, 2, 4), 72).tolist()


def test_a_bare_module_checks_its_constraints_itself(windowed, tmp_path):
    lf.export(windowed[0], module := tmp_path / "open.vmfb")
    for first, second, message in (2, 2, "h to be at least 3"), (9, 4, "input .*y.* must be h"):
        inputs = [ones(1, first, 5, 4), ones(1, second, 5, 4)]
        with pytest.raises(AssertionError, match=f"(?s)FAILED_PRECONDITION.*{message}"):
            run_module([installed("iree-run-module")], module, inputs, 1, tmp_path)


def test_a_size_from_data_is_checked_against_the_limits():
    network = lf.Network()
    network.define_size(network.input("count", lf.TensorType((), "int64")), N)
    network.output("y", network.iota(N))
    run = session(network).run
    for count in 0, 1, 70:
        assert run([np.longlong(count)])[0].tolist() == list(range(count))
    for count in -1, 1 << 40:
        with pytest.raises(lf.InputError, match="the size n must be from 0 to"):
            run([np.int64(count)])


@pytest.mark.parametrize("channels", [3, 16])
def test_tensors_that_begin_alike_do_not_share_memory(channels):
    """Each starts as the same fill, is written in place, and outlives a wait for a size."""
    network = lf.Network()
    x = network.input("x", lf.TensorType((N, channels)))
    place, count = (network.input(k, lf.TensorType((1, 1), "int64")) for k in ("place", "count"))
    results = []
    for index, size in enumerate((H, W)):
        y = network.pad(x * (index + 2), [(0, 0), (1, 1)] if channels == 3 else [(1, 1), (0, 0)])
        row = network.constant(ones(1, y.shape[1]) * index)
        results.append(network.scatter_nd(place + 1, row, network.scatter_nd(place, row, y)))
        network.define_size(count + index, size)
        results[-1] = network.gather(results[-1], network.iota(size))
    network.add_outputs({str(index): y for index, y in enumerate(results)})
    inputs = [ones(6, channels), np.int64([[1]]), np.int64([[5]])]
    for ours, theirs in zip(
        session(network).run(inputs), lf.evaluate(network, inputs), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


def test_a_tensor_that_is_always_empty_still_has_its_open_sizes():
    model = parse_model("""<ir_version: 9, opset_import: ["": 18]>
        g(float[2, 0, N] x, int64 n) => (float[2, 0, ?] y, int64[?] z) {
            zero = Constant<value_int = 0>()
            one = Constant<value_int = 1>()
            places = Range(zero, n, one)
            y = Gather<axis = 2>(x, places)
            z = Shape(x)
        }""")
    y, z = session(model).run([ones(2, 0, 7), np.array(5)])
    assert (y.shape, z.tolist()) == ((2, 0, 5), [2, 0, 7])
