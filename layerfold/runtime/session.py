"""Calling a compiled model."""

import os
import threading
import warnings
import weakref
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

import numpy as np

from layerfold.errors import (
    FallbackWarning,
    FileError,
    InputError,
    LayerfoldError,
    TargetError,
    blaming,
    quoted,
)
from layerfold.runtime import devices
from layerfold.runtime.cpu import CpuPart
from layerfold.runtime.model import IREE_VERSION, Executable
from layerfold.runtime.module import cpu_for, has_state
from layerfold.runtime.open_part import OpenPart
from layerfold.runtime.plan import Plan
from layerfold.runtime.resting import Resting, Runner
from layerfold.runtime.sequence import PartSequence
from layerfold.support.debugging import Debugging, Observer, observer
from layerfold.support.files import PathLike
from layerfold.support.seeds import NEXT_CALL, check_seed, first_key
from layerfold.support.signature import Array, Arrays, TensorSpec, match
from layerfold.targets import check_threads, vulkan


class Session:
    """A model, ready to run on this machine. `model` is a Model or the path of a `.lfm`.

    It keeps the model's state from call to call, and calls on it take turns. Several Sessions on
    one Model share its weights on the CPU, and each has state of its own.

    `device` chooses a Vulkan device, by its number or a part of its name. Without it, a model that
    no device here can run or load uses its CPU variant, if it has one, with a `FallbackWarning`.
    So does one that only a software rasterizer can run, unless its target is that `vulkan:N`.

    Debug layers call `debug(name, array)`. If `debug` is a folder, they write `<name>.npy` there;
    by default, they print a line of JSON on stderr.

    Random layers give new numbers in each call, which follow from `seed`. Without one, each Session
    takes its own from the system's entropy.
    """

    def __init__(
        self,
        model: Executable | PathLike,
        threads: int = 1,
        *,
        debug: Debugging = None,
        device: int | str | None = None,
        seed: int | None = None,
    ) -> None:
        self._seed = check_seed(seed)
        self.threads, self._observe = check_threads(threads), observer(debug)
        if isinstance(model, Executable):
            self._open(model, device)
        elif isinstance(model, str | os.PathLike):
            executable = Executable.load(model)
            with blaming(model):
                self._open(executable, device)
        else:
            raise InputError(f"expected a compiled Model or a path, but got {type(model).__name__}")

    def _open(self, model: Executable, device: int | str | None) -> None:
        plan, gpus = _runnable(model, device)
        if model.is_stale:
            raise FileError(
                f"it was compiled with IREE {model.iree_version}, and this is {IREE_VERSION}; "
                "rebuild it with `layerfold compile`"
            )
        try:
            runner = self._runner_of(plan, gpus)
        except LayerfoldError as error:
            if not any(gpus) or device is not None or not (fallback := _cpu_variant(model)):
                raise
            _warn(plan := fallback, str(error))
            runner = self._runner_of(plan, gpus := [None] * len(plan.parts))
        self.inputs, self.outputs = list(model.inputs), list(model.outputs)
        self.target, self.targets = plan.parts[0].target, plan.targets
        self._inputs, self._outputs = model.inputs, model.outputs
        self._key = self._first_key = first_key(self._seed) if plan.is_random else None
        self._lock, self._runner = threading.Lock(), runner
        self._has_threads = any(gpus) or (
            self.threads > 1 and not all(p.is_small for p in plan.parts)
        )
        _OPEN.add(self)

    def _runner_of(self, plan: Plan, gpus: Sequence[vulkan.Device | None]) -> Runner:
        opened = partial(_opened, plan, gpus, self.threads, self._observe)
        can_rest = any(gpus) and not plan.carried and not any(map(has_state, plan.parts))
        return Resting(opened) if can_rest else opened()

    def run(self, inputs: Arrays, out: Arrays | None = None) -> list[Array]:
        """The outputs, for a list of inputs or a dict of them by name.

        The arrays are new, and the caller's to keep; or they are those of `out`, filled in.
        On a CPU, large arrays that are contiguous, writable and aligned to 64 bytes are not copied.
        """
        arrays = match(self._inputs, inputs)
        results = None if out is None else _writable(self._outputs, out)
        with self._lock:
            if self._key is None:
                return self._runner.run(arrays, results)
            results = self._runner.run([*arrays, self._key], results)
            self._key = self._key + NEXT_CALL
            return results

    def reset(self) -> None:
        """Put the model's state back to how it began, and start its random numbers over."""
        with self._lock:
            self._runner.reset()
            self._key = self._first_key

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{quoted(spec.name)}: {spec}" for spec in specs)
            for specs in (self._inputs, self._outputs)
        )
        threads = f"{self.threads} thread{'s' * (self.threads != 1)}"
        return f"<Session ({inputs}) -> ({outputs}) on {', '.join(self.targets)}, {threads}>"


