"""The parts of a model, the tensors that pass between them, and their JSON."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from layerfold.support.constraints import Constraint
from layerfold.support.dimensions import Dim, is_open, names_in
from layerfold.support.memory import ALIGNMENT, realigned
from layerfold.support.seeds import NEXT_CALL
from layerfold.support.signature import Array, TensorSpec, with_tuples
from layerfold.targets import AnyTarget, Gpu, Target
from layerfold.targets.vulkan import Limits

Indices = tuple[int, ...]
Json = dict[str, Any]

PLAN = "plan.json"
_STORED_NAME = re.compile(r"(part|import)\d+\.vmfb|state\d+\.bin")


class Store(Protocol):
    """Where the bytes that a plan names are kept."""

    def file(self, stem: str, suffix: str, content: Array) -> str:
        """Keep a file, and give its name."""

    def weights(self, content: Array) -> tuple[int, int]:
        """Keep a parameter, and give its offset and its size."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Part:
    """An IREE module, as aligned bytes that Sessions share, and the tensors of its `main`.

    `imports` are the modules of its PreCompiled layers, and `weights` the bytes of each parameter
    that it names. One that `is_small` runs on one thread. With open sizes, it takes a buffer for
    each of the outputs that it `fills`, which are numbered as its results are.
    """

    target: AnyTarget
    module: Array = field(repr=False)
    inputs: Indices
    outputs: Indices
    imports: tuple[Array, ...] = field(default=(), repr=False)
    weights: tuple[Array, ...] = field(default=(), repr=False)
    is_small: bool = False
    fills: Indices = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """`pickle` and `deepcopy` put an array's bytes at any address."""
        lists = {key: tuple(map(realigned, state[key])) for key in ("imports", "weights")}
        vars(self).update(state, module=realigned(state["module"]), **lists)


