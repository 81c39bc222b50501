import pytest

import layerfold as lf
from tests.support.networks import assert_close
from tests.support.tflite import call, litert


@pytest.fixture(params=["reference", "compiled"])
def agrees(request, tmp_path):
    """Checks a graph against LiteRT over several calls in a row, then again after a reset."""

    def check(graph, *calls, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES", close=assert_close):
        network, state = lf.load(path := graph.save(tmp_path / "model.tflite")), {}
        session = lf.Session(lf.compile(network)) if request.param == "compiled" else None
        peer = litert(path, kernels=kernels)
        expected = [call(peer, inputs) for inputs in calls]
        for _ in range(2):
            for inputs, theirs in zip(calls, expected, strict=True):
                ours = session.run(inputs) if session else lf.evaluate(network, inputs, state=state)
                for pair in zip(ours, theirs, strict=True):
                    close(*pair)
            session.reset() if session else state.clear()
        return network

    return check
