"""How tensors cross from one function to another. Those with no elements do not."""

from collections.abc import Iterable, Sequence

from iree.compiler import ir

from layerfold.dialect import TensorType, Value
from layerfold.dialect.encoding import encode_type
from layerfold.lowering.emit.builder import attribute, create
from layerfold.lowering.emit.expressions import INDEX, element_type
from layerfold.lowering.emit.tensors import Tensor, tensor_type


def present(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if value.type.size]


def types(values: Iterable[Value]) -> list[ir.Type]:
    return [tensor_type(value.shape, value.type.dtype) for value in present(values)]


def tensors(handles: Iterable[ir.Value], values: Iterable[Value]) -> list[Tensor]:
    """MLIR's handles for these values, which others may follow, as tensors."""
    pairs = zip(present(values), handles, strict=False)
    return [Tensor(handle, value.shape, value.type.dtype) for value, handle in pairs]


def declare(
    name: str,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    **fields: object,
) -> ir.Operation:
    """A function with no body yet."""

    def encodings(values: Sequence[Value]) -> list[dict[str, object]]:
        """Inside, integers have no sign; IREE's tools learn from this that one is uint8, say."""
        plain = (TensorType(value.shape, value.type.dtype) for value in present(values))
        return [{"iree.abi.encoding": encode_type(type)} for type in plain]

    return create(
        "func.func",
        (),
        (),
        1,
        sym_name=name,
        function_type=ir.FunctionType.get(types(inputs), types(outputs)),
        arg_attrs=attribute(encodings(inputs)),
        res_attrs=attribute(encodings(outputs)),
        **fields,
    )


def take_buffers(function: ir.Operation) -> None:
    """Make a function that has a body take a buffer to write each result into, as a Session's."""
    type, buffer = function.attributes["function_type"].value, ir.Type.parse("!hal.buffer")
    stored = list(function.attributes.get("arg_attrs", [{}] * len(type.inputs)))
    for index in range(len(type.results)):
        function.regions[0].blocks[0].add_argument(buffer, ir.Location.current)
        stored.append({"iree.abi.output": ir.IntegerAttr.get(element_type(INDEX), index)})
    arguments = [*type.inputs, *[buffer] * len(type.results)]
    function.attributes["function_type"] = attribute(ir.FunctionType.get(arguments, type.results))
    function.attributes["arg_attrs"] = attribute(stored)
