"""Every instruction set gives the reference's bits, on seeded random layers."""

import re

import numpy as np
import pytest

import layerfold as lf
from benchmarks.inner_loops import inner_loops
from layerfold.compiler.build import Build
from layerfold.compiler.options import CompileOptions
from layerfold.compiler.sources import as_source
from layerfold.dialect.types import INT32
from layerfold.lowering.cpu import work
from layerfold.lowering.cpu.backend import CpuBackend
from layerfold.lowering.cpu.isa import InstructionSet
from layerfold.lowering.cpu.isa.x86 import Avx512Vnni
from layerfold.lowering.emit import dispatch
from layerfold.lowering.emit.expressions import concatenate
from layerfold.lowering.emit.quantization import clamp
from layerfold.targets import host
from tests.support import layers
from tests.support.machine import ARM_CORES, needs_cpu, run_on_arm
from tests.support.networks import DTYPES, Cases, small_classifier

QUICK_THEN_SWEEP = [0, *(pytest.param(n, marks=pytest.mark.conformance) for n in range(1, 9))]
seeds = pytest.mark.parametrize("seed", QUICK_THEN_SWEEP)
dtypes = pytest.mark.parametrize("dtype", DTYPES)


def random_layers(seed, dtype, salt, count=4):
    """`salt` gives each test layers of its own."""
    return layers.add_layers(Cases([seed, DTYPES.index(dtype), *salt.encode()], dtype), count)


def results_with(isa, cases):
    options = CompileOptions(cache=False)
    source, backend = (
        as_source(cases.network, options.importing),
        CpuBackend(host(), options, isa=isa),
    )
    return lf.Session(Build(source, options, backends=[backend]).model()).run(cases.inputs)


class ModelledAvx512(Avx512Vnni):
    """Its intrinsics in plain operations, so that any CPU can check all the rest."""

    round = InstructionSet.round
    look_up = InstructionSet.look_up
    fma = InstructionSet.fma

    def dot(self, sums, activations, weights):
        assert (activations.dtype, weights.dtype) == (np.uint8, np.int8)
        products = activations.to(INT32) * weights.to(INT32)
        return sum((products[place::4] for place in range(4)), sums)

    def pack(self, first, second, dtype):
        limits, size = np.iinfo(dtype), 16 // first.dtype.itemsize
        halves = [clamp(each, limits.min, limits.max).to(dtype) for each in (first, second)]
        starts = range(0, len(first), size)
        return concatenate([half[start : start + size] for start in starts for half in halves])


@seeds
@dtypes
@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "cascadelake"])
@pytest.mark.sampled(5)
def test_x86(seed, dtype, target):
    needs_cpu(target)
    cases = random_layers(seed, dtype, target)
    cases.check(cases.compiled(target))


@seeds
@dtypes
@pytest.mark.parametrize("isa", [InstructionSet, ModelledAvx512])
@pytest.mark.sampled(3)
def test_plain_vector_operations(seed, dtype, isa):
    cases = random_layers(seed, dtype, isa.__name__, count=2)
    cases.check(results_with(isa(), cases))


@pytest.mark.parametrize("base", [InstructionSet, ModelledAvx512])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_fault_in_an_instruction_set_would_be_seen(base, dtype):
    class Broken(base):
        def multiply_add(self, sums, activations, weights):
            return sums

    cases = Cases(0, dtype)
    x, weights = cases.input((3, 20)), cases.weights((20, 20), 0)
    cases.output(cases.network.fully_connected(x, weights, quantization=cases.quantization()))
    cases.check(results_with(base(), cases))
    with pytest.raises(AssertionError):
        cases.check(results_with(Broken(), cases))


@seeds
@dtypes
@pytest.mark.sampled(2)
def test_avx512_compiles_on_any_machine(seed, dtype):
    text = lf.emit(random_layers(seed, dtype, "zmm", count=2).network, "asm", "cascadelake")
    assert re.search("vfmadd.*zmm" if dtype == "float32" else "vpdpbusd.*zmm", text)


@seeds
@dtypes
@pytest.mark.parametrize("cpu", ARM_CORES)
@pytest.mark.sampled(5)
def test_neon_under_qemu(seed, dtype, cpu, tmp_path):
    cases = random_layers(seed, dtype, cpu, count=2 if dtype == "float32" else 4)
    cases.check(run_on_arm(cases.network, cases.inputs, cpu, tmp_path))


