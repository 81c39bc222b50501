"""A compiled model, and the `.lfm` file that stores it."""

import json
import zipfile
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from iree.runtime import version

from layerfold.errors import FileError
from layerfold.runtime.archive import Contents, map_weights, opened, read_aligned
from layerfold.runtime.metadata import InputMetadata
from layerfold.runtime.plan import Plan
from layerfold.support.files import PathLike, reading, replacing
from layerfold.support.memory import aligned
from layerfold.support.signature import Array, TensorSpec, with_tuples
from layerfold.targets import AnyTarget

FORMAT_VERSION = 2
IREE_VERSION: str = version.VERSION

_MANIFEST, _PLACEMENT, _DISPATCHES = "manifest.json", "placement.json", "dispatches.json"
# The optional members that are each a field of a Model: bytes as they are, or JSON.
_BYTES = {
    "source": "network.mlirbc",
    "recovery": "recovery.json",
    "residuals": "residuals.bin",
    "clock": "clock.vmfb",
    "probe": "probe.vmfb",
    "labels": "labels.txt",
}
_JSON = {"plugin_ops": "plugins.json", "recipe": "recipe.json", "metadata": "metadata.json"}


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
    multiply_adds: int | str = 0
    arithmetic: str = "floats"


@dataclass(frozen=True, eq=False, kw_only=True)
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
        with reading(path) as file, opened(file) as archive:
            return cls(**_read_executable(archive, file))

    @property
    def weights(self) -> list[Array]:
        """Each parameter of each part, with those of the fallback last."""
        plans = filter(None, (self.plan, self.fallback))
        return [each for plan in plans for part in plan.parts for each in part.weights]

    def contents(self, manifest: str, version: int) -> Contents:
        """A JSON file of this name, and the modules, weights and initial state that it lists."""
        store = Contents()
        content = {
            "format": version,
            "iree": self.iree_version,
            "inputs": [spec.to_json() for spec in self.inputs],
            "outputs": [spec.to_json() for spec in self.outputs],
            **self.plan.to_json(store),
            "fallback": self.fallback and self.fallback.to_json(store),
        }
        store.files[manifest] = json.dumps(content, indent=1).encode()
        return store


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(Executable):
    """What `compile` gives: an executable, its source's bytecode, and where each layer runs.

    If it was compiled for profiling, it also lists its `dispatches`.
    """

    source: bytes = field(default=b"", repr=False)
    recovery: bytes = field(default=b"", repr=False)
    residuals: bytes = field(default=b"", repr=False)
    """With `recovery`, how the constants that `source` leaves out come from the packed weights."""
    placement: tuple[Placed, ...] = field(default=(), repr=False)
    dispatches: tuple[Dispatched, ...] = field(default=(), repr=False)
    clock: bytes = field(default=b"", repr=False)
    """A module that stands in for the Session's clock in a profile, if the model has loops."""
    probe: bytes = field(default=b"", repr=False)
    """From format 1: a module with that clock, and with the probes that the model's own lacks."""
    plugin_ops: dict[str, str] = field(default_factory=dict, repr=False)
    """For each op of its source that a plugin declares, the name of that plugin's file."""
    recipe: dict[str, Any] = field(default_factory=dict, repr=False)
    """The options that it was compiled with, so that it can be compiled so again."""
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
        with opened(file) as archive:
            present, found = archive.namelist(), _read_executable(archive, file)

            def stored(name: str) -> Any:
                return json.loads(archive.read(name) if name in present else "{}")

            found |= {key: archive.read(name) for key, name in _BYTES.items() if name in present}
            found |= {key: dict(stored(name)) for key, name in _JSON.items()}
            found["metadata"] = {
                k: InputMetadata.from_json(x) for k, x in found["metadata"].items()
            }
            return cls(
                **found,
                placement=tuple(Placed(**row) for row in stored(_PLACEMENT)),
                dispatches=tuple(Dispatched(**with_tuples(row)) for row in stored(_DISPATCHES)),
            )

    def save(self, path: PathLike) -> None:
        """Write a `.lfm` file. If that fails, any earlier file of the name is left as it was."""
        with replacing(path) as file:
            self.write(file)

    def write(self, file: BinaryIO) -> None:
        contents = self.contents(_MANIFEST, FORMAT_VERSION)
        records = {name: getattr(self, key) for key, name in _JSON.items()}
        records[_PLACEMENT] = self.placement
        records[_DISPATCHES] = [each._asdict() for each in self.dispatches]
        members = {name: json.dumps(x, default=vars).encode() for name, x in records.items() if x}
        members |= {name: getattr(self, key) for key, name in _BYTES.items()}
        contents.files |= {name: content for name, content in members.items() if content}
        contents.write(file, deflated=[_BYTES["recovery"]])


def module_bytes(content: bytes) -> Array:
    module = aligned((len(content),), np.dtype(np.uint8))
    module[:] = np.frombuffer(content, np.uint8)
    return module


def _read_executable(archive: zipfile.ZipFile, file: BinaryIO) -> dict[str, Any]:
    manifest = json.loads(archive.read(_MANIFEST))
    if manifest["format"] > FORMAT_VERSION:
        raise FileError(
            f"it was saved by a newer layerfold (format {manifest['format']}, "
            f"and this one reads {FORMAT_VERSION}); upgrade layerfold"
        )
    read, fallback = partial(read_aligned, archive), manifest["fallback"]
    weights = map_weights(archive, file)
    sides = {key: tuple(map(TensorSpec.from_json, manifest[key])) for key in ("inputs", "outputs")}
    plans = {
        "plan": Plan.from_json(manifest, read, weights),
        "fallback": Plan.from_json(fallback, read, weights) if fallback else None,
    }
    for plan in filter(None, plans.values()):
        for specs, indices in zip(sides.values(), (plan.inputs, plan.sinks), strict=True):
            if list(map(str, specs)) != [str(plan.tensors[index]) for index in indices]:
                raise ValueError("its signature is not that of its parts")
    return {
        **sides,
        **plans,
        "iree_version": str(manifest["iree"]),
    }
