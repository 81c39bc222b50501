"""What a profile needs: the layers of each dispatch, and code that runs at the core's peak."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from iree.compiler import ir

from layerfold.dialect import Op
from layerfold.dialect.matrix import multiply_adds
from layerfold.dialect.types import INT32
from layerfold.lowering.builder import create, inside, new_context
from layerfold.lowering.dispatch import Dispatch
from layerfold.lowering.expressions import constant, element_type
from layerfold.lowering.gpu.spirv import operations
from layerfold.lowering.kernels.instruction_set import InstructionSet, Product
from layerfold.lowering.loops import loop
from layerfold.lowering.tensors import Tensor, tensor_type
from layerfold.timeouts import HOST_MODULE, IN_TIME

# The sums that a probe keeps in flight, which any instruction set has the registers for.
_SUMS = 12

_KERNEL = "layerfold.kernel "


def kernel_location(ops: Sequence[Op], kernel: str) -> ir.Location:
    """IREE keeps a dispatch's location, so that can carry what a profile says of it."""
    layers, heaviest = list(dict.fromkeys(op.name for op in ops)), max(ops, key=multiply_adds)
    arithmetic = "integers" if heaviest.operands[0].type.quantization else "floats"
    facts = layers, kernel, sum(map(multiply_adds, ops)), arithmetic
    return ir.Location.name(_KERNEL + json.dumps(facts))


def dispatches(flow: bytes, layers: Collection[str]) -> Iterator[tuple[Any, ...]]:
    """The name, layers, kernel and work of each, from a module at IREE's phase `flow`."""
    module = ir.Module.parse(flow, new_context())
    for operation in operations(module.operation):
        if operation.name == "flow.dispatch":
            name = operation.attributes["entry_points"][0].value[-1]
            names = list(dict.fromkeys(_names(operation.location)))
            if names and names[0].startswith(_KERNEL) and names[0] not in layers:
                own, *rest = json.loads(names[0].removeprefix(_KERNEL))
                yield name, tuple(own), *rest
            else:
                yield name, tuple(each for each in names if each in layers), "portable"


def _names(location: ir.Location) -> Iterator[str]:
    if isinstance(location, ir.NameLoc):
        yield location.name_str
    elif isinstance(location, ir.FusedLoc):
        yield from (name for each in location.locations for name in _names(each))
    elif isinstance(location, ir.CallSiteLoc):
        yield from _names(location.callee)


def probe(isa: InstructionSet, products: int) -> ir.Module:
    """`floats` and `integers` each do that many multiply-adds, in registers.

    It also stands in for the Session's clock, which IREE's tools lack.
    """
    with new_context(), ir.Location.unknown():
        module = ir.Module.create()
        module.operation.attributes["sym_name"] = ir.StringAttr.get(HOST_MODULE)
        with ir.InsertionPoint(module.body):
            with inside(_function(IN_TIME, element_type(INT32))):
                create("func.return", [constant(1, INT32).mlir])
            for name, product in ("floats", isa.floats), ("integers", isa.integers):
                # Without an input, IREE would run it once, as the module is loaded.
                given, sums = tensor_type([1], INT32), tensor_type([_SUMS * isa.lanes], product.sum)
                with inside(_function(name, sums, given), given) as (x,):
                    create(
                        "func.return", [_busy(isa, product, products, Tensor(x, (1,), INT32)).mlir]
                    )
    return module


def _function(name: str, result: ir.Type, *arguments: ir.Type) -> ir.Operation:
    type = ir.FunctionType.get(list(arguments), [result])
    return create("func.func", regions=1, sym_name=name, function_type=type)


def _busy(isa: InstructionSet, product: Product, products: int, x: Tensor) -> Tensor:
    size, dispatch = isa.lanes * product.depth // product.pixels, Dispatch("probe")
    with dispatch.body([x]):
        result = dispatch.result((_SUMS * isa.lanes,), product.sum)
        starts = dispatch.constant(np.arange(_SUMS * isa.lanes).astype(product.sum))
        sums = [(starts + index * isa.lanes).load(isa.lanes) for index in range(_SUMS)]
        # Each turn loads anew and each pair differs, so that no product is hoisted or shared.
        sides = [
            dispatch.constant(np.ones(size * 5, t)) for t in (product.activation, product.weight)
        ]
        with loop(0, products // (_SUMS * isa.lanes * product.depth), carrying=sums) as turn:
            rows, columns = (
                [(side + (turn % 2 + index) * size).load(size) for index in range(count)]
                for side, count in zip(sides, (4, 3), strict=True)
            )
            for index in range(_SUMS):
                sums[index] = isa.multiply_add(sums[index], rows[index // 3], columns[index % 3])
        for index, each in enumerate(sums):
            (result + index * isa.lanes).store(each)
    return dispatch.call()[0]
