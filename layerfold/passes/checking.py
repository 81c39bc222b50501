"""The checking mode: evaluating what each rewrite replaces, and what it puts in its place."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from layerfold.dialect import DefineSize, Network, Op, TensorType, Value
from layerfold.dialect.sizing import constraints_of
from layerfold.errors import CheckError, InputError, UnsupportedError, blaming
from layerfold.reference.control import SKIPPED, step
from layerfold.support.constraints import bound_sizes
from layerfold.support.dimensions import greatest, names_in, substituted
from layerfold.support.signature import Array, Arrays, match

# Random floats must often pass the limits of common clamps, such as 6.
_SPREAD, _SMALL_INTEGERS = 8, 8
_ROUNDING = {"float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
# Reassociating floats moves the few codes that lie at a tie, and those by one step.
_SHARE_OF_TIES = 0.02
# The first open size, and how much larger each next one is.
_TRIED_SIZES = (5, 2), (8, 0), (32, 32), (64, 0), (224, 0), (1024, 0), (1, 0)


class Checker:
    """The array of each value of a network, computed when it is first needed.

    A rewrite is judged on the operands that the original saw, so rounding does not pile up.
    """

    def __init__(self, network: Network, inputs: bool | Arrays) -> None:
        self.network, self._guessed = network, set[Op]()
        given, self._sizes = {}, dict.fromkeys(network.open_sizes, 0)
        if isinstance(inputs, bool):
            self._sizes = _fitting_sizes(network)
        else:
            specs = [x.type.spec(name) for name, x in network.inputs.items()]
            given = dict(zip(network.inputs.values(), match(specs, inputs), strict=True))
            if not any(each.value.type.is_open for each in network.states.values()):
                self._sizes = bound_sizes(specs, [array.shape for array in given.values()])
        self._arrays = {x: self._noise(x, seed) for seed, x in enumerate(network.sources)}
        self._arrays |= {x: y for x, y in given.items() if y.shape == self._arrays[x].shape}
        for op in _definitions(network):
            self._array(op.result)
        self._undefined: list[Op] = []

    def _noise(self, x: Value, seed: int) -> Array:
        sizes = dict.fromkeys(names_in(x.shape), 1) | self._sizes
        return _noise(x.type.with_shape(greatest(n, 0) for n in substituted(x.shape, sizes)), seed)

    def compare_rewrite(self, op: Op, values: Sequence[Value], tolerance: float | None) -> None:
        for each in self._undefined:
            if not each.is_erased and self.network.precedes(each.result, op):
                self._array(each.result)
        expected = list(map(self._array, op.results))
        guesses = len(self._guessed)
        found = list(map(self._array, values))
        judged = op not in self._guessed and len(self._guessed) == guesses
        for old, new, before, after in zip(op.results, values, expected, found, strict=True):
            if judged and (change := _fault(old.type, before, after, tolerance)):
                raise CheckError(f"{_verdict(tolerance)}: {change}")
            if new.producer and not new.is_used and tolerance is None:
                self._arrays[new] = before
            del self._arrays[old]
        if tolerance is not None:
            self._forget_after(op)

    def _forget_after(self, op: Op) -> None:
        """What follows an approximation is computed anew, or the next rule would take its blame."""
        self._arrays = {
            x: array
            for x, array in self._arrays.items()
            if not (x.producer and x.producer.is_erased) and self.network.precedes(x, op)
        }
        self._undefined = _definitions(self.network)

    def compare_network(self, changed: "Checker", tolerance: float | None) -> None:
        """Compare the outputs of the same name and type, before and after a pass."""
        ends = {
            (port.name, port.is_state, y.type): y
            for port, y in zip(self.network.results, self.network.sinks, strict=True)
        }
        for port, new in zip(changed.network.results, changed.network.sinks, strict=True):
            if old := ends.get((port.name, port.is_state, new.type)):
                change = _fault(new.type, self._array(old), changed._array(new), tolerance)
                if change and len(self._guessed) == len(changed._guessed):
                    with blaming(self._first_to_differ(changed, tolerance) or port):
                        raise CheckError(f"{_verdict(tolerance)}: in {port}, {change}")

    def _first_to_differ(self, changed: "Checker", tolerance: float | None) -> Op | None:
        """Layers are paired by their names and types."""
        originals = defaultdict(list)
        for x, array in self._arrays.items():
            originals[x.producer and x.producer.name, x.type].append(array)
        for op in changed.network.ops:
            for y in filter(changed._arrays.__contains__, op.results if op.operands else ()):
                known = originals[op.name, y.type]
                if known and all(_fault(y.type, x, changed._arrays[y], tolerance) for x in known):
                    return op
        return None

    def _array(self, value: Value) -> Array:
        waiting = [value]
        while waiting:
            if waiting[-1] in self._arrays or not (op := waiting[-1].producer):
                waiting.pop()
            elif missing := [x for x in op.operands if x not in self._arrays]:
                waiting += missing
            else:
                self._arrays |= zip(op.results, self._evaluate(op), strict=True)
        return self._arrays[value]

    def _evaluate(self, op: Op) -> list[Array]:
        """What cannot be evaluated gives noise, so that the layers after it can be checked."""
        try:
            operands = [self._arrays[x] for x in op.operands]
            return step(op, operands, lambda name, array: None, self._sizes)
        except (InputError, UnsupportedError):
            self._guessed.add(op)
            if isinstance(op, DefineSize):
                self._sizes[str(op.size)] = 1
            return [self._noise(y, seed) for seed, y in enumerate(op.results)]


def _definitions(network: Network) -> list[Op]:
    return [op for op in network.ops if isinstance(op, DefineSize)]


def _fitting_sizes(network: Network) -> dict[str, int]:
    """The first of a few choices that meets the constraints. Unequal sizes show more faults."""
    names = network.open_sizes
    constraints = [x for x in constraints_of(network.ops if names else ()) if x.names <= {*names}]
    choices = [
        {name: least + index * step for index, name in enumerate(names)}
        for least, step in _TRIED_SIZES
    ]
    return next((x for x in choices if all(each.holds(x) for each in constraints)), choices[0])


def _noise(type: TensorType, seed: int) -> Array:
    random = np.random.default_rng(seed)
    if type.is_float:
        # One from each equal share of the range, so that even a small tensor spans it.
        shares = random.permutation(type.size) + random.random(type.size)
        return (
            ((2 * shares / max(type.size, 1) - 1) * _SPREAD).astype(type.dtype).reshape(type.shape)
        )
    low, high = type.limits
    if type.is_integer and type.dtype.itemsize > 1:
        low, high = -_SMALL_INTEGERS, _SMALL_INTEGERS
    return np.asarray(random.integers(low, high + 1, type.shape), type.dtype)


def _verdict(tolerance: float | None) -> str:
    if tolerance is None:
        return "it changed an answer"
    return f"it changed an answer by more than its tolerance of {float(tolerance):g}"


def _fault(type: TensorType, before: Array, after: Array, tolerance: float | None) -> str | None:
    """How two results differ, if it is by more than rounding and more than any tolerance."""
    if before is SKIPPED or after is SKIPPED:
        return None
    if before.shape != after.shape:
        return f"the shape {before.shape} became {after.shape}"
    if not (change := _difference(type, before, after)) or tolerance is None:
        return change
    if not type.is_float and not type.quantization:  # An index or a bool is right or wrong.
        share = np.mean(before != after)
        return f"{share:.3g} of the elements differ" if share > tolerance else None
    old, new = (_real(type, each) for each in (before, after))
    is_finite = np.isfinite(old) & np.isfinite(new)
    if not np.array_equal(old[~is_finite], new[~is_finite], equal_nan=True):
        return "the results differ in what is NaN or infinite"
    old, new = old[is_finite], new[is_finite]
    with np.errstate(divide="ignore"):
        share = np.linalg.norm(new - old) / np.linalg.norm(old)
    return f"the result is off by {share:.3g} of its norm" if share > tolerance else None


def _real(type: TensorType, array: Array) -> Array:
    return np.asarray((array.astype(np.float64) - type.zero_points) * type.scales)


def _difference(type: TensorType, before: Array, after: Array) -> str | None:
    """How two results differ, if it is by more than rounding."""
    wrong = np.asarray(before != after)
    with np.errstate(all="ignore"):
        old, new = before.astype(np.float64), after.astype(np.float64)
        if type.is_float:
            finite = np.abs(old[np.isfinite(old)])
            share = _ROUNDING[type.dtype.name]
            margin = share * (finite.mean() if finite.size else 0) + 1e-7
            wrong = np.asarray(~np.isclose(new, old, share, margin, equal_nan=True))
        elif type.quantization and wrong.sum() <= max(_SHARE_OF_TIES * wrong.size, 1):
            wrong = np.asarray(np.abs(new - old) > 1)
    if not wrong.any():
        return None
    place = tuple(np.argwhere(wrong)[0].tolist())
    first = f"at {list(place)}, {before[place]!s} became {after[place]!s}"
    return f"{wrong.sum()} of {wrong.size} elements differ; {first}"
