"""Interrupts, kills, forks, and several processes at once."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import layerfold as lf
from layerfold.compiler import cache
from tests.support.machine import installed, needs_vulkan
from tests.support.networks import Cases, small_classifier


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERFOLD_CACHE", str(tmp_path / "cache"))
    small_classifier().network.save(path := tmp_path / "net.mlir")
    return path


def compiler_of(process):
    while process.poll() is None:
        for child in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
            if (path := Path(f"/proc/{child}/cmdline")).exists():
                with path.open("rb") as command:
                    if b"iree-compile" in command.read():
                        return path
        time.sleep(0.005)
    pytest.fail("the compiler never started")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_compiler_no_file_and_no_traceback(number, saved):
    command = [installed("layerfold"), "compile", saved, "-o", saved.with_suffix(".lfm")]

    def as_on_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=as_on_a_terminal) as process:
        compiler = compiler_of(process)
        time.sleep(0.05)
        process.send_signal(number)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert (process.returncode, compiler.exists()) == (128 + number, False)
    left = [each for each in saved.parent.rglob("*") if each.is_file() and each.suffix != ".code"]
    assert left == [saved]  # Beside the kernels that were finished, which the cache keeps.


def test_a_kill_in_the_middle_of_a_write_loses_nothing(saved):
    (old := saved.with_suffix(".lfm")).write_bytes(b"old")
    script = """if True:
        import os, sys, layerfold as lf
        os.fsync = lambda _: os.kill(os.getpid(), 9)
        lf.compile(sys.argv[1], cache=sys.argv[3] == "cache").save(sys.argv[2])
    """
    for during in "save", "cache":
        assert subprocess.run([sys.executable, "-c", script, saved, old, during]).returncode == -9
    assert (old.read_bytes(), cache.entries(cache.MODELS)) == (b"old", [])
    (draft,) = cache.folder().glob(".*")
    os.utime(draft, (0, 0))
    lf.compile(saved)
    assert (draft.exists(), len(cache.entries(cache.MODELS))) == (False, 1)


def test_two_processes_compile_one_model_at_once(saved):
    command = [installed("layerfold"), "run", saved, "--json"]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (each.communicate(timeout=300)[0] for each in both)
    assert ([each.returncode for each in both], first) == ([0, 0], second)
    (entry,) = cache.folder().glob("*.lfm")
    assert lf.Session(entry).outputs


FORKS = """if True:
    import os, sys, threading, numpy as np, layerfold as lf

    path, threads, busy = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True"
    inside, forked = threading.Event(), threading.Event()
    session = lf.Session(path, threads, debug=lambda *_: busy and (inside.set(), forked.wait()))
    arrays = [np.ones(x.shape, x.dtype) for x in session.inputs]
    (caller := threading.Thread(target=session.run, args=[arrays])).start()
    inside.wait() if busy else caller.join()
    if child := os.fork():
        forked.set()
        session.run(arrays)
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    try:
        session.run(arrays)
        print("works")
    except lf.LayerfoldError as error:
        print(error)
    try:
        lf.Session(path, threads, debug=lambda *_: None).run(arrays)
        print("a new one works")
    except lf.LayerfoldError as error:
        print(error)
"""


@pytest.mark.parametrize(
    ("target", "threads", "busy", "outcomes"),
    [
        ("host", 1, False, ("works", "a new one works")),
        ("host", 1, True, ("a fork", "a new one works")),
        ("host", 2, False, ("a fork", "a new one works")),
        ("vulkan", 1, False, ("a fork", "a fork")),
    ],
)
def test_a_fork_works_or_raises_and_both_sides_can_exit(target, threads, busy, outcomes, tmp_path):
    if target == "vulkan":
        needs_vulkan()
    network = (cases := Cases(0)).network
    y = network.fully_connected(cases.input((2048, 256)), cases.weights((256, 256), 0))
    network.output("y", network.debug(y) if busy else y)
    lf.compile(network, target, 2).save(path := tmp_path / "model.lfm")
    command = [sys.executable, "-c", FORKS, path, str(threads), str(busy)]
    lines = subprocess.check_output(command, text=True, timeout=60).splitlines()
    assert all(wanted in line for wanted, line in zip(outcomes, lines, strict=True))


@pytest.mark.parametrize("raised", [KeyboardInterrupt, SystemExit])
def test_a_signal_in_a_loop_raises_its_own_exception_and_spares_the_session(raised):
    def network_of(body):
        network = lf.Network()
        network.output("y", body(network, network.input("x", lf.TensorType(()))))
        return network

    positive = network_of(lambda n, x: n.comparison(x, x.like(0), "greater"))
    less = network_of(lambda n, x: x - 1)
    counting = network_of(lambda n, x: n.while_loop([x], positive, less, 2**31 - 1))
    session = lf.Session(lf.compile(counting))

    def handler(*_):
        raise raised

    before = signal.signal(signal.SIGALRM, handler)
    try:
        for _ in range(3):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            with pytest.raises(raised):
                session.run([np.float32(np.inf)])
            assert session.run([np.float32(3)])[0] == 0
    finally:
        signal.signal(signal.SIGALRM, before)
