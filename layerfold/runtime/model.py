"""A compiled model, and the `.lfm` file that stores it."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from iree.runtime import version

from layerfold.errors import FileError
from layerfold.files import PathLike, reading, replacing
from layerfold.limits import check_bytes
from layerfold.runtime.memory import aligned
from layerfold.runtime.metadata import InputMetadata
from layerfold.runtime.plan import Plan
from layerfold.runtime.recipe import Recipe
from layerfold.signature import Array, TensorSpec, with_tuples
from layerfold.targets import AnyTarget

FORMAT_VERSION = 1
IREE_VERSION: str = version.VERSION

_MANIFEST, _PLACEMENT, _SOURCE = "manifest.json", "placement.json", "network.mlirbc"
_DISPATCHES, _PROBE, _PLUGINS = "dispatches.json", "probe.vmfb", "plugins.json"
_RECIPE, _LABELS, _METADATA = "recipe.json", "labels.txt", "metadata.json"
# Reading a module in pieces of this size keeps a second copy of the weights out of memory.
_PIECE = 1 << 16

_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError),
    *(AttributeError, LookupError, OverflowError, RuntimeError, TypeError, ValueError),
)


@dataclass(frozen=True)
class Placed:
    """Where a layer runs: the number of its `part`, its `target`, and why others `declined` it."""

    layer: str
    op: str
    part: int
    target: str
    declined: dict[str, str]


class Dispatched(NamedTuple):
    """A call of the code `name`: its `layers`, its `kernel` or "portable", and its work."""

    name: str
    layers: tuple[str, ...]
    kernel: str
    multiply_adds: int = 0
    arithmetic: str = "floats"


@dataclass(frozen=True, eq=False)
class Executable:
    """All that a Session needs. `fallback` is for CPUs alone, if `plan` uses a GPU."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    plan: Plan = field(repr=False)
    fallback: Plan | None = field(default=None, repr=False)
    iree_version: str = IREE_VERSION

    @property
    def target(self) -> AnyTarget:
        """That of its first part."""
        return self.plan.parts[0].target

    @property
    def is_stale(self) -> bool:
        """Whether it is from a release of IREE whose modules this one may not load."""
        return self.iree_version.split(".")[:2] != IREE_VERSION.split(".")[:2]

    @classmethod
    def load(cls, path: PathLike) -> "Executable":
        with reading(path) as file, _opened(file) as archive:
            return cls(**_read_executable(archive))

    def files(self, manifest: str) -> dict[str, bytes]:
        """A JSON file of this name, and the modules and the initial state that it lists."""
        stored: dict[str, bytes] = {}

        def store(stem: str, suffix: str, data: Array) -> str:
            name = f"{stem}{sum(each.startswith(stem) for each in stored)}{suffix}"
            stored[name] = data.tobytes()
            return name

        content = {
            "format": FORMAT_VERSION,
            "iree": self.iree_version,
            "inputs": [spec.to_json() for spec in self.inputs],
            "outputs": [spec.to_json() for spec in self.outputs],
            **self.plan.to_json(store),
            "fallback": self.fallback and self.fallback.to_json(store),
        }
        return {manifest: json.dumps(content, indent=1).encode(), **stored}


