"""Lowering a whole network, to a new module of the dialects that IREE accepts."""

from iree.compiler import ir

from layerfold.dialect import Network, WhileLoop, walk
from layerfold.lowering import abi
from layerfold.lowering.control import declare_clock
from layerfold.lowering.emit.builder import create, inside, new_context
from layerfold.lowering.layers import LoweringContext
from layerfold.lowering.state import Variable


def lower(network: Network, context: LoweringContext, bare: bool) -> ir.Module:
    """A module with a function `main`.

    After its inputs, `main` takes a buffer to write each output into, unless it is `bare`.
    Tensors with no elements are left out of its signature. State is kept in the module's
    variables, and then it has a function `reset` too.
    """
    inputs, outputs = list(network.inputs.values()), list(network.outputs.values())
    with new_context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            states = [each for each in network.states.values() if each.initial.size]
            variable = Variable(states) if states else None
            if not bare and any(isinstance(op, WhileLoop) for op in walk(network)):
                declare_clock()
            main = abi.declare("main", inputs, outputs)
            if variable:
                with inside(abi.declare("reset", [], [])):
                    variable.reset()
                    create("func.return")
        with inside(main, *main.attributes["function_type"].value.inputs) as arguments:
            given = dict(zip(abi.present(inputs), abi.tensors(arguments, inputs), strict=True))
            if variable:
                given |= zip((each.value for each in states), variable.load(), strict=True)
            results = context.lower(network, [given[x] for x in abi.present(network.sources)])
            found = dict(zip(abi.present(network.sinks), results, strict=True))
            if variable:
                variable.store([found[each.following] for each in states])
            create("func.return", [found[y].mlir for y in abi.present(outputs)])
        if not bare:
            abi.take_buffers(main)
    return module
