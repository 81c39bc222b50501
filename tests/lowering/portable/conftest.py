from functools import partialmethod

import pytest

from tests.support.networks import ALL_DTYPES, DTYPES, Cases


def swept(*values):
    return [pytest.param(value, marks=pytest.mark.conformance) for value in values]


@pytest.fixture(params=[0, *swept(1, 2, 3)])
def seed(request, monkeypatch):
    """With an odd one, the layers that have a kernel get it."""
    kernels = bool(request.param % 2)
    monkeypatch.setattr(Cases, "compiled", partialmethod(Cases.compiled, kernels=kernels))
    return request.param


def _cases(request, seed):
    return Cases([seed, ALL_DTYPES.index(request.param)], request.param)


@pytest.fixture(params=[*DTYPES, "int16", *swept("float16", "bfloat16")])
def cases(request, seed):
    """In a type that holds real numbers."""
    return _cases(request, seed)


@pytest.fixture(params=["float32", "int8", *swept("uint8", "int16", "float16", "bfloat16")])
def few_cases(request, seed):
    """The same, for layers that become float32 arithmetic whatever their type."""
    return _cases(request, seed)


@pytest.fixture(
    params=[
        "float32",
        "uint8",
        "int64",
        *swept("int8", "int16", "float16", "bfloat16", "int32", "bool"),
    ]
)
def any_cases(request, seed):
    return _cases(request, seed)


@pytest.fixture(params=["int32", "uint8", *swept("int64", "int16", "int8")])
def integers(request, seed):
    return Cases(seed, request.param, plain=True)
