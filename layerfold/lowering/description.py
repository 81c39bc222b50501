"""What a bare module says of itself, so that its text can be edited and compiled again."""

import json
from typing import NamedTuple

from iree.compiler import ir

from layerfold.dialect import storage
from layerfold.errors import FileError, TargetError
from layerfold.lowering import abi
from layerfold.lowering.emit.builder import attribute, new_context
from layerfold.lowering.emit.dispatch import KERNEL
from layerfold.lowering.names import locate
from layerfold.support.signature import TensorSpec
from layerfold.targets import AnyTarget

_REFLECTION, _KEY = "iree.reflection", "layerfold.signature"


class Description(NamedTuple):
    """`features` are those that the kernels' intrinsics need, of a CPU such as `target`."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    target: str
    features: tuple[str, ...]
    is_open: bool = False

    def write(self, module: ir.Module, requires: dict[str, object]) -> None:
        """`requires` describes the whole target, for whoever loads the module."""
        stored = self._asdict() | {
            "requires": requires,
            "inputs": [spec.to_json() for spec in self.inputs],
            "outputs": [spec.to_json() for spec in self.outputs],
        }
        with module.context:
            _main(module).attributes[_REFLECTION] = attribute({_KEY: json.dumps(stored)})


def read_lowered(text: bytes, target: AnyTarget, bare: bool) -> tuple[ir.Module, Description]:
    """The module that `--emit lowered` printed, ready for `iree-compile`."""
    module = storage.parse_module(text, new_context())
    try:
        main = _main(module)
        stored = json.loads(main.attributes[_REFLECTION][_KEY].value)
        specs = (tuple(map(TensorSpec.from_json, stored[key])) for key in ("inputs", "outputs"))
        found = Description(
            inputs=next(specs),
            outputs=next(specs),
            target=stored["target"],
            features=tuple(stored["features"]),
            is_open=bool(stored.get("is_open")),
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        raise FileError(f"its function main must keep the {_KEY} that it was given") from None
    if not set(found.features) <= set(target.features):
        needs = ", ".join(found.features)
        raise TargetError(f"its kernels need {needs}; compile it for {found.target}")
    with module.context, ir.Location.unknown():
        inputs, outputs = (
            [abi.outer_type(spec.sizes, spec.dtype) for spec in side if spec.size or spec.is_open]
            for side in (found.inputs, found.outputs)
        )
        wanted = ir.FunctionType.get(inputs, outputs)
        if main.attributes["function_type"].value != wanted or not len(main.regions[0].blocks):
            raise FileError(f"its function main must keep the type {wanted}")
        for operation in module.body.operations:  # An edited kernel may have anything in it.
            if KERNEL in operation.attributes:
                del operation.attributes[KERNEL]
        if not bare and not found.is_open:
            abi.take_buffers(main)
    locate(module)
    return module, found


def _main(module: ir.Module) -> ir.Operation:
    return ir.SymbolTable(module.operation)["main"].operation
