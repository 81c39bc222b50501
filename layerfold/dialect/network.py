"""A Network: one MLIR module, and the ways to build and change it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any, TypeVar

from iree.compiler import ir
from numpy.typing import DTypeLike

from layerfold.dialect import encoding, storage
from layerfold.dialect.fields import AttributeField, OperandField
from layerfold.dialect.op import OPS, Declared, Op, Value, location_name
from layerfold.dialect.types import Quantization, TensorType, require
from layerfold.errors import FileError, NetworkError, blaming, quoted, unknown
from layerfold.files import PathLike, replacing

SomeOp = TypeVar("SomeOp", bound=Op)

# What every builder method takes besides its op's fields.
_SHARED = ("name", "dtype", "quantization")


class Network:
    """A graph of layers, with named inputs and outputs.

    Each op has a builder method of its name, which takes the op's fields, returns its result, and
    raises `NetworkError` at once if the layer is ill-typed:

        network = Network()
        x = network.input("x", TensorType((2, 3)))
        network.output("y", network.transpose(x, (1, 0), name="flip"))
    """

    def __init__(self, module: ir.Module | None = None) -> None:
        self.module = storage.empty_module() if module is None else module
        self._function = self.module.body.operations[0]
        self.body = self._function.regions[0].blocks[0]
        # One view for each operation, so that erasing it can disarm every handle to it. The key is
        # its first result: an operation's own hash changes when its operands do.
        self._views: dict[ir.Value, Op] = {}
        self._types: dict[ir.Type, TensorType] = {}
        self._anchor: Op | None = None

    # Looking

    @property
    def ops(self) -> list[Op]:
        """The layers, each after those that it reads."""
        return [self.view(each.operation) for each in list(self.body.operations)[:-1]]

    @property
    def inputs(self) -> dict[str, Value]:
        names = storage.names(self._function, "arg_attrs", len(self.body.arguments))
        return {name: Value(self, None, index) for index, name in enumerate(names)}

    @property
    def outputs(self) -> dict[str, Value]:
        values = [self.value(operand) for operand in self._return.operands]
        names = storage.names(self._function, "res_attrs", len(values))
        return dict(zip(names, values, strict=True))

    @property
    def _return(self) -> ir.Operation:
        return next(iter(reversed(self.body.operations))).operation

    def view(self, operation: ir.Operation) -> Op:
        if len(results := operation.results) and (op := self._views.get(results[0])):
            return op
        with blaming(f"layer {quoted(location_name(operation.location))}"):
            dialect, _, mnemonic = operation.name.partition(".")
            if dialect != "nn" or mnemonic not in OPS:
                raise NetworkError(unknown("op", operation.name, (f"nn.{name}" for name in OPS)))
            require(len(results), "it has no result")
        return self._views.setdefault(results[0], OPS[mnemonic](self, operation))

    def value(self, value: ir.Value) -> Value:
        if op := self._views.get(value):  # Asking MLIR for the owner is many times slower.
            return Value(self, op, 0)
        if isinstance(value, ir.BlockArgument):
            return Value(self, None, value.arg_number)
        return Value(self, self.view(value.owner.operation), value.result_number)

    def decode_type(self, type: ir.Type) -> TensorType:
        if (decoded := self._types.get(type)) is None:
            decoded = self._types[type] = encoding.decode_type(type)
        return decoded

    # Building

    def input(self, name: str, type: TensorType) -> Value:
        """Add an input, after those that the network has."""
        with blaming(f"input {quoted(name)}"), self._located(name):
            require(isinstance(type, TensorType), "its type must be a TensorType")
            require(name not in self.inputs, "another input has that name")
            names = [*self.inputs, name], list(self.outputs)
            self.body.add_argument(self._encode_type(type), ir.Location.current)
            storage.set_signature(self._function, *names)
        return self.inputs[name]

    def output(self, name: str, value: Value) -> None:
        """Make `value` an output, after those that the network has."""
        with blaming(f"output {quoted(name)}"), self._located(name):
            require(name not in self.outputs, "another output has that name")
            names = list(self.inputs), [*self.outputs, name]
            old = self._return
            operands = [*old.operands, self._own(value)]
            ir.Operation.create(
                "func.return", operands=operands, loc=old.location, ip=ir.InsertionPoint(old)
            )
            old.erase()
            storage.set_signature(self._function, *names)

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
        """Add a layer. `quantization`, and `dtype` if it changes, declare a quantized result."""
        if name is None:
            name = self._anchor.name if self._anchor else f"{kind.mnemonic}_{len(self._views)}"
        with blaming(f"layer {quoted(name)} (nn.{kind.mnemonic})"), self._located(name):
            parts = self._encode_fields(kind, arguments, keywords)
            # `infer` reads its fields from an operation, which cannot gain results later.
            draft = kind(self, ir.Operation.create(f"nn.{kind.mnemonic}", ip=False, **parts))
            try:
                types = draft.result_types(Declared(dtype, quantization))
            finally:
                draft.mlir.erase()
                draft.forget()
            for type in types:
                fits = quantization in (None, type.quantization)
                require(fits and (dtype is None or type.dtype == dtype), f"its result is {type}")
            point = ir.InsertionPoint(self._anchor.mlir if self._anchor else self._return)
            results = [self._encode_type(type) for type in types]
            operation = ir.Operation.create(f"nn.{kind.mnemonic}", results, ip=point, **parts)
        op = self._views[operation.results[0]] = kind(self, operation.operation)
        return op

    def __getattr__(self, mnemonic: str) -> Callable[..., Value]:
        if mnemonic not in OPS:
            raise AttributeError(f"Network has no attribute or op named {mnemonic!r}")
        kind = OPS[mnemonic]

        def method(*arguments: Any, **keywords: Any) -> Any:
            results = self.build(kind, *arguments, **keywords).results
            return results[0] if len(results) == 1 else results

        method.__name__, method.__doc__ = mnemonic, kind.__doc__
        shared = [Parameter(key, Parameter.KEYWORD_ONLY, default=None) for key in _SHARED]
        vars(method)["__signature__"] = Signature([*kind.signature.parameters.values(), *shared])
        return method

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *OPS]

    def _encode_fields(
        self, kind: type[Op], arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> dict[str, Any]:
        try:
            given = kind.signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise NetworkError(str(error)) from None
        operands, attributes = [], {}
        for field in kind.fields:
            value = given.get(field.name, field.default)
            if isinstance(field, AttributeField):
                if (attribute := field.encode(value)) is not None:
                    attributes[field.name] = attribute
            elif isinstance(field, OperandField) and field.variadic:
                require(isinstance(value, list | tuple), f"{field.name} must be a list of values")
                operands += [self._own(each) for each in value]
            elif value is not field.default:
                operands.append(self._own(value))
        return {"operands": operands, "attributes": attributes}

    def _encode_type(self, type: TensorType) -> ir.Type:
        encoded = encoding.encode_type(type)
        self._types[encoded] = type
        return encoded

    def _own(self, value: Value) -> ir.Value:
        require(isinstance(value, Value), f"expected a value, but got {type(value).__name__}")
        require(value.network is self, "that value belongs to another network")
        if self._anchor and not _precedes(value, self._anchor):
            raise NetworkError(f"{value} is computed after the place where this layer would go")
        return value.mlir

    @contextmanager
    def _located(self, name: str) -> Iterator[None]:
        require(isinstance(name, str), "its name must be a string")
        with self.module.context, ir.Location.name(name):
            yield

    # Changing

    @contextmanager
    def before(self, op: Op) -> Iterator[None]:
        """Build layers just before `op`, and under its name unless they are given another."""
        require(op.network is self, "that layer belongs to another network")
        previous, self._anchor = self._anchor, op
        try:
            yield
        finally:
            self._anchor = previous

    def check_replacement(self, op: Op, values: Sequence[Value]) -> list[ir.Value]:
        """MLIR checks none of this, and a slip would corrupt the module."""
        require(op.network is self, "it belongs to another network")
        require(len(values) == len(op.results), f"it has {len(op.results)} result(s) to replace")
        for old, new in zip(op.results, values, strict=True):
            if self._own(new).type != old.mlir.type:
                raise NetworkError(f"its result is {old.type}, but the replacement is {new.type}")
            require(_precedes(new, op), "its replacement must be computed before it")
        return [value.mlir for value in values]

    def replace(self, op: Op, values: Sequence[Value]) -> None:
        """Give the users of `op` these values instead, and erase it."""
        with blaming(op):
            for old, new in zip(op.results, self.check_replacement(op, values), strict=True):
                old.mlir.replace_all_uses_with(new)
        self.erase(op)

    def erase(self, op: Op) -> None:
        """Remove a layer that nothing reads. Any later use of it raises an error."""
        if any(result.is_used for result in op.results):
            raise NetworkError(f"{op} cannot be erased while its result is used")
        self.release(op).erase()

    def release(self, op: Op) -> ir.Operation:
        """Disarm the view of an operation that is about to be freed."""
        require(op.network is self, "that layer belongs to another network")
        operation = op.mlir
        del self._views[operation.results[0]]
        op.forget()
        return operation

    def copy(self) -> "Network":
        """An independent graph that shares this one's weights."""
        return Network(storage.clone(self.module))

    __copy__ = copy

    # Checking and storing

    def verify(self) -> None:
        """Check every layer, as the builder does. MLIR itself does not know their rules."""
        for role, values in ("input", self.inputs), ("output", self.outputs):
            for name, value in values.items():
                with blaming(f"{role} {quoted(name)}"):
                    self.decode_type(value.mlir.type)
        for op in self.ops:
            with blaming(op):
                require(not op.mlir.regions, "it cannot have a region")
                written = tuple(result.type for result in op.results)
                inferred = op.result_types(Declared(written[0].dtype, written[0].quantization))
                if inferred != written:
                    ours, theirs = (", ".join(map(str, types)) for types in (inferred, written))
                    raise NetworkError(f"its result is {ours}, but is written as {theirs}")

    @classmethod
    def parse(cls, source: str | bytes) -> "Network":
        """Read and verify MLIR text or bytecode."""
        network = cls(storage.parse(source))
        network.verify()
        return network

    def text(self, elide: bool = False) -> str:
        """MLIR text. With `elide`, it leaves out large constants, and cannot be read back."""
        return storage.text(self.module, elide)

    def bytecode(self) -> bytes:
        return storage.bytecode(self.module)

    def save(self, path: PathLike) -> None:
        """Write MLIR text to a `.mlir` file, or bytecode to a `.mlirbc` file."""
        if (suffix := Path(path).suffix.lower()) not in (".mlir", ".mlirbc"):
            raise FileError(f"{path}: a network is saved as .mlir or .mlirbc")
        with replacing(path) as file:
            file.write(self.text().encode() if suffix == ".mlir" else self.bytecode())

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<Network {list(self.inputs)} -> {list(self.outputs)}, {len(self.ops)} layers>"


def _precedes(value: Value, op: Op) -> bool:
    return value.producer is None or value.producer.mlir.is_before_in_block(op.mlir)
