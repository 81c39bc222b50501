"""The driver: what it supports, and preparing models."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from numbers import Integral
from pathlib import Path

import numpy as np

from layerfold.importers.nnapi import CONVERTERS, Model
from layerfold.importers.nnapi.graph import layer_name
from layerfold.importers.nnapi.status import DriverError, valid
from layerfold.importers.nnapi.survey import survey
from layerfold.importers.nnapi.types import OPERATIONS, OperandType
from layerfold.nnapi.backends import Backends
from layerfold.nnapi.caching import TOKEN_BYTES, Entry
from layerfold.nnapi.dumps import Dumps
from layerfold.nnapi.failures import as_driver_errors, listed, meet
from layerfold.nnapi.prepared import PreparedModel
from layerfold.runtime import Model as Compiled
from layerfold.support.files import PathLike
from layerfold.targets import check_threads


@dataclass(frozen=True)
class Capabilities:
    """`relaxed_float16` is whether a relaxed model may be computed in float16."""

    operations: tuple[str, ...]
    operand_types: tuple[OperandType, ...]
    relaxed_float16: bool
    extensions: tuple[str, ...] = ()
    cache_token_bytes: int = TOKEN_BYTES


class Driver:
    """`backends` are targets in order of preference, and perhaps `reference`.

    With `float16`, a model that is `relaxed` is computed in it, on targets that have it.
    `unsupported_operations` are indexes, or names of types, that it is to decline. The folder
    `dump` gets each model's network and each execution's tensors.
    """

    name = "layerfold"
    feature_level = 8

    def __init__(
        self,
        backends: str | Sequence[str] = ("host",),
        *,
        threads: int = 1,
        float16: bool = False,
        unsupported_operations: Iterable[int | str] = (),
        dump: PathLike | None = None,
    ) -> None:
        with as_driver_errors():
            self._backends = Backends.of(backends, check_threads(threads), bool(float16))
        forced = listed(unsupported_operations, "unsupported_operations")
        for each in forced:
            is_known = isinstance(each, Integral) or (isinstance(each, str) and each in OPERATIONS)
            valid(is_known, f"there is no operation {each!r}")
        self._forced, self._dump = set(forced), dump

    @property
    def version(self) -> str:
        return version("layerfold")

    @property
    def device_type(self) -> str:
        """That of the first back end."""
        return "GPU" if any(each.is_gpu for each in self._backends.targets[:1]) else "CPU"

    @property
    def capabilities(self) -> Capabilities:
        operations = (
            name for name in OPERATIONS if name in CONVERTERS and name not in self._forced
        )
        types = (type for type in OperandType if type != OperandType.UINT32)
        return Capabilities(tuple(operations), tuple(types), self._backends.float16)

    def get_supported_operations(self, model: Model) -> list[bool]:
        return [reason is None for reason in self.get_refusals(model)]

    def get_refusals(self, model: Model) -> list[str | None]:
        """For each operation, why it is not supported, or None if it is."""
        _validate(model)
        with as_driver_errors():
            found = self._backends.refusals(model, self._forced_in(model))
        return [found.get(index) for index in range(len(model.operations))]

    def _forced_in(self, model: Model) -> dict[int, str]:
        indexes = (i for i, each in enumerate(model.operations) if {i, each.type} & self._forced)
        return dict.fromkeys(indexes, "it is among the driver's unsupported_operations")

    def prepare_model(
        self,
        model: Model,
        *,
        backends: str | Sequence[str] | None = None,
        deadline: float | None = None,
        cache: PathLike | None = None,
        token: bytes | None = None,
    ) -> PreparedModel:
        """Compile it, for `backends` instead of the driver's if they are given.

        With a `token`, it is also saved in the folder `cache`. Later changes to `model`, or to
        its pools, do not reach it.
        """
        meet(deadline)
        _validate(model)
        with as_driver_errors():
            chosen = self._chosen(backends)
            entry = Entry(cache or "", token or b"", chosen) if cache or token else None
            model = Model.from_dict(model.to_dict(np.asarray))
            found = survey(model, {})
            if refused := [
                f"\n  {layer_name(model, i)}: {why}" for i, why in found.refusals.items()
            ]:
                raise DriverError(f"it has unsupported operations:{''.join(refused)}")
            prepared = self._prepared(model, chosen, None)
            compiled = None if found.deferred else prepared._prepare()
            meet(deadline, has_begun=True)
            if entry:
                entry.write(model, compiled)
        return prepared

    def prepare_model_from_cache(
        self,
        cache: PathLike,
        token: bytes,
        *,
        backends: str | Sequence[str] | None = None,
        deadline: float | None = None,
    ) -> PreparedModel:
        """What `prepare_model` saved under this token and these back ends, with no compiling."""
        meet(deadline)
        with as_driver_errors():
            chosen = self._chosen(backends)
            model, compiled = Entry(cache, token, chosen).read()
            prepared = self._prepared(model, chosen, compiled)
            if compiled:
                prepared._prepare()
        meet(deadline, has_begun=True)
        return prepared

    def _chosen(self, names: str | Sequence[str] | None) -> Backends:
        ours = self._backends
        return ours if names is None else Backends.of(names, ours.threads, ours.float16)

    def _prepared(
        self, model: Model, backends: Backends, compiled: Compiled | None
    ) -> PreparedModel:
        dumps = None if self._dump is None else Dumps(Path(self._dump))
        return PreparedModel(model, backends, dumps, compiled)


def _validate(model: object) -> None:
    valid(isinstance(model, Model), f"expected a Model, but got {type(model).__name__}")
    assert isinstance(model, Model)
    model.validate()
