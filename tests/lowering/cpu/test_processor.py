"""A bare module checks the CPU, and one for `armv8` picks its kernels, as it loads."""

import re
import subprocess

import numpy as np
import pytest

import layerfold as lf
from tests.support.machine import ARM_CORES, emulated, run_module

CODES = {"sdot": (0xFFC0F400, 0x4F80E000), "smmla": (0xFFE0FC00, 0x4E80A400)}


def network(length=9):
    random, n = np.random.default_rng(0), lf.Network()
    x = n.quantize(
        n.input("x", lf.TensorType((1, length, 9, 24))), quantization=lf.Quantization(0.02, 3)
    )
    weights = n.constant(
        random.integers(-127, 128, (32, 3, 3, 24), np.int8), quantization=lf.Quantization(0.01)
    )
    n.output("y", n.convolution2d(x, weights, quantization=lf.Quantization(0.3, -5)))
    return n, [random.normal(size=(1, 9, 9, 24)).astype(np.float32)]


@pytest.mark.parametrize(("target", "length"), [("armv8", 9), ("armv8-android", "length")])
def test_one_module_gives_the_hosts_bits_on_every_core(target, length, tmp_path):
    n, inputs = network(length)
    (expected,) = lf.Session(lf.compile(n)).run(inputs)
    assert len(np.unique(expected)) > 100
    lf.export(n, module := tmp_path / "any.vmfb", target=target)
    used = {}
    for core in ARM_CORES[:3]:
        qemu, *rest = emulated(core, "iree-run-module")
        runner = [qemu, "-d", "in_asm", "-D", log := tmp_path / "executed.txt", *rest]
        np.testing.assert_array_equal(run_module(runner, module, inputs, 1, tmp_path)[0], expected)
        words = {int(x, 16) for x in re.findall(r":  (\w{8})  ", log.read_text())}
        used[core] = [x for x, (mask, bits) in CODES.items() if bits in {w & mask for w in words}]
    assert used == {"cortex-a53": [], "cortex-a76": ["sdot"], "neoverse-v1": ["smmla"]}


def test_a_module_refuses_a_cpu_that_lacks_its_features(tmp_path):
    lf.export(network()[0], module := tmp_path / "a76.vmfb", target="cortex-a76")
    command = [*emulated("cortex-a53", "iree-run-module"), f"--module={module}", "--function=main"]
    done = subprocess.run([*command, "--input=1x9x9x24xf32"], capture_output=True, text=True)
    assert done.returncode > 0
    assert "compiled for cortex-a76, and this CPU lacks lse" in done.stderr
