"""The back ends: layerfold's targets, and `reference`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from layerfold.compiler import api
from layerfold.dialect import Network
from layerfold.errors import CompileError, UnsupportedError
from layerfold.importers.nnapi.graph import layer_name
from layerfold.importers.nnapi.model import Model
from layerfold.importers.nnapi.survey import survey
from layerfold.passes.partition.placing import PlacementError
from layerfold.reference import evaluate
from layerfold.runtime import Model as Compiled, Session
from layerfold.support.signature import Array
from layerfold.targets import AnyTarget, preferences

REFERENCE = "reference"


@dataclass(frozen=True)
class Variant:
    """A model for one set of shapes. It reads the inputs of these `names`."""

    names: Sequence[str]
    run: Callable[[list[Array]], list[Array]]
    compiled: Compiled | None = None

    @property
    def is_open(self) -> bool:
        return self.compiled is not None and self.compiled.plan.is_open


@dataclass(frozen=True)
class Backends:
    """`reference` takes a whole model, if the targets before it cannot. None after it is tried."""

    targets: tuple[AnyTarget, ...]
    has_reference: bool
    threads: int
    float16: bool

    @classmethod
    def of(cls, names: str | Sequence[str], threads: int, float16: bool) -> "Backends":
        names = [each.strip() for each in names.split(",")] if isinstance(names, str) else names
        before = list(takewhile(lambda name: name != REFERENCE, names))
        targets = preferences(before) if before or not names else ()
        return cls(targets, REFERENCE in names, threads, float16)

    def refusals(self, model: Model, forced: dict[int, str]) -> dict[int, str]:
        """By the index of the operation. What a GPU takes is found by compiling for it."""
        found = survey(model, forced)
        if self.has_reference or not all(each.is_gpu for each in self.targets):
            return found.refusals
        late = "a GPU cannot promise it before its inputs are known; add a CPU to the back ends"
        indexes = {layer_name(model, index): index for index in range(len(model.operations))}
        while found.network.outputs:
            try:
                api.place(found.network, self.targets, float16=self._halves(model))
                break
            except PlacementError as error:
                said = {
                    indexes[layer]: "; ".join(f"{target}: {why}" for target, why in reasons.items())
                    for layer, reasons in error.reasons.items()
                }
                found = survey(model, found.refusals | said)
        return dict.fromkeys(found.deferred, late) | found.refusals

    def _halves(self, model: Model) -> bool:
        return self.float16 and model.relaxed

    def variant(self, model: Model, network: Network) -> Variant:
        try:
            if self.targets:
                halves = self._halves(model)
                return self.opened(api.compile(network, self.targets, self.threads, float16=halves))
        except (CompileError, UnsupportedError):
            if not self.has_reference:
                raise
        return Variant(list(network.inputs), partial(evaluate, network))

    def opened(self, compiled: Compiled) -> Variant:
        session = Session(compiled, self.threads)
        return Variant([spec.name for spec in session.inputs], session.run, compiled)
