"""A Session's threads share each dispatch, whatever else the machine is doing."""

import gc
import os
import threading

import numpy as np
import pytest

import layerfold as lf
from layerfold.support import cores
from layerfold.support.thread_pool import Shared
from tests.support.networks import Cases


def workers():
    return [each for each in threading.enumerate() if each.name == "layerfold-worker"]


@pytest.fixture(scope="module")
def cases():
    """Kernels, and a portable dispatch of many workgroups. Its inputs are subnormal in part."""
    cases = Cases(0)
    network, x = cases.network, cases.input((1, 24, 90, 80))
    cases.inputs[0][:, :, ::2] *= 1e-39
    x = network.transpose(x, (0, 2, 3, 1))
    for _ in range(2):
        x = network.convolution2d(x, cases.weights((24, 1, 3, 24), 0))
    cases.output(network.transpose(x, (0, 3, 2, 1)))
    return cases


@pytest.fixture(scope="module")
def model(cases):
    return lf.compile(cases.network, threads=3)


@pytest.fixture
def many_cores(monkeypatch):
    gc.collect()
    monkeypatch.setattr(cores, "allowed", lambda: list(range(8)))
    monkeypatch.setattr(cores, "fastest", lambda _: list(range(8)))


@pytest.mark.parametrize("threads", [2, 3, 7])
@pytest.mark.usefixtures("many_cores")
def test_any_number_of_threads_gives_the_bits_of_one(cases, model, threads):
    (expected,), earlier = lf.Session(model).run(cases.inputs), len(workers())
    session = lf.Session(model, threads)
    assert len(workers()) == earlier + threads - 1
    for _ in range(100):
        np.testing.assert_array_equal(session.run(cases.inputs)[0], expected)
    del session
    assert len(workers()) == earlier


@pytest.mark.usefixtures("many_cores")
def test_the_last_dispatch_went_through_the_pool(cases, model):
    """It is portable, and so in another executable than the pool's code."""
    session = lf.Session(model, 2)
    session.run(cases.inputs)
    pool = session._runner._module._loaded["workers"]._pool
    assert pool[Shared.WORKGROUPS] > 3
    assert pool[Shared.FINISHED] == pool[Shared.TAKERS] * pool[Shared.CHUNKS]


@pytest.mark.usefixtures("many_cores")
def test_sessions_on_one_model_run_side_by_side(cases, model):
    sessions, results = [lf.Session(model, 2) for _ in range(3)], {}

    def run(number):
        inputs = [cases.inputs[0] * np.float32(number)]
        results[number] = inputs, [sessions[number].run(inputs)[0] for _ in range(20)]

    for each in (callers := [threading.Thread(target=run, args=(n,)) for n in range(3)]):
        each.start()
    for each in callers:
        each.join()
    for inputs, outputs in map(results.__getitem__, range(3)):
        (expected,) = lf.Session(model).run(inputs)
        assert all(np.array_equal(each, expected) for each in outputs)


def test_workers_stay_on_the_fastest_cores(cases, model, monkeypatch):
    chosen, earlier = cores.allowed()[-1:], set(workers())
    monkeypatch.setattr(cores, "allowed", lambda: list(range(8)))
    monkeypatch.setattr(cores, "fastest", lambda _: chosen)
    session = lf.Session(model, 2)
    (worker,) = set(workers()) - earlier
    assert os.sched_getaffinity(worker.native_id) == set(chosen)
    cases.check(session.run(cases.inputs))


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(RuntimeError, lf.LayerfoldError), (KeyboardInterrupt, KeyboardInterrupt)],
)
@pytest.mark.usefixtures("many_cores")
def test_no_worker_outlives_a_session_that_fails_to_open(model, failure, raised, monkeypatch):
    start, earlier = threading.Thread.start, len(workers())

    def start_two(thread):
        if len(workers()) == earlier + 2:
            raise failure("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_two)
    with pytest.raises(raised, match="can't start new thread"):
        lf.Session(model, 4)
    assert len(workers()) == earlier


@pytest.mark.parametrize("target", ["cortex-a53", "armv8-android"])
def test_it_compiles_for_arm(cases, target):
    assert b"attach_pool" in bytes(lf.compile(cases.network, target, 2).plan.parts[0].module)
