"""A Session maps a `.lfm`'s weights."""

import subprocess
import sys
import zipfile

import pytest

import layerfold as lf
from tests.support.networks import Cases

_SHARED_KILOBYTES = """if True:
    import re, sys, numpy as np, layerfold as lf
    session = lf.Session(sys.argv[1], threads=2)
    session.run([np.ones((1, 1024), "f")])
    print(flush=True)
    input()
    own = re.search(sys.argv[1] + "(?s:.*?)VmFlags", open("/proc/self/smaps").read())[0]
    print(sum(map(int, re.findall(r"Shared_\\w+: +(\\d+)", own))), flush=True)
    input()
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    cases, path = Cases(0), tmp_path_factory.mktemp("mapped") / "model.lfm"
    weights = cases.weights((1024, 1024), 0)
    cases.output(cases.network.fully_connected(cases.input((1, 1024)), weights))
    lf.compile(cases.network).save(path)
    return cases, path


def test_two_processes_share_the_pages_of_its_weights(saved):
    command = [sys.executable, "-c", _SHARED_KILOBYTES, saved[1]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as first, subprocess.Popen(command, **pipes) as second:
        for each in first, second:
            each.stdout.readline()
        for each in first, second:
            print(file=each.stdin, flush=True)
        shared = [int(each.stdout.readline()) for each in (first, second)]
        for each in first, second:
            each.communicate("\n")
    assert (min(shared) >= 4096, first.returncode, second.returncode) == (True, 0, 0)


def test_a_damaged_weight_is_refused(saved, tmp_path):
    content = bytearray(saved[1].read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "a.lfm").write_bytes(content)
    with pytest.raises(lf.FileError, match=r"damaged.*weights"):
        lf.Session(tmp_path / "a.lfm")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_one_that_was_zipped_anew_still_runs(method, saved, tmp_path):
    cases, path = saved
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "a.lfm", "w", method) as new:
        for name in reversed(old.namelist()):
            new.writestr(name, old.read(name))
    cases.check(lf.Session(tmp_path / "a.lfm").run(cases.inputs))


def test_a_session_outlives_a_save_over_its_file(saved, tmp_path):
    cases, other = saved[0], Cases(0)
    lf.Model.load(saved[1]).save(path := tmp_path / "a.lfm")
    session = lf.Session(path)
    lf.Model.load(path).save(path)
    other.output(other.input((2,)) * 2)
    lf.compile(other.network).save(path)
    cases.check(session.run(cases.inputs))
