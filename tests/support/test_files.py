import errno
import os

import pytest

import layerfold as lf
from tests.support.networks import small_classifier


@pytest.mark.parametrize("name", ["net.mlir", "net.mlirbc", "model.lfm"])
def test_a_failed_save_leaves_the_old_file_whole(name, tmp_path, monkeypatch):
    network = small_classifier().network
    saved = lf.compile(network) if name.endswith(".lfm") else network
    (path := tmp_path / name).write_bytes(b"old")

    def disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(lf.FileError, match=f"{name}: cannot write it: No space"):
        saved.save(path)
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [(name, b"old")]


def test_saving_goes_through_a_link_and_keeps_the_mode(tmp_path):
    (tmp_path / "real.mlir").touch(mode=0o600)
    (link := tmp_path / "link.mlir").symlink_to(tmp_path / "real.mlir")
    lf.Network().save(link)
    assert link.is_symlink()
    assert link.stat().st_mode & 0o777 == 0o600
    assert "nn.version" in (tmp_path / "real.mlir").read_text()


@pytest.mark.parametrize("name", ["no/such/folder.mlir", "folder.mlir", "net.txt"])
def test_a_place_that_cannot_be_written_is_named(name, tmp_path):
    (tmp_path / "folder.mlir").mkdir()
    with pytest.raises(lf.FileError, match=name):
        lf.Network().save(tmp_path / name)


@pytest.mark.parametrize("suffix", [".tflite", ".mlir", ".mlirbc", ".lfm", ".xyz"])
@pytest.mark.parametrize("call", [lf.load, lf.compile, lf.Session])
def test_a_missing_empty_or_foreign_file_is_named(call, suffix, tmp_path):
    path = tmp_path / f"model{suffix}"
    with pytest.raises(lf.FileError, match=f"{path}: cannot read it: No such file"):
        call(path)
    for content, message in (b"", "the file is empty"), (b"\x89PNG\xff" * 9, "(not |unknown kind)"):
        path.write_bytes(content)
        with pytest.raises(lf.FileError, match=f"{path}: {message}"):
            call(path)
