"""From a network in its core layers to a lowered module for each part."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from iree.compiler import ir

from layerfold.compiler.options import CompileOptions
from layerfold.compiler.plugins import Plugin
from layerfold.dialect import Network, Op, PreCompiled, Value, rule, walk
from layerfold.dialect.sizing import constraints_of, has_open_sizes
from layerfold.errors import InputError, ScheduleError, quoted
from layerfold.lowering import abi
from layerfold.lowering.backend import Backend
from layerfold.lowering.custom import claimant
from layerfold.lowering.description import Description, read_lowered
from layerfold.lowering.emit.weights import Parameter, WeightFile, collecting
from layerfold.lowering.halves import has_halves, stays_in_halves
from layerfold.lowering.hooks import run_hooks
from layerfold.lowering.iree.compiler import Dump
from layerfold.lowering.layers import LoweringContext, Variants
from layerfold.lowering.names import layers_in
from layerfold.lowering.program import lower
from layerfold.lowering.scheduling import LayerPlan, Scheduling
from layerfold.lowering.state import growth
from layerfold.lowering.upstream.program import upstream_module
from layerfold.passes import pipelines
from layerfold.passes.decompose import Test, decomposition, sparing
from layerfold.passes.manager import Manager, RuleSet
from layerfold.passes.partition import Candidate, Piece, Placing, Split, split
from layerfold.passes.precision import reduce_to_float16
from layerfold.runtime.model import IREE_VERSION, Placed
from layerfold.runtime.plan import Indices, target_to_json
from layerfold.support.constraints import Constraint, distinct
from layerfold.support.signature import TensorSpec, check_shapes
from layerfold.targets import AnyTarget

AnyBackend = Backend[Any]
Refusals = dict[tuple[str, str], str]
"""Why a target turned out not to take a layer, by their two names."""


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """A network with a marker on each crossing, and the backend and the layers of each part."""

    network: Network
    backends: list[AnyBackend]
    layers: list[list[Op]]
    placement: tuple[Placed, ...]


@dataclass(frozen=True, kw_only=True)
class Planned:
    """`backends` has that of each part, by its network, as its kernels see that."""

    plans: dict[str, LayerPlan]
    scheduling: Scheduling
    backends: dict[Network, AnyBackend]


@dataclass(frozen=True, kw_only=True, eq=False)
class LoweredPart:
    """`layers` are the names in it, and `imports` the modules of the precompiled ones."""

    backend: AnyBackend
    module: ir.Module
    inputs: Indices
    outputs: Indices
    layers: Sequence[str] = ()
    imports: Sequence[bytes] = ()
    parameters: Sequence[Parameter] = ()
    is_small: bool = False
    fills: Indices = ()


@dataclass(frozen=True, kw_only=True)
class LoweredModel:
    """All that IREE compiles for a model. `split` says how the `parts` are wired."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    split: Split
    parts: list[LoweredPart]
    placement: tuple[Placed, ...] = ()
    is_open: bool = False
    constraints: Sequence[Constraint] = ()


