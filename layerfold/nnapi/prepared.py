"""A model that is ready to execute."""

import math
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import nullcontext, suppress
from numbers import Real
from typing import Any

import numpy as np

from layerfold.compiler.recovery import source_network
from layerfold.compiler.specializing import Specializer
from layerfold.errors import InputError, LayerfoldError
from layerfold.importers.nnapi.graph import import_nnapi, input_names
from layerfold.importers.nnapi.model import Model
from layerfold.importers.nnapi.status import DriverError, Status, valid
from layerfold.importers.options import ImportOptions
from layerfold.nnapi.backends import Backends, Variant
from layerfold.nnapi.dumps import Dumps
from layerfold.nnapi.failures import as_driver_errors, check_deadline, listed, meet
from layerfold.nnapi.requests import (
    Argument,
    Request,
    Result,
    Timing,
    check_outputs,
    deliver,
    input_array,
)
from layerfold.runtime import Model as Compiled
from layerfold.support.dimensions import parse
from layerfold.support.signature import Array, Shapes
from layerfold.support.timeouts import looping_until

# NNAPI's default and its limit, in seconds.
LOOP_TIMEOUT, LONGEST_LOOP_TIMEOUT = 2.0, 15.0
# Time ends a loop here, so the count need not.
_MOST_TURNS = 2**31 - 1


