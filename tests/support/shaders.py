"""Running a network on lavapipe as if on several GPUs, with its SPIR-V validated."""

import re
import shutil
import subprocess

import numpy as np

import layerfold as lf
from layerfold.targets import Gpu
from layerfold.targets.vulkan import Limits
from tests.support.machine import needs, needs_vulkan, run_as_mali

BAREST = Gpu("barest", "generic", 0, (), Limits())
"""No optional feature, and the limits that Vulkan promises."""
_MAGIC = re.escape((0x07230203).to_bytes(4, "little"))
# OpDecorate NoUnsignedWrap, which is valid and yet untrue of a sum with a negative term.
_PROMISES_NO_WRAP = rb"\x47\x00\x03\x00....\x76\x11\x00\x00"


def binaries(model):
    """The SPIR-V that would be shipped. Each lies after the count of its words."""
    for module in (bytes(part.module) for part in model.plan.parts if part.target.is_gpu):
        for start in (each.start() for each in re.finditer(_MAGIC, module)):
            words = int(np.frombuffer(module, np.uint32, 1, start - 4)[0])
            yield module[start : start + 4 * words]


def assert_valid(model):
    needs(shutil.which("spirv-val"), "spirv-val (Debian: spirv-tools)")
    found = list(binaries(model))
    assert found
    for code in found:
        command = ["spirv-val", "--target-env", "vulkan1.3", "-"]
        done = subprocess.run(command, input=code, capture_output=True, timeout=300)
        assert done.returncode == 0, done.stderr.decode()
        assert not re.search(_PROMISES_NO_WRAP, code, re.DOTALL)


def compiled(network, target, **options):
    model = lf.compile(network, target, cache=False, **options)
    assert_valid(model)
    return model


def results(cases, target, folder, **options):
    """A Mali's code runs with subgroups of 16, and any other with this machine's."""
    needs_vulkan()
    model = compiled(cases.network, target, **options)
    if str(target).startswith("mali"):
        return run_as_mali(model, cases.inputs, folder)
    return lf.Session(model).run(cases.inputs)
