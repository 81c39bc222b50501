"""Lowering a whole network, to a new module of the dialects that IREE accepts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from iree.compiler import ir

from layerfold.dialect import Network, Value, WhileLoop, walk
from layerfold.dialect.types import INT64
from layerfold.errors import quoted
from layerfold.lowering import abi
from layerfold.lowering.constraints import define, demand
from layerfold.lowering.control import declare_clock
from layerfold.lowering.emit.builder import create, inside, new_context
from layerfold.lowering.emit.expressions import Expr, element_type
from layerfold.lowering.emit.sizes import host_names, host_sizes
from layerfold.lowering.layers import LoweringContext
from layerfold.lowering.processor import first_that_runs
from layerfold.lowering.state import Variable, borrowed, growth
from layerfold.support.constraints import Constraint
from layerfold.support.dimensions import Dim, names_in


def lower(
    network: Network, context: LoweringContext, bare: bool, constraints: Sequence[Constraint] = ()
) -> ir.Module:
    """A module with a function `main`, which checks `constraints` besides those of its layers.

    After its inputs, `main` takes a buffer to write each output into, unless it is `bare` or has
    open sizes. Empty tensors of fixed shape are left out of its signature. State is kept in the
    module's variables, and then it has a function `reset` too.

    The caller keeps any state with an open size. `main` takes a buffer for each, and then each of
    their sizes in the order of their names. It returns their updates after its outputs.
    """
    inputs, outputs = list(network.inputs.values()), list(network.outputs.values())
    lent = [each for each in network.states.values() if each.value.type.is_open]
    names = sorted(names_in([each.value.shape for each in lent]))
    outputs += (each.following for each in lent)
    with new_context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            states = [each for each in network.states.values() if each.initial.size]
            variable = Variable(states) if states else None
            if not bare and any(isinstance(op, WhileLoop) for op in walk(network)):
                declare_clock()
            more = [ir.Type.parse("!hal.buffer")] * len(lent) + [element_type(INT64)] * len(names)
            main = abi.declare("main", inputs, outputs, more)
            if variable:
                with inside(abi.declare("reset", [], [])):
                    variable.reset()
                    create("func.return")
        with (
            inside(main, *main.attributes["function_type"].value.inputs) as arguments,
            host_sizes(),
        ):
            given = dict(zip(abi.present(inputs), arguments, strict=False))
            buffers, sizes = (
                arguments[len(given) :][: len(lent)],
                arguments[len(given) + len(lent) :],
            )
            for name, size in zip(names, sizes, strict=True):
                define(name, Expr(size, INT64), f"the state's size {name} passes the limit")
            read_sizes(network.inputs, given)

            @host_sizes()
            def body(own: LoweringContext) -> list[ir.Value]:
                layers = own.layers(own, network)
                layers.tensors |= {x: abi.entering(handle, x) for x, handle in given.items()}
                if variable:
                    layers.tensors |= zip(
                        (each.value for each in states), variable.load(), strict=True
                    )
                for state, buffer in zip(lent, buffers, strict=True):
                    layers.tensors[state.value] = borrowed(buffer, state.value)
                    if append := growth(network, state):
                        layers.roomy[append] = borrowed(buffer, state.following)
                found = dict(
                    zip(abi.present(network.sinks), layers.lower(constraints), strict=True)
                )
                if variable:
                    variable.store([found[each.following] for each in states])
                return [abi.leaving(found[y]) for y in abi.present(outputs)]

            choices = [(x, partial(body, replace(context, layers=y))) for x, y in context.variants]
            types = main.attributes["function_type"].value.results
            create("func.return", first_that_runs([*choices, ((), partial(body, context))], types))
        if not bare and not context.is_open:
            abi.take_buffers(main)
    return module


def read_sizes(inputs: Mapping[str, Value], given: Mapping[Value, ir.Value]) -> None:
    """A name is defined by the first axis that has it. Every other axis must agree."""
    others = []
    for name, x in (each for each in inputs.items() if each[1] in given):
        for axis, size in (each for each in enumerate(x.shape) if isinstance(each[1], Dim)):
            extent = abi.extent(given[x], axis)
            message = f"axis {axis} of input {quoted(name)} must be {size}"
            if cast(Dim, size).is_name and str(size) not in host_names():
                define(str(size), extent, f"{message}, and within the limit on elements")
            else:
                others.append((extent, size, f"{message}, as the other inputs have that"))
    for extent, size, message in others:
        demand(extent.equals(size), message)
