"""The parts of a model, the tensors that pass between them, and their JSON."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from layerfold.runtime.memory import realigned
from layerfold.signature import Array, TensorSpec, with_tuples
from layerfold.targets import AnyTarget, Gpu, Target
from layerfold.vulkan import Limits

Indices = tuple[int, ...]
Json = dict[str, Any]

PLAN = "plan.json"
_STORED_NAME = re.compile(r"(part|import)\d+\.vmfb|state\d+\.bin")


@dataclass(frozen=True, eq=False)
class Part:
    """An IREE module, as aligned bytes that Sessions share, and the tensors of its `main`.

    `imports` are the modules of its PreCompiled layers. One that `is_small` runs on one thread.
    """

    target: AnyTarget
    module: Array = field(repr=False)
    inputs: Indices
    outputs: Indices
    imports: tuple[Array, ...] = field(default=(), repr=False)
    is_small: bool = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        """`pickle` and `deepcopy` put an array's bytes at any address."""
        module, *imports = map(realigned, (state["module"], *state["imports"]))
        vars(self).update(state, module=module, imports=tuple(imports))


class Carried(NamedTuple):
    """State that parts share: `tensor` is at first `initial`, and then the last `update`."""

    tensor: int
    update: int
    initial: Array


@dataclass(frozen=True, eq=False)
class Plan:
    """`parts` run in order, from the model's inputs, `sources`, to its outputs, `sinks`."""

    tensors: tuple[TensorSpec, ...]
    sources: Indices
    sinks: Indices
    parts: tuple[Part, ...]
    carried: tuple[Carried, ...] = ()

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(part.target.name for part in self.parts))

    def to_json(self, store: Callable[[str, str, Array], str]) -> Json:
        """`store(stem, suffix, data)` keeps a file, and gives its name."""
        parts = [
            {
                "file": store("part", ".vmfb", part.module),
                "target": target_to_json(part.target),
                "device": "vulkan" if isinstance(part.target, Gpu) else "local-sync",
                "inputs": part.inputs,
                "outputs": part.outputs,
                "imports": [store("import", ".vmfb", each) for each in part.imports],
                "small": part.is_small,
            }
            for part in self.parts
        ]
        return {
            "tensors": [spec.to_json() for spec in self.tensors],
            "sources": self.sources,
            "sinks": self.sinks,
            "parts": parts,
            "carried": [
                each._asdict() | {"initial": store("state", ".bin", each.initial)}
                for each in self.carried
            ],
        }

    @classmethod
    def from_json(cls, stored: Json, read: Callable[[str], Array]) -> "Plan":
        if "tensors" not in stored:  # One part, which has the model's own inputs and outputs.
            specs, count = stored["inputs"] + stored["outputs"], len(stored["inputs"])
            ends = range(count), range(count, len(specs))
            (part,) = stored["parts"]
            parts = [part | dict(zip(("inputs", "outputs"), ends, strict=True))]
            stored = {"tensors": specs, "sources": ends[0], "sinks": ends[1], "parts": parts}
        tensors = tuple(map(TensorSpec.from_json, stored["tensors"]))

        def indices(listed: Sequence[int]) -> Indices:
            return tuple(range(len(tensors)).index(each) for each in listed)

        def carried(tensor: int, update: int, initial: str) -> Carried:
            first, second = indices([tensor, update])
            spec = tensors[first]
            return Carried(first, second, read(initial).view(spec.dtype).reshape(spec.shape))

        return cls(
            tensors,
            indices(stored["sources"]),
            indices(stored["sinks"]),
            tuple(
                Part(
                    _target_from_json(each["target"]),
                    read(each["file"]),
                    indices(each["inputs"]),
                    indices(each["outputs"]),
                    tuple(map(read, each.get("imports", ()))),
                    bool(each.get("small")),
                )
                for each in stored["parts"]
            ),
            tuple(carried(**each) for each in stored.get("carried", ())),
        )

    def __post_init__(self) -> None:
        known = {*self.sources, *(each.tensor for each in self.carried)}
        known.update(index for index, spec in enumerate(self.tensors) if not spec.size)
        for part in self.parts:
            if not known.issuperset(part.inputs):
                raise ValueError("a part reads a tensor that no earlier one gives")
            known.update(part.outputs)
        if not self.parts or not known >= {*self.sinks, *(each.update for each in self.carried)}:
            raise ValueError("no part gives an output")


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
