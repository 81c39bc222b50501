import re

import numpy as np
import pytest

import layerfold as lf
from layerfold.lowering.cpu import backend
from layerfold.lowering.iree import tools
from tests.support.networks import Cases, small_classifier


@pytest.fixture
def hosts(monkeypatch):
    """Each program that `iree-compile` begins, as it is after the phase `hal`."""
    found, real = [], tools.run_tool

    def spy(name, flags, sources, *limits):
        if name == "iree-compile" and not any(x.startswith("--compile-from") for x in flags):
            whole = [x for x in flags if not x.startswith(("--compile-to", "--emit-mlir"))]
            (done,) = real(name, [*whole, "--compile-to=hal"], sources, *limits)
            found.append(done.stdout.decode())
        return real(name, flags, sources, *limits)

    monkeypatch.setattr(tools, "run_tool", spy)
    return found


def test_commands_are_recorded_once_and_not_in_each_call(hosts):
    lf.compile(small_classifier().network, cache=False)
    (host,) = hosts
    assert re.search(r"util.global private @__main_memoize_result", host)
    assert "memoize_apply" not in host.partition("util.func public @main")[2]


def test_a_small_bare_module_keeps_nothing_from_call_to_call(tmp_path, monkeypatch):
    kept, real = [], backend.submit_once
    monkeypatch.setattr(backend, "submit_once", lambda module: kept.append(real(module)))
    lf.export(small_classifier().network, tmp_path / "model.vmfb", cache=False)
    assert not kept
    lf.compile(small_classifier().network, cache=False)
    assert kept


@pytest.mark.parametrize(("target", "linked"), [("x86-64-v3", True), ("x86-64", False)])
def test_a_kernel_that_calls_the_c_library_stays_in_the_host_program(target, linked, hosts):
    cases = Cases(0)
    cases.output(cases.network.floor(cases.feed(np.linspace(-9, 9, 64, dtype=np.float32), None)))
    cases.check(lf.Session(lf.compile(cases.network, target, cache=False)).run(cases.inputs))
    assert bool(re.search(r"@floor_[0-9a-f]{16}", hosts[0])) == linked
