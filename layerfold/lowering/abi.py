"""How tensors cross from one function to another. Empty ones do only to tell their open sizes."""

from collections.abc import Iterable, Sequence

from iree.compiler import ir

from layerfold.dialect import Network, TensorType, Value
from layerfold.dialect.encoding import encode_type
from layerfold.lowering.emit.builder import attribute, create, index_attribute, value
from layerfold.lowering.emit.expressions import INDEX, Expr, as_index, element_type
from layerfold.lowering.emit.tensors import Tensor, open_extents, retyped, tensor_type
from layerfold.support.dimensions import is_open, names_in, typical
from layerfold.support.memory import WORTH_SHARING
from layerfold.support.signature import DType, Shape


def present(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if value.type.size or value.type.is_open]


def types(values: Iterable[Value]) -> list[ir.Type]:
    return [tensor_type(value.shape, value.type.dtype) for value in present(values)]


def outer_type(shape: Shape, dtype: DType) -> ir.Type:
    """As the caller of `main` sees a tensor: with all its axes, even if some are open."""
    unknown_size = ir.ShapedType.get_dynamic_size()
    return tensor_type([unknown_size if is_open(size) else size for size in shape], dtype)


def _open_axes(shape: Shape) -> list[ir.Value]:
    return [as_index(size).mlir for size in shape if is_open(size)]


def extent(handle: ir.Value, axis: int) -> Expr:
    return Expr(value("tensor.dim", [handle, as_index(axis).mlir], element_type(INDEX)), INDEX)


def entering(handle: ir.Value, x: Value) -> Tensor:
    shape, dtype = x.shape, x.type.dtype
    if is_open(shape):
        # Given the sizes that it should have, IREE would believe them, and drop their checks.
        own = [extent(handle, axis).mlir for axis, size in enumerate(shape) if is_open(size)]
        handle = retyped(handle, tensor_type(shape, dtype), own, open_extents(shape))
    return Tensor(handle, shape, dtype)


def leaving(y: Tensor) -> ir.Value:
    if not is_open(y.shape):
        return y.mlir
    if not y.size:
        return value("flow.tensor.alloca", _open_axes(y.shape), outer_type(y.shape, y.dtype))
    return retyped(y.mlir, outer_type(y.shape, y.dtype), open_extents(y.shape), _open_axes(y.shape))


def tensors(handles: Iterable[ir.Value], values: Iterable[Value]) -> list[Tensor]:
    """MLIR's handles for these values, which others may follow, as tensors."""
    pairs = zip(present(values), handles, strict=False)
    return [Tensor(handle, value.shape, value.type.dtype) for value, handle in pairs]


def declare(
    name: str,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    more: Sequence[ir.Type] = (),
    **fields: object,
) -> ir.Operation:
    """A function with no body yet. It takes `more` after its inputs."""

    def encodings(values: Sequence[Value]) -> list[dict[str, object]]:
        """Inside, integers have no sign; IREE's tools learn from this that one is uint8, say."""
        elements = (encode_type(TensorType((), x.type.dtype)).element_type for x in present(values))
        pairs = zip(outer(values), elements, strict=True)
        return [{"iree.abi.encoding": ir.RankedTensorType.get(t.shape, each)} for t, each in pairs]

    def outer(values: Sequence[Value]) -> list[ir.Type]:
        return [outer_type(x.shape, x.type.dtype) for x in present(values)]

    return create(
        "func.func",
        (),
        (),
        1,
        sym_name=name,
        function_type=ir.FunctionType.get([*outer(inputs), *more], outer(outputs)),
        arg_attrs=attribute(encodings(inputs) + [{}] * len(more)),
        res_attrs=attribute(encodings(outputs)),
        **fields,
    )


def worth_filling(network: Network) -> tuple[int, ...]:
    """The large outputs whose sizes a caller can tell beforehand, and so give the memory for."""
    known, sinks = set(network.open_sizes), network.sinks
    return tuple(
        place
        for place, y in enumerate(present(network.outputs.values()))
        if typical(y.type.bytes) >= WORTH_SHARING and names_in(y.shape) <= known
        if y.producer and sinks.count(y) == 1
    )


def take_buffers(function: ir.Operation, places: Sequence[int] | None = None) -> None:
    """Make a function that has a body take a buffer to write each result into, or only these."""
    type, buffer = function.attributes["function_type"].value, ir.Type.parse("!hal.buffer")
    stored = list(function.attributes.get("arg_attrs", [{}] * len(type.inputs)))
    places = range(len(type.results)) if places is None else places
    for index in places:
        function.regions[0].blocks[0].add_argument(buffer, ir.Location.current)
        stored.append({"iree.abi.output": index_attribute(index)})
    arguments = [*type.inputs, *[buffer] * len(places)]
    function.attributes["function_type"] = attribute(ir.FunctionType.get(arguments, type.results))
    function.attributes["arg_attrs"] = attribute(stored)