class Carried(NamedTuple):
    """State that parts share, or of open size: `tensor` is `initial`, then the last `update`.

    If it `grows`, its update is made in place, after what it holds.
    """

    tensor: int
    update: int
    initial: Array
    grows: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """`parts` run in order, from the model's inputs, `sources`, to its outputs, `sinks`.

    One that `is_open` has open sizes, which must meet its `constraints`, and a single part.
    One that `is_random` has one more source, the last, for the key of its random numbers.
    """

    tensors: tuple[TensorSpec, ...]
    sources: Indices
    sinks: Indices
    parts: tuple[Part, ...]
    carried: tuple[Carried, ...] = ()
    is_open: bool = False
    constraints: tuple[Constraint, ...] = ()
    is_random: bool = False

    @property
    def inputs(self) -> Indices:
        return self.sources[:-1] if self.is_random else self.sources

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(part.target.name for part in self.parts))

    def to_json(self, store: Store) -> Json:
        parts = [
            {
                "file": store.file("part", ".vmfb", part.module),
                "target": target_to_json(part.target),
                "device": "vulkan" if part.target.is_gpu else "local-sync",
                "inputs": part.inputs,
                "outputs": part.outputs,
                "imports": [store.file("import", ".vmfb", each) for each in part.imports],
                "weights": list(map(store.weights, part.weights)),
                "small": part.is_small,
                **({"fills": part.fills} if part.fills else {}),
            }
            for part in self.parts
        ]
        return {
            "tensors": [spec.to_json() for spec in self.tensors],
            "sources": self.sources,
            "sinks": self.sinks,
            "parts": parts,
            "carried": [
                each._asdict() | {"initial": store.file("state", ".bin", each.initial)}
                for each in self.carried
            ],
            "open": self.is_open,
            "random": self.is_random,
            "constraints": [each.to_json() for each in self.constraints],
        }

    @classmethod
    def from_json(cls, stored: Json, read: Callable[[str], Array], weights: Array) -> "Plan":
        tensors = tuple(map(TensorSpec.from_json, stored["tensors"]))

        def indices(listed: Sequence[int]) -> Indices:
            return tuple(range(len(tensors)).index(each) for each in listed)

        def parameter(offset: int, size: int) -> Array:
            if not 0 <= offset < offset + size <= weights.size or offset % ALIGNMENT:
                raise ValueError("a part names weights that it does not have")
            return weights[offset : offset + size]

        def carried(tensor: int, update: int, initial: str, grows: bool = False) -> Carried:
            first, second = indices([tensor, update])
            spec = tensors[first]
            shape = [0 if is_open(size) else size for size in spec.sizes]
            return Carried(
                first, second, read(initial).view(spec.dtype).reshape(shape), bool(grows)
            )

        return cls(
            tensors=tensors,
            sources=indices(stored["sources"]),
            sinks=indices(stored["sinks"]),
            parts=tuple(
                Part(
                    target=_target_from_json(each["target"]),
                    module=read(each["file"]),
                    inputs=indices(each["inputs"]),
                    outputs=indices(each["outputs"]),
                    imports=tuple(map(read, each["imports"])),
                    weights=tuple(parameter(*span) for span in each.get("weights", ())),
                    is_small=bool(each["small"]),
                    fills=tuple(map(range(len(stored["sinks"])).index, each.get("fills", ()))),
                )
                for each in stored["parts"]
            ),
            carried=tuple(carried(**each) for each in stored["carried"]),
            is_open=bool(stored.get("open")),
            is_random=bool(stored.get("random")),
            constraints=tuple(map(Constraint.from_json, stored.get("constraints", ()))),
        )

    def __post_init__(self) -> None:
        known = set(self._given)
        known.update(index for index, spec in enumerate(self.tensors) if not spec.size)
        for part in self.parts:
            if not known.issuperset(part.inputs):
                raise ValueError("a part reads a tensor that no earlier one gives")
            known.update(part.outputs)
        if not self.parts or not known >= {*self.sinks, *(each.update for each in self.carried)}:
            raise ValueError("no part gives an output")
        keys = [(x.shape, x.dtype) for x in map(self.tensors.__getitem__, self.sources[-1:])]
        if self.is_random and keys != [(NEXT_CALL.shape, NEXT_CALL.dtype)]:
            raise ValueError("it has no source for the key of its random numbers")
        axes = [size for index in self._given for size in self.tensors[index].sizes]
        named = {size.text for size in axes if isinstance(size, Dim) and size.is_name}
        grown = [self.tensors[each.update].sizes for each in self.carried if each.grows]
        sinks = [x.sizes for x in map(self.tensors.__getitem__, self.sinks) if x.size or x.is_open]
        grown += (sinks[place] for place in self.parts[0].fills)
        is_plain = self.is_open or not any(spec.is_open for spec in self.tensors)
        if (
            not is_plain
            or not names_in([axes, grown]) <= named
            or (self.is_open and self.parts[1:])
        ):
            raise ValueError("its open sizes do not fit its parts")

    @property
    def _given(self) -> Indices:
        return *self.sources, *(each.tensor for each in self.carried)


def listed_files(content: bytes) -> list[str]:
    """The files that an exported plan names. Anything but such a plan is a ValueError."""
    try:
        stored = json.loads(content)
        names = [name for part in stored["parts"] for name in (part["file"], *part["imports"])]
        names += [each["initial"] for each in stored["carried"]]
        has_keys = stored.keys() >= {"format", "iree", "tensors", "sources", "sinks"}
        if has_keys and names and all(map(_STORED_NAME.fullmatch, names)):
            return names
    except (LookupError, RecursionError, TypeError) as error:
        raise ValueError("it is not a plan") from error
    raise ValueError("it is not a plan")


def target_to_json(target: AnyTarget) -> Json:
    return asdict(target) | ({"limits": target.limits._asdict()} if isinstance(target, Gpu) else {})


def _target_from_json(stored: Json) -> AnyTarget:
    if not all(isinstance(each, str) for each in (stored["name"], *stored["features"])):
        raise TypeError("a target's name and features must be text")
    if "limits" in stored:
        return replace(
            Gpu(**with_tuples(stored)),
            limits=Limits(**{key: int(n) for key, n in stored["limits"].items()}),
        )
    return Target(**with_tuples(stored))
