"""An op's builder method, and the types that it takes and gives."""

from collections.abc import Callable
from enum import StrEnum
from inspect import Parameter, Signature, getdoc
from typing import TYPE_CHECKING, Any, get_args, get_origin

from layerfold.dialect.encoding import OpenPairs, OpenRows, OpenSize, OpenSizes, Pairs
from layerfold.dialect.fields import OperandField, RegionField
from layerfold.dialect.types import TensorType
from layerfold.support.signature import Array

if TYPE_CHECKING:
    from layerfold.dialect.network import Network
    from layerfold.dialect.op import Op

SHARED = {
    "name": "str | None",
    "dtype": "DTypeLike | None",
    "quantization": "Quantization | None",
    "result": "TensorType | None",
}
"""What every builder takes besides its op's fields."""

# A builder takes more than its op gives back: any iterable for a tuple, and numpy's numbers.
_ACCEPTED: dict[Any, str] = {
    bool: "bool",
    int: "SupportsIndex",
    float: "SupportsFloat",
    str: "str",
    tuple[int, ...]: "Iterable[SupportsIndex]",
    tuple[float, ...]: "Iterable[SupportsFloat]",
    tuple[tuple[int, ...], ...]: "Iterable[Iterable[SupportsIndex]]",
    tuple[TensorType, ...]: "Iterable[TensorType]",
    Pairs: "Iterable[Iterable[SupportsIndex]]",
    OpenSize: "SupportsIndex | str",
    OpenSizes: "Iterable[SupportsIndex | str]",
    OpenPairs: "Iterable[Iterable[SupportsIndex | str]]",
    OpenRows: "Iterable[Iterable[SupportsIndex | str]]",
    Array: "np.ndarray | np.generic",
}


class _Source(str):
    """An annotation, which `help` shows without quotes."""

    __repr__ = str.__str__


def builder(kind: type["Op"], hints: dict[str, Any]) -> Callable[..., Any]:
    """The method for an op whose fields are annotated with `hints`."""

    def method(self: "Network", /, *arguments: Any, **keywords: Any) -> Any:
        return self._call_builder(kind, arguments, keywords)

    parameters = [Parameter("self", Parameter.POSITIONAL_ONLY)]
    for index, field in enumerate(kind.fields):
        if isinstance(field, OperandField):
            accepted = "Sequence[Value]" if field.variadic else "Value"
            accepted += " | None" * (field.default is None)
        elif isinstance(field, RegionField):
            accepted = "Network"
        else:
            accepted = _accepted(hints[field.name])
            accepted += " | Tensor" * (not index and hints[field.name] == Array)
        default = field.default.value if isinstance(field.default, StrEnum) else field.default
        plain = kind.signature.parameters[field.name]
        parameters.append(plain.replace(default=default, annotation=_Source(accepted)))
    parameters += [
        Parameter(key, Parameter.KEYWORD_ONLY, default=None, annotation=_Source(accepted))
        for key, accepted in SHARED.items()
        if key not in kind.signature.parameters
    ]
    method.__name__, method.__qualname__ = kind.mnemonic, f"Network.{kind.mnemonic}"
    method.__doc__, method.__annotations__ = getdoc(kind), {}
    vars(method)["__signature__"] = Signature(parameters, return_annotation=_Source(_given(kind)))
    return method


def _accepted(hint: Any) -> str:
    if isinstance(hint, type) and issubclass(hint, StrEnum):
        return f"Literal{[each.value for each in hint]} | str"  # Editors offer the choices.
    return _ACCEPTED.get(hint, "Any")


def _given(kind: type["Op"]) -> str:
    """Where the number of results varies, one comes alone and several come as a tuple."""
    inferred = getattr(kind.infer, "__annotations__", {}).get("return")
    if inferred in (TensorType, "TensorType"):
        return "Value"
    if get_origin(inferred) is tuple and set(results := get_args(inferred)) == {TensorType}:
        return f"tuple[{', '.join(['Value'] * len(results))}]" if results[1:] else "Value"
    return "Any"