@dataclass(frozen=True, kw_only=True)
class Partitioner:
    """Without a file for the `weights`, modules are bare.

    A bare module holds its own weights and can call no other, and its `main` returns its results.
    """

    backends: Sequence[AnyBackend]
    options: CompileOptions
    plugin: Plugin
    dump: Dump
    weights: WeightFile | None

    def decomposed(self, optimized: Network) -> Network:
        """A copy of the network, with only the ops that have lowerings."""
        self._decompose(network := optimized.copy())
        return network

    def _decompose(self, network: Network, in_halves: Test = None) -> None:
        @rule
        def compile_anew(op: PreCompiled) -> list[Value] | None:
            """pre_compiled(x) -> body(x), when its module cannot be called."""
            is_callable = self.weights and all(_can_call(x.target, op) for x in self.backends)
            return None if is_callable else op.network.inline(op.body, op.inputs)

        def is_kept(op: Op) -> bool:
            return self._is_claimed(op) or all(x.has_kernel_for(op) for x in self.backends)

        manager = Manager(self.plugin.known)
        # A pipeline that leaves our folding out is taken at its word.
        steps = manager.leaves(self.plugin.steps(self.options.passes))
        spell_out = decomposition([compile_anew], is_kept, in_halves)
        manager.run(pipelines.to_core(spell_out, any(x.name == "fold" for x in steps)), network)

    def _is_claimed(self, op: Op) -> bool:
        return claimant(self.plugin.lowerings, op) is not None

    def placed(self, core: Network, refusals: Refusals) -> Assignment:
        def own_refusal(backend: AnyBackend, op: Op) -> str | None:
            return backend.declines(op) or refusals.get((backend.target.name, op.name))

        home = None
        if has_open_sizes(core):
            able = (x for x in self.backends if not any(own_refusal(x, op) for op in core.ops))
            home = next(able, self.backends[-1])

        def refusal(backend: AnyBackend, op: Op) -> str | None:
            if (reason := own_refusal(backend, op)) or home in (None, backend):
                return reason
            return (
                "the model has open sizes, so it runs whole on the first target that takes it all"
            )

        candidates = {
            Candidate(name=x.target.name, is_gpu=x.target.is_gpu, refusal=partial(refusal, x)): x
            for x in self.backends
        }
        placing = Placing(core.copy(), list(candidates))
        self.dump.show("core", placing.network.module)
        parts = placing.parts()
        placement = tuple(
            Placed(
                layer=op.name,
                op=op.mnemonic,
                part=i,
                target=place.name,
                declined=placing.reasons[op],
            )
            for i, (place, ops) in enumerate(parts)
            for op in ops
        )
        return Assignment(
            network=placing.network,
            backends=[candidates[place] for place, _ in parts],
            layers=[ops for _, ops in parts],
            placement=placement,
        )

    def lowered(
        self, core: Network, refusals: Refusals, constraints: Sequence[Constraint] = ()
    ) -> LoweredModel:
        assignment, is_open = self.placed(core, refusals), has_open_sizes(core)
        cut = split(assignment.network, assignment.layers)
        if is_open:
            constraints = distinct([*constraints, *constraints_of(core.ops)])
            cut = self._with_open_states(cut)
        scheduling = Scheduling(self.options.scheduled)
        pieces = zip(cut.pieces, assignment.backends, strict=True)
        parts = [self._lower(*each, constraints, scheduling) for each in pieces]
        scheduling.finished()
        return LoweredModel(
            inputs=_specs(core.inputs),
            outputs=_specs(core.outputs),
            split=cut,
            parts=parts,
            placement=assignment.placement,
            is_open=is_open,
            constraints=constraints,
        )

    def planned(self, core: Network) -> Planned:
        assignment, scheduling = self.placed(core, {}), Scheduling(self.options.scheduled)
        pieces = split(assignment.network, assignment.layers).pieces
        for piece, backend in zip(pieces, assignment.backends, strict=True):
            context = self._prepared(piece.network, backend, scheduling)
            _refuse_variants(backend, context.variants)
            context.plan(piece.network)
        networks = [piece.network for piece in pieces]
        return Planned(
            plans=scheduling.finished(),
            scheduling=scheduling,
            backends=dict(zip(networks, assignment.backends, strict=True)),
        )

    def _with_open_states(self, cut: Split) -> Split:
        """The Session keeps them, and so they are tensors of the plan."""
        (piece,), tensors, carried = cut.pieces, list(cut.tensors), list(cut.carried)
        for name, state in (x for x in piece.network.states.items() if x[1].value.type.is_open):
            if not self.weights:
                raise InputError(
                    f"state {quoted(name)} has an open size, which only a Session can keep; "
                    "compile a .lfm, or export the model without feedback"
                )
            grows = growth(piece.network, state) is not None
            carried.append((len(tensors), len(tensors) + 1, state.initial, grows))
            tensors += state.value.type.spec(name), state.following.type.spec(name)
        inputs, outputs = tuple(each[0] for each in carried), tuple(each[1] for each in carried)
        piece = Piece(piece.network, piece.inputs + inputs, piece.outputs + outputs)
        return cut._replace(tensors=tuple(tensors), pieces=[piece], carried=carried)

    def _reduce_precision(self, network: Network, backend: AnyBackend) -> None:
        if self.options.float16 and has_halves(backend.target):
            Manager(self.plugin.known).run(reduce_to_float16, network)
            self._decompose(network, stays_in_halves)

    def upstream(self, core: Network, constraints: Sequence[Constraint]) -> ir.Module:
        """The whole network in upstream MLIR's dialects. The backends must have no kernels."""
        self._reduce_precision(network := core.copy(), self.backends[0])
        module = upstream_module(network, self.plugin.lowerings, constraints)
        run_hooks(self.plugin.hooks, module)
        return module

    def _prepared(
        self, network: Network, backend: AnyBackend, scheduling: Scheduling
    ) -> LoweringContext:
        """It brings `network` into the forms that the backend's kernels take."""
        self._reduce_precision(network, backend)
        if rules := [sparing(each, self._is_claimed) for each in backend.rules]:
            Manager(self.plugin.known).run(RuleSet("for-kernels", rules), network)
        return LoweringContext(
            threads=1 if backend.is_small(network) else self.options.threads,
            lowerings=self.plugin.lowerings,
            layers=backend.layers,
            variants=backend.variants(network),
            scheduling=scheduling,
            is_open=has_open_sizes(network),
        )

    def _lower(
        self,
        piece: Piece,
        backend: AnyBackend,
        constraints: Sequence[Constraint],
        scheduling: Scheduling,
    ) -> LoweredPart:
        network, layers = piece.network, list(dict.fromkeys(op.name for op in piece.network.ops))
        context = self._prepared(network, backend, scheduling)
        if scheduling.schedule.layers:
            _refuse_variants(backend, context.variants)
        with collecting(self.weights) as parameters:
            module = lower(network, context, not self.weights, constraints)
        fills: Indices = ()
        if self.weights and context.is_open and not backend.target.is_gpu:
            with module.context, ir.Location.unknown():
                main = ir.SymbolTable(module.operation)["main"].operation
                abi.take_buffers(main, fills := abi.worth_filling(network))
        if not self.weights:
            Description(
                inputs=_specs(network.inputs),
                outputs=_specs(network.outputs),
                target=backend.target.name,
                features=backend.features,
                is_open=context.is_open,
            ).write(module, target_to_json(backend.target))
        run_hooks(self.plugin.hooks, module)
        called = (op for op in walk(network, groups=False) if isinstance(op, PreCompiled))
        return LoweredPart(
            backend=backend,
            module=module,
            inputs=piece.inputs,
            outputs=piece.outputs,
            layers=layers,
            imports=list({op.function: op.module.tobytes() for op in called}.values()),
            parameters=list(parameters),
            is_small=backend.is_small(network),
            fills=fills,
        )

    def read_back(self, text: bytes) -> LoweredModel:
        """What `--emit lowered` printed, as one part for the first target."""
        options, backend = self.options, self.backends[0]
        if options.passes is not None or options.float16 or options.signature is not None:
            raise InputError("it is already lowered, so no pass or signature applies")
        if options.scheduled.layers:
            raise InputError("it is already lowered, so no schedule applies")
        module, found = read_lowered(text, backend.target, bare=not self.weights)
        check_shapes(found.inputs, options.shapes or {})
        run_hooks(self.plugin.hooks, module)
        tensors = *found.inputs, *found.outputs
        inputs = tuple(range(len(found.inputs)))
        outputs = tuple(range(len(inputs), len(tensors)))
        part = LoweredPart(
            backend=backend, module=module, inputs=inputs, outputs=outputs, layers=layers_in(module)
        )
        return LoweredModel(
            inputs=found.inputs,
            outputs=found.outputs,
            split=Split(tensors=tensors, sources=inputs, sinks=outputs, pieces=[], carried=[]),
            parts=[part],
            is_open=found.is_open,
        )


def _refuse_variants(backend: AnyBackend, variants: Variants) -> None:
    if variants:
        name = backend.target.name
        raise ScheduleError(
            f"{name} has kernels for several cores, and a schedule is for one; name it"
        )


def _specs(values: dict[str, Value]) -> tuple[TensorSpec, ...]:
    return tuple(x.type.spec(name) for name, x in values.items())


def _can_call(target: AnyTarget, op: PreCompiled) -> bool:
    same = (op.architecture, op.iree_version) == (target.architecture, IREE_VERSION)
    return same and set(op.features.split(",")) <= {"", *target.features}
