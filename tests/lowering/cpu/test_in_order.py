"""Kernels that are scheduled for a core that issues in order."""

import re

import numpy as np
import pytest

import layerfold as lf
from layerfold.lowering.cpu.in_order.function import scheduled
from layerfold.lowering.cpu.in_order.pipeline import CORTEX_A53, CORTEX_A55


def order(pipeline, *lines):
    text = "\n".join("\t" + line.replace(" ", "\t", 1) for line in (*lines, "ret"))
    return [" ".join(line.split()) for line in scheduled(text, pipeline).splitlines()]


def test_a_wide_load_hides_in_halves_behind_arithmetic():
    sums = [f"sdot v{n}.4s, v16.16b, v17.4b[0]" for n in range(8, 16)]
    lines = order(CORTEX_A55, *sums, "ldr q0, [x1]", "sdot v8.4s, v0.16b, v17.4b[1]")
    names = [line.split()[0] for line in lines]
    assert names[:4] == ["sdot", "ldr", "sdot", "ldr"]
    assert not any(line.startswith("ldr q") for line in lines)
    assert names.count("mov") == 1


@pytest.mark.parametrize("pipeline", [CORTEX_A53, CORTEX_A55])
@pytest.mark.parametrize("barrier", ["str d8, [x2]", "unheard_of v1.4s", "bl somewhere"])
def test_no_load_passes_a_store_or_what_is_not_understood(pipeline, barrier):
    slow = ["fdiv v8.4s, v9.4s, v10.4s"]
    lines = order(pipeline, *slow, barrier, "ldr d11, [x1]", "fadd v12.2s, v11.2s, v11.2s")
    assert lines.index(barrier) < lines.index("ldr d11, [x1]")


@pytest.mark.parametrize(("target", "is_split"), [("cortex-a55", True), ("cortex-a76", False)])
def test_only_a_little_core_splits_its_loads_and_prefetches(target, is_split):
    n = lf.Network()
    x = n.input("x", lf.TensorType((64, 64)))
    n.output("y", n.fully_connected(x, n.constant(np.ones((64, 64), np.float32))))
    text = lf.emit(n, "asm", target=target)
    assert bool(re.search(r"mov\tv\d+\.d\[1\], x", text)) == ("pldl1keep" in text) == is_split
