"""Running the stage `linalg` with nothing of ours: plain `iree-compile`, and IREE's runtime."""

import re

import iree.runtime as rt
import numpy as np

import layerfold as lf
from layerfold.support.children import run_tool
from layerfold.support.dimensions import is_open

UPSTREAM = {"arith", "builtin", "cf", "func", "linalg", "math", "ml_program", "scf", "tensor"}
_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--mlir-disable-threading",
    "--mlir-print-op-on-diagnostic=false",
)


def tool(name, text, *flags):
    (done,) = run_tool(name, flags, [text.encode()], 900, 8192)
    assert not done.returncode, done.stderr.decode()[:1500]
    return done.stdout


def operations(text):
    """Their names, as stock `iree-opt` parses them. No attribute or type may be IREE's either."""
    flags = "--mlir-print-op-generic", "--mlir-elide-elementsattrs-if-larger=1"
    generic = tool("iree-opt", text, *flags).decode()
    names = re.findall(r'^\s*(?:%\S+ = )?"(\w+\.[\w.]+)"\(', generic, re.MULTILINE)
    code = re.sub(r'"(?:[^"\\\n]|\\.)*"', "", generic)
    dialects = {*(x.partition(".")[0] for x in names), *re.findall(r"\b([a-z_]+)\.[a-z]", code)}
    assert dialects <= UPSTREAM
    return names


class Plain:
    """Like a Session, but the caller passes any state that has an open size."""

    def __init__(self, network, **options):
        self.text = lf.emit(network, "linalg", **options)
        network = lf.Network.parse(lf.emit(network, "nn", **options)) if options else network
        lent = [each for each in network.states.values() if each.value.type.is_open]
        self.inputs = [*network.inputs.values(), *(each.value for each in lent)]
        self.outputs = [*network.outputs.values(), *(each.following for each in lent)]
        code = tool("iree-compile", self.text, *_FLAGS)
        self._module = rt.load_vm_module(
            rt.VmModule.copy_buffer((config := rt.Config("local-sync")).vm_instance, code), config
        )

    def reset(self):
        self._module["reset"]()

    def run(self, inputs):
        """MLIR's integers have no sign, and a bool is a byte."""
        pairs = zip(self.inputs, inputs, strict=True)
        given = [np.asarray(x, order="C") for value, x in pairs if _is_passed(value)]
        bits = [x if x.dtype.kind == "f" else x.view(f"i{x.itemsize}") for x in given]
        made = self._module["main"](*bits)
        results = iter(made if isinstance(made, list | tuple) else [made])
        return [
            _on_host(next(results), y.type.dtype)
            if _is_passed(y)
            else np.zeros(y.shape, y.type.dtype)
            for y in self.outputs
        ]


def _on_host(y, dtype):
    return np.zeros(y.shape, dtype) if 0 in y.shape else np.array(y.to_host()).view(dtype)


def _is_passed(value):
    return is_open(value.shape) or value.type.size
