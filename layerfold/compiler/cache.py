"""Compiled models and kernels, kept on disk under a digest of all that went into them.

It is a convenience: a damaged entry is rebuilt, and a read-only folder is no obstacle.
"""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import platformdirs

import layerfold
from layerfold.errors import FileError
from layerfold.runtime import Model
from layerfold.support.files import DRAFT, replacing
from layerfold.support.settings import setting

# A draft this old is that of a process which was killed.
_ABANDONED_SECONDS = 3600
# Each takes a few kilobytes, so the limit on bytes alone would let listing them become slow.
_MOST_CODE_ENTRIES = 10_000
MODELS, CODE = "lfm", "code"


def folder() -> Path:
    return Path(os.environ.get("LAYERFOLD_CACHE") or platformdirs.user_cache_path("layerfold"))


def limit() -> int:
    return setting("LAYERFOLD_CACHE_MEGABYTES") << 20


def entries(*kinds: str) -> list[tuple[str, int]]:
    """With their sizes, from the one last used. No other file in the folder is ours to count."""
    found = _listed(re.compile(rf"[0-9a-f]{{64}}\.({'|'.join(kinds)})").fullmatch)
    return [(path, s.st_size) for path, s in sorted(found, key=lambda each: -each[1].st_mtime_ns)]


def _listed(is_wanted: Callable[[str], object]) -> Iterator[tuple[str, os.stat_result]]:
    """Each compilation lists thousands, for which `Path` is slow."""
    with suppress(OSError), os.scandir(folder()) as listing:
        for each in (x for x in listing if is_wanted(x.name)):
            with suppress(OSError):  # Another process may just have deleted it.
                yield each.path, each.stat()


def trim(room: int) -> None:
    """Delete the entries that were used longest ago, until the rest fit."""
    drafts, places = _listed(lambda name: name.startswith(DRAFT)), _MOST_CODE_ENTRIES
    doomed = [path for path, each in drafts if time.time() - each.st_mtime > _ABANDONED_SECONDS]
    for path, size in entries(MODELS, CODE):
        room, places = room - size, places - (is_code := path.endswith(CODE))
        if room < 0 or (is_code and places < 0):
            doomed.append(path)
    for path in doomed:
        with suppress(OSError):
            Path(path).unlink()


@cache
def _toolchain() -> bytes:
    """Our own source stands for its version, so that editing a kernel is never served stale."""
    digest = hashlib.sha256()
    for package in "iree-base-compiler", "iree-base-runtime", "numpy", "onnx", "tflite":
        with suppress(PackageNotFoundError):  # Whatever needs it will say so.
            digest.update(version(package).encode())
    for path in sorted(Path(layerfold.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def cached(given: Sequence[bytes], build: Callable[[], Model]) -> Model:
    """The model for all that is `given`, built only if it is not on disk."""
    digests = b"".join(hashlib.sha256(each).digest() for each in given)
    entry = folder() / f"{hashlib.sha256(_toolchain() + digests).hexdigest()}.{MODELS}"
    with suppress(FileError):
        model = Model.load(entry)
        _touch(entry)
        return model
    model = build()
    with _writing():
        model.save(entry)
        trim(limit())
    return model


class StoredCode:
    """Kernels and host programs. A key covers their code, so editing layerfold makes none stale."""

    def __init__(self) -> None:
        self._is_trimmed = False

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):
            content = (entry := folder() / f"{key}.{CODE}").read_bytes()
            if content[:32] == _seal(key, content[32:]):
                _touch(entry)
                return content[32:]
        return None

    def put(self, key: str, code: bytes) -> None:
        with _writing():
            if not self._is_trimmed:
                self._is_trimmed = True
                trim(limit())
            if len(code) < limit():
                # Its seal shows one that a crash left short, so it need not wait for the disk.
                with replacing(folder() / f"{key}.{CODE}", durable=False) as file:
                    file.write(_seal(key, code) + code)


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _touch(entry: Path) -> None:
    with suppress(OSError):
        os.utime(entry)


@contextmanager
def _writing() -> Iterator[None]:
    with suppress(
        OSError
    ):  # Entries are native code, which no other user should be able to replace.
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileError, OSError):
        yield
