"""A Session holds weights, threads and perhaps a GPU, so it closes with its last user."""

import gc
import weakref

import numpy as np
import pytest
from onnx.parser import parse_model

import layerfold as lf
from layerfold import nnapi, onnx_backend
from tests.support.nnapi import X, adder

RESHAPE = parse_model("""<ir_version: 9, opset_import: ["": 18]>
    g(float[2, 2] x, int64[1] shape) => (float[?] y) { y = Reshape(x, shape) }""")


@pytest.fixture
def sessions(monkeypatch):
    """Those that are open. The cycle collector is off, since it may not run for a long time."""
    opened, original = weakref.WeakSet(), lf.Session.__init__

    def record(session, *arguments):
        original(session, *arguments)
        opened.add(session)

    monkeypatch.setattr(lf.Session, "__init__", record)
    gc.disable()
    yield opened
    gc.enable()


@pytest.mark.parametrize("dimensions", [(2, 2), (0, 2)])
def test_a_prepared_nnapi_model(sessions, dimensions):
    prepared = nnapi.Driver().prepare_model(adder(dimensions=dimensions))
    prepared.execute([X])
    assert len(sessions) == 1
    del prepared
    assert not sessions


def test_a_prepared_onnx_model(sessions):
    prepared = onnx_backend.prepare(RESHAPE)
    prepared.run([X, np.int64([4])])
    assert len(sessions) == 1
    del prepared
    assert not sessions
