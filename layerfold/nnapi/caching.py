"""A prepared model in a file: a mark, the SHA-256 of the rest, and a zip archive."""

import hashlib
import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from layerfold.errors import FileError
from layerfold.importers.nnapi.model import Model
from layerfold.importers.nnapi.status import valid
from layerfold.nnapi.backends import Backends
from layerfold.runtime import Model as Compiled
from layerfold.runtime.plan import target_to_json
from layerfold.support.files import PathLike, reading, replacing
from layerfold.support.signature import Array

TOKEN_BYTES = 32
FORMAT_VERSION = 1

_MARK, _DIGEST_BYTES = b"layerfold nnapi\n", 32
_HEADER, _COMPILED = "header.json", "model.lfm"


@dataclass(frozen=True)
class Entry:
    """The file for `token` in `folder`, as these back ends would write it."""

    folder: PathLike
    token: bytes
    backends: Backends

    def __post_init__(self) -> None:
        is_token = isinstance(self.token, bytes) and len(self.token) == TOKEN_BYTES
        valid(
            is_token and self.folder, f"a cache needs a folder and a token of {TOKEN_BYTES} bytes"
        )

    @property
    def path(self) -> Path:
        return Path(self.folder) / f"{self.token.hex()}.nnapi"

    @property
    def _identity(self) -> Any:
        targets = list(map(target_to_json, self.backends.targets))
        identity = {"token": self.token.hex(), "target": targets, "float16": self.backends.float16}
        return json.loads(json.dumps(identity))

    def write(self, model: Model, compiled: Compiled | None) -> None:
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:

            def stored(data: Array) -> str:
                archive.writestr(
                    zipfile.ZipInfo(name := f"{len(archive.filelist)}.bin"), data.tobytes()
                )
                return name

            header = {"format": FORMAT_VERSION, **self._identity, "model": model.to_dict(stored)}
            archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
            if compiled:
                compiled.write(inner := io.BytesIO())
                archive.writestr(zipfile.ZipInfo(_COMPILED), inner.getvalue())
        with replacing(self.path) as file:
            file.writelines(
                [_MARK, hashlib.sha256(content.getbuffer()).digest(), content.getbuffer()]
            )

    def read(self) -> tuple[Model, Compiled | None]:
        """Nothing in it is looked at before its digest is."""
        with reading(self.path) as file:
            start, content = file.read(len(_MARK) + _DIGEST_BYTES), file.read()
            if start != _MARK + hashlib.sha256(content).digest():
                raise FileError("it is not a cache of this driver, or it is cut short or altered")
            archive = zipfile.ZipFile(io.BytesIO(content))
            header = json.loads(archive.read(_HEADER))
            if header["format"] > FORMAT_VERSION:
                raise FileError(f"it was saved by a newer layerfold (format {header['format']})")
            for key in (key for key, ours in self._identity.items() if header[key] != ours):
                raise FileError(f"it was made for another {key.replace('float16', 'precision')}")
            graphs = header["model"], *header["model"]["referenced"]
            for operand in (each for graph in graphs for each in graph["operands"]):
                if isinstance(operand["value"], str):
                    operand["value"] = archive.read(operand["value"])
            model = Model.from_dict(header["model"])
            if _COMPILED not in archive.namelist():
                return model, None
            return model, Compiled.read(io.BytesIO(archive.read(_COMPILED)))
