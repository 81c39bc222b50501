"""The whole optimizer on random graphs: 2,000 in the sweep, and a sample in the quick tests."""

import pytest

import layerfold as lf
from layerfold.dialect import Filtering, Pooling
from tests.support.networks import assert_same_values
from tests.support.tangles import Tangle, bytes_moved

BATCH = 40
STARTS = [0, 40, *(pytest.param(n, marks=pytest.mark.conformance) for n in range(80, 2000, BATCH))]


def check(seed):
    network = Tangle(seed).network
    original = str(network)
    optimized = lf.optimize(network, check=True)
    assert str(network) == original
    assert_same_values(network, optimized)
    again = []
    lf.optimize(optimized, after_pass=again.append)
    assert [run.name for run in again if run.changed] == []
    windows = [op for op in optimized.ops if isinstance(op, Filtering | Pooling)]
    assert not any(op.channels_first for op in windows)
    # The transposes around NCHW windows are those that the target asks for.
    assert bytes_moved(optimized) <= bytes_moved(lf.optimize(network, ["channels-last"]))


@pytest.mark.parametrize("start", STARTS)
def test_values_stay_fewer_bytes_move_and_a_second_run_changes_nothing(start):
    for seed in range(start, start + BATCH):
        try:
            check(seed)
        except Exception as error:
            error.add_note(f"in Tangle({seed})")
            raise


@pytest.mark.parametrize("start", [0, *STARTS[2:8]])
def test_they_compile_to_the_same_values(start):
    for seed in range(start, start + 4):
        cases = Tangle(seed, steps=16)
        if not cases.quantized:
            cases.check()
