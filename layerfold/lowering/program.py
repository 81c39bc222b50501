"""Lowering a whole network, to a new module of the dialects that IREE accepts."""

from collections.abc import Sequence

from iree.compiler import ir

from layerfold.dialect import Network, WhileLoop, walk
from layerfold.lowering import abi
from layerfold.lowering.builder import create, inside, new_context
from layerfold.lowering.control import declare_clock
from layerfold.lowering.custom import Lowering
from layerfold.lowering.kernels import InstructionSet
from layerfold.lowering.kernels.chains import FAMILIES
from layerfold.lowering.kernels.winograd import Winograd
from layerfold.lowering.layers import Means
from layerfold.lowering.state import Variable


def lower(
    network: Network,
    isa: InstructionSet | None,
    threads: int = 1,
    bare: bool = False,
    lowerings: Sequence[Lowering] = (),
    winograd: bool = True,
) -> ir.Module:
    """A module with a function `main`, with kernels for `isa` wherever there is one.

    After its inputs, `main` takes a buffer to write each output into, unless it is `bare`.
    Tensors with no elements are left out of its signature. State is kept in the module's
    variables, and then it has a function `reset` too.
    """
    inputs, outputs = list(network.inputs.values()), list(network.outputs.values())
    families = [each for each in FAMILIES if winograd or each is not Winograd]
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
            results = Means(isa, threads, lowerings, families).lower(
                network, [given[x] for x in abi.present(network.sources)]
            )
            found = dict(zip(abi.present(network.sinks), results, strict=True))
            if variable:
                variable.store([found[each.following] for each in states])
            create("func.return", [found[y].mlir for y in abi.present(outputs)])
        if not bare:
            abi.take_buffers(main)
    return module
