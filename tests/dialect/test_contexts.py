import gc
import weakref

import numpy as np
import pytest

import layerfold as lf


def heavy():
    network = lf.Network()
    network.output("y", network.constant(np.arange(3 << 20, dtype=np.float32)))
    return network


@pytest.mark.parametrize("loaded", [False, True])
def test_dropped_weights_do_not_wait_for_the_collector(tmp_path, loaded):
    heavy().save(path := tmp_path / "heavy.mlir")
    gc.disable()
    try:
        dropped = [weakref.ref(lf.load(path) if loaded else heavy()) for _ in range(3)]
        assert [each() for each in dropped[:-1]] == [None, None]
    finally:
        gc.enable()
