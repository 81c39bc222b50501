"""Compiled models, kept on disk under a digest of everything that went into them."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import platformdirs

from layerfold.errors import FileError
from layerfold.runtime import Model


def folder() -> Path:
    return Path(os.environ.get("LAYERFOLD_CACHE") or platformdirs.user_cache_path("layerfold"))


@cache
def _toolchain() -> bytes:
    """Our own source stands for its version, so that editing a kernel is never served stale."""
    digest = hashlib.sha256()
    for package in "iree-base-compiler", "iree-base-runtime", "numpy", "onnx", "tflite":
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
        return Model.load(entry)
    model = build()
    with suppress(FileError, OSError):
        # Entries are native code, which no other user should be able to replace.
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        model.save(entry)
    return model
