"""How tensors cross from one function to another. Those with no elements do not."""

from collections.abc import Iterable, Sequence

from iree.compiler import ir

from layerfold.dialect import TensorType, Value
from layerfold.dialect.encoding import encode_type
from layerfold.lowering.builder import attribute, create
from layerfold.lowering.expressions import INDEX, element_type
from layerfold.lowering.tensors import Tensor, tensor_type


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
    buffers: bool = False,
    **fields: object,
) -> ir.Operation:
    """A function with no body yet. With `buffers`, it also takes one to write each output into."""

    def encodings(values: Sequence[Value]) -> list[dict[str, object]]:
        """Inside, integers have no sign; IREE's tools learn from this that one is uint8, say."""
        plain = (TensorType(value.shape, value.type.dtype) for value in present(values))
        return [{"iree.abi.encoding": encode_type(type)} for type in plain]

    places = range(len(present(outputs)) if buffers else 0)
    arguments = types(inputs) + [ir.Type.parse("!hal.buffer") for _ in places]
    storage = [{"iree.abi.output": ir.IntegerAttr.get(element_type(INDEX), i)} for i in places]
    return create(
        "func.func",
        (),
        (),
        1,
        sym_name=name,
        function_type=ir.FunctionType.get(arguments, types(outputs)),
        arg_attrs=attribute([*encodings(inputs), *storage]),
        res_attrs=attribute(encodings(outputs)),
        **fields,
    )
