"""One build, from a source to a Model. Each of its steps is done once, when it is first needed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from layerfold.compiler.cache import StoredCode
from layerfold.compiler.options import CompileOptions
from layerfold.compiler.parts import (
    AnyBackend,
    Assignment,
    LoweredModel,
    LoweredPart,
    Partitioner,
    Planned,
    Refusals,
)
from layerfold.compiler.plugins import combined, declaring_files
from layerfold.compiler.recovery import stored_source
from layerfold.compiler.sources import ModelSource
from layerfold.dialect import Network, storage
from layerfold.dialect.guards import find_guards
from layerfold.dialect.ops.control import refuse_stand_ins
from layerfold.dialect.seeding import is_random, with_key_input, with_key_state
from layerfold.dialect.sizing import check_names, constraints_of, has_open_sizes
from layerfold.errors import InputError, blaming
from layerfold.lowering.backend import Compiled, Declined, Use
from layerfold.lowering.cpu.backend import CpuBackend
from layerfold.lowering.emit.weights import Parameter, WeightFile
from layerfold.lowering.gpu.backend import GpuBackend
from layerfold.lowering.iree.compiler import (
    CodeCache,
    Dump,
    IreeCompiler,
    NoCache,
    refuse_retargeting,
)
from layerfold.lowering.iree.failures import explained
from layerfold.lowering.iree.tools import Failure
from layerfold.lowering.names import named_text
from layerfold.passes.feedback import with_feedback, with_growing_states
from layerfold.passes.manager import Manager
from layerfold.runtime.model import Dispatched, Model, Placed, module_bytes
from layerfold.runtime.plan import Carried, Part, Plan
from layerfold.support.constraints import Constraint
from layerfold.support.schedule import Schedule
from layerfold.support.signature import Array
from layerfold.targets import AnyTarget, Gpu, Target, check_hint

_BACKENDS: dict[type[AnyTarget], Callable[..., AnyBackend]] = {
    Target: CpuBackend,
    Gpu: GpuBackend,
}


class Build:
    """`backends` take the place of those for the options' targets. For `bare`, see Partitioner."""

    def __init__(
        self,
        source: ModelSource,
        options: CompileOptions,
        *,
        bare: bool = False,
        backends: Sequence[AnyBackend] = (),
    ) -> None:
        self.source, self.options = source, options
        self.plugin = combined(options.plugins, options.hooks)
        source.require_plugins(self.plugin.names)
        self._dump = Dump(options.dump, source.path)
        self._cache: CodeCache = StoredCode() if options.cache else NoCache()
        self._weights = None if bare else WeightFile()
        self._partitioner = Partitioner(
            backends=backends
            or [_BACKENDS[type(x)](x, options, self.plugin.kernels) for x in options.targets],
            options=options,
            plugin=self.plugin,
            dump=self._dump,
            weights=self._weights,
        )
        self._refusals: Refusals = {}
        self._compiled: dict[tuple[AnyBackend, bytes], Compiled] = {}
        self._code: dict[LoweredPart, Compiled] = {}

    @cached_property
    def network(self) -> Network:
        """The source's, with its feedback as state."""
        network = self.source.network
        if self.options.feedback:
            network = with_feedback(network, self.options.feedback)
        if has_open_sizes(network):
            check_names(network)
        return network

    @cached_property
    def optimized(self) -> Network:
        self._dump.show("nn", self.network.module)
        network = with_growing_states(self.network.copy())
        if is_random(network):  # A bare module has no Session to give it a key.
            network = with_key_input(network) if self._weights else with_key_state(network, 0)
        Manager(self.plugin.known).run(self.plugin.steps(self.options.passes), network)
        self._dump.show("optimized", network.module)
        return network

    @cached_property
    def core(self) -> Network:
        """The network, optimized and decomposed into the ops that have lowerings."""
        network = self.network
        if not network.outputs and not network.states:
            raise InputError("the network has no outputs; name one with `network.output`")
        for layer, hint in network.hints.items():
            check_hint(layer, hint)
        refuse_stand_ins(self.optimized)
        return self._partitioner.decomposed(self.optimized)

    def assignment(self) -> Assignment:
        """By what each target declines beforehand."""
        return self._partitioner.placed(self.core, {})

    def planned(self) -> Planned:
        """Nothing is emitted for this."""
        return self._partitioner.planned(self.core)

    def rescheduled(self, schedule: Schedule) -> "Build":
        """Another build, which starts from this one's optimized network."""
        other = Build(self.source, replace(self.options, schedule=schedule))
        other.network, other.optimized, other.core = self.network, self.optimized, self.core
        return other

    @cached_property
    def lowered(self) -> LoweredModel:
        """As it is placed by what is known so far."""
        if self.source.lowered:
            with blaming(self.source.path):
                return self._partitioner.read_back(self.source.lowered)
        return self._partitioner.lowered(self.core, self._refusals, self._constraints)

    @property
    def _constraints(self) -> list[Constraint]:
        """Those of the source, which the passes may have folded away, and which name its layers."""
        is_plain = has_open_sizes(self.network) and not find_guards(self.network)
        return constraints_of(self.network.ops) if is_plain else []

    def settled(self) -> LoweredModel:
        """As it is placed once every part for a GPU has compiled. What one declines goes on."""
        while True:
            lowered, found = self.lowered, Refusals()
            for part in (each for each in lowered.parts if each.backend.target.is_gpu):
                try:
                    self._compile(lowered, part, self._dump)
                except Declined as error:
                    target = part.backend.target.name
                    found |= {(target, layer): why for layer, why in error.reasons.items()}
                    if self.source.lowered or found.keys() <= self._refusals.keys():
                        raise
            if not found:
                return lowered
            self._refusals |= found
            del self.lowered

    def placement(self) -> tuple[Placed, ...]:
        """For CPUs alone, nothing needs lowering to know it."""
        has_gpu = any(target.is_gpu for target in self.options.targets)
        return (self.settled() if has_gpu else self.assignment()).placement

    def upstream(self, elide: bool) -> str:
        """The stage `linalg`, of a bare build without kernels."""
        return storage.text(self._partitioner.upstream(self.core, self._constraints), elide)

    def text(self, stage: str, elide: bool) -> str:
        """Each part, from the stage `lowered` on."""
        # With one target, what fails to compile is what its author most wants to see.
        lowered, texts = self.settled() if self.options.targets[1:] else self.lowered, []
        for part in lowered.parts:
            iree = self._iree(lowered, part, self._dump)
            if stage == "lowered":
                texts.append(named_text(part.module, elide))
            else:
                texts.append(part.backend.text(part.module, stage, elide, iree))
        return "// -----\n".join(texts)

    def _iree(self, lowered: LoweredModel, part: LoweredPart, dump: Dump) -> IreeCompiler:
        dump = dump.within(f"part{lowered.parts.index(part)}") if lowered.parts[1:] else dump
        if dump.folder is not None:
            dump.write("lowered", named_text(part.module, elide=False).encode())
        flags, given = part.backend.flags, self.options.iree_flags
        return IreeCompiler(flags=flags, user_flags=given, dump=dump, cache=self._cache)

    def _compile(self, lowered: LoweredModel, part: LoweredPart, dump: Dump) -> Compiled:
        """A part for a GPU that is placed as it was before is not compiled again."""
        if part not in self._code:
            is_gpu = part.backend.target.is_gpu
            key = part.backend, storage.digest(part.module) if is_gpu else b""
            if not is_gpu or key not in self._compiled:
                try:
                    iree = self._iree(lowered, part, dump)
                    use = Use(is_bare=not self._weights, is_small=part.is_small)
                    self._compiled[key] = part.backend.compile(part.module, part.layers, iree, use)
                except Failure as failure:
                    raise explained(failure, part.layers) from None
            code = (compiled := self._compiled[key]).code
            if self.options.iree_flags and not (code.startswith(b"PK") or code[8:12] == b"IREE"):
                raise InputError("with those IREE flags, no module comes out; `emit` shows a phase")
            self._code[part] = compiled
        return self._code[part]

    @property
    def _takes_key(self) -> bool:
        return bool(self._weights) and not self.source.lowered and is_random(self.network)

    def plan(self) -> Plan:
        """Of a bare build."""
        return self._plan(self.settled(), self._dump, {})

    def _plan(self, lowered: LoweredModel, dump: Dump, weights: Mapping[Parameter, Array]) -> Plan:
        parts, cut = [], lowered.split
        for part in lowered.parts:
            compiled = self._compile(lowered, part, dump)
            parts.append(
                Part(
                    target=compiled.target,
                    module=module_bytes(compiled.code),
                    inputs=part.inputs,
                    outputs=part.outputs,
                    imports=tuple(map(module_bytes, part.imports)),
                    weights=tuple(weights[each] for each in part.parameters),
                    is_small=part.is_small,
                    fills=part.fills,
                )
            )
        return Plan(
            tensors=cut.tensors,
            sources=cut.sources,
            sinks=cut.sinks,
            parts=tuple(parts),
            carried=tuple(Carried(*each) for each in cut.carried),
            is_open=lowered.is_open,
            is_random=self._takes_key,
            constraints=tuple(lowered.constraints),
        )

    def _fallback(self, lowered: LoweredModel, dump: Dump) -> LoweredModel | None:
        """A model that uses a GPU also gets a variant for the first CPU of its targets, if any."""
        cpus = [each for each in self._partitioner.backends if not each.target.is_gpu]
        if not cpus or not any(part.backend.target.is_gpu for part in lowered.parts):
            return None
        options = replace(self.options, schedule=None)
        alone = replace(self._partitioner, backends=cpus[:1], options=options, dump=dump)
        if self.source.lowered:
            return alone.read_back(self.source.lowered)
        return alone.lowered(alone.decomposed(self.optimized), {})

    def model(self, with_source: bool = True) -> Model:
        assert self._weights
        refuse_retargeting(self.options.iree_flags)
        lowered, aside = self.settled(), self._dump.within("fallback")
        fallback, weights = self._fallback(lowered, aside), self._weights.mapped()
        model = Model(
            inputs=lowered.inputs[: -1 if self._takes_key else None],
            outputs=lowered.outputs,
            plan=self._plan(lowered, self._dump, weights),
            fallback=self._plan(fallback, aside, weights) if fallback else None,
            placement=lowered.placement,
            recipe=self.options.recipe(self.plugin.origins, [x.name for x in self.plugin.hooks]),
            metadata=self.source.metadata,
        )
        if self.source.lowered or not with_source:
            return self._profiled(replace(model, source=self.source.lowered or b""))
        parts = [*lowered.parts, *(fallback.parts if fallback else ())]
        packed = [each.packed for part in parts for each in part.parameters]
        model = stored_source(model, self.network, packed)
        return self._profiled(replace(model, plugin_ops=declaring_files(self.source.network)))

    def _profiled(self, model: Model) -> Model:
        """It has what a profile needs, if that was asked for and it is one part."""
        part, *others = self.lowered.parts
        if others:
            return model
        code = self._code[part]
        rows = tuple(Dispatched(**row) for row in code.dispatches)
        return replace(model, dispatches=rows, clock=code.clock)
