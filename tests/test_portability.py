"""What differs on macOS and Windows, simulated; and the cores of big.LITTLE chips, as described."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from layerfold.runtime import devices
from layerfold.support import children, cores
from layerfold.targets import cpus

WITHOUT_LINUX = """
import mmap, os, sys
import numpy as np, psutil, random, secrets, logging, threading, concurrent.futures.thread
del os.register_at_fork, os.sched_getaffinity, os.sched_setaffinity
del mmap.MADV_DONTNEED, psutil.Process.rlimit
sys.modules["resource"] = None
import layerfold as lf
n = lf.Network()
x = n.input("x", lf.TensorType((1, 300)))
n.output("y", n.fully_connected(x, n.constant(np.ones((300, 300), "f"))))
lf.compile(n, threads=2, cache=False).save(sys.argv[1])
print(lf.Session(sys.argv[1], threads=2).run([np.ones((1, 300), "f")])[0].sum())
"""


def test_it_compiles_and_runs_without_the_calls_that_only_linux_has(tmp_path):
    command = [sys.executable, "-c", WITHOUT_LINUX, tmp_path / "x.lfm"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "90000.0\n", done.stderr


@pytest.mark.parametrize(("machine", "name"), [("arm64", "aarch64"), ("AMD64", "x86_64")])
def test_other_names_for_a_machine(machine, name, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert cpus.host().architecture == name


def test_a_tool_that_cannot_be_limited_is_watched(monkeypatch):
    monkeypatch.delattr(psutil.Process, "rlimit")
    monkeypatch.setattr(children, "find_tool", lambda _: sys.executable)
    greedy = b"import time; x = b'x' * (200 << 20); time.sleep(60)"
    stopped, modest = children.run_tool("python", [], [greedy, b"print(1)"], 30, 100)
    assert stopped.returncode < 0
    assert modest.stdout == b"1\n"


RK3588 = "cpu_capacity", [414] * 4 + [1024, 1024, 1002, 1002]
# As reported from an RK3588S board (ubuntu-rockchip's tracker), and a phone (cpuinfo's records).
ORANGE_PI_5 = "cpufreq/cpuinfo_max_freq", [1800000] * 4 + [2256000] * 4
GALAXY_S9 = "cpufreq/cpuinfo_max_freq", [1766400] * 4 + [2803200] * 4
SNAPDRAGON_888 = "cpufreq/cpuinfo_max_freq", [1804800] * 4 + [2419200] * 3 + [2841600]


@pytest.mark.parametrize(
    ("chip", "allowed", "threads", "expected"),
    [
        (RK3588, range(8), 2, [4, 5, 6, 7]),
        (RK3588, range(8), 4, [4, 5, 6, 7]),
        (RK3588, range(8), 5, list(range(8))),
        (RK3588, range(4), 2, [0, 1, 2, 3]),
        (RK3588, [0, 1, 5, 6], 2, [5, 6]),
        (ORANGE_PI_5, range(8), 4, [4, 5, 6, 7]),
        (GALAXY_S9, range(8), 2, [4, 5, 6, 7]),
        (GALAXY_S9, range(6), 3, list(range(6))),
        (SNAPDRAGON_888, range(8), 2, [4, 5, 6, 7]),
        (SNAPDRAGON_888, range(8), 64, list(range(8))),
        (("unknown", [1] * 8), range(8), 2, list(range(8))),
    ],
)
def test_the_fastest_cores(chip, allowed, threads, expected, tmp_path, monkeypatch):
    for core, speed in enumerate(chip[1]):
        (path := tmp_path / f"cpu{core}" / chip[0]).parent.mkdir(parents=True)
        path.write_text(f"{speed}\n")
    monkeypatch.setattr(cores, "SYSTEM", tmp_path)
    monkeypatch.setattr(cores, "allowed", lambda: list(allowed))
    assert cores.fastest(threads) == expected


def test_workers_stay_on_the_fastest_cores_and_the_caller_does_not(monkeypatch):
    def tasks():
        return {int(each.name) for each in Path("/proc/self/task").iterdir()}

    before, earlier = cores.allowed(), tasks()
    monkeypatch.setattr(cores, "fastest", lambda _: before[-1:])
    device = devices.cpu(2)
    masks = [os.sched_getaffinity(each) for each in tasks() - earlier]
    assert masks.count({before[-1]}) >= 2
    assert cores.allowed() == before
    del device