class PreparedModel:
    """Any thread may execute it, and executions take turns.

    Unknown dimensions of its inputs are compiled once, as open sizes. Where that cannot be done, or
    an axis arrives with the inputs, or one is omitted, it is compiled when it is first executed so.
    A `deadline` is a time of `time.monotonic()`.
    """

    def __init__(
        self, model: Model, backends: Backends, dumps: Dumps | None, compiled: Compiled | None
    ) -> None:
        inputs = {name: model.operands[index] for name, index in input_names(model).items()}
        declared = {name: x.shape for name, x in inputs.items() if x.shape is not None}
        self._inputs, self._declared, self._dumps = inputs, declared, dumps
        self._dtypes = [model.operands[index].type.dtype for index in model.output_indexes]

        # A method would make a cycle, which keeps Sessions open until the collector next runs.
        def make(shapes: Shapes, constants: Mapping[str, Array]) -> Variant:
            if compiled and shapes == declared and not constants:
                variant = backends.opened(compiled)
                if dumps:
                    dumps.network(source_network(compiled))
                return variant
            omitted = inputs.keys() - shapes.keys()
            network = import_nnapi(
                model, ImportOptions(shapes=shapes), constants, omitted, _MOST_TURNS
            )
            if dumps:
                dumps.network(network)
            return backends.variant(model, network)

        def make_open(shapes: Shapes, _: object) -> Variant | None:
            try:
                return make(shapes, {})
            except LayerfoldError:
                return None

        self._specializer = Specializer(make)
        self._open = Specializer(make_open) if backends.targets else None

    def _prepare(self) -> Compiled | None:
        """For the shapes that the model declares."""
        is_whole = len(self._declared) == len(self._inputs)
        variant = self._specializer.prepare(self._declared) if is_whole else None
        return variant.compiled if variant else None

    def execute(
        self,
        inputs: Sequence[Argument],
        *,
        deadline: float | None = None,
        loop_timeout: float = LOOP_TIMEOUT,
    ) -> list[Array]:
        """The outputs, as new arrays. None omits an input."""
        return self.run(Request(inputs), deadline=deadline, loop_timeout=loop_timeout).outputs

    def run(
        self, request: Request, *, deadline: float | None = None, loop_timeout: float = LOOP_TIMEOUT
    ) -> Result:
        """Loops may take `loop_timeout` seconds, from when the network starts."""
        start = time.monotonic()
        _check(request, loop_timeout)
        meet(deadline)
        regions = None if request.outputs is None else listed(request.outputs, "its outputs")
        arrays = self._arrays(request.inputs)
        if regions is not None:
            check_outputs(regions, len(self._dtypes))
        with as_driver_errors():
            for variant, is_last in self._variants(arrays):
                begun = time.monotonic()
                end = min(begun + loop_timeout, math.inf if deadline is None else deadline)
                with nullcontext() if is_last else suppress(InputError):
                    outputs = self._computed(variant, arrays, end)
                    break
            ended = time.monotonic()
            meet(deadline, has_begun=True)
            outputs, shapes = deliver(outputs, regions or [None] * len(outputs))
            timing = Timing(ended - begun, time.monotonic() - start)
            if self._dumps:
                self._dumps.execution(arrays, outputs, timing)
        return Result(outputs, shapes, timing)

    def _arrays(self, inputs: Sequence[Argument]) -> dict[str, Array]:
        count, arrays = len(self._inputs), {}
        if not isinstance(inputs, list | tuple) or len(inputs) != count:
            valid(False, f"the model takes a list of {count} input(s)")
        for (name, operand), given in zip(self._inputs.items(), inputs, strict=True):
            try:
                if given is not None:
                    arrays[name] = input_array(given, operand)
            except DriverError as error:
                raise DriverError(f"input {name[5:]}: {error}", error.status) from None
        return arrays

    def _variants(self, arrays: dict[str, Array]) -> Iterator[tuple[Variant, bool]]:
        """Each, and whether it is the last to try.

        Sizes may break the open one's constraints, as by broadcasting, and yet be right.
        """
        is_plain = len(arrays) == len(self._inputs) and len(self._declared) < len(self._inputs)
        if self._open and is_plain:
            shapes = {
                name: tuple(
                    size or parse(f"{name}_{axis}")
                    for axis, size in enumerate(self._inputs[name].dimensions or [0] * array.ndim)
                )
                for name, array in arrays.items()
            }
            if (variant := self._open.prepare(shapes)) and variant.is_open:
                yield variant, False
        yield self._specializer.variant(arrays), True

    def _computed(self, variant: Variant, arrays: dict[str, Array], end: float) -> list[Array]:
        given = [arrays[name] for name in variant.names]
        try:
            with looping_until(end):
                results = variant.run(
                    [x.view(np.int16) if x.dtype == np.uint16 else x for x in given]
                )
        except LayerfoldError as error:
            if time.monotonic() > end:
                raise DriverError(str(error), Status.MISSED_DEADLINE_TRANSIENT) from None
            raise
        return list(map(np.ndarray.view, results, self._dtypes))

    def submit(
        self,
        request: Request,
        after: Iterable[Future[Any]] = (),
        *,
        deadline: float | None = None,
        loop_timeout: float = LOOP_TIMEOUT,
    ) -> Future[Result]:
        """Run it in the background, once the futures `after` are done. If one fails, so does this.

        Its inputs are read only then, so they may be regions that those executions write.
        """
        _check(request, loop_timeout)
        check_deadline(deadline)
        future, earlier = Future[Result](), listed(after, "after")
        valid(all(isinstance(each, Future) for each in earlier), "it can wait only for futures")

        def work() -> None:
            fault = _first_fault(earlier, deadline)
            if future.set_running_or_notify_cancel():
                try:
                    meet(deadline, has_begun=True)
                    if fault:
                        raise DriverError(f"an execution that it waits for failed: {fault}")
                    future.set_result(
                        self.run(request, deadline=deadline, loop_timeout=loop_timeout)
                    )
                except Exception as error:
                    future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return future


def _check(request: object, loop_timeout: float) -> None:
    if not isinstance(request, Request):
        valid(False, f"expected a Request, not {type(request).__name__}; `execute` takes arrays")
    fits = isinstance(loop_timeout, float | Real) and 0 <= loop_timeout <= LONGEST_LOOP_TIMEOUT
    valid(fits, "a loop's time-out is from 0 to 15 s")


def _first_fault(futures: Iterable[Future[Any]], deadline: float | None) -> str | None:
    for future in futures:
        try:
            future.result(None if deadline is None else deadline - time.monotonic())
        except (Exception, CancelledError) as error:
            return str(error) or type(error).__name__
    return None
