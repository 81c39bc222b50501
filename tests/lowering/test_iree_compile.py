import pytest

import layerfold as lf
from tests.support.networks import small_classifier


@pytest.mark.parametrize(
    ("limit", "value", "error"),
    [
        ("LAYERFOLD_COMPILE_SECONDS", "0", lf.CompileError),
        ("LAYERFOLD_COMPILE_MEGABYTES", "20", lf.CompileError),
        ("LAYERFOLD_COMPILE_SECONDS", "soon", lf.InputError),
    ],
)
def test_the_compiler_is_held_to_its_limits(limit, value, error, monkeypatch):
    monkeypatch.setenv(limit, value)
    with pytest.raises(error, match=limit):
        lf.compile(small_classifier().network, cache=False)
