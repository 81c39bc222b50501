"""Code that runs at the core's peak, which a profile measures each kernel against."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np
from iree.compiler import ir

from layerfold.dialect.types import INT32
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.builder import create, inside, new_context, temporarily
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.expressions import constant, element_type
from layerfold.lowering.emit.loops import loop
from layerfold.lowering.emit.tensors import Tensor, tensor_type
from layerfold.lowering.kernels.isa import Product
from layerfold.support.probing import PROBE, PROBE_PRODUCTS
from layerfold.support.timeouts import HOST_MODULE, IN_TIME

# The accumulators that a probe keeps in flight, which any instruction set has the registers for.
_SUMS = 12


@contextmanager
def probing(module: ir.Module, isa: InstructionSet, arithmetics: Collection[str]) -> Iterator[None]:
    """Meanwhile `module` has a function named for each arithmetic, which works in registers."""
    with temporarily(module):
        for name in sorted(arithmetics):
            product = {"floats": isa.floats, "integers": isa.integers}[name]
            # Without an input, IREE would run it once, as the module is loaded.
            given = tensor_type([1], INT32)
            sums = tensor_type([_SUMS * isa.lanes], product.accumulator)
            with inside(_function(name, sums, given), given) as (x,):
                create("func.return", [_busy(isa, product, Tensor(x, (1,), INT32)).mlir])
        yield


def endless_clock() -> ir.Module:
    """It stands in for the Session's clock, which IREE's tools lack."""
    with new_context(), ir.Location.unknown():
        module = ir.Module.create()
        module.operation.attributes["sym_name"] = ir.StringAttr.get(HOST_MODULE)
        with ir.InsertionPoint(module.body), inside(_function(IN_TIME, element_type(INT32))):
            create("func.return", [constant(1, INT32).mlir])
    return module


def _function(name: str, result: ir.Type, *arguments: ir.Type) -> ir.Operation:
    type = ir.FunctionType.get(list(arguments), [result])
    return create("func.func", regions=1, sym_name=name, function_type=type)


def _busy(isa: InstructionSet, product: Product, x: Tensor) -> Tensor:
    size, dispatch = isa.lanes * product.depth // product.pixels, Dispatch(PROBE)
    with dispatch.body([x]):
        result = dispatch.result((_SUMS * isa.lanes,), product.accumulator)
        starts = dispatch.constant(np.arange(_SUMS * isa.lanes).astype(product.accumulator))
        sums = [(starts + index * isa.lanes).load(isa.lanes) for index in range(_SUMS)]
        # Each turn loads anew and each pair differs, so that no product is hoisted or shared.
        sides = [
            dispatch.constant(np.ones(size * 5, t)) for t in (product.activation, product.weight)
        ]
        turns = PROBE_PRODUCTS // (_SUMS * isa.lanes * product.depth)
        with loop(0, turns, carrying=sums) as turn:
            rows, columns = (
                [(side + (turn % 2 + index) * size).load(size) for index in range(count)]
                for side, count in zip(sides, (4, 3), strict=True)
            )
            for index in range(_SUMS):
                sums[index] = isa.multiply_add(sums[index], rows[index // 3], columns[index % 3])
        for index, each in enumerate(sums):
            (result + index * isa.lanes).store(each)
    return dispatch.call()[0]
