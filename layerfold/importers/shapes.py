"""Fixing the shapes of a model's inputs, which the dialect needs to be static."""

from collections.abc import Mapping, Sequence

import numpy as np

from layerfold.errors import InputError, quoted, unknown
from layerfold.support.signature import Shape, Shapes


def fix_shapes(declared: Mapping[str, Sequence[int | None]], given: Shapes) -> dict[str, Shape]:
    """A shape for each input. None marks an open dimension; an open batch defaults to 1."""
    for name in given:
        if name not in declared:
            raise InputError(unknown("input", name, declared))
    return {name: _fix(name, shape, given.get(name)) for name, shape in declared.items()}


def _fix(name: str, declared: Sequence[int | None], given: Sequence[int] | None) -> Shape:
    pattern = "x".join("?" if size is None else str(size) for size in declared)
    if given is None:
        if None in declared[1:]:
            raise InputError(
                f"input {quoted(name)} has open dimensions ({pattern}); "
                f"give them with --shape {quoted(f'{name}={pattern}')}, a size for each ?"
            )
        return tuple(1 if size is None else size for size in declared)
    sizes = np.asarray(given)
    if sizes.shape != (len(declared),) or (sizes.size and sizes.dtype.kind not in "iu"):
        raise InputError(f"input {quoted(name)} is {pattern}, so it cannot have the shape {given}")
    return tuple(sizes.tolist())
