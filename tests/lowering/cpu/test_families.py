"""The kernels besides the plain products, their depth-first fusion, and concats made in place."""

import math
import re

import numpy as np
import pytest

import layerfold as lf
from layerfold.lowering.cpu import depth_first, work
from layerfold.lowering.emit import dispatch
from layerfold.lowering.emit.loops import SHORT_SUM
from layerfold.runtime.module import exports
from layerfold.support.dimensions import parse
from layerfold.support.probing import UNBATCHED
from tests.support import layers, recurrent
from tests.support.machine import ARM_CORES, needs_cpu, run_on_arm
from tests.support.networks import DTYPES, Cases

seeds = pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.conformance) for n in range(1, 6))]
)
# A quick run gives each instruction set one type, and each type an instruction set.
QUICK = {"host": DTYPES[:2], "x86-64-v3": ["int8"], "cortex-a76": DTYPES[::2], "cortex-a53": []}
everywhere = pytest.mark.parametrize(
    ("target", "dtype"),
    [
        pytest.param(target, dtype, marks=[pytest.mark.conformance] * (dtype not in quick))
        for target, quick in QUICK.items()
        for dtype in DTYPES
    ],
)


def results(cases, target, folder, threads=1, **options):
    if target.startswith("cortex"):
        return run_on_arm(cases.network, cases.inputs, target, folder, threads=threads, **options)
    needs_cpu(target)
    return cases.compiled(target, threads, **options)


def kernels(network, **options):
    model = lf.compile(network, profile=True, cache=False, **options)
    return [each.kernel for each in model.dispatches]


@seeds
@everywhere
@pytest.mark.sampled(4)
def test_exact_layers(seed, target, dtype, tmp_path):
    cases = Cases([seed, *f"{target}{dtype}".encode()], dtype)
    layers.add_exact_layers(cases)
    cases.check(results(cases, target, tmp_path))


@seeds
@everywhere
def test_layers_that_are_defined_to_within_a_step(seed, target, dtype, tmp_path):
    cases = Cases([seed, *f"{target}{dtype}".encode()], dtype)
    layers.add_rounding_layers(cases)
    cases.check(results(cases, target, tmp_path), steps=1)


def random_chain(cases):
    network, x = cases.network, cases.input((1, cases.integer(9, 14), 30, cases.pick(3, 8)))
    rescaled = {"quantization": cases.quantization(0.04)}
    for step in cases.random.permutation(5):
        size, depth = cases.pick(2, 3), x.shape[3]
        fields = {
            "stride": (cases.pick(1, 1, 2, 3), 1),
            "dilation": (cases.pick(1, 2), 1),
            "padding": [(cases.integer(2, 5), 2), (1, cases.integer(0, 1))],
        }
        if step == 0:
            weights = cases.weights((cases.pick(4, 20), size, size, depth), 0)
            x = network.convolution2d(x, weights, **fields, **rescaled)
        elif step == 1:
            weights = cases.weights((1, size, size, depth), 3)
            x = network.depthwise_convolution2d(x, weights, **fields, **rescaled)
        elif step == 2:
            x = network.convolution2d(x, cases.weights((12, 1, 1, depth), 0), **rescaled)
        else:
            x = layers.pooled(cases, x, "max") if step == 3 else layers.followed(cases, x)
    return x


@pytest.fixture
def eager(monkeypatch):
    """Chains and threads, however small the layers are."""
    monkeypatch.setattr(depth_first, "_WORTH_A_LINE_BUFFER", 0)
    monkeypatch.setattr(depth_first, "_MOST_REPEATED", 9)
    monkeypatch.setattr(dispatch, "_LEAST_WORK_PER_GROUP", 1)
    monkeypatch.setattr(work, "_WORTH_THREADS", 0)


@seeds
@everywhere
@pytest.mark.usefixtures("eager")
def test_depth_first_fusion(seed, target, dtype, tmp_path):
    cases = Cases([seed, *f"{target}{dtype}".encode()], dtype)
    cases.output(random_chain(cases))
    assert lf.emit(cases.network, "lowered", target).count("flow.dispatch @") <= 2
    cases.check(results(cases, target, tmp_path, threads=cases.pick(1, 3)))


