"""A Network: one MLIR module, and the ways to build, check and store it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from iree.compiler import ir
from numpy.typing import DTypeLike

from layerfold.dialect import encoding, ports, slots, storage, verifier
from layerfold.dialect.builders import Builders
from layerfold.dialect.building import Draft
from layerfold.dialect.drawing import draw, picture_of
from layerfold.dialect.editing import Editable
from layerfold.dialect.lifetimes import Memory, plan_memory
from layerfold.dialect.op import Declared, Op, Value
from layerfold.dialect.ports import Port
from layerfold.dialect.signatures import SHARED
from layerfold.dialect.tensor import Tensor
from layerfold.dialect.types import Quantization, TensorType, require
from layerfold.errors import NetworkError, blaming, quoted, unknown
from layerfold.support.dimensions import Dim, as_size, is_open, names_in, substituted
from layerfold.support.files import PathLike
from layerfold.support.signature import Array, Shape, Shapes

SomeOp = TypeVar("SomeOp", bound=Op)

_HINTS = "nn.hints"


class Network(Editable, Builders):
    """A graph of layers, with named inputs and outputs.

    Each op has a builder method of its name, which takes the op's fields, returns its result, and
    raises `NetworkError` at once if the layer is ill-typed:

        network = Network()
        x = network.input("x", TensorType((2, 3)))
        network.output("y", network.transpose(x, (1, 0), name="flip"))

    With `allow_expanded_dims`, a declared shape may differ from the inferred in axes of size 1,
    and the result is then reshaped to it.
    """

    def __init__(self, module: ir.Module | None = None, allow_expanded_dims: bool = False) -> None:
        super().__init__(storage.empty_module() if module is None else module)
        self.allow_expanded_dims = allow_expanded_dims

    # Building

    def input(self, name: str, type: TensorType) -> Value:
        """Add an input, after those that the network has."""
        return self.add_inputs({name: type})[0]

    def output(self, name: str, value: Value) -> None:
        """Make `value` an output, after those that the network has."""
        self.add_outputs({name: value})

    def add_inputs(self, types: Mapping[str, TensorType]) -> list[Value]:
        """Several at once. Each call rewrites the whole signature, which may be long."""
        return self._add_arguments({Port("input", name): type for name, type in types.items()})

    def add_outputs(self, values: Mapping[str, Value]) -> None:
        self._add_results({Port("output", name): value for name, value in values.items()})

    def state(self, name: str, type: TensorType, initial: Array | None = None) -> Value:
        """Add a tensor that a Session keeps between calls. It starts as `initial`, or as zeros.

        It may have one open size, a name. It then starts empty, and an update may change that size.
        """
        with blaming(f"state {quoted(name)}"), self._located(name):
            require(isinstance(type, TensorType), "its type must be a TensorType")
            first = verifier.first_type(type)
            if initial is None:
                initial = np.full(first.shape, first.zero_points, first.dtype)
            argument = Port("input", name, encoding.encode_array(Tensor(initial, first).data))
            result = Port("output", name, ir.UnitAttr.get())
        (value,) = self._add_arguments({argument: type})
        self._add_results({result: value})
        return value

    def _add_arguments(self, types: Mapping[Port, TensorType]) -> list[Value]:
        encoded, first = [], len(self.body.arguments)
        for port, type in types.items():
            with blaming(port), self._located(port.name):
                require(isinstance(type, TensorType), "its type must be a TensorType")
                self.changing()
                encoded.append(self._encode_type(type))
        with self.module.context:
            ports.add_arguments(self._function, list(types), encoded)
        self.revision += 1
        return [Value(self, None, first + index) for index in range(len(types))]

    def _add_results(self, values: Mapping[Port, Value]) -> None:
        for port, value in values.items():
            with blaming(port), self._located(port.name):
                self.changing()
                self.handle(value)
        listed = ports.extended(self._function, "output", list(values))
        self._set_results(listed, [*self.sinks, *values.values()])

    def update(self, name: str, value: Value) -> None:
        """Make `value` what the state `name` holds in the next call."""
        self.update_all({name: value})

    def update_all(self, values: Mapping[str, Value]) -> None:
        """Several at once. Each call rewrites the whole signature, which may be long."""
        listed, sinks, states = self.results, self.sinks, self.states
        places = {port.name: i for i, port in enumerate(listed) if port.is_state}
        for name, value in values.items():
            with blaming(f"state {quoted(name)}"):
                require(name in places, "the network has no such state")
                self.changing()
                self.handle(value)
                verifier.check_update(states[name].value.type, value.type)
                sinks[places[name]] = value
        self._set_results(listed, sinks)

    def build(
        self,
        kind: type[SomeOp],
        /,
        *arguments: Any,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        quantization: Quantization | None = None,
        **keywords: Any,
    ) -> SomeOp:
        """Add a layer. `quantization`, and `dtype` if it changes, declare its first result."""
        return self._build(kind, arguments, keywords, name, Declared(dtype, quantization), None)

    def _build(
        self,
        kind: type[SomeOp],
        arguments: Sequence[Any],
        keywords: dict[str, Any],
        name: str | None,
        declared: Declared,
        result: TensorType | None,
    ) -> SomeOp:
        self.changing(building=True)
        if (name := self._name if name is None else name) is None:
            name = self._anchor.name if self._anchor else f"{kind.mnemonic}_{len(self._views)}"
        with blaming(f"layer {quoted(name)} (nn.{kind.mnemonic})"), self._located(name):
            if result is not None:
                require(isinstance(result, TensorType), "its result must be a TensorType")
                declared = Declared(result.dtype, result.quantization)
            draft = Draft(self, kind)
            draft.fill(arguments, keywords)
            first, *others = draft.infer(declared)
            fits = declared.dtype is None or first.dtype == declared.dtype
            require(fits, f"its result is {first}")
            fits = declared.quantization in (None, first.quantization)
            require(fits, f"its result is {first}; only a `quantize` after it can change that")
            if result is not None:
                verifier.check_declared([first], [result], self.allow_expanded_dims, "declared")
            point = ir.InsertionPoint(self._anchor.mlir if self._anchor else self._return)
            operation = draft.create([self._encode_type(type) for type in (first, *others)], point)
        self.adopt(op := kind(self, operation))
        return op

    def _call_builder(
        self, kind: type[Op], arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> Value | tuple[Value, ...]:
        name, dtype, quantization, result = (keywords.pop(key, None) for key in SHARED)
        if arguments and isinstance(tensor := arguments[0], Tensor) and not kind.operand_fields:
            arguments, result = (tensor.data, *arguments[1:]), result or tensor.type
        op = self._build(kind, arguments, keywords, name, Declared(dtype, quantization), result)
        first, *others = op.results
        if result is not None and result.shape != first.shape:
            first = self.reshape(first, result.shape, name=op.name)
        return (first, *others) if others else first

    def rebuild(
        self, op: SomeOp, operands: Sequence[Value] | None = None, /, **changes: Any
    ) -> SomeOp:
        """Add a layer like `op`, of this network or another, with other operands or fields."""
        first = op.results[0].type
        fields: dict[str, Any] = {
            "name": op.name,
            "dtype": first.dtype,
            "quantization": first.quantization,
        }
        fields |= op.grouped(op.operands if operands is None else operands)
        fields |= op.attributes | op.subgraphs | changes
        return self.build(type(op), **fields)

    def respelled(self, x: Value, shape: Shape) -> Value:
        """`x` with `shape`, if only a call can tell them apart; else `x` as it is."""
        if x.shape == shape or x.network is not self or not is_open((x.shape, shape)):
            return x
        try:
            return self.same_shape(x, shape)
        except NetworkError:
            return x

    def inline(self, network: "Network", inputs: Sequence[Value]) -> list[Value]:
        """Add the layers of another network, reading these inputs, and give its outputs."""
        require(not network.states, "a network with state cannot be inlined")
        wanted = [value.type for value in network.sources]
        require([value.type for value in inputs] == wanted, "the inputs do not fit that network")
        copies = dict(zip(network.sources, inputs, strict=True))
        self.copy_layers(network.ops, copies)
        return [copies[value] for value in network.sinks]

    def copy_layers(self, ops: Iterable[Op], copies: dict[Value, Value]) -> None:
        """Add a layer like each of `ops`. `copies` maps their values to ours, and is added to."""
        for op in ops:
            copy = self.rebuild(op, [copies[operand] for operand in op.operands])
            copies.update(zip(op.results, copy.results, strict=True))

    def _encode_type(self, type: TensorType) -> ir.Type:
        encoded = encoding.encode_type(type)
        self._types[encoded] = type
        return encoded

    @contextmanager
    def _located(self, name: str) -> Iterator[None]:
        require(isinstance(name, str), "its name must be a string")
        with self.module.context, ir.Location.name(name):
            yield

    # Hints

    def hint(self, layer: Op | str, target: str | None) -> None:
        """Offer the layers of this name to `target` first: a target's name, `cpu` or `gpu`."""
        self.changing()
        name = layer.name if isinstance(layer, Op) else layer
        require(target is None or isinstance(target, str), "a hint is the name of a target")
        if name not in (names := {op.name for op in self.ops}):
            raise NetworkError(unknown("layer", name, names))
        self.set_hints(self.hints | {name: target})

    @property
    def hints(self) -> dict[str, str]:
        """By the name of the layer, which rewrites keep."""
        try:
            pairs = self._function.attributes.get(_HINTS, ())
            return {encoding.decode_text(name): encoding.decode_text(to) for name, to in pairs}
        except (AttributeError, TypeError, ValueError):
            raise NetworkError(f"{_HINTS} must hold pairs: a layer's name, and a target") from None

    def set_hints(self, hints: Mapping[str, str | None]) -> None:
        with self.module.context:
            pairs = [list(map(ir.StringAttr.get, pair)) for pair in hints.items() if pair[1]]
            if pairs:
                self._function.attributes[_HINTS] = ir.ArrayAttr.get(
                    list(map(ir.ArrayAttr.get, pairs))
                )
            elif _HINTS in self._function.attributes:
                del self._function.attributes[_HINTS]

    # Checking and storing

    def copy(self) -> "Network":
        """An independent graph that shares this one's weights."""
        return Network(storage.module_of(self._function), self.allow_expanded_dims)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> "Network":
        return self.copy()

    def with_shapes(self, shapes: Shapes) -> "Network":
        """A copy whose inputs have these shapes, by name, or whose open sizes have these numbers.

        Every other shape is inferred anew.
        """
        inputs, names = self.inputs, self.open_sizes
        sizes = {name: size for name, size in shapes.items() if isinstance(size, int)}
        for name, shape in shapes.items():
            if isinstance(shape, int):
                require(name in names, unknown("open size", name, names))
                continue
            require(name in inputs, unknown("input", name, inputs))
            for size, given in zip(inputs[name].shape, shape, strict=False):
                if isinstance(size, Dim) and size.is_name:
                    sizes.setdefault(size.text, as_size(given))
        return self._copied(sizes, {k: x for k, x in shapes.items() if not isinstance(x, int)})

    def with_sizes(self, sizes: Mapping[str, int]) -> "Network":
        """A copy in which these names give way to numbers, or to expressions of other names."""
        return self._copied(sizes, {})

    def _copied(
        self, sizes: Mapping[str, int], shapes: Mapping[str, Sequence[int | str]]
    ) -> "Network":
        def type_of(x: Value) -> TensorType:
            return x.type.with_shape(substituted(x.shape, sizes))

        network, inputs = self.blank(), self.inputs
        types = {name: type_of(x) for name, x in inputs.items()}
        types |= {name: types[name].with_shape(shape) for name, shape in shapes.items()}
        copies = dict(zip(inputs.values(), network.add_inputs(types), strict=True))
        for name, state in self.states.items():
            copies[state.value] = network.state(name, type_of(state.value), state.initial)
        for op in self.ops:
            copy = network.rebuild(op, [copies[x] for x in op.operands], **op.with_sizes(sizes))
            copies.update(zip(op.results, copy.results, strict=True))
        network.add_outputs({name: copies[y] for name, y in self.outputs.items()})
        network.update_all({name: copies[x.following] for name, x in self.states.items()})
        network.set_hints(self.hints)
        return network

    @property
    def open_sizes(self) -> list[str]:
        """The names of those that its inputs and its state have."""
        return sorted(names_in([x.shape for x in self.sources]))

    def memory(self) -> Memory:
        """When each tensor is live, and the most bytes that are live at once."""
        return plan_memory(self)

    def dot(self) -> str:
        """The graph in Graphviz's language, with each value's type on its edges."""
        return draw(self)

    def verify(self) -> None:
        """Check every layer, as the builder does, and the rules that span several."""
        verifier.verify(self)

    @classmethod
    def parse(cls, source: str | bytes, allow_expanded_dims: bool = False) -> "Network":
        """Read and verify MLIR text or bytecode."""
        network = cls(slots.without_slots(storage.parse(source)), allow_expanded_dims)
        network.verify()
        return network

    def text(self, elide: bool = False) -> str:
        """MLIR text. With `elide`, it leaves out large constants, and cannot be read back."""
        return storage.text(slots.with_slots(self.module), elide)

    def bytecode(self) -> bytes:
        return storage.bytecode(self.module)

    def save(self, path: PathLike) -> None:
        """Write a `.mlir` file of text, a `.mlirbc` file of bytecode, or an `.onnx` file."""
        storage.save(self, path)

    def _repr_svg_(self) -> str | None:
        """What a notebook shows. For None, it shows the `repr`."""
        return picture_of(self)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<Network {list(self.inputs)} -> {list(self.outputs)}, {len(self.ops)} layers>"
