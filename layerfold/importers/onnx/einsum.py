"""Einsum, as matrix products of two operands at a time."""

import math
from typing import NamedTuple

import numpy as np

from layerfold.dialect import Value, require
from layerfold.dialect.types import INT32
from layerfold.importers.onnx.matrix import multiplied
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.values import reshaped


class _Term(NamedTuple):
    value: Value
    labels: str

    def size(self, label: str) -> int:
        return self.value.shape[self.labels.index(label)]

    def arranged(self, *groups: str) -> Value:
        """With an axis for each group of labels."""
        order = [self.labels.index(label) for label in "".join(groups)]
        x = self.value.network.transpose(self.value, order)
        return reshaped(x, [math.prod(map(self.size, group)) for group in groups])

    def summed(self, kept: str) -> "_Term":
        x = self.value
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        labels = "".join(label for label in self.labels if label in kept)
        return _Term(x.network.reduce(x, axes), labels) if axes else self


def _parsed(equation: str, inputs: list[Value]) -> tuple[list[_Term], str]:
    """The axes of an ellipsis get labels of their own, counted from its end."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms, longest = [], ""
    for x, text in zip(inputs, left.split(","), strict=True):
        count = x.rank - len(text.replace("...", ""))
        hidden = "".join(chr(0x100 + place) for place in reversed(range(count)))
        terms.append(_Term(x, text.replace("...", hidden)))
        require(len(terms[-1].labels) == x.rank, f"{text!r} does not fit {x.type}")
        longest = max(longest, hidden, key=len)
    once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
    return terms, right.replace("...", longest) if arrow else longest + "".join(once)


def _diagonal(term: _Term) -> _Term:
    """With each label once."""
    for label in (each for each in term.labels if term.labels.count(each) > 1):
        x, size = term.value, term.size(label)
        pair = [axis for axis, each in enumerate(term.labels) if each == label][:2]
        others = [axis for axis in range(x.rank) if axis not in pair]
        flat = reshaped(
            x.network.transpose(x, pair + others), (size * size, *(x.shape[a] for a in others))
        )
        steps = x.network.constant(np.arange(size, dtype=INT32) * (size + 1))
        labels = label + "".join(term.labels[axis] for axis in others)
        return _diagonal(_Term(x.network.gather(flat, steps), labels))
    return term


def _product(node: Node, a: _Term, b: _Term, kept: str) -> _Term:
    a, b = a.summed(kept + b.labels), b.summed(kept + a.labels)
    batch = "".join(x for x in a.labels if x in b.labels and x in kept)
    inner = "".join(x for x in a.labels if x in b.labels and x not in kept)
    rows, columns = ("".join(x for x in t.labels if x not in batch + inner) for t in (a, b))
    groups = [batch] * bool(batch)
    y = multiplied(node, a.arranged(*groups, rows, inner), b.arranged(*groups, inner, columns))
    shape = [*map(a.size, batch + rows), *map(b.size, columns)]
    return _Term(reshaped(y, shape), batch + rows + columns)


@converts("Einsum")
def einsum(node: Node) -> Value:
    terms, result = _parsed(node.attribute("equation"), node.inputs)
    terms = list(map(_diagonal, terms))
    sizes = {x: t.size(x) for t in terms for x in t.labels if t.size(x) != 1}
    for index, (x, labels) in enumerate(terms):
        if (shape := tuple(sizes.get(label, 1) for label in labels)) != x.shape:
            terms[index] = _Term(node.network.broadcast_to(x, shape), labels)
    total, *rest = terms
    while rest:
        term, *rest = rest
        total = _product(node, total, term, result + "".join(each.labels for each in rest))
    return total.summed(result).arranged(*result)
