"""Models of several parts, on a CPU and a GPU."""

import gc
import json
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import layerfold as lf
from layerfold.runtime import devices
from tests.support.corpus import picture
from tests.support.machine import corpus, installed, needs_vulkan, run_module
from tests.support.networks import Cases, assert_close

X = np.float32([1, 2])


@pytest.fixture(autouse=True)
def _device():
    needs_vulkan()


def stateful():
    """`own` belongs to the first part. `shared` is read by that, and updated by the second."""
    network = lf.Network()
    x = network.input("x", lf.TensorType((2,)))
    own, shared = (network.state(name, x.type, X * 10) for name in ("own", "shared"))
    first = network.addition(network.addition(x, own, name="gpu"), shared, name="gpu")
    second = network.activation(first, "abs", name="cpu")
    network.update("own", first)
    network.update("shared", second)
    network.output(
        "y", network.subtraction(network.addition(first, second, name="gpu"), x, name="gpu")
    )
    network.output("x", x)
    network.output("none", network.input("empty", lf.TensorType((0, 2))))
    for name in "gpu", "cpu":
        network.hint(name, name)
    return network


@pytest.fixture(scope="module")
def model():
    return lf.compile(stateful(), [needs_vulkan(), "host"])


FEED = [X, np.zeros((0, 2), np.float32)]


def test_state_is_kept_in_a_part_or_between_parts_until_a_reset(model, tmp_path):
    model.save(tmp_path / "model.lfm")
    session = lf.Session(tmp_path / "model.lfm")
    assert (len(model.plan.parts), len(model.plan.carried), session.targets) == (
        3,
        1,
        [needs_vulkan(), "host"],
    )
    for _ in range(2):
        state = {}
        for _ in range(3):
            results = session.run(FEED)
            np.testing.assert_equal(results, lf.evaluate(stateful(), FEED, state=state))
            for result in results:
                result[...] = -1
        session.reset()


def test_results_go_to_the_callers_arrays(model):
    session = lf.Session(model)
    out = [np.empty(spec.shape, spec.dtype) for spec in session.outputs]
    assert session.run(FEED, out=out)[0] is out[0]
    assert out[0].tolist() == [41, 82]


def test_an_idle_session_keeps_no_thread_running_and_wakes_for_a_call():
    cases = Cases(0)
    cases.output(cases.network.softmax(cases.input((4, 9))))
    gc.collect()
    session = lf.Session(lf.compile(cases.network, needs_vulkan()))
    for _ in range(2):
        cases.check(session.run(cases.inputs))
        deadline = time.monotonic() + 60
        while devices.are_spinning():
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_sessions_run_side_by_side(model):
    def total(_):
        session = lf.Session(model)
        return [session.run(FEED)[0][0] for _ in range(3)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(total, range(3))) == [[41, 85, 173]] * 3


@pytest.mark.conformance
def test_memory_stays_flat(model):
    """Lavapipe's device memory is the host's."""
    session = lf.Session(model)

    def after(calls):
        for _ in range(calls):
            session.run(FEED)
            session.reset()
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    warm = after(100)
    assert after(1000) - warm < 1 << 20


def chained(folder, inputs, scratch):
    """Follow a plan as the manual describes it, with nothing but `iree-run-module`."""
    plan = json.loads((folder / "plan.json").read_text())
    known = dict(zip(plan["sources"], inputs, strict=True))
    for each in plan["carried"]:
        spec = plan["tensors"][each["tensor"]]
        known[each["tensor"]] = np.fromfile(folder / each["initial"], spec["dtype"]).reshape(
            spec["shape"]
        )
    for part in plan["parts"]:
        given, runner = [known[index] for index in part["inputs"]], [installed("iree-run-module")]
        results = run_module(
            runner, folder / part["file"], given, len(part["outputs"]), scratch, part["device"]
        )
        known |= zip(part["outputs"], results, strict=True)
    return [known[index] for index in plan["sinks"]]


def test_an_exported_folder_replaces_only_an_earlier_one(tmp_path):
    for _ in range(2):
        lf.export(stateful(), tmp_path / "out", [needs_vulkan(), "host"])
    assert chained(tmp_path / "out", FEED, tmp_path)[0].tolist() == [41, 82]
    with pytest.raises(lf.FileError, match="holds other files"):
        lf.export(stateful(), tmp_path, [needs_vulkan(), "host"])
    with pytest.raises(lf.InputError, match="3 parts"):
        lf.export(stateful(), tmp_path / "one.vmfb", [needs_vulkan(), "host"])


@pytest.mark.conformance
def test_a_detector_is_exported_in_parts_and_chained(tmp_path):
    path = corpus("tflite/ssd_mobilenet_v1_coco_uint8.tflite")
    lf.export(path, tmp_path / "ssd", [needs_vulkan(), "host"])
    assert len(list((tmp_path / "ssd").glob("*.vmfb"))) > 1
    image = np.uint8(picture("inputs/grace_hopper.bmp", (1, 300, 300, 3)))
    results = chained(tmp_path / "ssd", [image], tmp_path)
    for ours, theirs in zip(results, lf.evaluate(lf.load(path), [image]), strict=True):
        assert_close(ours, theirs)
    assert results[1][0, 0] == 0  # A person.


@pytest.mark.parametrize("computes", [False, True])
def test_inputs_constants_repeats_and_empty_tensors_as_outputs(computes):
    cases = Cases(0, "int8")
    network, x, nothing = cases.network, cases.input((3,)), cases.feed(np.zeros((0, 2), np.float32))
    cases.output(
        (x, x, nothing, network.constant(np.int8([1, 2, 3])), network.constant(np.int8([7] * 5)))
    )
    if computes:
        turned = network.reverse_v2(x, [0])
        cases.output((turned, turned, network.reshape(x, (3, 1))))
        cases.output(network.concat([nothing, cases.feed(np.float32([[1, 2]]))]))
        cases.output(network.pad(nothing, [(1, 1), (0, 0)], 4))
    cases.check(cases.compiled("vulkan"))


def test_state_on_a_gpu_alone_and_a_part_that_only_shows_a_value():
    network, seen = lf.Network(), []
    x = network.input("x", lf.TensorType((3,), "int8"))
    total = network.addition(network.state("total", x.type), x, name="sum")
    network.update("total", total)
    network.debug(total)
    network.hint("sum", "gpu")
    network.output("y", total)
    session = lf.Session(
        lf.compile(network, [needs_vulkan(), "host"]), debug=lambda _, y: seen.append(y[0])
    )
    assert [session.run([np.int8([2, 0, 0])])[0][0] for _ in range(2)] == seen == [2, 4]
    session.reset()
    assert session.run([np.int8([1, 0, 0])])[0][0] == 1
