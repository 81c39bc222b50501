"""A neural network compiler: Arm NN's layers as an MLIR dialect, Python rewrites, and IREE.

Each name is imported on first use, so that a machine with no compiler can still open a Session.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from layerfold.errors import (
    BoundsError,
    CheckError,
    CompileError,
    FallbackWarning,
    FileError,
    InputError,
    LayerfoldError,
    NetworkError,
    PluginError,
    ScheduleError,
    TargetError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from layerfold.compiler.api import (
        compile,
        emit,
        export,
        load,
        optimize,
        place,
        plans,
        precompile,
        profile,
        time_layer,
        tune,
    )
    from layerfold.compiler.plugins import Plugin, load_plugin
    from layerfold.dialect import Network, Quantization, Tensor, TensorType
    from layerfold.reference import evaluate
    from layerfold.runtime import Model, Session
    from layerfold.support.schedule import Schedule
    from layerfold.support.signature import TensorSpec

__all__ = [
    "BoundsError",
    "CheckError",
    "CompileError",
    "FallbackWarning",
    "FileError",
    "InputError",
    "LayerfoldError",
    "Model",
    "Network",
    "NetworkError",
    "Plugin",
    "PluginError",
    "Quantization",
    "Schedule",
    "ScheduleError",
    "Session",
    "TargetError",
    "Tensor",
    "TensorSpec",
    "TensorType",
    "UnsupportedError",
    "compile",
    "emit",
    "evaluate",
    "export",
    "load",
    "load_plugin",
    "optimize",
    "place",
    "plans",
    "precompile",
    "profile",
    "time_layer",
    "tune",
]

_HOMES = {
    "dialect": ("Network", "Quantization", "Tensor", "TensorType"),
    "compiler.plugins": ("Plugin", "load_plugin"),
    "compiler.api": (
        "compile",
        "emit",
        "export",
        "load",
        "optimize",
        "place",
        "plans",
        "precompile",
        "profile",
        "time_layer",
        "tune",
    ),
    "support.schedule": ("Schedule",),
    "reference": ("evaluate",),
    "runtime": ("Model", "Session"),
    "support.signature": ("TensorSpec",),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"layerfold.{module}"), name)
    raise AttributeError(f"module 'layerfold' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
