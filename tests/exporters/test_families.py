"""The seeded cases of each family of ops, which test the lowerings too, exported."""

import inspect
import re
from importlib import import_module
from itertools import product

import pytest

from tests.support.export import check_export
from tests.support.machine import ROOT
from tests.support.networks import ALL_DTYPES, Cases

REAL = "float32", "uint8", "int8", "int16", "float16", "bfloat16"
INTEGERS = "int32", "uint8", "int64", "int16", "int8"
DTYPES = {"cases": REAL, "few_cases": REAL, "any_cases": ALL_DTYPES, "integers": INTEGERS}
# Its products overflow, and ONNX does not say what those give.
LEFT_OUT = {("test_reduction", "test_plain_integers")}


def _calls():
    for path in sorted((ROOT / "tests/lowering/portable").glob("test_*.py")):
        module = import_module(f"tests.lowering.portable.{path.stem}")
        for name, test in vars(module).items():
            if not name.startswith("test_") or ".check(" not in (source := inspect.getsource(test)):
                continue
            wanted = inspect.signature(test).parameters
            if (path.stem, name) in LEFT_OUT or re.search(r"compiled\(|Session", source):
                continue
            axes = [[{key: x} for x in DTYPES[key]] for key in wanted if key in DTYPES]
            if "cases" in vars(module):  # The recurrent layers have fewer types.
                axes = [[{"cases": "float32"}, {"cases": "int8"}]]
            for mark in getattr(test, "pytestmark", ()):
                if mark.name == "parametrize":
                    keys, rows = mark.args
                    rows = [(x,) for x in rows] if isinstance(keys, str) else rows
                    keys = [keys] if isinstance(keys, str) else keys
                    axes.append([dict(zip(keys, row, strict=True)) for row in rows])
            for parts in product(*axes):
                given = {key: x for part in parts for key, x in part.items()}
                words = path.stem[5:], name[5:], *map(str, given.values())
                yield pytest.param(test, given, id="-".join(words))


@pytest.mark.parametrize(("test", "given"), list(_calls()))
@pytest.mark.sampled(30)
def test_a_family(test, given, monkeypatch):
    checked, seed = (
        [],
        ALL_DTYPES.index(next((x for x in given.values() if x in ALL_DTYPES), "int8")),
    )

    def check(cases, steps=0):
        checked.append(check_export(cases.network, cases.inputs, steps=steps))

    monkeypatch.setattr(Cases, "check", check)
    made = {key: Cases(seed, x, key == "integers") for key, x in given.items() if key in DTYPES}
    test(**given | made | ({"seed": seed} if "seed" in inspect.signature(test).parameters else {}))
    assert checked
