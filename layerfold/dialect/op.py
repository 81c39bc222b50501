"""Ops and values: Python's views of the MLIR module, which is the only graph."""

from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, get_origin, get_type_hints

from iree.compiler import ir
from numpy.typing import DTypeLike

from layerfold.dialect.encoding import codec
from layerfold.dialect.fields import REQUIRED, AttributeField, Field, OperandField
from layerfold.dialect.types import FLOAT32, Quantization, TensorType, require
from layerfold.errors import NetworkError, quoted
from layerfold.signature import Shape

if TYPE_CHECKING:
    from layerfold.dialect.network import Network

OPS: dict[str, type["Op"]] = {}
"""Every op of the dialect, by its name after `nn.`."""


@dataclass(frozen=True, repr=False)
class Value:
    """A tensor in a network: result `index` of `producer` or, with no producer, an input."""

    network: "Network"
    producer: "Op | None"
    index: int

    @property
    def mlir(self) -> ir.Value:
        if self.producer is None:
            return self.network.body.arguments[self.index]
        return self.producer.mlir.results[self.index]

    @property
    def type(self) -> TensorType:
        return self.network.decode_type(self.mlir.type)

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def is_used(self) -> bool:
        return next(self.mlir.uses, None) is not None

    @property
    def sole_user(self) -> "Op | None":
        """The op that reads this value, if it is read just once and is not an output."""
        uses = self.mlir.uses
        first, second = next(uses, None), next(uses, None)
        if first is None or second is not None or first.owner.operation.name == "func.return":
            return None
        return self.network.view(first.owner.operation)

    def __repr__(self) -> str:
        source = self.producer or f"input {quoted(list(self.network.inputs)[self.index])}"
        return f"<{self.type} from {source}>"


Operand = Value


class Declared(NamedTuple):
    """What the author of a layer said of its result, where the operands cannot tell."""

    dtype: DTypeLike | None = None
    quantization: Quantization | None = None


class Op:
    """A layer. A subclass with a `name` declares the op `nn.<name>` and the builder method.

    Its annotations are its fields, in the order of the builder's arguments: `Operand`s first, then
    attributes. The last operands may be `Operand | None`, or one `tuple[Operand, ...]`. `infer`
    checks the fields and gives the result's type; it serves the builder and the verifier alike.
    A subclass without a name is a trait, which rules and lowerings can match.
    """

    mnemonic: ClassVar[str]
    fields: ClassVar[tuple[Field, ...]] = ()
    signature: ClassVar[Signature]

    def __init_subclass__(cls, name: str | None = None) -> None:
        fields: list[Field] = []
        for key, hint in get_type_hints(cls).items():
            if get_origin(hint) is ClassVar:
                continue
            default = getattr(cls, key, REQUIRED)
            default = default.default if isinstance(default, Field) else default
            if hint in (Operand, Operand | None, tuple[Operand, ...]):
                position = sum(isinstance(field, OperandField) for field in fields)
                fields.append(OperandField(key, default, position, get_origin(hint) is tuple))
            else:
                fields.append(AttributeField(key, default, codec(hint)))
            setattr(cls, key, fields[-1])
        cls.fields = tuple(fields)
        cls.signature = Signature(
            [Parameter(f.name, Parameter.POSITIONAL_OR_KEYWORD, default=f.default) for f in fields]
        )
        if name is not None:
            require(name not in OPS, f"the dialect already has an op named {quoted(name)}")
            cls.mnemonic, OPS[name] = name, cls

    def __init__(self, network: "Network", mlir: ir.Operation) -> None:
        self.network = network
        self._mlir: ir.Operation | None = mlir
        self.declared = Declared()

    def infer(self) -> TensorType | tuple[TensorType, ...]:
        """Check the operands and attributes with `require`, and give the type of each result."""
        raise NotImplementedError

    def computed(self, shape: Shape, *operands: Value) -> TensorType:
        """The type of arithmetic on `operands`: float32 if they are, else quantized as declared."""
        types = [operand.type for operand in operands]
        if all(type.dtype == FLOAT32 for type in types):
            return TensorType(shape)
        if not all(type.quantization and type.axis is None for type in types):
            found = " and ".join(map(str, types))
            raise NetworkError(f"it computes in float32, or quantized per tensor, but got {found}")
        result = self.quantized(shape, types[0].dtype)
        require(result.axis is None, "its result must be quantized per tensor")
        return result

    def quantized(self, shape: Shape, dtype: DTypeLike) -> TensorType:
        """The declared, quantized type of the result; `dtype` is the default for its storage."""
        declared = self.declared
        require(declared.quantization, "its result is quantized, so give its quantization")
        storage = dtype if declared.dtype is None else declared.dtype
        return TensorType(shape, storage, declared.quantization)

    def result_types(self, declared: Declared) -> tuple[TensorType, ...]:
        """Check this op against its declaration, and infer the types that its results must have."""
        operands = [field for field in self.fields if isinstance(field, OperandField)]
        count, least = len(self.mlir.operands), sum(f.default is REQUIRED for f in operands)
        require(count >= least, f"it needs {least} operand(s), but has {count}")
        bounded = count <= len(operands) or any(field.variadic for field in operands)
        require(bounded, f"it takes at most {len(operands)} operand(s), but has {count}")
        known = self.attributes
        for name in self.mlir.attributes:
            require(name in known, f"it has no attribute named {quoted(name)}")
        self.declared = declared
        inferred = self.infer()
        return inferred if isinstance(inferred, tuple) else (inferred,)

    @property
    def mlir(self) -> ir.Operation:
        """The operation itself. Only this handle knows when its memory has been freed."""
        if self._mlir is None:
            raise NetworkError(f"this nn.{self.mnemonic} has been erased from its network")
        return self._mlir

    def forget(self) -> None:
        self._mlir = None

    @property
    def name(self) -> str:
        """The name of the source layer that this op came from or, failing that, its line."""
        return location_name(self.mlir.location)

    @property
    def operands(self) -> tuple[Value, ...]:
        return tuple(self.network.value(operand) for operand in self.mlir.operands)

    @property
    def attributes(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in self.fields if isinstance(f, AttributeField)}

    @property
    def results(self) -> tuple[Value, ...]:
        return tuple(Value(self.network, self, index) for index in range(len(self.mlir.results)))

    @property
    def result(self) -> Value:
        require(len(self.mlir.results) == 1, f"nn.{self.mnemonic} has several results")
        return Value(self.network, self, 0)

    def __repr__(self) -> str:
        if self._mlir is None:
            return f"an erased nn.{self.mnemonic}"
        return f"layer {quoted(self.name)} (nn.{self.mnemonic})"


def location_name(location: ir.Location) -> str:
    if isinstance(location, ir.NameLoc):
        return str(location.name_str)
    return f"line {location.start_line}" if isinstance(location, ir.FileLineColLoc) else "unnamed"
