"""The dialect in IRDL, with which stock `iree-opt` and `mlir-opt` register and verify it."""

from layerfold.dialect.fields import REQUIRED, AttributeField, OperandField
from layerfold.dialect.op import OPS, Op
from layerfold.dialect.slots import operand_slots, result_count, result_slots

_TENSOR = '"!builtin.tensor"'


def irdl() -> str:
    """The text of a file for `--irdl-file`, with every op that is declared now."""
    operations = "".join(_operation(kind) for _, kind in sorted(OPS.items()))
    return f"irdl.dialect @nn {{\n{operations}}}\n"


def _operation(kind: type[Op]) -> str:
    """IREE's bindings lack the dialect `irdl`, so this is written as text.

    A constraint stands for one type, so each operand, result and slot of a list has its own.
    """
    fields = zip(kind.operand_fields, operand_slots(kind), strict=True)
    operands = {name: _variadicity(f) for f, count in fields for name in _numbered(f.name, count)}
    results = _results(kind)
    required = [f for f in kind.fields if isinstance(f, AttributeField) and f.default is REQUIRED]
    regions = [field.name for field in kind.region_fields]
    lines = [f"%{name} = irdl.base {_TENSOR}" for name in (*operands, *results)]
    lines += [line for f in required for line in _constraint(f.name, f.codec.stored_as)]
    lines += [f"%{name} = irdl.region" for name in regions]
    listed = {
        "operands({})": [f"{name}: {how}%{name}" for name, how in operands.items()],
        "attributes {{{}}}": [f'"{field.name}" = %{field.name}' for field in required],
        "regions({})": [f"{name}: %{name}" for name in regions],
        "results({})": [f"{name}: {how}%{name}" for name, how in results.items()],
    }
    lines += [f"irdl.{form.format(', '.join(items))}" for form, items in listed.items() if items]
    body = "".join(f"    {line}\n" for line in lines)
    return f"  irdl.operation @{kind.mnemonic} {{\n{body}  }}\n"


def _constraint(name: str, stored_as: str | None) -> list[str]:
    forms = {f"%{name}_{x}": f'irdl.base "#builtin.{x}"' for x in (stored_as or "").split()}
    choice = f"irdl.any_of({', '.join(forms)})" if forms else "irdl.any"
    return [*(f"{value} = {form}" for value, form in forms.items()), f"%{name} = {choice}"]


def _variadicity(field: OperandField) -> str:
    return "" if field.is_single else "variadic " if field.variadic else "optional "


def _results(kind: type[Op]) -> dict[str, str]:
    if (count := result_count(kind)) is None:
        return dict.fromkeys(_numbered("results", result_slots(kind)), "variadic ")
    return dict.fromkeys(_numbered("result", count), "")


def _numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}{index}" for index in range(count)]
