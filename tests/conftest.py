import os
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["LAYERFOLD_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A sample is evenly spaced, so that it crosses each axis of a product of parameters."""
    sweeps = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled") and not item.get_closest_marker("conformance"):
            sweeps[item.function].append(item)
    for cases in sweeps.values():
        (count,) = cases[0].get_closest_marker("sampled").args
        quick = np.linspace(len(cases) - 1, 0, count).round()
        for index, case in enumerate(cases):
            if index not in quick:
                case.add_marker(pytest.mark.conformance)
