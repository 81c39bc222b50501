"""Compiled models, kept on disk under a digest of everything that went into them."""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import platformdirs

from layerfold.errors import FileError
from layerfold.files import DRAFT
from layerfold.runtime import Model
from layerfold.settings import setting

# A draft this old is that of a process which was killed.
_ABANDONED_SECONDS = 3600


def folder() -> Path:
    return Path(os.environ.get("LAYERFOLD_CACHE") or platformdirs.user_cache_path("layerfold"))


def limit() -> int:
    return setting("LAYERFOLD_CACHE_MEGABYTES") << 20


def entries() -> list[tuple[Path, int]]:
    """With their sizes, from the one last used. No other file in the folder is ours to count."""
    found = []
    for path in folder().glob(f"{'[0-9a-f]' * 64}.lfm"):
        with suppress(OSError):  # Another process may just have deleted it.
            found.append((path.stat(), path))
    return [(path, s.st_size) for s, path in sorted(found, key=lambda each: -each[0].st_mtime_ns)]


def trim(room: int) -> None:
    """Delete the entries that were used longest ago, until the rest fit."""
    for path in folder().glob(f"{DRAFT}*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()
    for path, size in entries():
        if (room := room - size) < 0:
            with suppress(OSError):
                path.unlink()


@cache
def _toolchain() -> bytes:
    """Our own source stands for its version, so that editing a kernel is never served stale."""
    digest = hashlib.sha256()
    for package in "iree-base-compiler", "iree-base-runtime", "numpy", "onnx", "tflite":
        with suppress(PackageNotFoundError):  # Whatever needs it will say so.
            digest.update(version(package).encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def cached(sources: Sequence[bytes], settings: object, build: Callable[[], Model]) -> Model:
    """The model for `sources` and the repr of `settings`, built only if it is not on disk.

    The cache is a convenience: a damaged entry is rebuilt, and a read-only folder is no obstacle.
    """
    digests = b"".join(hashlib.sha256(source).digest() for source in sources)
    key = hashlib.sha256(_toolchain() + digests + ascii(settings).encode())
    entry = folder() / f"{key.hexdigest()}.lfm"
    with suppress(FileError):
        model = Model.load(entry)
        with suppress(OSError):
            os.utime(entry)
        return model
    model = build()
    with suppress(FileError, OSError):
        # Entries are native code, which no other user should be able to replace.
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        model.save(entry)
        trim(limit())
    return model
