"""One compilation: from a source through the passes, to a lowered module for each part."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from iree.compiler import ir

from layerfold import lowering
from layerfold.backend import Dump
from layerfold.dialect import Network, Op, PreCompiled, Value, rule, walk
from layerfold.dialect.control import refuse_stand_ins
from layerfold.errors import InputError, blaming
from layerfold.lowering import gpu
from layerfold.lowering.custom import claimant
from layerfold.lowering.description import Description, read_lowered
from layerfold.lowering.halves import has_halves, stays_in_halves
from layerfold.lowering.kernels import InstructionSet, best_instruction_set
from layerfold.lowering.kernels.normalization import LayerNorm
from layerfold.lowering.kernels.rules import RULES as KERNEL_RULES
from layerfold.lowering.work import is_too_small_to_share
from layerfold.passes import pipelines
from layerfold.passes.decompose import Test, decomposition, sparing
from layerfold.passes.manager import Manager, RuleSet, Step
from layerfold.passes.partition import Candidate, Piece, Placing, Split, split
from layerfold.passes.precision import reduce_to_float16
from layerfold.plugins import Plugin
from layerfold.runtime.model import IREE_VERSION, Placed
from layerfold.runtime.plan import Indices, target_to_json
from layerfold.runtime.recipe import Recipe
from layerfold.signature import TensorSpec, check_shapes
from layerfold.sources import File
from layerfold.targets import AnyTarget, Gpu, Target, check_hint

Refusals = dict[tuple[str, str], str]
"""Why a target turned out not to take a layer, by their two names."""


class Assignment(NamedTuple):
    """A network with a marker on each crossing, and the target and the layers of each part."""

    network: Network
    parts: list[tuple[AnyTarget, list[Op]]]
    placement: tuple[Placed, ...]


class Lowered(NamedTuple):
    """A part. `layers` are the names in it, and `imports` the modules of the precompiled ones."""

    target: AnyTarget
    module: ir.Module
    inputs: Indices
    outputs: Indices
    layers: Sequence[str] = ()
    imports: Sequence[bytes] = ()
    is_small: bool = False


class Program(NamedTuple):
    """All that IREE compiles for a model. `split` says how the `parts` are wired."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    split: Split
    parts: list[Lowered]
    placement: tuple[Placed, ...] = ()