@seeds
def test_float16_arithmetic_under_qemu(seed, tmp_path):
    cases = random_layers(seed, "float32", "halves", count=3)
    results = run_on_arm(cases.network, cases.inputs, "cortex-a76", tmp_path, float16=True)
    gaps = [
        np.abs(a - b).max()
        for a, b in zip(results, lf.evaluate(cases.network, cases.inputs), strict=True)
    ]
    assert 1e-4 < max(gaps) < 0.05


def test_float16_is_used_only_where_it_is_asked_for_and_the_core_has_it():
    network = small_classifier(dtype="float32").network

    def in_halves(target, asked):
        return bool(re.search(r"fmla\s+v\d+\.8h", lf.emit(network, "asm", target, float16=asked)))

    assert in_halves("cortex-a76", True)
    assert not in_halves("cortex-a76", False)
    assert not in_halves("cortex-a53", True)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("cpu", ARM_CORES)
@pytest.mark.sampled(3)
def test_no_inner_loop_of_common_layers_spills(cpu, dtype):
    cases = Cases(0, dtype)
    network, rescaled = cases.network, {"quantization": cases.quantization()}
    for size, stride in (3, 1), (3, 2), (5, 1), (5, 2), (7, 1):
        x, weights = cases.input((1, 28, 28, 96)), cases.weights((1, size, size, 96), 3)
        cases.output(network.depthwise_convolution2d(x, weights, stride=[stride] * 2, **rescaled))
    dense = (14, 1, 384, 96), (7, 1, 960, 320), (12, 3, 64, 32), (10, 1, 64, 4)
    for side, size, depth, channels in dense:
        x, weights = (
            cases.input((1, side, side, depth)),
            cases.weights((channels, size, size, depth), 0),
        )
        cases.output(network.convolution2d(x, weights, **rescaled))
    loops = list(inner_loops(lf.emit(network, "asm", cpu)))
    assert len(loops) >= 7
    assert [each.function for each in loops if each.spills] == []


@seeds
@dtypes
@pytest.mark.sampled(1)
def test_kernels_and_portable_lowering_on_the_same_layers(seed, dtype):
    cases = random_layers(seed, dtype, "both", count=3)
    cases.check(cases.compiled(kernels=False))
    cases.check(cases.compiled(kernels=True))


@seeds
@dtypes
def test_work_split_over_threads(seed, dtype, monkeypatch):
    monkeypatch.setattr(dispatch, "_LEAST_WORK_PER_GROUP", 1)
    monkeypatch.setattr(work, "_WORTH_THREADS", 0)
    cases = random_layers(seed, dtype, "threads", count=2)
    model = lf.compile(cases.network, threads=3, cache=False)
    for threads in 1, 2:
        cases.check(lf.Session(model, threads).run(cases.inputs))


@pytest.mark.parametrize("cpu", [*ARM_CORES, "cortex-a710-android"])
@pytest.mark.sampled(2)
def test_a_small_network_gives_the_hosts_bits_under_qemu(cpu, tmp_path):
    cases = small_classifier()
    (emulated,) = run_on_arm(cases.network, cases.inputs, cpu, tmp_path)
    assert len(np.unique(emulated)) > 5
    np.testing.assert_array_equal(emulated, cases.compiled()[0])
    cases.check([emulated])


@pytest.mark.parametrize(
    ("target", "dtype", "instruction"),
    [
        ("cortex-a76", "int8", r"sdot\s+v\d+\.4s, v\d+\.16b, v\d+\.4b\[\d\]"),
        ("cortex-a76", "float32", r"fmla\s+v\d+\.4s, v\d+\.4s, v\d+\.s\[\d\]"),
        ("cortex-a53", "int8", r"smlal2?\s+v\d+\.4s, v\d+\.[48]h, v\d+\.h\[\d\]"),
        ("cortex-a53", "float32", r"fmla\s+v\d+\.4s, v\d+\.4s, v\d+\.s\[\d\]"),
        ("neoverse-v1", "int8", "smmla"),
        ("cortex-a710", "uint8", "smmla"),
        ("x86-64-v3", "int8", r"vpmaddwd.*ymm"),
    ],
)
def test_the_assembly_has_the_targets_instruction(target, dtype, instruction):
    assert re.search(instruction, lf.emit(small_classifier(dtype=dtype).network, "asm", target))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("use_kernels", [True, False])
