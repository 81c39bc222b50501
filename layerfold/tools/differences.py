"""Whether two runs of a model agree."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layerfold.support.signature import Array, TensorSpec, describe, is_float

Faults = dict[str, str]
Results = list[dict[str, Array]]
"""The outputs of each call, by name."""


@dataclass(frozen=True)
class Limits:
    steps: int
    tolerance: float | None
    float16: bool

    def fault(self, spec: TensorSpec, ours: Array, theirs: Array) -> str | None:
        if ours.shape != theirs.shape:
            return f"it is {spec.sized(ours.shape)}, not {describe(theirs.shape, theirs.dtype)}"
        if not is_float(spec.dtype):
            gap = int(np.abs(ours.astype(object) - theirs.astype(object)).max(initial=0))
            return f"off by up to {gap}" if gap > self.steps * (spec.scale is not None) else None
        ours, theirs = ours.astype(float), theirs.astype(float)
        is_finite = np.isfinite(ours) & np.isfinite(theirs)
        if not np.array_equal(ours[~is_finite], theirs[~is_finite], equal_nan=True):
            return "they differ in what is NaN or infinite"
        gap_norm, size = (
            float(np.linalg.norm(x))
            for x in ((ours[is_finite] - theirs[is_finite]), theirs[is_finite])
        )
        usual = 2e-2 if self.float16 or spec.dtype.itemsize == 2 else 2e-4
        limit, share = (
            usual if self.tolerance is None else self.tolerance,
            gap_norm / max(size, 1e-6),
        )
        return f"off by {share:.2g} of its norm" if share > limit else None

    def faults(self, specs: Sequence[TensorSpec], ours: Results, theirs: Results) -> Faults:
        """The first of each output that both have."""
        found = Faults()
        for number, (a, b) in enumerate(zip(ours, theirs, strict=True), 1):
            for spec in (each for each in specs if each.name in b):
                if fault := self.fault(spec, a[spec.name], b[spec.name]):
                    found.setdefault(spec.name, fault + f", in set {number}" * (len(ours) > 1))
        return found
