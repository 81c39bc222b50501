"""An IREE module, loaded onto a device."""

import os
import threading
import weakref
from collections.abc import Generator, Sequence
from functools import partial
from typing import cast

import iree.runtime as rt
import numpy as np

from layerfold.errors import FileError, LayerfoldError, fault_in
from layerfold.runtime import devices
from layerfold.runtime.bindings import imported, viewed
from layerfold.runtime.devices import OpenDevice
from layerfold.runtime.plan import Part
from layerfold.runtime.thread_pool import Workers
from layerfold.support.debugging import Observer, traced
from layerfold.support.memory import WEIGHTS_SCOPE, aligned
from layerfold.support.signature import Array
from layerfold.support.thread_pool import ATTACH
from layerfold.support.timeouts import HOST_MODULE, IN_TIME, in_time

# A worker lets go within its next time slice.
_UNLOAD_SECONDS = 5


class LoadedModule:
    """A part's module, after those that it calls. Neither code nor weights are copied on a CPU."""

    def __init__(self, part: Part, device: OpenDevice, observe: Observer) -> None:
        modules = [*part.imports, part.module]
        instance, freed = devices.instance(), [threading.Event() for _ in modules]
        # Observers run after the call, since what they raise cannot pass through IREE.
        shown: list[tuple[str, Array]] = []
        self._interruptions: list[BaseException] = []

        def trace(key: str, views: Sequence[rt.HalBufferView]) -> None:
            shown.append(traced(key, *(bytes_of(view).tobytes() for view in views)))

        try:
            loaded = [
                rt.VmModule.wrap_buffer(instance, code.data, destroy_callback=event.set)
                for code, event in zip(modules, freed, strict=True)
            ]
            hal = rt.create_hal_module(
                instance, device.hal, debug_sink=rt.HalModuleDebugSink(trace)
            )
            device.lent.append(index := parameter_index(part))
            weights = rt.create_io_parameters_module(instance, index.create_provider(WEIGHTS_SCOPE))
            context = rt.VmContext(instance, [hal, weights, _clock(self._interruptions), *loaded])
        except (IndexError, RuntimeError, ValueError) as error:
            raise FileError(f"IREE cannot load its module: {error}") from None
        self._loaded = {name: loaded[-1].lookup_function(name) for name in ("main", "reset")}
        self._loaded["context"] = context
        self._returned, self._shown, self._observe = rt.VmVariantList(0), shown, observe
        if device.pooled > 1:
            self._loaded[ATTACH] = loaded[-1].lookup_function(ATTACH)
            # At exit, a daemon's call may outlast `_unload`, and it needs the pool's memory.
            self._workers = Workers(device.pooled, partial(self._attach, device.hal))
            self._loaded["workers"] = self._workers
        weakref.finalize(self, _unload, self._loaded, freed, device, os.getpid())

    def _attach(self, device: rt.HalDevice, address: int) -> int:
        (given := aligned((1,), np.dtype(np.int64)))[0], arguments = address, rt.VmVariantList(1)
        arguments.push_ref(viewed(imported(device.allocator, given), given))
        returned = self.results(arguments, 1, ATTACH)
        view = returned.get_as_object(0, rt.HalBufferView)
        return int(bytes_of(view).view(np.uint64)[0])

    def call(self, arguments: rt.VmVariantList, function: str = "main") -> None:
        try:
            self._loaded["context"].invoke(self._loaded[function], arguments, self._returned)
        except (LookupError, RuntimeError, ValueError) as error:
            if self._interruptions:
                raise self._interruptions.pop() from None
            failure = LayerfoldError(f"the model failed to run: {error}")
            raise fault_in(str(error)) or failure from None
        finally:
            if self._shown:
                self._show()

    def results(
        self, arguments: rt.VmVariantList, count: int, function: str = "main"
    ) -> rt.VmVariantList:
        """What it returns. That is the caller's to free, so that the next call has its memory."""
        self._returned = returned = rt.VmVariantList(count)
        try:
            self.call(arguments, function)
        finally:
            self._returned = rt.VmVariantList(0)
        return returned

    def _show(self) -> None:
        shown, self._shown[:] = list(self._shown), []
        for layer, array in shown:
            self._observe(layer, array)

    def reset(self) -> None:
        if self._loaded["reset"] is not None:
            self.call(rt.VmVariantList(0), "reset")


def cpu_for(part: Part, threads: int) -> OpenDevice:
    """The modules that a part calls would not share its pool."""
    if part.is_small or threads == 1:
        return devices.cpu(1)
    return devices.cpu(threads, has_pool=not part.imports and exports(part, ATTACH))


def has_state(part: Part) -> bool:
    return exports(part, "reset")


def exports(part: Part, function: str) -> bool:
    try:
        module = rt.VmModule.wrap_buffer(devices.instance(), part.module.data)
    except (IndexError, RuntimeError, ValueError) as error:
        raise FileError(f"IREE cannot load its module: {error}") from None
    return module.lookup_function(function) is not None


def bytes_of(view: rt.HalBufferView) -> Array:
    """They last as long as the view does."""
    size, dtype = view.byte_length, np.dtype(np.uint8)
    return cast(Array, view.map().asarray((size,), dtype)) if size else np.empty(0, dtype)


def parameter_index(part: Part) -> rt.ParameterIndex:
    index = rt.ParameterIndex()
    for key, content in enumerate(part.weights):
        index.add_buffer(str(key), content)
    return index


def _clock(interruptions: list[BaseException]) -> rt.VmModule:
    """Signal handlers run when a loop asks the time. What they raise stops it, and is kept.

    A function could be interrupted before its `try`, whereas a generator resumes inside it.
    """

    def answers() -> Generator[int, object, None]:
        answer = 0
        while True:
            try:
                while True:
                    yield answer
                    answer = int(in_time())
            except GeneratorExit:
                return
            except BaseException as error:
                interruptions[:], answer = [error], 0

    next(clock := answers())
    interface = rt.PyModuleInterface(HOST_MODULE, lambda _: None)
    interface.export(IN_TIME, "0v_i", clock.send)
    return interface.create()


def _unload(
    loaded: dict[str, object], freed: Sequence[threading.Event], device: OpenDevice, opener: int
) -> None:
    """Hold on to `device` until the modules are gone.

    After a call, a worker may be the last to hold a module, and needs the GIL to free it.
    Freeing the device waits for its workers with the GIL held: at the same time, they deadlock.
    """
    if opener != os.getpid():
        return devices.abandon(loaded, device)
    if isinstance(workers := loaded.get("workers"), Workers):
        workers.stop()
    loaded.clear()
    for event in freed:
        event.wait(_UNLOAD_SECONDS)
    return None
