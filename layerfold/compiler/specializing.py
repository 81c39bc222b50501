"""Running a model whose shapes, axes or scales arrive with its inputs.

Where open sizes cannot express that, such a model is imported anew for each set of those values.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

from layerfold.importers.refusals import NeedsValues
from layerfold.support.signature import Array, Shapes

Variant = TypeVar("Variant")

# Each variant may hold a copy of the weights.
_MOST_VARIANTS = 16


class Specializer(Generic[Variant]):
    """`make(shapes, constants)` gives the variant for inputs of these shapes and these values.

    It raises `NeedsValues` to ask for more constants. The latest variants are kept.
    """

    def __init__(self, make: Callable[[Shapes, Mapping[str, Array]], Variant]) -> None:
        self._make, self._lock = make, threading.Lock()
        self._pinned = frozenset[str]()
        self._variants = OrderedDict[Hashable, Variant]()

    def prepare(self, shapes: Shapes) -> Variant | None:
        """The variant for these shapes, if no input's value is needed to make it."""
        try:
            return self._variant(shapes, {})
        except NeedsValues:
            return None

    def variant(self, arrays: Mapping[str, Array]) -> Variant:
        return self._variant({name: array.shape for name, array in arrays.items()}, arrays)

    def _variant(self, shapes: Shapes, arrays: Mapping[str, Array]) -> Variant:
        with self._lock:
            while True:
                constants = {name: arrays[name] for name in self._pinned if name in arrays}
                values = frozenset((name, array.tobytes()) for name, array in constants.items())
                if (key := (frozenset(shapes.items()), values)) in self._variants:
                    self._variants.move_to_end(key)
                    return self._variants[key]
                try:
                    self._variants[key] = self._make(shapes, constants)
                except NeedsValues as error:
                    self._pinned |= error.inputs
                    if not error.inputs & arrays.keys() - constants.keys():
                        raise
                if len(self._variants) > _MOST_VARIANTS:
                    self._variants.popitem(last=False)