@dataclass(frozen=True)
class Compilation:
    """A `bare` module can call no other, and its `main` returns its results."""

    targets: tuple[AnyTarget, ...]
    threads: int
    kernels: bool = True
    float16: bool = False
    bare: bool = False
    winograd: bool = True
    plugin: Plugin = field(default_factory=Plugin)
    passes: Step | None = None
    dump: Dump = field(default_factory=Dump)

    @property
    def recipe(self) -> Recipe:
        steps = self.passes if isinstance(self.passes, list | tuple) else [self.passes]
        names = tuple(each for each in steps if isinstance(each, str))
        return Recipe(
            tuple(target.name for target in self.targets),
            self.threads,
            self.kernels,
            self.float16,
            self.winograd,
            names if len(names) == len(steps) else (),
            self.plugin.origins,
        )

    def optimized(self, network: Network) -> Network:
        self.dump.show("nn", network.module)
        network = network.copy()
        Manager(self.plugin.known).run(self._steps, network)
        self.dump.show("optimized", network.module)
        return network

    @property
    def _steps(self) -> Step:
        return self.plugin.default if self.passes is None else self.passes

    def core(self, network: Network) -> Network:
        """In the layers that are lowered."""
        if not network.outputs and not network.states:
            raise InputError("the network has no outputs; name one with `network.output`")
        for layer, hint in network.hints.items():
            check_hint(layer, hint)
        network = self.optimized(network)
        refuse_stand_ins(network)
        self._decompose(network)
        return network

    def _decompose(self, network: Network, in_halves: Test = None) -> None:
        @rule
        def compile_anew(op: PreCompiled) -> list[Value] | None:
            """pre_compiled(x) -> body(x), when its module cannot be called."""
            callable = not self.bare and all(_can_call(each, op) for each in self.targets)
            return None if callable else op.network.inline(op.body, op.inputs)

        def is_kept(op: Op) -> bool:
            return self._is_claimed(op) or all(isa and LayerNorm.takes(op, isa) for isa in sets)

        manager, sets = Manager(self.plugin.known), list(map(self._instruction_set, self.targets))
        # A pipeline that leaves our folding out is taken at its word.
        tidy = any(each.name == "fold" for each in manager.leaves(self._steps))
        manager.run(
            pipelines.to_core(decomposition([compile_anew], is_kept, in_halves), tidy), network
        )

    def _is_claimed(self, op: Op) -> bool:
        return claimant(self.plugin.lowerings, op) is not None

    def _instruction_set(self, target: AnyTarget) -> InstructionSet | None:
        return best_instruction_set(target) if self.kernels and isinstance(target, Target) else None

    def placed(self, core: Network, refusals: Refusals) -> Assignment:

        def refusal(target: AnyTarget, op: Op) -> str | None:
            known = gpu.refusal(target, op) if isinstance(target, Gpu) else None
            return known or refusals.get((target.name, op.name))

        candidates = [
            Candidate(t.name, isinstance(t, Gpu), partial(refusal, t)) for t in self.targets
        ]
        placing = Placing(core.copy(), candidates)
        self.dump.show("core", placing.network.module)
        parts = placing.parts()
        placement = tuple(
            Placed(op.name, op.mnemonic, index, home.name, placing.reasons[op])
            for index, (home, ops) in enumerate(parts)
            for op in ops
        )
        targeted = [(self.targets[candidates.index(home)], ops) for home, ops in parts]
        return Assignment(placing.network, targeted, placement)

    def lowered(self, core: Network, refusals: Refusals) -> Program:
        network, parts, placement = self.placed(core, refusals)
        cut = split(network, [ops for _, ops in parts])
        lowered = list(map(self._lower, cut.pieces, (target for target, _ in parts)))
        return Program(_specs(core.inputs), _specs(core.outputs), cut, lowered, placement)

    def _lower(self, piece: Piece, target: AnyTarget) -> Lowered:
        network, layers = piece.network, list(dict.fromkeys(op.name for op in piece.network.ops))
        if self.float16 and has_halves(target):
            Manager(self.plugin.known).run(reduce_to_float16, network)
            self._decompose(network, stays_in_halves)
        if isa := self._instruction_set(target):
            rules = [sparing(each, self._is_claimed) for each in KERNEL_RULES]
            Manager(self.plugin.known).run(RuleSet("for-kernels", rules), network)
        is_small = isa is not None and is_too_small_to_share(network, isa.lanes)
        threads, lowerings = 1 if is_small else self.threads, self.plugin.lowerings
        module = lowering.lower(network, isa, threads, self.bare, lowerings, self.winograd)
        if self.bare:
            features = isa.features if isa else ()
            described = Description(
                _specs(network.inputs), _specs(network.outputs), target.name, features
            )
            described.write(module, target_to_json(target))
        called = (op for op in walk(network, groups=False) if isinstance(op, PreCompiled))
        imports = list({op.function: op.module.tobytes() for op in called}.values())
        return Lowered(target, module, piece.inputs, piece.outputs, layers, imports, is_small)

    def read_back(self, source: File) -> Program:
        """What `--emit lowered` printed, as one part for the first target."""
        with blaming(source.path):
            if self.passes is not None or self.float16 or source.options.signature is not None:
                raise InputError("it is already lowered, so no pass or signature applies")
            module, (inputs, outputs, *_) = read_lowered(source.content, self.targets[0], self.bare)
            check_shapes(inputs, source.options.shapes)
        numbers = tuple(range(len(inputs) + len(outputs)))
        ends = numbers[: len(inputs)], numbers[len(inputs) :]
        cut = Split((*inputs, *outputs), *ends, [], [])
        return Program(inputs, outputs, cut, [Lowered(self.targets[0], module, *ends)])


def _specs(values: dict[str, Value]) -> tuple[TensorSpec, ...]:
    return tuple(x.type.spec(name) for name, x in values.items())


def _can_call(target: AnyTarget, op: PreCompiled) -> bool:
    same = (op.architecture, op.iree_version) == (target.architecture, IREE_VERSION)
    return same and set(op.features.split(",")) <= {"", *target.features}