def test_extreme_codes_and_scales_neither_saturate_nor_wrap(dtype, use_kernels):
    cases = Cases(0, dtype)
    network, (low, high) = cases.network, lf.TensorType((), dtype).limits
    codes = np.array([low, high], dtype)
    for scale in 1e-12, 1e-4, 0.9, 1e12:
        for zero_point in low, high:
            quantization = lf.Quantization(1, zero_point)
            x = cases.feed(np.tile(codes[:, None, None, None], (1, 3, 3, 16)), quantization)
            result = {"quantization": lf.Quantization(1 / scale, low + 100)}
            dense = network.constant(cases.inputs[-1], quantization=lf.Quantization(1, low))
            cases.output(network.convolution2d(x, dense, **result))
            single = network.constant(np.resize(codes, (1, 3, 3, 16)), quantization=quantization)
            cases.output(network.depthwise_convolution2d(x, single, **result))
    cases.check(cases.compiled(kernels=use_kernels))


def test_nan_and_infinity_stay_within_their_windows():
    cases = Cases(0)
    network, image = cases.network, cases.data((1, 9, 9, 5))
    image[0, 0, 0, 0], image[0, 8, 8, 4] = np.nan, np.inf
    x, same = cases.feed(image), ((1, 1), (1, 1))
    for y in (
        network.convolution2d(x, cases.weights((3, 3, 3, 5), 0), padding=same),
        network.depthwise_convolution2d(x, cases.weights((1, 3, 3, 5), 3), padding=same),
    ):
        cases.output(network.activation(y, "relu"))
    cases.check()


def test_large_layers_cross_bands_and_blocks():
    cases = Cases(0, "int8")
    for image, shape in ((1, 9, 9, 700), (600, 1, 1, 700)), ((2, 40, 70, 6), (20, 3, 3, 6)):
        x, weights = cases.input(image), cases.weights(shape, 0)
        cases.output(cases.network.convolution2d(x, weights, quantization=cases.quantization()))
    cases.check(cases.compiled(threads=2))


@pytest.mark.parametrize("kernels", [True, False])
def test_tiny_and_huge_scales_of_single_channels(kernels):
    cases = Cases(0, "int8")
    network, scales = cases.network, [1e-45, 1e-38, 1e-20, 1e-3, 1e20, 1e38]
    for layer, shape, axis in (
        (network.convolution2d, (6, 1, 1, 6), 0),
        (network.depthwise_convolution2d, (1, 2, 2, 6), 3),
    ):
        weights = network.constant(cases.data(shape), quantization=lf.Quantization(scales, 0, axis))
        cases.output(layer(cases.input((1, 4, 5, 6)), weights, quantization=cases.quantization()))
    cases.check(cases.compiled(kernels=kernels))


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("cpu", ARM_CORES[:2])
@pytest.mark.sampled(2)
def test_depthwise_windows_too_wide_to_unroll_under_qemu(cpu, dtype, tmp_path):
    cases = Cases(1, dtype)
    for size, stride, dilation in (7, 1, 1), (9, 2, 1), (5, 1, 3):
        x, weights = cases.input((1, 6, 19, 10)), cases.weights((1, size, size, 10), 3)
        window = [stride] * 2, [dilation] * 2, [(size // 2 * dilation,) * 2] * 2
        cases.output(
            cases.network.depthwise_convolution2d(
                x, weights, None, *window, quantization=cases.quantization()
            )
        )
    cases.check(run_on_arm(cases.network, cases.inputs, cpu, tmp_path))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_kernels_compiled_alone_give_the_bits_of_the_whole_module(dtype):
    cases = small_classifier(dtype=dtype)
    whole = cases.compiled(iree_flags=["--mlir-disable-threading"])
    np.testing.assert_array_equal(cases.compiled(), whole)


def test_a_kernel_that_calls_the_c_library_is_linked_with_it():
    cases = Cases(0)
    x = cases.input((4, 32))
    cases.output(cases.network.floor(x * 3))
    cases.output(cases.network.fully_connected(x, cases.weights((8, 32), 0)))
    needs_cpu("x86-64")
    cases.check(cases.compiled("x86-64"))
