"""Reading and writing files, with errors that name them."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from layerfold.errors import FileError, InputError, blaming
from layerfold.limits import check_bytes

PathLike = str | os.PathLike[str]

DRAFT = ".layerfold-"
"""How the name of a file begins until it is whole."""


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a path, but got {type(path).__name__}")
    return Path(path)


def make_folder(path: PathLike) -> Path:
    try:
        (folder := as_path(path)).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"{path}: cannot make it a folder: {error.strerror}") from None
    return folder


@contextmanager
def reading(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that must have content. Errors raised inside carry its name."""
    with blaming(path):
        try:
            with as_path(path).open("rb") as file:
                check_bytes(os.fstat(file.fileno()).st_size)
                if not file.peek(1):
                    raise FileError("the file is empty")
                yield file
        except OSError as error:
            raise FileError(f"cannot read it: {error.strerror or error}") from None


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole."""
    destination = as_path(path).resolve()
    draft = destination.parent / f"{DRAFT}{secrets.token_hex(8)}"
    try:
        if destination.exists() and not destination.is_file():
            raise FileError(f"{path}: cannot write it: not a regular file")
        with draft.open("xb") as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                if destination.exists():
                    shutil.copymode(destination, draft)
                draft.replace(destination)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"{path}: cannot write it: {error.strerror or error}") from None


def replace_folder(path: PathLike, files: Mapping[str, bytes], marker: str) -> None:
    """Make a folder of these files. It takes the place only of one like it, which has `marker`."""
    destination = as_path(path).resolve()
    try:
        found = list(destination.iterdir()) if destination.exists() else []
        earlier = {each.suffix for each in found} <= {Path(name).suffix for name in files}
        if found and not (earlier and destination / marker in found):
            raise FileError(f"{path}: the folder holds other files; name a new one")
        with tempfile.TemporaryDirectory(dir=destination.parent, prefix=DRAFT) as scratch:
            (draft := Path(scratch) / "new").mkdir()
            for name, content in files.items():
                (draft / name).write_bytes(content)
            if found:
                destination.rename(Path(scratch) / "old")
            draft.replace(destination)
    except OSError as error:
        raise FileError(f"{path}: cannot write it: {error.strerror or error}") from None


def text_of(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileError(f"byte {error.start} is not UTF-8; save the file as UTF-8") from None
