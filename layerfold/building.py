"""From a source to a Model. A layer that a GPU turns out not to take goes to the next target."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from layerfold.backend import Backend, Dump
from layerfold.dialect import Network, storage
from layerfold.lowering import compile_module, profiling
from layerfold.lowering.gpu import Declined
from layerfold.lowering.kernels import best_instruction_set
from layerfold.plugins import declaring_files
from layerfold.runtime.metadata import InputMetadata
from layerfold.runtime.model import Dispatched, Model, Placed, module_bytes
from layerfold.runtime.plan import Carried, Part, Plan
from layerfold.runtime.profiling import PROBE_PRODUCTS
from layerfold.sources import File, network_of
from layerfold.stages import Compilation, Lowered, Program, Refusals
from layerfold.targets import AnyTarget, Gpu


class Build:
    def __init__(self, source: Network | File, job: Compilation, iree_flags: Sequence[str]) -> None:
        self.source, self.compilation = source, job
        self.backend = Backend(job.threads, iree_flags, job.dump)
        self._lowered = source if isinstance(source, File) and source.is_lowered else None
        self._refusals: Refusals = {}
        self._compiled: dict[tuple[AnyTarget, bytes], tuple[bytes, AnyTarget]] = {}

    @cached_property
    def network(self) -> Network:
        return network_of(self.source)

    @cached_property
    def core(self) -> Network:
        return self.compilation.core(self.network)

    @cached_property
    def stored_source(self) -> bytes:
        """What a `.lfm` keeps, to be rebuilt from."""
        return self._lowered.content if self._lowered else self.network.bytecode()

    @cached_property
    def metadata(self) -> dict[str, InputMetadata]:
        if not isinstance(self.source, File):
            return {}
        return self.source.metadata(() if self._lowered else self.network.inputs)

    @cached_property
    def program(self) -> Program:
        """As it is placed by what is known so far."""
        if self._lowered:
            return self.compilation.read_back(self._lowered)
        return self.compilation.lowered(self.core, self._refusals)

    def settled(self) -> Program:
        """As it is placed once every part for a GPU has compiled."""
        while True:
            program, found = self.program, Refusals()
            for part in (each for each in program.parts if isinstance(each.target, Gpu)):
                try:
                    self._code(program, part)
                except Declined as error:
                    if not part.layers:
                        raise
                    found |= {(part.target.name, name): why for name, why in error.reasons.items()}
                    if found.keys() <= self._refusals.keys():
                        raise
            if not found:
                return program
            self._refusals |= found
            del self.program

    def placement(self) -> tuple[Placed, ...]:
        """For CPUs alone, nothing needs lowering to know it."""
        if any(isinstance(target, Gpu) for target in self.compilation.targets):
            return self.settled().placement
        return self.compilation.placed(self.core, {}).placement

    def backend_for(self, program: Program, part: Lowered) -> Backend:
        if len(program.parts) == 1:
            return self.backend
        index = next(index for index, each in enumerate(program.parts) if each is part)
        return replace(self.backend, dump=self.backend.dump.within(f"part{index}"))

    def _code(self, program: Program, part: Lowered) -> tuple[bytes, AnyTarget]:
        backend = self.backend_for(program, part)
        if not isinstance(part.target, Gpu):
            return backend.vmfb(part.module, part.target, part.layers)
        if (key := (part.target, storage.bytecode(part.module))) not in self._compiled:
            self._compiled[key] = backend.vmfb(part.module, part.target, part.layers)
        return self._compiled[key]

    def plan(self) -> Plan:
        program, parts = self.settled(), []
        for part in program.parts:
            code, needed = self._code(program, part)
            imports = tuple(map(module_bytes, part.imports))
            parts.append(
                Part(needed, module_bytes(code), part.inputs, part.outputs, imports, part.is_small)
            )
        cut = program.split
        carried = tuple(Carried(*each) for each in cut.carried)
        return Plan(cut.tensors, cut.sources, cut.sinks, tuple(parts), carried)

    def for_profiling(self, model: Model) -> Model:
        """It has what a profile needs, if it is one part on a CPU."""
        part, *others = self.program.parts
        if others or isinstance(part.target, Gpu) or not part.layers:
            return model
        flow = replace(self.backend, dump=Dump()).run(
            part.target, part.module, "--compile-to=flow", "--emit-mlir-bytecode"
        )
        rows = tuple(Dispatched(*row) for row in profiling.dispatches(flow, set(part.layers)))
        probe = profiling.probe(best_instruction_set(part.target), PROBE_PRODUCTS)
        return replace(model, dispatches=rows, probe=compile_module(probe, part.target, 1))

    def model(self) -> Model:
        """One that uses a GPU also gets a variant for the first CPU of its targets, if any."""
        self.backend.refuse_retargeting()
        plan, program, fallback = self.plan(), self.program, None
        cpus = tuple(target for target in self.compilation.targets if not isinstance(target, Gpu))
        if cpus and any(isinstance(part.target, Gpu) for part in plan.parts):
            job = replace(
                self.compilation, targets=cpus[:1], dump=self.compilation.dump.within("fallback")
            )
            fallback = Build(self.source, job, self.backend.flags).plan()
        return Model(
            *program[:2],
            plan,
            fallback,
            source=self.stored_source,
            placement=program.placement,
            plugin_ops={} if self._lowered else declaring_files(self.network),
            recipe=self.compilation.recipe,
            metadata=self.metadata,
        )
