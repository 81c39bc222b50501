"""ONNX's standard Backend interface: `onnx_backend.prepare(model_proto).run(arrays)`.

A model is compiled once, with its open sizes. If that cannot be done, it is compiled for the shapes
that it is called with and, where an input gives an axis or a scale, for that input's value too.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from layerfold.compiler import api
from layerfold.compiler.specializing import Specializer
from layerfold.errors import (
    CompileError,
    InputError,
    LayerfoldError,
    NetworkError,
    TargetError,
    UnsupportedError,
    quoted,
)
from layerfold.importers.onnx import Source, import_onnx
from layerfold.importers.options import ImportOptions
from layerfold.importers.refusals import NeedsValues
from layerfold.runtime import Session
from layerfold.support.limits import MOST_AXES
from layerfold.support.signature import Array, Shapes, TensorSpec, match
from layerfold.targets import Targets

__all__ = [
    "Backend",
    "Prepared",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class Prepared(base.BackendRep):
    """A model that is ready to run. It has been compiled, unless that needs its inputs."""

    def __init__(self, model: onnx.ModelProto, target: Targets, threads: int) -> None:
        self._source = source = Source.of(model)

        def make(shapes: Shapes, constants: Mapping[str, Array]) -> Session:
            try:
                network = import_onnx(source, ImportOptions(shapes=shapes), constants)
                return Session(api.compile(network, target, threads), threads)
            except (CompileError, UnsupportedError) as error:
                # What cannot be done with sizes from data may be done with their numbers.
                short = {
                    x for x, shape in shapes.items() if np.array(shape).prod() <= 2 * MOST_AXES
                }
                short = {x for x in short if np.size(shapes[x]) < 2} - constants.keys()
                if isinstance(error, NeedsValues) or not short:
                    raise
                raise NeedsValues(str(error), (), short) from None

        self._specializer = Specializer(make)
        self._outputs = base.namedtupledict("Outputs", [y.name for y in source.graph.output])
        source.refuse_unknown_operators()
        self._open: Session | None = None
        if (shapes := source.fixed_shapes) is not None:
            self._specializer.prepare(shapes)
        else:
            with suppress(CompileError, InputError, NetworkError, UnsupportedError):
                network = import_onnx(source, ImportOptions(keeps_batch=True))
                self._open = Session(api.compile(network, target, threads), threads)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by place or by name, for a list of arrays, a dict of them, or just one."""
        inputs = [inputs] if isinstance(inputs, np.ndarray | np.generic) else inputs
        declared = self._source.inputs
        given = inputs if isinstance(inputs, Mapping) else dict(zip(declared, inputs, strict=False))
        specs = [
            TensorSpec(name, np.shape(given.get(name, ())), self._source.dtype(name))
            for name in declared
        ]
        arrays = dict(zip(declared, map(np.asarray, match(specs, inputs)), strict=True))
        if self._open:
            # Sizes may break a constraint, as by broadcasting, and yet be right as numbers.
            with suppress(InputError):
                return self._run(self._open, arrays)
        return self._run(self._specializer.variant(arrays), arrays)

    def _run(self, session: Session, arrays: Mapping[str, Array]) -> tuple[Any, ...]:
        results = session.run([arrays[spec.name] for spec in session.inputs])
        # A double that is known at compile time was rounded to float32.
        types = (y.type.tensor_type.elem_type for y in self._source.graph.output)
        pairs = zip(results, types, strict=True)
        widened = [y.astype(float) if type == onnx.TensorProto.DOUBLE else y for y, type in pairs]
        return tuple.__new__(self._outputs, widened)


class Backend(base.Backend):
    """Its one device is `CPU`. The keywords `target` and `threads` are as for `compile`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether layerfold has all of its operators. It may still lack a form of one."""
        try:
            Source.of(model).refuse_unknown_operators()
        except LayerfoldError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        if not isinstance(model, onnx.ModelProto):
            raise InputError(f"expected a ModelProto, but got {type(model).__name__}")
        if not cls.supports_device(device):
            raise TargetError(f'unknown device {quoted(device)}; for a GPU, give target="vulkan"')
        return Prepared(model, kwargs.get("target", "host"), kwargs.get("threads", 1))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """The keyword `opset_version` defaults to the latest."""
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=False))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        versions = {node.domain: 1, "": kwargs.get("opset_version", onnx.defs.onnx_opset_version())}
        model = helper.make_model(
            helper.make_graph([node], "node", declared, results),
            opset_imports=[helper.make_opsetid(*each) for each in versions.items()],
        )
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible, prepare = Backend.is_compatible, Backend.prepare
run_model, run_node, supports_device = Backend.run_model, Backend.run_node, Backend.supports_device
