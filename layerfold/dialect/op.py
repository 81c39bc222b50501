"""Ops and values: Python's views of the MLIR module, which is the only graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature
from types import EllipsisType
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    NamedTuple,
    Self,
    TypeAlias,
    get_origin,
    get_type_hints,
)

import numpy as np
from iree.compiler import ir
from numpy.typing import ArrayLike, DTypeLike

from layerfold.dialect.builders import Builders
from layerfold.dialect.encoding import codec
from layerfold.dialect.fields import (
    REQUIRED,
    SEGMENTS,
    AttributeField,
    Field,
    OperandField,
    RegionField,
)
from layerfold.dialect.signatures import builder
from layerfold.dialect.types import CODES, Quantization, TensorType, require
from layerfold.errors import NetworkError, quoted, running
from layerfold.support.dimensions import Dim, is_open, substituted
from layerfold.support.signature import Shape

if TYPE_CHECKING:
    from layerfold.dialect.network import Network

OPS: dict[str, type["Op"]] = {}
"""Every op of the dialect, by its name after `nn.`."""


_Subscript: TypeAlias = "Value | ArrayLike | slice | EllipsisType | None"
_Operator = Callable[["Value", "Value | ArrayLike"], "Value"]


def _operator(operation: str) -> tuple[_Operator, _Operator]:
    """An operator and its reflection."""

    def forward(self: "Value", other: "Value | ArrayLike") -> "Value":
        return self.network.elementwise_binary(self, self.like(other), operation)

    return forward, lambda self, other: forward(self.like(other), self)


@dataclass(frozen=True, repr=False)
class Value:
    """A tensor in a network: result `index` of `producer` or, with no producer, an input.

    Indexing adds layers to its network, with numpy's meaning. So do `+`, `-`, `*`, `/` and `@`,
    unless it is quantized.
    """

    network: "Network"
    producer: "Op | None"
    index: int

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("sub")
    __mul__, __rmul__ = _operator("mul")
    __truediv__, __rtruediv__ = _operator("div")
    __array_ufunc__ = None  # So that numpy leaves `array * value` to us.
    __iter__ = None  # Python would index 0, 1, 2 and so on, and add a layer for each.

    def __neg__(self) -> "Value":
        return self.network.elementwise_unary(self, "neg")

    def __matmul__(self, other: "Value | ArrayLike") -> "Value":
        from layerfold.dialect.operators import matrix_product  # It needs the ops.

        with self.network.tentatively():
            return matrix_product(self, self.like(other))

    def __rmatmul__(self, other: ArrayLike) -> "Value":
        with self.network.tentatively():
            return self.like(other) @ self

    def __getitem__(self, index: "_Subscript | tuple[_Subscript, ...]") -> "Value":
        from layerfold.dialect.operators import subscripted

        with self.network.tentatively():
            return subscripted(self, index)

    def like(self, other: "Value | ArrayLike") -> "Value":
        """`other` itself, or its numbers as a constant of this value's dtype."""
        if isinstance(other, Value):
            return other
        if isinstance(other, Dim):
            size = self.network.sizes([other], ())
            return self.network.cast(size, dtype=self.type.dtype)
        numbers = np.asarray(other)
        with np.errstate(all="ignore"):
            stored = numbers.astype(self.type.dtype)
        exact = self.type.is_float or np.array_equal(stored, numbers)
        require(exact, f"{self.type.dtype} cannot hold that constant")
        return self.network.constant(stored)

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
    def users(self) -> list["Op"]:
        """The layers that read this value, once each and in order."""
        owners = [use.owner.operation for use in self.mlir.uses]
        found = {self.network.view(each) for each in owners if each.name != "func.return"}
        return sorted(found, key=self.network.position)

    @property
    def is_output(self) -> bool:
        """Whether it leaves the network, as an output or as state for the next call."""
        return any(use.owner.operation.name == "func.return" for use in self.mlir.uses)

    @property
    def sole_user(self) -> "Op | None":
        """The op that reads this value, if it is read just once and is not an output."""
        uses = self.mlir.uses
        first, second = next(uses, None), next(uses, None)
        if first is None or second is not None or first.owner.operation.name == "func.return":
            return None
        return self.network.view(first.owner.operation)

    def __repr__(self) -> str:
        source = self.producer or self.network.arguments[self.index]
        return f"<{self.type} from {source}>"


Operand = Value


class Declared(NamedTuple):
    """What the author of a layer said of its result, where the operands cannot tell."""

    dtype: DTypeLike | None = None
    quantization: Quantization | None = None


