"""The operands that an operation takes, in a short notation.

A form is `inputs > outputs`, and `|` separates several. Each word is a letter for a type, perhaps
with `?` if the operand may be omitted, and then a count, or `*` for any number. What follows a `[`
may be left off.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from layerfold.importers.nnapi.status import valid
from layerfold.importers.nnapi.types import Lifetime, Operand, OperandType as Type

_FLOATS = {Type.TENSOR_FLOAT32: Type.FLOAT32, Type.TENSOR_FLOAT16: Type.FLOAT16}
_QUANTIZED = {Type.TENSOR_QUANT8_ASYMM, Type.TENSOR_QUANT8_ASYMM_SIGNED}
_SYMMETRIC = {Type.TENSOR_QUANT8_SYMM, Type.TENSOR_QUANT8_SYMM_PER_CHANNEL}
_FIXED = {
    "A": {type for type in Type if type.is_tensor},
    "B": {Type.TENSOR_BOOL8},
    "C": _SYMMETRIC,
    "F": set(_FLOATS),
    "H": {Type.TENSOR_QUANT16_SYMM},
    "I": {Type.TENSOR_INT32},
    "Q": _QUANTIZED,
    "U": {Type.TENSOR_QUANT8_ASYMM},
    "X": set(Type) - {Type.SUBGRAPH},
    "b": {Type.BOOL},
    "g": {Type.SUBGRAPH},
    "i": {Type.INT32},
    "r": set(_FLOATS.values()),
}
# These follow from the operation's own type, which is that of its first `T`.
_RELATIVE: dict[str, Callable[[Type], set[Type]]] = {
    "T": lambda own: {own},
    "W": lambda own: {own, *(_SYMMETRIC if own in _QUANTIZED else ())},  # Weights.
    "S": lambda own: {Type.TENSOR_INT32 if own in _QUANTIZED else own},  # A bias.
    "R": lambda own: {Type.TENSOR_QUANT16_ASYMM if own in _QUANTIZED else own},  # Boxes.
    "N": lambda own: {Type.TENSOR_QUANT16_SYMM if own in _QUANTIZED else own},  # Anchors.
    "f": lambda own: {_FLOATS.get(own, Type.FLOAT32)},
    "e": lambda own: {_FLOATS.get(own, Type.INT32)},  # An element.
}


@dataclass(frozen=True)
class Signature:
    """`types` has the letters of what `T` may be, and `rank` the most axes that it may have."""

    forms: str
    types: str
    rank: int | None

    def _fitting(self, inputs: int, outputs: int) -> Iterator[list[str]]:
        for form in self.forms.split("|"):
            first, second = form.split(">")
            for words in _spelled(first, inputs):
                yield from (words + more for more in _spelled(second, outputs))

    def optional(self, inputs: int, outputs: int) -> set[int]:
        """The places of the inputs that may be omitted."""
        forms = self._fitting(inputs, outputs)
        return {place for words in forms for place, word in enumerate(words) if "?" in word}

    def check(self, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
        forms = self._fitting(len(inputs), len(outputs))
        faults = [self._fault(words, inputs, outputs) for words in forms]
        valid(faults, f"no form of it has {len(inputs)} inputs and {len(outputs)} outputs")
        valid(None in faults, str(faults[0]))

    def _fault(
        self, words: list[str], inputs: Sequence[Operand], outputs: Sequence[Operand]
    ) -> str | None:
        operands = [*inputs, *outputs]
        own = operands[words.index("T")].type if "T" in words else Type.TENSOR_FLOAT32
        permitted = set[Type]().union(*(_FIXED[letter] for letter in self.types))
        for place, (word, operand) in enumerate(zip(words, operands, strict=True)):
            role = f"input {place}" if place < len(inputs) else f"output {place - len(inputs)}"
            types = _FIXED.get(word[0]) or _RELATIVE[word[0]](own)
            types = permitted if word == "T" and own not in permitted else types
            if operand.lifetime == Lifetime.NO_VALUE:
                if "?" not in word:
                    return f"its {role} cannot be omitted"
            elif operand.type not in types:
                names = " or ".join(sorted(each.name for each in types))
                return f"its {role} must be {names}, not {operand.type.name}"
            elif word == "T" and self.rank and len(operand.dimensions) > self.rank:
                return f"its {role} may have at most {self.rank} axes, and is {operand}"
        return None


def _spelled(side: str, count: int) -> Iterator[list[str]]:
    """Each way to have a word for each of `count` operands."""
    pieces = side.split("[")
    for end in range(len(pieces)):
        found = re.findall(r"([A-Za-z]\??)(\d*|\*)(?= |$)", " ".join(pieces[: end + 1]))
        spare = count - sum(int(times or 1) for _, times in found if times != "*")
        words = [w for w, times in found for _ in range(spare if times == "*" else int(times or 1))]
        if len(words) == count:
            yield words
