"""A compiled model, and the `.lfm` file that stores it."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from iree.runtime import version

from layerfold.errors import FileError
from layerfold.files import PathLike, reading, replacing
from layerfold.runtime.memory import aligned
from layerfold.signature import Array, TensorSpec, with_tuples
from layerfold.targets import Target

FORMAT_VERSION = 1
IREE_VERSION: str = version.VERSION

_MANIFEST, _MODULE, _SOURCE = "manifest.json", "part0.vmfb", "network.mlirbc"
# Reading a module in pieces of this size keeps a second copy of the weights out of memory.
_PIECE = 1 << 16


@dataclass(frozen=True, eq=False)
class Executable:
    """All that a Session needs. `module` is IREE's, as aligned bytes that Sessions share.

    `imports` are the modules of its PreCompiled layers.
    """

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    target: Target
    module: Array = field(repr=False)
    iree_version: str = IREE_VERSION
    imports: tuple[Array, ...] = field(default=(), repr=False, kw_only=True)

    @classmethod
    def load(cls, path: PathLike) -> "Executable":
        with _opened(path) as archive:
            return cls(**_read_executable(archive))


@dataclass(frozen=True, eq=False)
class Model(Executable):
    """What `compile` gives: an executable, and the bytecode of the network that it came from."""

    source: bytes = field(default=b"", repr=False)

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        with _opened(path) as archive:
            return cls(**_read_executable(archive), source=archive.read(_SOURCE))

    def save(self, path: PathLike) -> None:
        """Write a `.lfm` file. If that fails, any earlier file of the name is left as it was."""
        imports = {f"import{index}.vmfb": each.tobytes() for index, each in enumerate(self.imports)}
        manifest = {
            "format": FORMAT_VERSION,
            "iree": self.iree_version,
            "inputs": [spec.to_json() for spec in self.inputs],
            "outputs": [spec.to_json() for spec in self.outputs],
            "parts": [{"file": _MODULE, "target": asdict(self.target), "imports": list(imports)}],
        }
        members = {
            _MANIFEST: json.dumps(manifest, indent=1).encode(),
            _MODULE: self.module.tobytes(),
            **imports,
            _SOURCE: self.source,
        }
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, content in members.items():
                # A ZipInfo has a fixed date, so that the same model gives the same file.
                archive.writestr(zipfile.ZipInfo(name), content)


def module_bytes(content: bytes) -> Array:
    module = aligned((len(content),), np.dtype(np.uint8))
    module[:] = np.frombuffer(content, np.uint8)
    return module


@contextmanager
def _opened(path: PathLike) -> Iterator[zipfile.ZipFile]:
    with reading(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield archive
        except (
            zipfile.BadZipFile,
            EOFError,
            KeyError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            raise FileError(f"not a compiled model (.lfm), or a damaged one: {error}") from None


def _read_executable(archive: zipfile.ZipFile) -> dict[str, Any]:
    manifest = json.loads(archive.read(_MANIFEST))
    if manifest["format"] > FORMAT_VERSION:
        raise FileError(
            f"it was saved by a newer layerfold (format {manifest['format']}, "
            f"and this one reads {FORMAT_VERSION}); upgrade layerfold"
        )
    (part,) = manifest["parts"]
    return {
        "inputs": tuple(map(TensorSpec.from_json, manifest["inputs"])),
        "outputs": tuple(map(TensorSpec.from_json, manifest["outputs"])),
        "target": Target(**with_tuples(part["target"])),
        "module": _read_module(archive, part["file"]),
        "imports": tuple(_read_module(archive, name) for name in part.get("imports", ())),
        "iree_version": str(manifest["iree"]),
    }


def _read_module(archive: zipfile.ZipFile, name: str) -> Array:
    """zipfile checks the member's CRC as it reads the last piece."""
    module = aligned((archive.getinfo(name).file_size,), np.dtype(np.uint8))
    with archive.open(name) as member:
        for start in range(0, module.size, _PIECE):
            module[start : start + _PIECE] = np.frombuffer(member.read(_PIECE), np.uint8)
    return module
