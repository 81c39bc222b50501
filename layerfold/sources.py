"""Models as they are given: as files of several kinds, or as Networks.

The compiler's parts are imported where they are used, so a model found in the cache needs none.
"""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

from layerfold.errors import (
    FileError,
    InputError,
    NetworkError,
    blaming,
    printable,
    quoted,
    unknown,
)
from layerfold.files import PathLike, reading
from layerfold.importers.options import Options
from layerfold.runtime.metadata import InputMetadata
from layerfold.runtime.model import Model
from layerfold.runtime.recipe import Recipe
from layerfold.signature import check_shapes

if TYPE_CHECKING:
    from layerfold.dialect import Network

_SUFFIXES = (".tflite", ".onnx", ".json", ".mlir", ".mlirbc", ".lfm")


@dataclass(frozen=True)
class File:
    """A model's file. The `content` of a `.lfm` is the source that it was compiled from."""

    path: PathLike
    content: bytes = field(repr=False)
    options: Options
    plugin_ops: Mapping[str, str] = field(default_factory=dict)
    recipe: Recipe = field(default_factory=Recipe)
    kept_metadata: Mapping[str, InputMetadata] = field(default_factory=dict)

    @classmethod
    def read(cls, path: PathLike, options: Options) -> "File":
        if not is_path(path):
            raise InputError(f"expected the path of a model, but got {type(path).__name__}")
        if Path(path).is_char_device() or Path(path).is_fifo():  # It might never end, or begin.
            raise FileError(f"{path}: cannot read it: not a regular file")
        with reading(path) as file:
            if (suffix := Path(path).suffix.lower()) not in _SUFFIXES:
                raise FileError(unknown("kind of model", suffix, _SUFFIXES))
            if suffix != ".lfm":
                return cls(path, file.read(), options)
            model = Model.read(file)
        return cls(path, model.source, options, model.plugin_ops, model.recipe, model.metadata)

    @property
    def format(self) -> str:
        suffix = Path(self.path).suffix.lower()[1:]
        return suffix if suffix in ("json", "onnx", "tflite") else "mlir"

    @property
    def is_whole(self) -> bool:
        """False if it may have weights in other files, which ONNX names under this key."""
        return self.format != "onnx" or b"\n\x08location" not in self.content

    @property
    def is_lowered(self) -> bool:
        """Whether it is what `--emit lowered` printed. Quotes in a layer's name are escaped."""
        marked = b'iree.reflection = {layerfold.signature = "' in self.content
        return marked and self.format == "mlir" and not self.content.startswith(b"ML\xefR")

    def metadata(self, inputs: Collection[str]) -> dict[str, InputMetadata]:
        """What it declares about its `inputs`, which are named in order.

        Damage is only noted, since it does no harm to a caller who gives arrays.
        """
        if self.format != "tflite":
            return dict(self.kept_metadata)
        from layerfold.importers.tflite.metadata import read_metadata

        try:
            found = read_metadata(self.content, self.options.signature)
            return {name: InputMetadata(**x) for name, x in zip(inputs, found, strict=False) if x}
        except ValueError:
            return dict.fromkeys(inputs, InputMetadata(is_damaged=True))

    def network(self) -> "Network":
        return self.importer()()

    def importer(self) -> Callable[[], "Network"]:
        """ONNX's parser copies the weights, so what is left to do lets go of the file's bytes."""
        if self.format != "onnx":
            return self._import
        from layerfold.importers.onnx import Source, import_onnx

        with blaming(self.path):
            source = Source.parse(self.content, Path(self.path))
        return blaming(self.path)(partial(import_onnx, source, self.options))

    def _import(self) -> "Network":
        from layerfold.dialect import OPS, Network

        with blaming(self.path):
            if lacking := {op: home for op, home in self.plugin_ops.items() if op not in OPS}:
                listed = ", ".join(f"{quoted(home)} (for nn.{op})" for op, home in lacking.items())
                raise NetworkError(
                    f"it needs the plugin {printable(listed)}; give it with --plugin"
                )
            if self.format == "tflite":
                from layerfold.importers.tflite import import_tflite

                return import_tflite(self.content, self.options)
            if self.format == "json":
                from layerfold.importers import nnapi

                return nnapi.import_nnapi(nnapi.Model.from_json(self.content), self.options)
            if self.is_lowered:
                raise FileError("it is already lowered, and has no layers; it can only be compiled")
            return checked(
                Network.parse(self.content, self.options.allow_expanded_dims), self.options
            )


def is_path(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike)


def opened(source: "Network | PathLike", options: Options) -> "Network | File":
    return File.read(source, options) if is_path(source) else checked(source, options)


def network_of(source: "Network | File") -> "Network":
    return source.network() if isinstance(source, File) else source


def checked(network: object, options: Options) -> "Network":
    from layerfold.dialect import Network

    if not isinstance(network, Network):
        raise InputError(f"expected a Network or a path, but got {type(network).__name__}")
    if options.signature is not None:
        raise InputError("only a TFLite model has signatures")
    check_shapes([x.type.spec(name) for name, x in network.inputs.items()], options.shapes)
    return network
