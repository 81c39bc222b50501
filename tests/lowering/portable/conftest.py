import pytest

from tests.support.networks import DTYPES, Cases

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.conformance) for seed in range(1, 6))]


@pytest.fixture(params=SEEDS)
def seed(request):
    return request.param


@pytest.fixture(params=DTYPES)
def cases(request, seed):
    return Cases([seed, DTYPES.index(request.param)], request.param)