def _opened(
    plan: Plan, gpus: Sequence[vulkan.Device | None], threads: int, observe: Observer
) -> Runner:
    first, *others = plan.parts
    is_direct = (
        not others and not gpus[0] and (first.inputs, first.outputs) == (plan.sources, plan.sinks)
    )
    if not is_direct and not plan.is_open:
        return PartSequence(plan, gpus, threads, observe)
    device = devices.gpu(gpus[0].index) if gpus[0] else cpu_for(first, threads)
    if plan.is_open:
        return OpenPart(plan, device, observe)
    return CpuPart(first, plan.tensors, device, observe)


class _Lost:
    """Stands in for a runner that a fork left without its threads, or in the middle of a call."""

    def run(self, *_: object, **__: object) -> NoReturn:
        raise LayerfoldError("this Session's threads did not survive a fork; open a new Session")

    reset = run


_OPEN = weakref.WeakSet[Session]()


def _after_fork() -> None:
    for session in _OPEN:
        if session._has_threads or session._lock.locked():
            devices.abandon(session._runner)
            session._runner, session._lock = _Lost(), threading.Lock()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_after_fork)


def _runnable(
    model: Executable, device: int | str | None
) -> tuple[Plan, list[vulkan.Device | None]]:
    """The plan to run, and the GPU of each of its parts. No code is loaded before this."""

    def gpus(plan: Plan) -> list[vulkan.Device | None]:
        return [part.target.require_runnable(device) for part in plan.parts]

    if model.fallback is None or device is not None:
        return model.plan, gpus(model.plan)
    try:
        found = gpus(model.plan)
    except TargetError as error:
        reason, cpus = str(error), gpus(model.fallback)
    else:
        # If the variant is for another CPU, a slow device is all there is.
        if not (reason := _objection(model.plan, found)) or not _cpu_variant(model):
            return model.plan, found
        cpus = gpus(model.fallback)
    _warn(model.fallback, reason, depth=1)
    return model.fallback, cpus


def _cpu_variant(model: Executable) -> Plan | None:
    """If it has one that runs here."""
    try:
        for part in model.fallback.parts if model.fallback else ():
            part.target.require_runnable()
    except TargetError:
        return None
    return model.fallback


def _warn(plan: Plan, reason: str, depth: int = 0) -> None:
    message = f"running on {', '.join(plan.targets)} alone: {reason}"
    warnings.warn(message, FallbackWarning, stacklevel=4 + depth)


def _objection(plan: Plan, gpus: Sequence[vulkan.Device | None]) -> str:
    """Why the CPU is preferred to these devices for the parts, if it is."""
    for part, gpu in zip(plan.parts, gpus, strict=True):
        if gpu and (objection := part.target.objection_to(gpu)):
            return objection
    return ""


def _writable(specs: Sequence[TensorSpec], out: Arrays) -> list[Array]:
    results = match(specs, out, "output")
    for index, (spec, result) in enumerate(zip(specs, results, strict=True)):
        if not result.flags.writeable:
            raise InputError(f"output {quoted(spec.name)} cannot go into a read-only array")
        if any(np.shares_memory(result, other) for other in results[:index]):
            raise InputError(f"output {quoted(spec.name)} shares its memory with another output")
    return results
