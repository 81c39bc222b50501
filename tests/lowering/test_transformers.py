"""Attention, rotary embeddings and block-quantized products match the reference on every target."""

import numpy as np
import pytest

import layerfold as lf
from layerfold.lowering.cpu import work
from layerfold.lowering.emit import dispatch
from layerfold.support.dimensions import parse
from tests.support import shaders, transformers
from tests.support.machine import ARM_CORES, needs_cpu, needs_vulkan, run_on_arm
from tests.support.networks import Cases, assert_close

X86 = "x86-64-v2", "x86-64-v3", "x86-64-v4", "cascadelake"
GPUS = {"vulkan": "vulkan", "mali": "mali-g610", "barest": shaders.BAREST}
everywhere = pytest.mark.parametrize("target", [*X86, *ARM_CORES, *GPUS, "portable", "threads"])
seeds = pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.conformance) for n in range(1, 6))]
)


@pytest.fixture
def check(target, tmp_path, monkeypatch):
    def results(cases):
        if target in ARM_CORES:
            return run_on_arm(cases.network, cases.inputs, target, tmp_path)
        if target in GPUS:
            return shaders.results(cases, GPUS[target], tmp_path)
        if target in X86:
            needs_cpu(target)
            return cases.compiled(target)
        monkeypatch.setattr(work, "_WORTH_THREADS", 0)
        monkeypatch.setattr(dispatch, "_LEAST_WORK_PER_GROUP", 1)
        return cases.compiled(kernels=False) if target == "portable" else cases.compiled(threads=3)

    return lambda cases: cases.check(results(cases))


@seeds
@everywhere
@pytest.mark.sampled(6)
def test_attention(seed, target, check):
    cases = Cases([seed, *target.encode()])
    for queries in cases.pick(1, 2), cases.pick(16, 33, 45, 70), None:
        transformers.add_attention(cases, queries)
    check(transformers.add_rotary_embedding(transformers.add_rotary_embedding(cases)))


@seeds
@everywhere
@pytest.mark.sampled(6)
def test_block_quantized_products(seed, target, check):
    cases = Cases([seed, *target.encode()])
    for bits, rounds in (4, True), (8, True), (4, False), (None, None):
        transformers.add_blockwise_product(cases, bits, rounds)
    x = cases.input((3, cases.pick(5, 40, 100)))
    cases.output(cases.network.rms_normalization(x, [cases.pick(-1, -1, 0)]))
    check(cases)


@pytest.mark.parametrize("is_gpu", [False, True])
def test_one_compilation_serves_any_number_of_queries_and_keys(is_gpu):
    cases, (new, total) = Cases(0), map(parse, ("new", "total"))
    network = cases.network
    x = network.input("x", lf.TensorType((1, new, 64)))
    k, v = (network.input(name, lf.TensorType((1, 2, total, 16))) for name in "kv")
    mask = network.input("mask", lf.TensorType((new, total)))
    for rounds in False, True:
        weights = transformers.blockwise_weights(cases, 96, 64, 4, 32)
        cases.output(y := network.blockwise_fully_connected(x, *weights, quantizes_input=rounds))
    q = network.reshape(network.slice(y, (0, 0, 32), (1, new, 64)), (1, new, 4, 16))
    cases.output(network.attention(q, k, v, mask, causal=True, query_perm=(0, 2, 1, 3)))
    session = lf.Session(lf.compile(network, needs_vulkan() if is_gpu else "host", cache=False))
    for queries, keys in (1, 1), (1, 200), (2, 5), (13, 13), (47, 130), (3, 0), (0, 4):
        inputs = [transformers.whole_steps(cases, (1, queries, 64))]
        inputs += (cases.data(x) for x in [(1, 2, keys, 16)] * 2 + [(queries, keys)])
        inputs[3][:, : keys // 3] = -np.inf
        for ours, theirs in zip(session.run(inputs), lf.evaluate(network, inputs), strict=True):
            assert_close(ours, theirs, message=f"{queries} queries and {keys} keys")