_UNDECLARED = Declared()


class Op:
    """A layer. A subclass with a `name` declares the op `nn.<name>` and the builder method.

    Its annotations are its fields, in the order of the builder's arguments: `Operand`s, which may
    also be `Operand | None` or `tuple[Operand, ...]`, then `Subgraph`s and attributes. `infer`
    checks the fields and gives the result's type; it serves the builder and the verifier alike.
    A subclass without a name is a trait, which rules and lowerings can match.
    """

    mnemonic: ClassVar[str]
    fields: ClassVar[tuple[Field, ...]] = ()
    operand_fields: ClassVar[tuple[OperandField, ...]] = ()
    region_fields: ClassVar[tuple[RegionField, ...]] = ()
    is_segmented: ClassVar[bool] = False
    signature: ClassVar[Signature]
    has_effect: ClassVar[bool] = False
    """Whether it must run even if nothing reads its result, or if that is known beforehand."""

    def __init_subclass__(cls, name: str | None = None) -> None:
        fields: list[Field] = []
        hints = get_type_hints(cls, include_extras=True)
        for key, hint in hints.items():
            if get_origin(hint) is ClassVar:
                continue
            default = getattr(cls, key, REQUIRED)
            default = default.default if isinstance(default, Field) else default
            if hint in (Operand, Operand | None, tuple[Operand, ...]):
                position = sum(isinstance(field, OperandField) for field in fields)
                fields.append(OperandField(key, default, position, get_origin(hint) is tuple))
            elif RegionField in getattr(hint, "__metadata__", ()):
                position = sum(isinstance(field, RegionField) for field in fields)
                fields.append(RegionField(key, default, position))
            else:
                fields.append(AttributeField(key, default, codec(hint)))
            setattr(cls, key, fields[-1])
        cls.fields = tuple(fields)
        cls.operand_fields = tuple(field for field in fields if isinstance(field, OperandField))
        cls.region_fields = tuple(field for field in fields if isinstance(field, RegionField))
        cls.is_segmented = not all(field.is_single for field in cls.operand_fields[:-1])
        cls.signature = Signature(
            [Parameter(f.name, Parameter.POSITIONAL_OR_KEYWORD, default=f.default) for f in fields]
        )
        if name is not None:
            _check_name(name)
            cls.mnemonic, OPS[name] = name, cls
            setattr(Builders, name, builder(cls, hints))

    def __init__(self, network: "Network", mlir: ir.Operation) -> None:
        self.network = network
        self._mlir: ir.Operation | None = mlir
        self.declared = _UNDECLARED
        self.place: tuple[float, ...] = ()
        self.decoded: dict[str, Any] = {}

    def __copy__(self) -> Self:
        """There is one view of each operation: a second would outlive its erasure."""
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def infer(self) -> TensorType | tuple[TensorType, ...]:
        """Check the operands and attributes with `require`, and give the type of each result."""
        raise NetworkError(f"the class {type(self).__name__} needs an `infer` method")

    def computed(self, shape: Shape, *operands: Value, integers: bool = False) -> TensorType:
        """The type of arithmetic on `operands`: their own float type, or quantized as declared.

        With `integers`, they may also be plain integers of one type.
        """
        types = [operand.type for operand in operands]
        plain = all(type.is_float or (integers and type.is_integer) for type in types)
        if plain and all(type.dtype == types[0].dtype for type in types):
            return TensorType(shape, types[0].dtype)
        if not all(t.quantization and t.axis is None and t.dtype in CODES for t in types):
            kind, found = "float or integer" if integers else "float", " and ".join(map(str, types))
            raise NetworkError(
                f"it computes in one {kind} type, or in 8 or 16 bits quantized per tensor, "
                f"but got {found}"
            )
        result = self.quantized(shape, types[0].dtype)
        require(result.axis is None, "its result must be quantized per tensor")
        require(result.dtype in CODES, "its result must have 8 or 16 bits")
        return result

    def declared_dtype(self, default: DTypeLike) -> DTypeLike:
        return default if self.declared.dtype is None else self.declared.dtype

    def quantized(self, shape: Shape, dtype: DTypeLike) -> TensorType:
        """The declared, quantized type of the result; `dtype` is the default for its storage."""
        require(self.declared.quantization, "its result is quantized, so give its quantization")
        return TensorType(shape, self.declared_dtype(dtype), self.declared.quantization)

    def result_types(self, declared: Declared) -> tuple[TensorType, ...]:
        """Check this op against its declaration, and infer the types that its results must have."""
        self._check_operands()
        known = [*self.attributes, *[SEGMENTS] * self.is_segmented]
        for name in self.mlir.attributes:
            require(name in known, f"it has no attribute named {quoted(name)}")
        regions = len(self.region_fields)
        require(len(self.mlir.regions) == regions, f"it must have {regions} region(s)")
        self.declared = declared
        with running():
            inferred = self.infer()
        require(inferred, "it must have a result")
        types = inferred if isinstance(inferred, tuple) else (inferred,)
        require(all(isinstance(each, TensorType) for each in types), "infer must give TensorTypes")
        return types

    def _check_operands(self) -> None:
        fields = self.operand_fields
        count, least = len(self.mlir.operands), sum(field.is_single for field in fields)
        require(count >= least, f"it needs {least} operand(s), but has {count}")
        bounded = count <= len(fields) or any(field.variadic for field in fields)
        require(bounded, f"it takes at most {len(fields)} operand(s), but has {count}")
        sizes = self.segment_sizes
        fits = len(sizes) == len(fields) and all(
            field.is_single <= size <= (count if field.variadic else 1)
            for field, size in zip(fields, sizes, strict=True)
        )
        require(fits and sum(sizes) == count, f"its {SEGMENTS} do not fit its operands")

    @property
    def segment_sizes(self) -> list[int]:
        """How many operands each operand field has."""
        if not self.is_segmented:
            singles = len(self.operand_fields) - 1
            return [1] * singles + [len(self.mlir.operands) - singles] if singles >= 0 else []
        attributes = self.mlir.attributes
        stored = SEGMENTS in attributes and isinstance(attributes[SEGMENTS], ir.DenseI32ArrayAttr)
        require(stored, f"it needs {SEGMENTS}, an array of i32")
        return list(attributes[SEGMENTS])

    def grouped(self, items: Sequence[Any]) -> dict[str, Any]:
        """One item for each operand, by field: a tuple for a list, and None for one left out."""
        return {field.name: field.pick(self, items) for field in self.operand_fields}

    @property
    def subgraphs(self) -> dict[str, "Network"]:
        return {f.name: getattr(self, f.name) for f in self.region_fields}

    @property
    def mlir(self) -> ir.Operation:
        """The operation itself. Only this handle knows when its memory has been freed."""
        if self._mlir is None:
            raise NetworkError(f"this nn.{self.mnemonic} has been erased from its network")
        return self._mlir

    @property
    def is_erased(self) -> bool:
        return self._mlir is None

    def forget(self) -> None:
        self._mlir = None
        self.decoded.clear()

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

    @property
    def is_open(self) -> bool:
        """Whether it has an open size anywhere."""
        values = (*self.operands, *self.results)
        return any(x.type.is_open for x in values) or is_open(list(self.attributes.values()))

    def with_sizes(self, sizes: Mapping[str, int]) -> dict[str, Any]:
        """The fields that change if these names of open sizes are replaced."""
        fields = {k: substituted(x, sizes) for k, x in self.attributes.items() if is_open(x)}
        return fields | {k: x.with_sizes(sizes) for k, x in self.subgraphs.items() if sizes}

    @property
    def is_dead(self) -> bool:
        return not any(result.is_used for result in self.results) and not self.must_run

    @property
    def must_run(self) -> bool:
        """Whether it has an effect, or holds a layer that has."""
        inner = (op for subgraph in self.subgraphs.values() for op in subgraph.ops)
        return self.has_effect or any(op.must_run for op in inner)

    def __repr__(self) -> str:
        if self._mlir is None:
            return f"an erased nn.{self.mnemonic}"
        return f"layer {quoted(self.name)} (nn.{self.mnemonic})"


class Verbatim(Op):
    """Does no arithmetic. Any other op computes on float16 and bfloat16 by way of float32."""


def is_built_in(definition: object) -> bool:
    return definition.__module__.startswith("layerfold.")


def _check_name(name: str) -> None:
    """A user's op may be declared anew, as it is when its plugin is edited and loaded again."""
    plain = isinstance(name, str) and name.isidentifier() and name.isascii()
    require(plain, f"an op's name must be an identifier, not {quoted(name)}")
    taken = name in OPS and is_built_in(OPS[name])
    require(not taken, f"the dialect already has an op named {quoted(name)}")


def location_name(location: ir.Location) -> str:
    if isinstance(location, ir.NameLoc):
        return str(location.name_str)
    return f"line {location.start_line}" if isinstance(location, ir.FileLineColLoc) else "unnamed"
