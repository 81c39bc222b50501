"""Calling a compiled model."""

import os
import threading
from collections.abc import Sequence

import iree.runtime as rt
import numpy as np

from layerfold.debugging import Debugging, observer
from layerfold.errors import FileError, InputError, LayerfoldError, blaming, quoted
from layerfold.files import PathLike
from layerfold.runtime import devices
from layerfold.runtime.model import IREE_VERSION, Executable
from layerfold.runtime.ports import Port
from layerfold.runtime.program import Program
from layerfold.signature import Array, Arrays, TensorSpec, match
from layerfold.targets import check_threads


class Session:
    """A model, ready to run on this machine. `model` is a Model or the path of a `.lfm`.

    It keeps the model's state from call to call, and calls on it take turns. Several Sessions on
    one Model share its weights, and each has state of its own.

    Debug layers call `debug(name, array)`. If `debug` is a folder, they write `<name>.npy` there;
    by default, they print a line of JSON on stderr.
    """

    def __init__(
        self, model: Executable | PathLike, threads: int = 1, *, debug: Debugging = None
    ) -> None:
        self.threads, self._observe = check_threads(threads), observer(debug)
        if isinstance(model, Executable):
            self._open(model)
        elif isinstance(model, str | os.PathLike):
            executable = Executable.load(model)
            with blaming(model):
                self._open(executable)
        else:
            raise InputError(f"expected a compiled Model or a path, but got {type(model).__name__}")

    def _open(self, model: Executable) -> None:
        model.target.require_runnable()
        if model.iree_version.split(".")[:2] != IREE_VERSION.split(".")[:2]:
            raise FileError(
                f"it was compiled with IREE {model.iree_version}, and this is {IREE_VERSION}; "
                "rebuild it with `layerfold compile`"
            )
        self.inputs, self.outputs = list(model.inputs), list(model.outputs)
        self.target = model.target
        self._model, self._lock, self._process = model, threading.Lock(), os.getpid()
        device = devices.cpu(self.threads)
        self._program = Program([*model.imports, model.module], device, self._observe)
        self._sources = [Port(device, spec, is_input=True) for spec in model.inputs]
        self._sinks = [Port(device, spec, is_input=False) for spec in model.outputs]
        self._spares = _arguments([(port, None) for port in self._sources + self._sinks])
        self._has_large_output = any(sink.is_large for sink in self._sinks)

    def run(self, inputs: Arrays, out: Arrays | None = None) -> list[Array]:
        """The outputs, for a list of inputs or a dict of them by name.

        The arrays are new, and the caller's to keep; or they are those of `out`, filled in.
        Large arrays that are contiguous, writable and aligned to 64 bytes are not copied.
        """
        arrays = match(self._model.inputs, inputs)
        if self.threads > 1:
            self._refuse_fork()
        if out is not None:
            return self._run_into(arrays, _writable(self._model.outputs, out))
        if self._has_large_output or any(map(Port.can_share, self._sources, arrays)):
            return self._run_into(arrays, [sink.allocate() for sink in self._sinks])
        with self._lock:  # For a small model, anything more would be much of the call's time.
            for source, array in zip(self._sources, arrays, strict=False):
                source.spare[...] = array
            self._program.call(self._spares)
            return [sink.spare.copy() for sink in self._sinks]

    def _run_into(self, arrays: list[Array], results: list[Array]) -> list[Array]:
        sinks = [
            (p, y if p.can_share(y) else None) for p, y in zip(self._sinks, results, strict=True)
        ]
        written = [y for _, y in sinks if y is not None]
        with self._lock:
            sources: list[tuple[Port, Array | None]] = []
            for port, x in zip(self._sources, arrays, strict=True):
                # An input that is also an output would be overwritten while it is still being read.
                if port.can_share(x) and not any(np.may_share_memory(x, y) for y in written):
                    sources.append((port, x))
                else:
                    port.spare[...] = x
                    sources.append((port, None))
            self._program.call(_arguments(sources + sinks))
            for (port, shared), result in zip(sinks, results, strict=True):
                if shared is None:
                    result[...] = port.spare
        return results

    def reset(self) -> None:
        """Put the state that the model keeps between calls back to how it began."""
        if self.threads > 1:
            self._refuse_fork()
        with self._lock:
            self._program.reset()

    def _refuse_fork(self) -> None:
        if self._process != os.getpid():
            raise LayerfoldError("a Session's threads do not survive a fork; open a new Session")


def _arguments(bound: Sequence[tuple[Port, Array | None]]) -> rt.VmVariantList:
    """For each port, the caller's own array or else the spare. An empty tensor has no argument."""
    arguments = rt.VmVariantList(len(bound))
    for port, array in bound:
        if port.spare.size:
            arguments.push_ref(port.spare_handle if array is None else port.handle(array))
    return arguments


def _writable(specs: Sequence[TensorSpec], out: Arrays) -> list[Array]:
    results = match(specs, out, "output")
    for index, (spec, result) in enumerate(zip(specs, results, strict=True)):
        if not result.flags.writeable:
            raise InputError(f"output {quoted(spec.name)} cannot go into a read-only array")
        if any(np.shares_memory(result, other) for other in results[:index]):
            raise InputError(f"output {quoted(spec.name)} shares its memory with another output")
    return results
