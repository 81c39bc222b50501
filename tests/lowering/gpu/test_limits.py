import re

import pytest

import layerfold as lf
from tests.support.machine import needs_vulkan
from tests.support.networks import Cases
from tests.support.shaders import BAREST, compiled, results

FULL_HD, ULTRA_HD, BATCH = (1, 1080, 1920, 3), (1, 2160, 3840, 3), (32, 224, 224, 3)


def image_model(shape, dtype="float32"):
    cases = Cases(0, dtype)
    network, x = cases.network, cases.input(shape)
    x = network.activation(x, "tanh", name="tanh", quantization=cases.quantization(0.01))
    weights = cases.weights((8, 1, 2, 3), 0)
    cases.output(network.convolution2d(x, weights, name="wide", quantization=cases.quantization()))
    return cases


def turned(shape):
    """A layer with an invocation for each element."""
    cases = Cases(0)
    cases.output(cases.network.transpose(cases.input(shape), (0, 3, 1, 2)))
    return cases


@pytest.mark.parametrize("shape", [FULL_HD, BATCH])
def test_large_grids_are_folded(shape):
    text = lf.emit(turned(shape).network, "executable-targets", "mali-g715", elide=True)
    grids = re.findall(r"hal.return %c(\d+)\w*, %c(\d+)\w*, %c1\w*", text)
    assert max(int(x) for x, _ in grids) <= 65535
    assert max(int(y) for _, y in grids) > 1


@pytest.mark.parametrize(
    "shape", [FULL_HD, *(pytest.param(s, marks=pytest.mark.conformance) for s in (ULTRA_HD, BATCH))]
)
def test_and_give_the_same_answers(shape):
    gpu, cases = needs_vulkan(), image_model(shape)
    cases.output(cases.network.transpose(cases.network.inputs["x1"], (0, 3, 1, 2)))
    cases.check(cases.compiled([gpu, "host"]))


def test_a_tensor_past_the_limit_is_declined():
    network = image_model(ULTRA_HD).network
    with pytest.raises(lf.UnsupportedError, match=r'"wide".*\n +mali-g715: .*265,351,680 bytes'):
        lf.compile(network, "mali-g715")
    assert lf.place(network, "mali-g715,cortex-a76")[-1].target == "cortex-a76"


def test_so_is_a_layer_whose_own_intermediates_are():
    cases = Cases(0, "int8")
    x = cases.input((1, 2160, 3840, 8))
    cases.output(cases.network.softmax(x, axis=1, name="big", quantization=cases.quantization()))
    (row,) = lf.place(cases.network, "mali-g715,cortex-a76")
    assert row.declined == {
        "mali-g715": "it needs a buffer of 265,420,800 bytes, and the limit is 134,217,728"
    }


def test_so_is_one_that_iree_cannot_compile():
    cases = Cases(0, "int64")
    x, name = cases.input((4,)), 'the "quotient" é'
    cases.output(cases.network.elementwise_binary(x, cases.input((4,)), "div", name=name))
    cases.output(cases.network.softmax(cases.feed(cases.data((4,), "float32")), name="fine"))
    rows = {row.layer: row for row in lf.place(cases.network, "mali-g610,host")}
    assert (rows["fine"].target, rows[name].target) == ("mali-g610", "host")
    assert "arith.divsi" in rows[name].declined["mali-g610"]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "bool"])
def test_narrow_elements_need_no_narrow_storage(dtype, tmp_path):
    cases = Cases(0, dtype)
    cases.output(cases.network.transpose(cases.input((3, 37)), (1, 0)))
    cases.check(results(cases, BAREST, tmp_path))


@pytest.mark.parametrize("gpu", ["vulkan", BAREST], ids=["vulkan", "barest"])
def test_a_long_chain_and_a_wide_concat_stay_within_the_limit_on_buffers(gpu, tmp_path):
    needs_vulkan()
    cases = Cases(0)
    network, x = cases.network, cases.input((5,))
    parts = [cases.input((5,)) for _ in range(20)]
    for part in parts:
        x = network.activation(x + part, "tanh")
    cases.output(network.concat([x, *parts]))
    model = compiled(network, gpu)
    cases.check(lf.Session(model).run(cases.inputs))
    assert model.target.limits.storage_buffers <= (4 if gpu == BAREST else 8)


@pytest.mark.parametrize("target", ["mali-g57", "mali-g78", "mali-g720", "adreno-750"])
def test_each_architecture_compiles(target):
    model = lf.compile(image_model((1, 8, 8, 3)).network, target, float16=True)
    assert (model.target.name, model.fallback) == (target, None)
