"""A `.lfm` holds each weight once, and still gives its source back to the bit."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, strategies as st

import layerfold as lf
from layerfold.compiler.matching import Matcher
from layerfold.lowering.emit.weights import PackedWeights
from layerfold.numerics.packing import Packing
from tests.support.machine import needs_vulkan
from tests.support.networks import Cases


def stored(cases, folder, target="host", **options):
    """The sizes of the members of its `.lfm`, whose source must be the network."""
    lf.compile(cases.network, target, **options).save(path := folder / "model.lfm")
    assert lf.load(path).text() == cases.network.text()
    return {each.filename: each.compress_size for each in zipfile.ZipFile(path).infolist()}


def weight_bytes(network):
    return sum(op.value.nbytes for op in network.ops if op.mnemonic == "constant")


def beside_the_weights(sizes):
    return sum(sizes.get(name, 0) for name in ("network.mlirbc", "recovery.json", "residuals.bin"))


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int8"])
@pytest.mark.parametrize("target", ["host", "cortex-a53", "cortex-a710"])
@pytest.mark.sampled(4)
def test_packing_is_undone(dtype, target, tmp_path):
    cases = Cases([0, *f"{dtype}{target}".encode()], dtype)
    network, rescaled = cases.network, {"quantization": cases.quantization()}
    x, wide = cases.input((1, 6, 7, 67)), cases.input((1, 6, 7, 1301))
    for y in (
        network.convolution2d(x, cases.weights((150, 3, 2, 67), 0), **rescaled),
        network.depthwise_convolution2d(wide, cases.weights((1, 5, 5, 1301), 3), **rescaled),
        network.fully_connected(x, cases.weights((67, 900), 1), None, False, **rescaled),
        network.gather(
            cases.weights((300, 90), 0) if dtype[0] == "f" else x, cases.feed(np.int32([0]))
        ),
    ):
        cases.output(y)
    assert beside_the_weights(stored(cases, tmp_path, target)) < 0.25 * weight_bytes(network)


@pytest.mark.parametrize("fast_math", [False, True])
def test_so_are_transposes_folded_scales_and_winograd(fast_math, tmp_path):
    cases = Cases(0)
    network, image = cases.network, cases.input((1, 64, 20, 20))
    scale = cases.data((96, 1, 1))
    scale[3] = 0
    y = network.convolution2d(image, cases.weights((96, 64, 1, 3), 0), layout="nchw") * scale
    flat = network.reshape(network.pooling2d(y, "max", (9, 9), (9, 9), layout="nchw"), (1, 384))
    cases.output(network.fully_connected(flat * cases.data((384,)), cases.weights((200, 384), 0)))
    cases.output(network.convolution2d(image, cases.weights((32, 64, 3, 3), 0), layout="nchw"))
    sizes = stored(cases, tmp_path, fast_math=fast_math)
    assert sizes["network.mlirbc"] < 10_000
    assert beside_the_weights(sizes) < 0.25 * weight_bytes(network)
    cases.check(lf.Session(lf.compile(tmp_path / "model.lfm")).run(cases.inputs))


def test_layers_that_share_a_weight_store_it_once(tmp_path):
    cases = Cases(0)
    network, table = cases.network, cases.weights((2101, 128), 0)
    for rows in 1, 50:
        cases.output(network.fully_connected(cases.input((rows, 128)), table, cases.bias(2101)))
    cases.output(network.gather(table, cases.feed(np.int64([[0, 2100, -2, 2090, 700]]))))
    assert sum(stored(cases, tmp_path).values()) < 1.15 * table.type.bytes
    cases.check(lf.Session(tmp_path / "model.lfm").run(cases.inputs))
    lf.export(network, tmp_path / "bare.vmfb")
    assert (tmp_path / "bare.vmfb").stat().st_size > table.type.bytes


def test_a_gpus_weights_are_stored_once_too(tmp_path):
    gpu, cases = needs_vulkan(), Cases(0)
    cases.output(cases.network.fully_connected(cases.input((2, 300)), cases.weights((200, 300), 0)))
    assert sum(stored(cases, tmp_path, gpu).values()) < 1.2 * weight_bytes(cases.network)
    cases.check(lf.Session(tmp_path / "model.lfm").run(cases.inputs))


@given(st.integers(0, 2**32), st.sampled_from(["float32", "float16"]), st.floats(0, 0.2))
def test_every_bit_comes_back_whatever_the_prediction_misses(seed, dtype, share):
    random = np.random.default_rng(seed)
    array = random.standard_normal((24, 3, 40)).astype(dtype)
    moved = (array.transpose(0, 2, 1) * random.uniform(-3, 3, (24, 1, 1))).astype(np.float32)
    odd = random.random(array.shape) < share * (np.arange(24) == 1)[:, None, None]
    array[odd] = random.choice([np.nan, np.inf, -0.0, 1e-7], odd.sum())
    content = moved.ravel().view(np.uint8)
    packed = PackedWeights(offset=0, dtype=moved.dtype, packing=Packing.plain(moved.shape))
    match, residuals = Matcher([content], [[packed]]).find(array)
    again = type(match).from_json(json.loads(json.dumps(match.to_json())))
    assert again.recover(content, array.shape, array.dtype, residuals).tobytes() == array.tobytes()


def test_a_source_that_does_not_come_back_is_refused(tmp_path):
    cases = Cases(0)
    cases.output(cases.network.fully_connected(cases.input((1, 40)), cases.weights((40, 40), 0)))
    model = lf.compile(cases.network)
    for damage in (b'"axis":0', b'"axis":1'), (b'"start":0', b'"start":640'), (b"[{", b"{"):
        replace(model, recovery=model.recovery.replace(*damage)).save(tmp_path / "a.lfm")
        with pytest.raises(lf.FileError, match="source is damaged"):
            lf.load(tmp_path / "a.lfm")


def test_weights_stay_as_narrow_as_they_are(tmp_path):
    """A tied table of 4 bits, one of 16, and a long convolution's taps."""
    cases = Cases(0)
    network, places = cases.network, cases.feed(np.int64([[0, 4099, -2, 700]]))
    codes, scales = network.constant(cases.data((4100, 256), "uint8")), cases.data((4100, 8)) / 64
    blocks = codes, network.constant(scales)
    rows = network.blockwise_dequantize(*(network.gather(x, places) for x in blocks), block_size=64)
    cases.output(network.blockwise_fully_connected(rows, *blocks, block_size=64))
    table = network.constant(np.float32(cases.data((4100, 128), "bfloat16") / 8))
    cases.output(network.fully_connected(network.gather(table, places) * cases.data(128), table))
    cases.output(
        network.convolution2d(cases.input((1, 1, 200, 32)), cases.weights((64, 1, 8, 32), 0))
    )
    sizes = stored(cases, tmp_path)
    assert sizes["network.mlirbc"] < 10_000
    assert sum(sizes.values()) < 1.25 * (codes.type.bytes + scales.nbytes + table.type.bytes / 2)
    cases.check(lf.Session(tmp_path / "model.lfm").run(cases.inputs))


@pytest.mark.parametrize("is_packed", [False, True])
def test_projections_are_merged_and_still_stored_once(is_packed, tmp_path):
    cases, heads_first = Cases(0), (0, 2, 1, 3)
    network, x, operands = cases.network, cases.input((1, 5, 256)), []
    for heads, bias in (6, True), (3, False), (3, True):
        bias = network.constant(cases.data(heads * 32)) if bias else None
        if is_packed:
            codes, scales = cases.data((heads * 32, 128), "uint8"), cases.data((heads * 32, 8)) / 99
            y = network.blockwise_fully_connected(
                x, *map(network.constant, (codes, scales)), bias=bias
            )
        else:
            y = network.fully_connected(x, cases.weights((256, heads * 32), 1), bias, False)
        operands.append(network.transpose(network.reshape(y, (1, 5, heads, 32)), heads_first))
    cases.output(network.attention(*operands))
    assert len(lf.compile(network, profile=True).dispatches) == 2
    assert stored(cases, tmp_path)["network.mlirbc"] < 5_000
    cases.check(lf.Session(tmp_path / "model.lfm").run(cases.inputs))
