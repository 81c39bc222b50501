import pytest

import layerfold as lf
from tests.support import recurrent
from tests.support.networks import Cases

OPTIONS = "cifg", "peephole", "norm", "projection", "clip"


@pytest.fixture(params=["float32", "int8"])
def cases(request, seed):
    return Cases(seed, request.param)


def test_lstms(cases):
    network = cases.network
    step = network.q_lstm if cases.quantized else network.lstm
    for options in (
        dict.fromkeys(OPTIONS, True) | {"cifg": False, "constant": False},
        dict.fromkeys(OPTIONS, False),
        {},
    ):
        cases.output(step(**recurrent.lstm_fields(cases, **options)))
    for time_major in True, False:
        fields = recurrent.lstm_fields(cases, (5,), time_major, cifg=time_major)
        cases.output(network.unidirectional_sequence_lstm(**fields, time_major=time_major))
    cases.check()


def test_svdf_and_the_16_bit_lstm(cases):
    for _ in range(3):
        cases.output(recurrent.svdf(cases))
    cases.output(recurrent.quantized_lstm(cases))
    cases.check()


def test_a_longer_sequence_takes_no_more_code():
    def lines(steps):
        cases = Cases(0)
        fields = recurrent.lstm_fields(cases, (steps,))
        cases.output(cases.network.unidirectional_sequence_lstm(**fields))
        return lf.emit(cases.network, "lowered").count("\n")

    assert lines(128) == lines(12_800)
