"""The formats that can be imported. Each one's code is loaded only when a file needs it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layerfold.importers.armnn.header import find_graph
from layerfold.importers.options import ImportOptions

if TYPE_CHECKING:
    from layerfold.dialect import Network

Conversion = Callable[[ImportOptions], "Network"]
Declared = list[dict[str, Any]]
"""For each input, the fields of its metadata."""


@dataclass(frozen=True, kw_only=True)
class Format:
    """`parse` reads a file's bytes, and gives what converts them. That need not hold on to them."""

    name: str
    parse: Callable[[bytes, Path | None], Conversion]
    metadata: Callable[[bytes, ImportOptions], Declared] = lambda content, options: []
    is_whole: Callable[[bytes], bool] = lambda content: True
    """False if the file may have weights in others."""


def _tflite(content: bytes, path: Path | None) -> Conversion:
    from layerfold.importers.tflite import import_tflite

    return partial(import_tflite, content)


def _tflite_metadata(content: bytes, options: ImportOptions) -> Declared:
    from layerfold.importers.tflite.metadata import read_metadata

    return read_metadata(content, options.signature)


def _onnx(content: bytes, path: Path | None) -> Conversion:
    from layerfold.importers.onnx import Source, import_onnx

    return partial(import_onnx, Source.parse(content, path))


def _armnn(content: bytes, path: Path | None) -> Conversion:
    from layerfold.importers.armnn.model import import_armnn

    return partial(import_armnn, content)


def _nnapi(content: bytes, path: Path | None) -> Conversion:
    from layerfold.importers import nnapi

    return partial(nnapi.import_nnapi, nnapi.Model.from_json(content))


def _mlir(content: bytes, path: Path | None) -> Conversion:
    from layerfold.dialect import Network

    return lambda options: options.check(Network.parse(content, options.allow_expanded_dims))


MLIR = Format(name="mlir", parse=_mlir)
FORMATS = {
    ".tflite": Format(name="tflite", parse=_tflite, metadata=_tflite_metadata),
    ".onnx": Format(
        name="onnx", parse=_onnx, is_whole=lambda bytes: b"\n\x08location" not in bytes
    ),
    ".armnn": Format(name="armnn", parse=_armnn),
    ".json": Format(name="nnapi", parse=_nnapi),
    ".mlir": MLIR,
    ".mlirbc": MLIR,
}


def format_of(content: bytes) -> Format:
    """For bytes that have no file's name. ONNX has no mark, but begins with no letter."""
    if content[4:8] == b"TFL3":
        return FORMATS[".tflite"]
    if find_graph(content) is not None:
        return FORMATS[".armnn"]
    start = content[:256].decode("utf-8-sig", errors="replace").lstrip()[:1]
    if start == "{":
        return FORMATS[".json"]
    return MLIR if start.isalpha() or start in ("/", "#", "!", '"') else FORMATS[".onnx"]
