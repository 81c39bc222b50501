"""Models as they are given: as Networks, as files to import, or as compiled `.lfm` files."""

import hashlib
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from layerfold.compiler.options import checked_recipe, require_plugins
from layerfold.errors import (
    FileError,
    InputError,
    NetworkError,
    blaming,
    printable,
    quoted,
    unknown,
)
from layerfold.importers.options import ImportOptions
from layerfold.importers.registry import FORMATS, MLIR, Declared, Format, format_of
from layerfold.runtime.metadata import InputMetadata
from layerfold.runtime.model import Model
from layerfold.support.files import PathLike, reading
from layerfold.support.limits import check_bytes

if TYPE_CHECKING:
    from layerfold.dialect import Network


class Message(Protocol):
    """An `onnx.ModelProto`, without the import."""

    def SerializeToString(self) -> bytes: ...


Source = PathLike | bytes | Message


class ModelSource(ABC):
    """`lowered` is the text of the stage of that name, if that is what it is."""

    path: PathLike | None = None
    lowered: bytes | None = None

    @property
    @abstractmethod
    def network(self) -> "Network": ...

    @property
    def metadata(self) -> dict[str, InputMetadata]:
        """What it declares about its inputs, by their names."""
        return {}

    def digest(self) -> bytes:
        """It changes with anything in the source that could change the model."""
        from layerfold.dialect import storage

        return storage.digest(self.network.module)

    def require_plugins(self, given: Collection[str]) -> None:
        return None


class GivenNetwork(ModelSource):
    def __init__(self, network: object, options: ImportOptions) -> None:
        from layerfold.dialect import Network

        if not isinstance(network, Network):
            raise InputError(f"expected a Network or a path, but got {type(network).__name__}")
        self._network = options.check(network)

    @property
    def network(self) -> "Network":
        return self._network


class ModelFile(ModelSource):
    """It lets go of the file's bytes once they are parsed, so as not to hold weights thrice."""

    def __init__(
        self, path: PathLike | None, content: bytes, format: Format, options: ImportOptions
    ) -> None:
        self.path, self._content, self._format, self._options = path, content, format, options
        self._declared: Declared | None = []
        self.lowered = _lowered(content) if format is MLIR else None

    @cached_property
    def network(self) -> "Network":
        with blaming(self.path):
            _refuse_lowered(self.lowered)
            try:
                self._declared = self._format.metadata(self._content, self._options)
            except ValueError:  # It does no harm to a caller who gives arrays.
                self._declared = None
            convert = self._format.parse(
                vars(self).pop("_content"), None if self.path is None else Path(self.path)
            )
            return convert(self._options)

    @property
    def metadata(self) -> dict[str, InputMetadata]:
        inputs = () if self.lowered else self.network.inputs
        with suppress(ValueError):
            if self._declared is not None:
                pairs = zip(inputs, self._declared, strict=False)
                return {name: InputMetadata(**each) for name, each in pairs if each}
        return dict.fromkeys(inputs, InputMetadata(is_damaged=True))

    def digest(self) -> bytes:
        if not self._format.is_whole(self._content):
            return super().digest()
        return hashlib.sha256(self._content).digest() + self._format.name.encode()


class SavedModel(ModelSource):
    """A `.lfm` stands for the source that it was compiled from."""

    def __init__(self, path: PathLike | None, model: Model, options: ImportOptions) -> None:
        self.path, self._model, self._options = path, model, options
        self.lowered, self._recipe = _lowered(model.source), checked_recipe(model.recipe)

    @cached_property
    def network(self) -> "Network":
        from layerfold.compiler.recovery import source_network
        from layerfold.dialect import OPS

        with blaming(self.path):
            if lacking := {k: home for k, home in self._model.plugin_ops.items() if k not in OPS}:
                listed = ", ".join(f"{quoted(home)} (for nn.{op})" for op, home in lacking.items())
                raise NetworkError(
                    f"it needs the plugin {printable(listed)}; give it with --plugin"
                )
            _refuse_lowered(self.lowered)
            network = source_network(self._model, self._options.allow_expanded_dims)
            return self._options.check(network)

    @property
    def metadata(self) -> dict[str, InputMetadata]:
        return self._model.metadata

    def digest(self) -> bytes:
        """`recovery` has a digest of each constant that the source leaves out."""
        model = self._model
        rest = ascii((model.metadata, self._recipe["plugins"], self._recipe["hooks"])).encode()
        return b"".join(hashlib.sha256(x).digest() for x in (model.source, model.recovery, rest))

    def require_plugins(self, given: Collection[str]) -> None:
        with blaming(self.path):
            require_plugins(self._recipe, given)


def _in_memory(content: bytes, options: ImportOptions) -> ModelSource:
    check_bytes(len(content))
    if content.startswith(b"PK"):
        return SavedModel(None, Model.read(io.BytesIO(content)), options)
    return ModelFile(None, content, format_of(content), options)


def read_source(path: Source, options: ImportOptions) -> ModelSource:
    if isinstance(path, bytes | bytearray | memoryview):
        return _in_memory(bytes(path), options)
    if type(path).__name__ == "ModelProto":
        content = cast(Message, path).SerializeToString()
        return ModelFile(None, content, FORMATS[".onnx"], options)
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a model, but got {type(path).__name__}")
    if Path(path).is_char_device() or Path(path).is_fifo():  # It might never end, or begin.
        raise FileError(f"{path}: cannot read it: not a regular file")
    with reading(path) as file:
        if (suffix := Path(path).suffix.lower()) == ".lfm":
            return SavedModel(path, Model.read(file), options)
        if suffix not in FORMATS:
            raise FileError(unknown("kind of model", suffix, [*FORMATS, ".lfm"]))
        return ModelFile(path, file.read(), FORMATS[suffix], options)


def as_source(given: "Network | Source", options: ImportOptions) -> ModelSource:
    is_stored = isinstance(given, str | os.PathLike | bytes | bytearray | memoryview)
    if is_stored or type(given).__name__ == "ModelProto":
        return read_source(cast(Source, given), options)
    return GivenNetwork(given, options)


def _lowered(mlir: bytes) -> bytes | None:
    """`mlir`, if it is what `--emit lowered` printed. Quotes in a layer's name are escaped."""
    is_marked = b'iree.reflection = {layerfold.signature = "' in mlir
    return mlir if is_marked and not mlir.startswith(b"ML\xefR") else None


def _refuse_lowered(lowered: bytes | None) -> None:
    if lowered:
        raise FileError("it is already lowered, and has no layers; it can only be compiled")
