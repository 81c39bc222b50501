"""`iree-compile` as one part of a model uses it: with the user's flags, a cache and a dump."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from iree.compiler import ir, version

from layerfold.dialect import storage
from layerfold.dialect.slots import with_slots
from layerfold.errors import FileError, InputError
from layerfold.lowering.iree.tools import Invocation, run, scratch_folder
from layerfold.support.files import PathLike, make_folder, replacing

# A Session trusts a model's manifest to say what its code needs.
_RETARGETING = re.compile(
    r"--?iree-(hal-(local-)?target-|llvmcpu-target-(triple|cpu)|vulkan-target)"
)
# A module that holds more than this has weights in it, and is unlikely to come again.
_MOST_CACHED_BYTES = 4 << 20


class CodeCache(Protocol):
    """What the compiler gave, by a digest of all that it was given."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, code: bytes) -> None: ...


class NoCache:
    def get(self, key: str) -> bytes | None:
        return None

    def put(self, key: str, code: bytes) -> None:
        return None


def key_of(*given: bytes) -> str:
    digest = hashlib.sha256(f"{version.VERSION} {version.REVISIONS}".encode())
    for each in given:
        digest.update(hashlib.sha256(each).digest())
    return digest.hexdigest()


@dataclass(frozen=True)
class Dump:
    """Saves stages in `folder`, if there is one. It never overwrites `source`."""

    folder: PathLike | None = None
    source: PathLike | None = None

    def within(self, name: str) -> "Dump":
        return self if self.folder is None else replace(self, folder=Path(self.folder) / name)

    def show(self, stage: str, module: ir.Module) -> None:
        """The module of a Network."""
        if self.folder is not None:
            self.write(stage, storage.text(with_slots(module), elide=False).encode())

    def write(self, stage: str, text: bytes) -> None:
        path = make_folder(self.folder or ".") / f"{stage}.mlir"
        if self.source is not None and path.resolve() == Path(self.source).resolve():
            raise FileError(f"{path}: the dump would overwrite the model; name another folder")
        with replacing(path) as file:
            file.write(text)


@dataclass(frozen=True, kw_only=True)
class IreeCompiler:
    """Each of `user_flags` takes the place of that of `flags` which has its name."""

    flags: Sequence[str]
    user_flags: Sequence[str] = ()
    dump: Dump = field(default_factory=Dump)
    cache: CodeCache = field(default_factory=NoCache)

    @property
    def is_watched(self) -> bool:
        """Whether the user steers or observes its phases, which must then see the whole module."""
        return bool(self.user_flags) or self.dump.folder is not None

    def run(
        self, module: ir.Module | bytes, *more: str, files: Mapping[str, bytes] | None = None
    ) -> bytes:
        """What it prints, given `more` flags. `files` are the objects that the module names."""
        source = module if isinstance(module, bytes) else storage.bytecode(module)
        given = {_name(flag) for flag in (*self.user_flags, *more)}
        flags = [
            *(flag for flag in self.flags if _name(flag) not in given),
            *self.user_flags,
            *more,
        ]
        if self.is_watched:  # A flag may name a file, or ask for one.
            return self._watched(flags, source)
        key = key_of(source, json.dumps(flags).encode(), *(files or {}).values())
        if (output := self.cache.get(key)) is None:
            with scratch_folder(files or {}) as folder:
                invocation = Invocation(tool="iree-compile", flags=flags, files=files or {})
                (output,) = run(invocation, [source], folder)
            if len(output) <= _MOST_CACHED_BYTES:
                self.cache.put(key, output)
        return output

    def _watched(self, flags: list[str], source: bytes) -> bytes:
        if self.dump.folder is None:
            return run(Invocation(tool="iree-compile", flags=flags), [source])[0]
        with scratch_folder({}) as phases:
            try:
                flags = [*flags, f"--dump-compilation-phases-to={phases}"]
                return run(Invocation(tool="iree-compile", flags=flags), [source])[0]
            finally:  # The phases before a failure are the ones that are wanted most.
                for path in phases.iterdir():
                    number, phase, _ = path.name.split(".")[-3:]
                    self.dump.write(f"iree-{number:0>2}-{phase}", path.read_bytes())


def refuse_retargeting(flags: Sequence[str]) -> None:
    if flag := next(filter(_RETARGETING.match, flags), None):
        raise InputError(f"{flag} would change the target; name one, or export a .vmfb")


def _name(flag: str) -> str:
    return flag.lstrip("-").partition("=")[0]
