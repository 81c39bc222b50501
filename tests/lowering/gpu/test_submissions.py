"""Overlapping submissions can lose the device, though only once in many thousands of calls."""

import re

import layerfold as lf


def test_each_submission_is_awaited_before_the_next():
    network = lf.Network()
    x = network.input("x", lf.TensorType((4, 8)))
    total = network.state("total", x.type)
    network.update("total", y := network.softmax(x + total))
    network.output("y", y * 2)
    text = lf.emit(network, "hal", "mali-g610")
    pattern = r"hal.device.queue.*signal\((%\w+)\)|hal.fence.await until\(\[(%\w+)\]"
    steps = re.findall(pattern, text)
    signals = [(index, fence) for index, (fence, _) in enumerate(steps) if fence]
    assert len(signals) == 3, "to set the state, to reset it, and for a call"
    assert all(steps[index + 1] == ("", fence) for index, fence in signals)
