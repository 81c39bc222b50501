"""Where a kernel's packing has put each weight, so that the packing can be undone."""

import math
from dataclasses import dataclass

import numpy as np

from layerfold.support.signature import Array, Shape


@dataclass(frozen=True, kw_only=True, eq=False)
class Packing:
    """The weights are a matrix, whose `[r, c]` is a sum over terms `t`:

        factors[t, c] * packed[rows[r] + columns[t, c]]

    Most packings only move weights, and so have one term and no `factors`.
    """

    rows: Array
    columns: Array
    factors: Array | None = None
    cuts: tuple[slice, ...] = ()
    """Runs of rows that may be matrices of their own in the source, if layers were merged."""

    @classmethod
    def plain(cls, shape: Shape) -> "Packing":
        """Of an array that is stored as it is."""
        count = next((size for size in shape if size > 1), 1)
        depth = math.prod(shape) // count
        return cls(rows=np.arange(count) * depth, columns=np.arange(depth)[None])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.columns.shape[1]

    def unpack(self, packed: Array, rows: slice | Array) -> Array:
        """These rows of the matrix. If there are several terms, they are added in float64."""
        terms = [packed[self.rows[rows, None] + columns] for columns in self.columns]
        if self.factors is None and len(terms) == 1:
            return np.asarray(terms[0])
        factors = np.ones(self.columns.shape) if self.factors is None else self.factors
        return np.asarray(sum(map(np.multiply, terms, factors)))
