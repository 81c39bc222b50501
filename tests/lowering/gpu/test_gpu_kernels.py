"""Each family of kernels gives the reference's answers, on any kind of GPU."""

import numpy as np
import pytest

import layerfold as lf
from tests.lowering.test_graphs import random_graph
from tests.support import layers, open as opened
from tests.support.machine import needs_vulkan
from tests.support.networks import DTYPES, Cases, small_classifier
from tests.support.shaders import BAREST, compiled, results

seeds = pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.conformance) for n in range(1, 4))]
)
GPUS = {"vulkan": "vulkan", "mali": "mali-g610", "adreno": "adreno-740", "barest": BAREST}
everywhere = pytest.mark.parametrize(("gpu", "dtype"), [(g, d) for g in GPUS for d in DTYPES])


def cases_for(seed, gpu, dtype):
    return Cases([seed, *f"{gpu}{dtype}".encode()], dtype)


@seeds
@everywhere
@pytest.mark.sampled(4)
def test_products_and_their_epilogues(seed, gpu, dtype, tmp_path):
    cases = layers.add_layers(cases_for(seed, gpu, dtype), 2)
    cases.check(results(cases, GPUS[gpu], tmp_path))


@seeds
@everywhere
@pytest.mark.sampled(2)
def test_exact_layers(seed, gpu, dtype, tmp_path):
    cases = layers.add_exact_layers(cases_for(seed, gpu, dtype))
    cases.check(results(cases, GPUS[gpu], tmp_path))


@seeds
@everywhere
@pytest.mark.sampled(2)
def test_layers_that_are_defined_to_within_a_step(seed, gpu, dtype, tmp_path):
    cases = layers.add_rounding_layers(cases_for(seed, gpu, dtype))
    cases.check(results(cases, GPUS[gpu], tmp_path), steps=1)


@seeds
@everywhere
@pytest.mark.sampled(2)
def test_narrow_groups_and_large_windows(seed, gpu, dtype, tmp_path):
    cases = layers.add_groups_and_large_windows(cases_for(seed, gpu, dtype))
    cases.check(results(cases, GPUS[gpu], tmp_path))


@seeds
@everywhere
@pytest.mark.sampled(2)
def test_random_graphs(seed, gpu, dtype, tmp_path):
    cases = random_graph(seed + 200 + 10 * list(GPUS).index(gpu), dtype)
    cases.check(results(cases, GPUS[gpu], tmp_path))


@seeds
@pytest.mark.parametrize("gpu", ["vulkan", "mali"])
@pytest.mark.sampled(1)
def test_transposed_convolutions(seed, gpu, tmp_path):
    cases = cases_for(seed, gpu, DTYPES[seed % 3])
    for size, stride in (2, 2), (4, 2), (3, 2), (3, 1), (5, 3):
        x = cases.input((1, *cases.shape(2, 9), cases.pick(*layers.CHANNELS)))
        weights = cases.weights((cases.pick(*layers.CHANNELS), size, size, x.shape[3]), 0)
        fields = {"stride": (stride, stride), "quantization": cases.quantization(0.05)}
        cases.output(
            cases.network.transpose_convolution2d(
                x, weights, cases.bias(weights.shape[0]), **fields
            )
        )
    cases.check(results(cases, GPUS[gpu], tmp_path))


@pytest.mark.parametrize("gpu", ["vulkan", "mali"])
def test_a_workgroup_reduces_any_length(gpu, tmp_path):
    cases = Cases(0)
    network = cases.network
    for rows, length in (1, 1), (3, 63), (2, 65), (1, 4099), (1, 200_003):
        x = cases.input((rows, length))
        cases.output((network.softmax(x), network.layer_normalization(x), network.mean(x, (1,))))
        cases.output(network.reduce(cases.input((length, 5)), (0,), False, "max"))
    cases.check(results(cases, GPUS[gpu], tmp_path))


@seeds
@pytest.mark.parametrize("gpu", ["mali", "adreno"])
@pytest.mark.sampled(1)
def test_float16(seed, gpu, tmp_path):
    cases = cases_for(seed, gpu, "float32")
    layers.add_rounding_layers(layers.add_exact_layers(layers.add_layers(cases, 1)))
    found = results(cases, GPUS[gpu], tmp_path, float16=True)
    for ours, theirs in zip(found, lf.evaluate(cases.network, cases.inputs), strict=True):
        assert np.linalg.norm(ours - theirs) <= 0.01 * np.linalg.norm(theirs) + 1e-3


@seeds
def test_weights_of_8_bits_in_a_float_layer(seed, tmp_path):
    cases = Cases(seed)
    network, x = cases.network, cases.input((1, 5, 6, cases.pick(*layers.WIDE)))
    depth = x.shape[3]
    cases.output(network.convolution2d(x, cases.weights((21, 3, 2, depth), 0, True)))
    cases.output(network.depthwise_convolution2d(x, cases.weights((1, 3, 3, depth), 3, True)))
    cases.output(network.fully_connected(x, cases.weights((70, depth), 0, True), cases.bias(70)))
    cases.check(results(cases, "vulkan", tmp_path))


@seeds
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.sampled(2)
def test_open_shapes(seed, dtype):
    needs_vulkan()
    cases = opened.mixed(seed, dtype)
    session = lf.Session(compiled(cases.network, "vulkan"))
    for sizes in opened.SIZES:
        cases.check_at(sizes, session.run)


@pytest.mark.parametrize(("gpu", "instruction"), [("mali", "SDot"), ("adreno", "SUDot")])
def test_codes_use_the_packed_dot_product_and_no_narrow_storage(gpu, instruction):
    network = small_classifier().network
    assert f"spirv.{instruction} " in lf.emit(network, "asm", GPUS[gpu])
    assert lf.compile(network, GPUS[gpu]).target.features == ("shaderIntegerDotProduct",)


def test_a_module_requires_only_what_its_code_uses():
    needed = lf.compile(small_classifier(dtype="float32").network, "mali-g610").target
    assert (needed.subgroup_size, needed.features) == (0, ())
    assert needed.limits.invocations == 64
    assert needed.limits.storage_buffers <= 4
    assert needed.limits.shared_bytes <= 4096
