"""Requests, time limits and threads."""

import gc
import resource
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from layerfold import nnapi
from layerfold.nnapi import DriverError, Pool, Region, Request, Status
from tests.support.nnapi import X, adder, counter


@pytest.fixture(scope="module")
def prepared():
    return nnapi.Driver().prepare_model(adder())


def test_a_request_over_pools_with_unknown_sizes():
    memory = np.float32([1, 2, 0, 0, 0])
    pool, prepared = Pool(memory), nnapi.Driver().prepare_model(adder(dimensions=(0, 2)))
    result = prepared.run(Request([Region(pool, 0, 8, (1, 2))], [pool.region(8)]))
    assert memory.tolist() == [1, 2, 11, 22, 0]
    assert result.output_shapes == (((1, 2), 8, True),)
    assert 0 < result.timing.on_device <= result.timing.in_driver
    with pytest.raises(DriverError, match="needs 16 bytes") as caught:
        prepared.run(Request([X], [pool.region(8)]))
    assert caught.value.status == Status.OUTPUT_INSUFFICIENT_SIZE
    assert caught.value.output_shapes == (((2, 2), 16, False),)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (Request([]), "a list of 1 input"),
        (Request([None]), "its input 0 cannot be omitted"),
        (Request([X.astype(float)]), r"input 0: it must be TENSOR_FLOAT32\[2, 2\], not float64"),
        (Request([Pool(bytes(20)).region()]), "takes 16 bytes, not 20"),
        (Request([Pool(bytes(20)).region(8, 16)]), "outside a pool of 20"),
        (Request([X], [Pool(bytes(16)).region()]), "output 0: its pool is read-only"),
    ],
)
def test_an_invalid_request(prepared, given, message):
    with pytest.raises(DriverError, match=message) as caught:
        prepared.run(given)
    assert caught.value.status == Status.INVALID_ARGUMENT


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda p: p.run([X]), "expected a Request, not list"),
        (lambda p: p.submit([X]), "expected a Request, not list"),
        (lambda p: p.run(Request([X], 3)), "its outputs must be a list"),
        (lambda p: p.submit(Request([X]), Future()), "after must be a list, not Future"),
        (lambda p: p.submit(Request([X]), deadline="5"), "a deadline is a time"),
        (lambda p: p.execute([X], deadline="5"), "a deadline is a time"),
        (lambda p: p.execute([X], loop_timeout=None), "from 0 to 15 s"),
        (lambda _: nnapi.Driver(unsupported_operations=0), "must be a list, not int"),
        (lambda _: nnapi.Driver(unsupported_operations="ADD"), "must be a list, not str"),
        (lambda _: nnapi.Driver(unsupported_operations=[[0]]), "there is no operation"),
    ],
)
def test_an_argument_of_the_wrong_kind(prepared, misuse, message):
    with pytest.raises(DriverError, match=message) as caught:
        misuse(prepared)
    assert caught.value.status == Status.INVALID_ARGUMENT


@pytest.mark.parametrize("backend", ["host", "reference"])
def test_an_endless_loop_ends_in_an_error_and_the_model_still_works(backend):
    prepared, end = nnapi.Driver([backend]).prepare_model(counter()), np.float32([5])
    for limit in {"loop_timeout": 0.05}, {"deadline": time.monotonic() + 1.5}:
        with pytest.raises(DriverError, match=r"WHILE_0.*time-out") as caught:
            prepared.execute([end, np.float32([0])], **limit)
        assert caught.value.status == Status.MISSED_DEADLINE_TRANSIENT
    assert prepared.execute([end, np.float32([2])]) == [6]


def test_executions_wait_for_earlier_ones(prepared):
    gate, between = Future(), Pool(bytearray(16)).region()
    first = prepared.submit(Request([X], [between]), [gate])
    second = prepared.submit(Request([between]), [first])
    failed = prepared.submit(Request([X]), [prepared.submit(Request([]))])
    assert "it waits for failed" in str(failed.exception(60))
    assert not second.done()
    gate.set_result(None)
    assert second.result(60).outputs[0].tolist() == [[21, 38], [23, 44]]
    late = prepared.submit(Request([X]), [Future()], deadline=time.monotonic() + 0.01)
    assert late.exception(60).status == Status.MISSED_DEADLINE_TRANSIENT


def test_eight_threads(prepared):
    def run(seed):
        return all(
            (prepared.execute([X * 0 + seed])[0] - seed == [10, 20]).all() for _ in range(200)
        )

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(run, range(8)))


def test_memory_stays_flat(prepared):
    def after(calls):
        for _ in range(calls):
            prepared.execute([X])
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    warm = after(100)
    assert after(10_000) - warm < 1 << 20