@dataclass(frozen=True, eq=False)
class Model(Executable):
    """What `compile` gives: an executable, its source's bytecode, and where each layer runs.

    If it was compiled for profiling, it also lists its `dispatches`, and has a `probe`: a module
    that shows the core's peak.
    """

    source: bytes = field(default=b"", repr=False)
    placement: tuple[Placed, ...] = field(default=(), repr=False)
    dispatches: tuple[Dispatched, ...] = field(default=(), repr=False)
    probe: bytes = field(default=b"", repr=False)
    plugin_ops: dict[str, str] = field(default_factory=dict, repr=False)
    """For each op of its source that a plugin declares, the name of that plugin's file."""
    recipe: Recipe = field(default_factory=Recipe, repr=False)
    labels: bytes = field(default=b"", repr=False)
    """The text that names its classes, if its source had one packed in it."""
    metadata: dict[str, InputMetadata] = field(default_factory=dict, repr=False)
    """What its source declared about its inputs, by their names."""

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        with reading(path) as file:
            return cls.read(file)

    @classmethod
    def read(cls, file: BinaryIO) -> "Model":
        with _opened(file) as archive:
            present = archive.namelist()
            placed, dispatched, plugin_ops, recipe, metadata = (
                json.loads(archive.read(name) if name in present else "{}")
                for name in (_PLACEMENT, _DISPATCHES, _PLUGINS, _RECIPE, _METADATA)
            )
            probe, labels = (archive.read(n) if n in present else b"" for n in (_PROBE, _LABELS))
            return cls(
                **_read_executable(archive),
                source=archive.read(_SOURCE),
                placement=tuple(Placed(**row) for row in placed),
                dispatches=tuple(Dispatched(**with_tuples(row)) for row in dispatched),
                probe=probe,
                plugin_ops=dict(plugin_ops),
                recipe=Recipe.from_json(recipe),
                labels=labels,
                metadata={name: InputMetadata.from_json(each) for name, each in metadata.items()},
            )

    def save(self, path: PathLike) -> None:
        """Write a `.lfm` file. If that fails, any earlier file of the name is left as it was."""
        with replacing(path) as file:
            self.write(file)

    def write(self, file: BinaryIO) -> None:
        placement = json.dumps(list(map(vars, self.placement))).encode()
        members = self.files(_MANIFEST) | {_PLACEMENT: placement, _SOURCE: self.source}
        members[_RECIPE] = json.dumps(vars(self.recipe)).encode()
        if self.labels:
            members[_LABELS] = self.labels
        if self.metadata:
            members[_METADATA] = json.dumps(self.metadata, default=vars).encode()
        if self.plugin_ops:
            members[_PLUGINS] = json.dumps(self.plugin_ops).encode()
        if self.probe:
            rows = json.dumps([each._asdict() for each in self.dispatches]).encode()
            members |= {_DISPATCHES: rows, _PROBE: self.probe}
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in members.items():
                # A ZipInfo has a fixed date, so that the same model gives the same file.
                archive.writestr(zipfile.ZipInfo(name), content)


def module_bytes(content: bytes) -> Array:
    module = aligned((len(content),), np.dtype(np.uint8))
    module[:] = np.frombuffer(content, np.uint8)
    return module


@contextmanager
def _opened(file: BinaryIO) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            check_bytes(sum(member.file_size for member in archive.infolist()))
            yield archive
    except _DAMAGE as error:
        raise FileError(f"not a compiled model (.lfm), or a damaged one: {error}") from None


def _read_executable(archive: zipfile.ZipFile) -> dict[str, Any]:
    manifest = json.loads(archive.read(_MANIFEST))
    if manifest["format"] > FORMAT_VERSION:
        raise FileError(
            f"it was saved by a newer layerfold (format {manifest['format']}, "
            f"and this one reads {FORMAT_VERSION}); upgrade layerfold"
        )
    read, fallback = partial(_read_module, archive), manifest.get("fallback")
    sides = {key: tuple(map(TensorSpec.from_json, manifest[key])) for key in ("inputs", "outputs")}
    plans = {
        "plan": Plan.from_json(manifest, read),
        "fallback": Plan.from_json(fallback, read) if fallback else None,
    }
    for plan in filter(None, plans.values()):
        for specs, indices in zip(sides.values(), (plan.sources, plan.sinks), strict=True):
            if list(map(str, specs)) != [str(plan.tensors[index]) for index in indices]:
                raise ValueError("its signature is not that of its parts")
    return {
        **sides,
        **plans,
        "iree_version": str(manifest["iree"]),
    }


def _read_module(archive: zipfile.ZipFile, name: str) -> Array:
    """zipfile checks the member's CRC as it reads the last piece."""
    module = aligned((archive.getinfo(name).file_size,), np.dtype(np.uint8))
    with archive.open(name) as member:
        for start in range(0, module.size, _PIECE):
            module[start : start + _PIECE] = np.frombuffer(member.read(_PIECE), np.uint8)
    return module
