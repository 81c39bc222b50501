"""Reading and writing files, with errors that name them."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from layerfold.errors import FileError, InputError, blaming, quoted
from layerfold.support.limits import check_bytes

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
                if not (start := file.peek(1)):
                    raise FileError("the file is empty")
                if start.removeprefix(b"\xef\xbb\xbf").startswith(b"version https://git-lfs."):
                    raise FileError(
                        "it is a Git LFS pointer, and not the file itself; "
                        "run `git lfs pull`, or download the file that it stands for"
                    )
                yield file
        except OSError as error:
            raise FileError(f"cannot read it: {error.strerror or error}") from None


@contextmanager
def replacing(path: PathLike, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole."""
    destination = as_path(path).resolve()
    draft = destination.parent / f"{DRAFT}{secrets.token_hex(8)}"
    try:
        if destination.exists() and not destination.is_file():
            raise FileError(f"{path}: cannot write it: not a regular file")
        file = draft.open("xb")
        try:
            with file:  # Windows cannot rename or remove a file that is open.
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            if destination.exists():
                shutil.copymode(destination, draft)
            draft.replace(destination)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"{path}: cannot write it: {error.strerror or error}") from None


def replace_folder(
    path: PathLike, files: Mapping[str, bytes], index: str, listed: Callable[[bytes], Iterable[str]]
) -> None:
    """Put `files` in a folder, all or none, in place of those that its earlier `index` lists.

    `listed` reads the names from an index, and raises ValueError if it is not one of ours.
    Nothing else in the folder is removed or overwritten.
    """
    folder = as_path(path).resolve()
    try:
        with blaming(path), ExitStack() as undo:
            if not folder.exists():
                folder.mkdir()
                undo.callback(folder.rmdir)
            earlier = _replaceable(folder, files, index, listed)
            with TemporaryDirectory(prefix=DRAFT, dir=folder) as scratch, ExitStack() as move_back:
                for name, content in files.items():
                    with Path(scratch, name).open("xb") as file:
                        file.write(content)
                        file.flush()
                        os.fsync(file.fileno())
                # The index leaves first and arrives last, so it never lists a mixture of the two.
                leaving = sorted(earlier, key=lambda name: name != index)
                arriving = sorted(files, key=lambda name: name == index)
                moves = [(folder / name, Path(scratch, DRAFT + name)) for name in leaving]
                moves += [(Path(scratch, name), folder / name) for name in arriving]
                for source, destination in moves:
                    source.rename(destination)
                    move_back.callback(destination.rename, source)
                move_back.pop_all()
                undo.pop_all()
    except OSError as error:
        raise FileError(f"{path}: cannot write it: {error.strerror or error}") from None


def _replaceable(
    folder: Path, wanted: Iterable[str], index: str, listed: Callable[[bytes], Iterable[str]]
) -> set[str]:
    """The files that an earlier `index` accounts for. It is an error if any other is in the way."""
    found = [each for each in folder.iterdir() if not each.name.startswith(DRAFT)]
    plain = {each.name for each in found if each.is_file() and not each.is_symlink()}
    if not found:
        return set()
    if index not in plain:
        raise FileError("the folder holds other files; name a new one")
    try:
        earlier = plain & {index, *listed((folder / index).read_bytes())}
    except ValueError:
        raise FileError(
            f"its {index} is not layerfold's, or is damaged; name a new folder"
        ) from None
    for name in wanted:
        if name not in earlier and os.path.lexists(folder / name):
            raise FileError(f"{quoted(name)} in it is not from an earlier export; move that away")
    return earlier


def text_of(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileError(f"byte {error.start} is not UTF-8; save the file as UTF-8") from None