@pytest.mark.parametrize("dtype", DTYPES[::2])
@pytest.mark.usefixtures("eager")
def test_concats_slices_and_pads_of_channels_are_not_copied(dtype):
    cases = Cases(0, dtype)
    network, same = cases.network, {"quantization": cases.quantization()}
    x, padding = cases.input((1, 6, 13, 24), same["quantization"]), [(1, 1)] * 2

    def convolved(x, channels, size):
        weights = cases.weights((channels, size, size, x.shape[3]), 0)
        return network.convolution2d(x, weights, padding=[(size // 2,) * 2] * 2, **same)

    left, right = (network.slice(x, (0, 0, 0, at), (1, 6, 13, n)) for at, n in ((0, 4), (4, 20)))
    first = convolved(right, 17, 1)
    second = network.depthwise_convolution2d(
        first, cases.weights((1, 3, 3, 17), 3), padding=padding, **same
    )
    joined = network.concat([second, convolved(left, 5, 3), first], 3)
    cases.output(
        network.pad(network.pooling2d(joined, "max", (2, 2), **same), [(0, 0)] * 3 + [(0, 3)])
    )
    assert sorted(kernels(network)) == ["copy", "depthwise", "gemm", "gemm", "pooling"]
    cases.output(network.concat([left, second, joined, second], -1))
    cases.output(network.transpose(first, (0, 3, 1, 2)))
    cases.check(cases.compiled(threads=2))


@seeds
@pytest.mark.parametrize("target", ["host", "cortex-a53"])
@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("fast_math", [False, True])
@pytest.mark.sampled(2)
def test_winograd(seed, target, fast_math, tmp_path):
    cases = Cases(seed)
    for image, outputs in ((1, 23, 18, 33), 40), ((2, 4, 6, 64), 64), ((1, 30, 31, 64), 9):
        padding = [(cases.integer(0, 2), 1), (1, cases.integer(0, 2))]
        weights, bias = cases.weights((outputs, 3, 3, image[3]), 0), cases.bias(outputs)
        y = cases.network.convolution2d(cases.input(image), weights, bias, padding=padding)
        cases.output(layers.followed(cases, y))
    expected = lf.evaluate(cases.network, cases.inputs)
    for ours, theirs in zip(
        results(cases, target, tmp_path, 2, fast_math=fast_math), expected, strict=True
    ):
        assert np.linalg.norm(ours - theirs) < 1e-5 * np.linalg.norm(theirs)


def test_winograd_can_be_turned_off():
    cases = Cases(0)
    x, weights = cases.input((1, 18, 18, 32)), cases.weights((32, 3, 3, 32), 0)
    cases.output(cases.network.convolution2d(x, weights))
    assert (kernels(cases.network), kernels(cases.network, winograd=False)) == (
        ["winograd"],
        ["gemm"],
    )


def test_a_small_model_stays_on_one_thread():
    for side, is_small in (8, True), (200, False):
        cases = Cases(0)
        x, weights = cases.input((1, side, side, 32)), cases.weights((32, 1, 1, 32), 0)
        cases.output(cases.network.convolution2d(x, weights))
        assert lf.compile(cases.network, threads=2).plan.parts[0].is_small == is_small


def test_many_tiny_layers_stay_on_one_thread_and_share_dispatches():
    cases = Cases(0, "float32")
    x = cases.input((1, 128))
    for _ in range(200):
        x = cases.network.activation(
            cases.network.fully_connected(x, cases.weights((128, 128), 0)), "tanh"
        )
    cases.output(x)
    model = lf.compile(cases.network, threads=2)
    (part,) = model.plan.parts
    assert part.is_small
    assert exports(part, UNBATCHED)
    cases.check(lf.Session(model, threads=2).run(cases.inputs))


@seeds
@everywhere
@pytest.mark.usefixtures("eager")
@pytest.mark.sampled(2)
def test_rows_are_looked_up_as_vectors(seed, target, dtype, tmp_path):
    cases = Cases([seed, *f"{target}{dtype}".encode()], dtype)
    for shape, axis in ((50, 16), 0), ((3, 9, cases.integer(8, 200)), 1), ((2, 7, 3, 5), -3):
        table, extent = cases.input(shape), shape[axis]
        for bounds, reach in ("from_end", extent), ("lenient", 2 * extent):
            places = cases.random.integers(-reach, reach, (2, cases.integer(1, 40)), np.int32)
            y = cases.network.gather(table, cases.feed(places, None), axis=axis, bounds=bounds)
            cases.output(y)
    assert lf.emit(cases.network, "lowered").count("flow.dispatch @gather") == 6
    cases.check(results(cases, target, tmp_path, threads=2))


@seeds
@pytest.mark.parametrize("target", ["cascadelake", "cortex-a76", "cortex-a710"])
@pytest.mark.sampled(2)
def test_dynamic_range_keeps_16_bits_of_each_pixel(seed, target, tmp_path, monkeypatch):
    monkeypatch.setattr(work, "_WORTH_THREADS", 0)
    cases = Cases([seed, *target.encode()], "float32")
    network = cases.network
    for pixels in 1, 7, cases.integer(20, 90):
        inputs, outputs = cases.integer(32, 150), cases.integer(32, 150)
        sizes = np.resize([1, 1e-20, 0, 1e20, 30], (pixels, 1))
        x = cases.feed((cases.data((1, 1, pixels, inputs)) * sizes).astype(np.float32), None)
        scales = lf.Quantization(cases.random.uniform(0.001, 0.01, outputs), axis=0)
        weights = network.constant(cases.data((outputs, 1, 1, inputs), "int8"), quantization=scales)
        cases.output(network.convolution2d(x, weights))
        matrix = network.constant(
            cases.data((outputs, inputs), "int8"), quantization=lf.Quantization(0.01)
        )
        cases.output(
            network.activation(network.fully_connected(x, matrix, cases.bias(outputs)), "relu")
        )
    cases.inputs[1][0, 0, 5, 3], cases.inputs[1][0, 0, 6, -1] = np.nan, np.inf
    assert set(kernels(network, target=target)) == {"dynamic range"}
    found = results(cases, target, tmp_path, threads=2)
    for ours, theirs in zip(found, lf.evaluate(network, cases.inputs), strict=True):
        for got, wanted in zip(ours[0, 0].astype(float), theirs[0, 0].astype(float), strict=True):
            if np.isfinite(wanted).all():
                assert np.linalg.norm(got - wanted) <= 5e-5 * np.linalg.norm(wanted)
            else:
                assert not np.isfinite(got).all()


@seeds
@everywhere
@pytest.mark.sampled(4)
def test_narrow_groups_and_large_windows(seed, target, dtype, tmp_path):
    cases = Cases([seed, *f"{target}{dtype}".encode()], dtype)
    layers.add_groups_and_large_windows(cases)
    cases.check(results(cases, target, tmp_path))


def test_a_groups_work_does_not_grow_with_the_number_of_groups():
    cases = Cases(0, "float32")
    weights = cases.weights((440, 3, 3, 8), 0)
    cases.output(cases.network.convolution2d(cases.input((1, 7, 7, 440)), weights, groups=55))
    (part,) = lf.compile(cases.network, "cascadelake").plan.parts
    assert part.module.nbytes < 3 * weights.type.bytes


@pytest.mark.parametrize("depth", [144, 240])
def test_a_residual_on_a_partly_filled_vector_spills_nothing(depth):
    """A long sum keeps the totals of its blocks on the stack, but outside its inner loop."""
    cases = Cases(0, "float32")
    y = cases.network.convolution2d(
        cases.input((1, 28, 28, depth)), cases.weights((40, 1, 1, depth), 0)
    )
    cases.output(y + cases.input(y.shape))
    text = lf.emit(cases.network, "asm", "cascadelake")
    loops = re.findall(r"(?s)\n(\.LBB\w+):((?:(?!\n\.LBB).)*?)\tj\w+\t\1\n", text)
    inner = "".join(body for _, body in loops if "vfmadd" in body)
    assert inner
    assert not re.search(r"zmm.*\(%rsp\)", text if depth <= SHORT_SUM else inner)


@pytest.mark.parametrize("function", ["sigmoid", "gelu"])
def test_quick_functions_are_right_to_the_last_bits_and_in_their_tails(function):
    cases = Cases(0, "float32")
    x = np.float32([*np.linspace(-100, 100, 40001), 1e-20, -3e38, 3e38, np.inf, np.nan])
    cases.output(cases.network.activation(cases.feed(x, None), function))
    (ours,), (exact,) = cases.compiled(), lf.evaluate(cases.network, [x])
    np.testing.assert_allclose(ours, exact, rtol=5e-7, atol=2e-7)
    np.testing.assert_allclose(ours[x > -6], exact[x > -6], rtol=1e-4)


def test_gelu_is_as_exact_below_zero_as_a_float32_erf_would_make_it():
    """Most of a transformer's values are there. Such an erf is off by 1.5e-8 of `x` on average."""
    cases, x = Cases(0, "float32"), np.linspace(-4, 0, 4096, dtype=np.float32)
    cases.output(cases.network.activation(cases.feed(x, None), "gelu"))
    errors = abs(cases.compiled()[0] - [v * math.erfc(-v / math.sqrt(2)) / 2 for v in x.tolist()])
    assert errors.mean() < 1e-8
    assert errors.max() < 7e-8


@pytest.mark.parametrize("time_major", [False, True])
def test_a_plain_float_lstm_runs_as_a_recurrence(time_major):
    cases = Cases(int(time_major))
    plain = dict.fromkeys(("cifg", "norm", "projection", "hybrid"), False)
    options = plain | dict.fromkeys(("peephole", "clip", "constant"), time_major)
    fields = recurrent.lstm_fields(cases, (5,), time_major, **options) | {"activation": "tanh"}
    cases.output(cases.network.unidirectional_sequence_lstm(**fields, time_major=time_major))
    assert "@recurrence" in lf.emit(cases.network, "lowered")
    cases.check()


@seeds
@pytest.mark.parametrize("target", ["host", "x86-64-v3", "cortex-a53"])
@pytest.mark.usefixtures("eager")
@pytest.mark.sampled(2)
def test_long_convolutions_along_one_axis(seed, target, tmp_path):
    cases = Cases([seed, *target.encode()])
    network = cases.network
    for taps, outputs in (cases.pick(3, 5), 32), (cases.pick(4, 7, 11), 70), (cases.pick(2, 7), 1):
        x = cases.input((cases.pick(1, 2), 1, cases.integer(250, 280), 32 + 5 * (outputs == 70)))
        weights, padding = cases.weights((outputs, 1, taps, x.shape[3]), 0), cases.shape(2, 9)
        fields = {"dilation": (1, cases.pick(1, 3, 5)), "padding": [(0, 0), padding]}
        y = network.convolution2d(x, weights, cases.bias(outputs), **fields)
        y = network.reshape(y, (y.shape[0], *y.shape[2:]))
        cases.output(network.activation(y + cases.input(y.shape), "leaky_relu", alpha=0.1))
        cases.inputs[-2][0, 0, 100] = np.nan
    x, groups = cases.input((1, 1, cases.integer(700, 730), 6)), cases.pick(1, 2)
    fields = {"stride": (1, cases.pick(2, 3)), "padding": [(0, 0), cases.shape(2, 9)]}
    weights, dilation = cases.weights((20, 1, 4, 6 // groups), 0), (1, cases.pick(1, 2))
    cases.output(network.convolution2d(x, weights, dilation=dilation, groups=groups, **fields))
    if target == "host":
        assert sorted(kernels(network)) == ["dot products", "gemm", *["winograd 1-d"] * 2]
    cases.check(results(cases, target, tmp_path, threads=cases.pick(1, 3)))


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("target", ["host", "x86-64-v2", "cortex-a53"])
@pytest.mark.sampled(2)
def test_weights_that_fit_sixteen_bits(half, target, tmp_path):
    cases = Cases(0)
    exact = (cases.data((130, 3, 1, 128)) / 20).astype(half).astype(np.float32)
    exact[0, 0, 0, :2] = 2**-24, -(2**-20)
    for rows in 1, 45:
        x, weights = cases.input((rows, 384)), cases.network.constant(exact.reshape(130, -1) * 2)
        cases.output(cases.network.fully_connected(x, weights))
    x, weights = cases.input((1, 9, 7, 128)), cases.network.constant(exact)
    cases.output(cases.network.convolution2d(x, weights, padding=[(1, 1), (0, 0)]))
    cases.check(results(cases, target, tmp_path))


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
@pytest.mark.parametrize("largest", [64, 65])
def test_bytes_are_multiplied_in_pairs_only_where_that_cannot_saturate(target, largest, tmp_path):
    cases = Cases(0, "uint8")
    codes = cases.random.integers(-64, 65, (20, 3, 3, 7), np.int8)
    codes[:2] = np.reshape([largest, -largest], (2, 1, 1, 1))
    x = cases.input((1, 5, 6, 7), lf.Quantization(1, 3))
    cases.inputs[0][0, :3] = 255
    weights = cases.network.constant(codes, quantization=lf.Quantization(1))
    cases.output(cases.network.convolution2d(x, weights, padding=[(1, 1)] * 2, dtype="int32"))
    assert ("vpmaddubsw" in lf.emit(cases.network, "asm", target)) == (largest == 64)
    cases.check(results(cases, target, tmp_path))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_svdf_is_one_dispatch(dtype):
    cases = Cases(0, dtype)
    sizes = iter([(2, 37, 5, 2, 19), (1, 96, 3, 1, 1), (1, 3, 2, 3, 33)])
    cases.shape = lambda *_: next(sizes)
    for _ in range(3):
        cases.output(recurrent.svdf(cases))
    assert lf.emit(cases.network, "lowered").count("flow.dispatch") == 3
    cases.check(cases.compiled())


@pytest.mark.parametrize(("target", "pieces"), [("cortex-a76", 16), ("x86-64-v3", 4)])
def test_threads_that_may_be_on_unequal_cores_get_several_pieces(target, pieces, tmp_path):
    cases = Cases(0, "int8")
    x, weights = cases.input((1, 64, 64, 64)), cases.weights((64, 3, 3, 64), 0)
    cases.output(cases.network.convolution2d(x, weights, quantization=cases.quantization()))
    assert f"stream.return %c{pieces}," in lf.emit(cases.network, "lowered", target, threads=4)
    if target in ARM_CORES:
        cases.check(run_on_arm(cases.network, cases.inputs, target, tmp_path, threads=4))


@seeds
@everywhere
@pytest.mark.sampled(2)
def test_channel_shuffles(seed, target, dtype, tmp_path):
    cases, shuffles = Cases([seed, *f"{target}{dtype}".encode()], dtype), 0
    network = cases.network
    for groups, size in (2, cases.pick(9, 58)), (cases.pick(3, 4), cases.integer(8, 40)):
        x = cases.input((1, 3, 5, groups * size))
        mixed = network.transpose(network.reshape(x, (15, groups, size)), (0, 2, 1))
        cases.output(layers.followed(cases, network.reshape(mixed, x.shape)))
        picked = network.reshape(x, (3, 5, size, groups))[..., groups - 1 :]
        cases.output(network.reshape(picked, (1, 3, 5, size)))
        across = network.transpose(network.reshape(x, (3, 5, groups, size)), (1, 0, 3, 2))
        cases.output(network.reshape(across, x.shape))
        shuffles += 2
    plans = lf.plans(network, target, passes=[]).values()
    assert sum(each.choices["kernel"] == "channel shuffle" for each in plans) == shuffles
    cases.check(results(cases, target, tmp_path, passes=[]))


def test_a_slice_of_channels_may_start_at_an_open_size():
    network, start = lf.Network(), parse("start")
    network.input("counted", lf.TensorType((start,)))
    groups = network.reshape(network.input("x", lf.TensorType((5, 32))), (5, 4, 8))
    network.output("y", network.reshape(network.slice(groups, (0, start, 0), (5, 2, 8)), (5, 16)))
    x = np.arange(160, dtype=np.float32).reshape(5, 32)
    (y,) = lf.Session(lf.compile(network)).run([np.ones(1, np.float32), x])
    np.testing.assert_array_equal(y, x[:, 8:24])


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.usefixtures("eager")
def test_constants_along_few_channels(dtype):
    cases = Cases(0, dtype)
    network = cases.network
    for shape in (1, 13, 17, 3), (2, 9, 5), (1, 14, 13, 7):
        x, same = cases.input(shape), {"quantization": cases.quantization()}
        for operation in "sub", "mul":
            each = network.constant(cases.data(shape[-1:]), quantization=cases.quantization())
            x = network.elementwise_binary(x, each, operation, **same)
        if shape[-1] == 7:
            x = network.pooling2d(x, "max", (2, 2), **same)
        cases.output(x)
    cases.check(cases.compiled(threads=2, passes=[]))
