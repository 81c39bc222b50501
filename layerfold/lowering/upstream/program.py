"""The module: its `main`, and its state as the variables of `ml_program`."""

import re
from collections.abc import Mapping, Sequence

from iree.compiler import ir
from iree.compiler.passmanager import PassManager

from layerfold.dialect import Network, Op, State, Value
from layerfold.dialect.sizing import has_open_sizes
from layerfold.errors import UnsupportedError, quoted
from layerfold.lowering import abi
from layerfold.lowering.custom import Lowering
from layerfold.lowering.emit.builder import create, host_operations, inside, new_context
from layerfold.lowering.emit.expressions import knowing_sizes
from layerfold.lowering.emit.nests import Nests
from layerfold.lowering.emit.sizes import SizeValues, host_names, host_sizes
from layerfold.lowering.emit.tensors import Tensor, emitting_upstream, literal, tensor_type
from layerfold.lowering.layers import Layers, LoweringContext
from layerfold.lowering.profiling import layers_at
from layerfold.lowering.program import read_sizes
from layerfold.lowering.upstream.nests import GenericNests
from layerfold.lowering.upstream.registry import lower_upstream
from layerfold.support.constraints import Constraint

Ports = Sequence[tuple[str, Value]]
_IREES = re.compile(r"(flow|hal|iree_\w+|stream|util|vm)\.")


class _Layers(Layers):
    def lower(self, constraints: Sequence[Constraint] = ()) -> list[Tensor]:
        """Each use computes its size anew, since the first may be inside a body."""
        with knowing_sizes(lambda size: SizeValues(host_names().__getitem__)(size)):
            return super().lower(constraints)

    def nests(self) -> Nests:
        return GenericNests()

    def portable(self, op: Op, *operands: Tensor) -> Tensor | Sequence[Tensor]:
        return lower_upstream(op, *operands)


def upstream_module(
    network: Network, lowerings: Sequence[Lowering], constraints: Sequence[Constraint]
) -> ir.Module:
    """Its `main` takes the inputs and returns the outputs, but for empty ones of a fixed shape.

    State is kept in variables, and then it has a function `reset` too. Few tools take a variable
    with an open size, so such a state is one more input, and its update one more output.
    """
    context = LoweringContext(
        threads=1, lowerings=lowerings, layers=_Layers, is_open=has_open_sizes(network)
    )
    kept = [each for each in network.states.values() if each.initial.size]
    lent = [(name, each) for name, each in network.states.items() if each.value.type.is_open]
    inputs = [*_present(network.inputs), *((name, each.value) for name, each in lent)]
    outputs = [*_present(network.outputs), *((name, each.following) for name, each in lent)]
    with new_context(), ir.Location.unknown(), emitting_upstream():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            variables = [_Variable(f"state{i}", x) for i, x in enumerate(kept)]
            main = _declare("main", inputs, outputs)
            if variables:
                with inside(_declare("reset", [], [])):
                    for each in variables:
                        each.store(Tensor.constant(each.state.initial))
                    create("func.return")
        with inside(main, *abi.types(x for _, x in inputs)) as arguments, host_sizes():
            given = {x: argument for (_, x), argument in zip(inputs, arguments, strict=True)}
            read_sizes(network.inputs, given)
            read_sizes({name: each.value for name, each in lent}, given)
            given |= {each.state.value: each.load().mlir for each in variables}
            layers = _Layers(context, network)
            layers.tensors |= {x: Tensor(mlir, x.shape, x.type.dtype) for x, mlir in given.items()}
            found = dict(zip(abi.present(network.sinks), layers.lower(constraints), strict=True))
            for each in variables:
                each.store(found[each.state.following])
            create("func.return", [found[y].mlir for _, y in outputs])
        _refuse_irees(module)
        PassManager.parse("builtin.module(canonicalize,cse)").run(module.operation)
    return module


def _present(values: Mapping[str, Value]) -> Ports:
    return [(name, x) for name, x in values.items() if abi.present([x])]


def _declare(name: str, *sides: Ports) -> ir.Operation:
    inputs, outputs = ([{"ml_program.identifier": key} for key, _ in side] for side in sides)
    type = ir.FunctionType.get(*(abi.types(x for _, x in side) for side in sides))
    fields = {"sym_name": name, "function_type": type, "arg_attrs": inputs, "res_attrs": outputs}
    return create("func.func", (), (), 1, **fields)


class _Variable:
    """Declares it at the insertion point."""

    def __init__(self, symbol: str, state: State) -> None:
        self.state, self._reference = state, {"global": ir.FlatSymbolRefAttr.get(symbol)}
        self._type = state.value.shape, state.value.type.dtype
        create(
            "ml_program.global",
            sym_name=symbol,
            sym_visibility="private",
            type=tensor_type(*self._type),
            is_mutable=ir.UnitAttr.get(),
            value=literal(state.initial),
        )

    def load(self) -> Tensor:
        return Tensor.emit("ml_program.global_load", [], *self._type, **self._reference)

    def store(self, x: Tensor) -> None:
        create("ml_program.global_store", [x.mlir], **self._reference)


def _refuse_irees(module: ir.Module) -> None:
    """A user's lowering may have emitted one."""
    for each in host_operations(module.operation):
        if _IREES.match(each.name):
            layer = quoted(next(iter(layers_at(each.location)), ""))
            raise UnsupportedError(
                f"layer {layer} is lowered to {each.name}, which only IREE has; "
                "give it a lowering to linalg",
                [each.name],
            )
