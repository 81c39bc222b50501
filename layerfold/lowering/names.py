"""Layers' names as attributes, which a script can match, and which MLIR's tools print.

They drop locations unless asked not to. IREE is given only the locations, since it would not merge
operations whose attributes differ.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from iree.compiler import ir

from layerfold.dialect import storage
from layerfold.lowering.emit.builder import host_operations
from layerfold.lowering.profiling import described, description_at, layers_at

LAYER, _FACTS = "layerfold.layer", "layerfold.dispatch"


@contextmanager
def tagged(module: ir.Module) -> Iterator[None]:
    """Meanwhile, each operation that gives a tensor has its layer's name as an attribute."""
    with module.context:
        for operation in _computing(module):
            for layer in layers_at(operation.location)[:1]:
                operation.attributes[LAYER] = ir.StringAttr.get(layer)
                if facts := description_at(operation.location):
                    operation.attributes[_FACTS] = ir.StringAttr.get(facts)
    yield
    locate(module)


def named_text(module: ir.Module, elide: bool) -> str:
    with tagged(module):
        return storage.text(module, elide)


def locate(module: ir.Module) -> None:
    """Turn those attributes back into locations, where the locations have been lost.

    An operation that a pass made has neither. It belongs to the layer of its last operand, which
    in `linalg` is the tensor that it fills.
    """
    with module.context:
        for operation in _computing(module):
            layer, facts = (_taken(operation, key) for key in (LAYER, _FACTS))
            if layers_at(operation.location):
                continue
            if layer is not None:
                operation.location = described(facts, layer) if facts else ir.Location.name(layer)
            elif len(operation.operands):
                for name in layers_at(operation.operands[-1].location)[:1]:
                    operation.location = ir.Location.name(name)


def layers_in(module: ir.Module) -> list[str]:
    return list(dict.fromkeys(x for each in _computing(module) for x in layers_at(each.location)))


def _computing(module: ir.Module) -> Iterator[ir.Operation]:
    for each in host_operations(module.operation):
        gives_tensor = any(isinstance(y.type, ir.RankedTensorType) for y in each.results)
        if gives_tensor or LAYER in each.attributes:
            yield each


def _taken(operation: ir.Operation, key: str) -> str | None:
    if (found := operation.attributes.get(key)) is None:
        return None
    del operation.attributes[key]
    return found.value_bytes.decode(errors="replace") if isinstance(found, ir.StringAttr) else None
