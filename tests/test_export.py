"""Exporting into a folder, which may hold its user's files too."""

import errno
import json
import os
from itertools import count
from pathlib import Path

import pytest

import layerfold as lf
from layerfold.compiler.build import Build


def contents(folder):
    return {
        str(each.relative_to(folder)): each.read_bytes() if each.is_file() else None
        for each in folder.rglob("*")
    }


@pytest.fixture(scope="module")
def export():
    """Exports a model of one part or of two. Each is compiled only once."""
    network, plans, compile_plan = lf.Network(), {}, Build.plan
    x = network.activation(network.input("x", lf.TensorType((2,))), "abs")
    network.output("y", network.activation(x, "tanh", name="last"))
    network.hint("last", "x86-64-v2")

    def run(folder, parts=1):
        def plan(build):
            return plans.get(parts) or plans.setdefault(parts, compile_plan(build))

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Build, "plan", plan)
            lf.export(network, folder, ["x86-64", "x86-64-v2"][:parts])

    return run


def assert_refused(export, folder, message, parts=1):
    before = contents(folder.parent)
    with pytest.raises(lf.FileError, match=f"{folder}: .*{message}"):
        export(folder, parts)
    assert contents(folder.parent) == before


def test_only_what_the_earlier_plan_lists_is_replaced(export, tmp_path):
    export(fresh := tmp_path / "fresh")
    export(folder := tmp_path / "out", parts=2)
    assert set(contents(folder)) == {"plan.json", "part0.vmfb", "part1.vmfb"}
    (folder / "notes").mkdir()
    names = "my_config.json", "other.vmfb", "part7.vmfb", "notes/part1.vmfb", ".hidden"
    for name in names:
        (folder / name).write_bytes(b"mine")
    export(folder)
    assert contents(folder) == contents(fresh) | dict.fromkeys(names, b"mine") | {"notes": None}


def test_the_folder_itself_stays(export, tmp_path, monkeypatch):
    (folder := tmp_path / "out").mkdir(0o700)
    monkeypatch.chdir(folder)
    for _ in range(2):
        export(".")
    assert (Path("plan.json").exists(), folder.stat().st_mode & 0o777) == (True, 0o700)


@pytest.mark.parametrize(
    "plan",
    [
        b'{"tier": "gold"}',
        b'{"parts": [{"file": "part0.vmfb", "imports": []}], "carried": []}',
        b'{"format": 1, "parts": [{"fi',
        b"[1]",
        b"[" * 9999,
        b"\xff\x00\x01",
        b"",
    ],
    ids=lambda plan: repr(plan[:16]),
)
def test_a_plan_that_is_not_ours_is_refused(plan, export, tmp_path):
    (folder := tmp_path / "out").mkdir()
    (folder / "plan.json").write_bytes(plan)
    (folder / "customers.json").write_bytes(b"mine")
    assert_refused(export, folder, "plan.json is not layerfold's")


@pytest.mark.parametrize("name", ["../mine.vmfb", "{}/mine.vmfb", "mine.json", ".", 7])
def test_a_plan_cannot_claim_other_files(name, export, tmp_path):
    export(folder := tmp_path / "out")
    for path in tmp_path / "mine.vmfb", folder / "mine.json":
        path.write_bytes(b"mine")
    plan = json.loads((folder / "plan.json").read_text())
    plan["parts"][0]["imports"] = [name.format(tmp_path) if isinstance(name, str) else name]
    (folder / "plan.json").write_text(json.dumps(plan))
    assert_refused(export, folder, "damaged")


def link(path):
    path.symlink_to("part0.vmfb")


@pytest.mark.parametrize(
    ("make", "earlier"), [(Path.touch, 1), (Path.mkdir, 1), (link, 1), (Path.mkdir, 2), (link, 2)]
)
def test_what_has_a_name_that_is_needed_is_not_overwritten(make, earlier, export, tmp_path):
    export(folder := tmp_path / "out", parts=earlier)
    (folder / "part1.vmfb").unlink(missing_ok=True)
    make(folder / "part1.vmfb")
    assert_refused(export, folder, '"part1.vmfb" in it is not from an earlier export', parts=2)


@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.parametrize(("owner", "step"), [(os, "fsync"), (Path, "rename")])
def test_a_failure_at_any_step_changes_nothing(owner, step, is_new, export, tmp_path, monkeypatch):
    export(tmp_path / "warm", parts=2)
    export(tmp_path / ("other" if is_new else "out"))
    real = getattr(owner, step)
    for failing in range(5 if step == "rename" and not is_new else 3):

        def flaky(*arguments, calls=count(-failing)):  # noqa: B008
            if not next(calls):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments)

        monkeypatch.setattr(owner, step, flaky)
        assert_refused(export, tmp_path / "out", "No space", parts=2)
