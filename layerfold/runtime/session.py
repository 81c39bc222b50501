"""Calling a compiled model."""

import os
import threading
import warnings
import weakref
from collections.abc import Sequence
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
from layerfold.runtime.open_part import OpenPart
from layerfold.runtime.plan import Plan
from layerfold.runtime.sequence import PartSequence
from layerfold.support.debugging import Debugging, observer
from layerfold.support.files import PathLike
from layerfold.support.seeds import NEXT_CALL, check_seed, first_key
from layerfold.support.signature import Array, Arrays, TensorSpec, match
from layerfold.targets import check_threads, vulkan


class Session:
    """A model, ready to run on this machine. `model` is a Model or the path of a `.lfm`.

    It keeps the model's state from call to call, and calls on it take turns. Several Sessions on
    one Model share its weights on the CPU, and each has state of its own.

    `device` chooses a Vulkan device, by its number or a part of its name. Without it, a model that
    no device here can run uses its CPU variant, if it has one, and gives a `FallbackWarning`.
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
        self.inputs, self.outputs = list(model.inputs), list(model.outputs)
        self.target, self.targets = plan.parts[0].target, plan.targets
        self._inputs, self._outputs = model.inputs, model.outputs
        self._key = self._first_key = first_key(self._seed) if plan.is_random else None
        self._lock = threading.Lock()
        first, *others = plan.parts
        self._has_threads = any(gpus) or (
            self.threads > 1 and not all(p.is_small for p in plan.parts)
        )
        self._runner: CpuPart | OpenPart | PartSequence | _Lost
        if plan.is_open:
            cpu = devices.cpu(1 if first.is_small else self.threads)
            self._runner = OpenPart(plan, cpu, self._observe)
        elif others or any(gpus) or (first.inputs, first.outputs) != (plan.sources, plan.sinks):
            self._runner = PartSequence(plan, gpus, self.threads, self._observe)
        else:
            cpu = devices.cpu(1 if first.is_small else self.threads)
            self._runner = CpuPart(first, plan.tensors, cpu, self._observe)
        _OPEN.add(self)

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


class _Lost:
    """Stands in for a runner that a fork left without its threads, or in the middle of a call."""

    def run(self, *_: object) -> NoReturn:
        raise LayerfoldError("this Session's threads did not survive a fork; open a new Session")

    reset = run


_OPEN = weakref.WeakSet[Session]()


def _after_fork() -> None:
    for session in _OPEN:
        if session._has_threads or session._lock.locked():
            devices.abandon(session._runner)
            session._runner, session._lock = _Lost(), threading.Lock()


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
        if not (reason := _objection(model.plan, found)):
            return model.plan, found
        try:
            cpus = gpus(model.fallback)
        except TargetError:  # The variant is for another CPU, so a slow device is all there is.
            return model.plan, found
    instead = ", ".join(model.fallback.targets)
    warnings.warn(f"running on {instead} alone: {reason}", FallbackWarning, stacklevel=4)
    return model.fallback, cpus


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
