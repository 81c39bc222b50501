"""An IREE module, loaded onto a device."""

import threading
import weakref

import iree.runtime as rt

from layerfold.errors import FileError, LayerfoldError
from layerfold.runtime import devices
from layerfold.signature import Array

# A worker lets go within its next time slice. The limit is for one that was lost to a fork.
_UNLOAD_SECONDS = 5


class Program:
    """`code` must be aligned. It is not copied, so several programs can share their weights."""

    def __init__(self, code: Array, device: rt.HalDevice) -> None:
        instance, freed = devices.instance(), threading.Event()
        try:
            module = rt.VmModule.wrap_buffer(instance, code.data, destroy_callback=freed.set)
            context = rt.VmContext(instance, [rt.create_hal_module(instance, device), module])
        except (RuntimeError, ValueError) as error:
            raise FileError(f"IREE cannot load its module: {error}") from None
        self._loaded = {"context": context, "main": module.lookup_function("main")}
        self._returned = rt.VmVariantList(0)
        weakref.finalize(self, _unload, self._loaded, freed, device)

    def call(self, arguments: rt.VmVariantList) -> None:
        try:
            self._loaded["context"].invoke(self._loaded["main"], arguments, self._returned)
        except (KeyError, RuntimeError, ValueError) as error:
            raise LayerfoldError(f"the model failed to run: {error}") from None


def _unload(loaded: dict[str, object], freed: threading.Event, device: rt.HalDevice) -> None:
    """Hold on to `device` until the module is gone.

    After a call, a worker may be the last to hold the module, and needs the GIL to free it.
    Freeing the device waits for its workers with the GIL held: at the same time, they deadlock.
    """
    loaded.clear()
    freed.wait(_UNLOAD_SECONDS)
