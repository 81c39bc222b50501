"""Random layers whose sizes are open."""

import numpy as np
import pytest

import layerfold as lf
from layerfold.support.dimensions import is_open, parse, substituted
from tests.support import layers
from tests.support.networks import Cases, assert_close, describe

N, H, W = map(parse, "nhw")
SIZES = (1, 1, 1), (0, 2, 3), (2, 0, 5), (1, 3, 0), (1, 7, 18), (3, 2, 9), (1, 21, 4), (1, 1, 1)


class OpenCases(Cases):
    """A shape of numbers that is given to `input` is opened, but for its last axis."""

    def __init__(self, seed, dtype="float32"):
        super().__init__(seed, dtype)
        self.network.input("sizes", lf.TensorType((N, H, W), "bool"))

    def input(self, shape, quantization=None):
        if not is_open(shape) and len(shape) == 4:
            shape = N, H + shape[1], W + shape[2], shape[3]
        elif not is_open(shape):
            shape = *(N, W)[3 - len(shape) :], shape[-1]
        type = lf.TensorType(shape, self.dtype, quantization or self.quantization())
        return self.network.input(f"x{len(self.network.inputs)}", type)

    def at(self, sizes):
        values = dict(zip("nhw", sizes, strict=True))
        types = [x.type for x in self.network.inputs.values()]
        return [self.data(substituted(each.shape, values), each.dtype) for each in types]

    def check_at(self, sizes, run, steps=0):
        inputs, outputs = self.at(sizes), self.network.outputs.values()
        try:
            expected = lf.evaluate(self.network, inputs)
        except lf.InputError:
            assert 0 in sizes, "only a sum over nothing may be refused"
            with pytest.raises((lf.InputError, AssertionError), match="to be at least 1"):
                run(inputs)
            return
        for value, ours, theirs in zip(outputs, run(inputs), expected, strict=True):
            assert_close(ours, theirs, steps, f"at {sizes}: {describe(value)}")


def _steps(cases):
    """Each takes a tensor of rank 4 and gives one."""
    net, pick = cases.network, cases.pick

    def requantized():
        return {"quantization": cases.quantization(0.05)}

    def sliced(x):
        return net.strided_slice(
            x, (0, pick(0, 1, -2)), (1 << 40, pick(1 << 40, -1)), (1, pick(1, 2))
        )

    def summed(x):
        if not x.type.is_float or 0 in x.shape:
            return x
        return net.reduce(x, pick((1,), (2,), (1, 2), (3,)), True, "sum")

    def attended(x):
        if not x.type.is_float or 0 in x.shape:
            return x
        scores = net.batch_mat_mul(x * 0.1, net.transpose(x, (0, 1, 3, 2)))
        return net.batch_mat_mul(net.softmax(scores), x)

    return [
        lambda x: net.transpose(x, pick((0, 2, 1, 3), (1, 0, 2, 3), (0, 3, 1, 2), (0, 2, 3, 1))),
        lambda x: net.reshape(x, (x.shape[0], 1, x.shape[1] * x.shape[2], x.shape[3])),
        lambda x: net.concat([x, x], pick(1, 2, 3)),
        lambda x: net.pad(x, [(0, 0), (pick(0, 2), 1), (1, 0), (0, pick(0, 3))]),
        lambda x: net.reverse_v2(x, (pick(1, 2, 3),)),
        lambda x: net.tile(x, (1, pick(1, 2), 2, 1)),
        lambda x: net.elementwise_binary(
            x, cases.input(x.shape), pick("add", "mul"), **requantized()
        ),
        lambda x: net.activation(x, "clamp", min=0, max=6, quantization=x.type.quantization),
        sliced,
        summed,
        attended,
    ]


def add_chains(cases, count):
    for _ in range(count):
        x = cases.input((N, H, W, cases.pick(*layers.CHANNELS)))
        for _ in range(4):
            x = cases.pick(*_steps(cases))(x)
        cases.output(x)
    return cases


def add_images(cases):
    net, depth = cases.network, cases.pick(*layers.CHANNELS)
    x = cases.input((1, 3, 3, depth))
    fields = {"stride": (2, cases.pick(1, 2)), "quantization": x.type.quantization}
    cases.output(net.pooling2d(x, cases.pick("max", "average"), (3, 2), **fields))
    cases.output(net.transpose(cases.input((N, cases.pick(2, 3, 4), H, 90 * W)), (0, 2, 3, 1)))
    cases.output(net.resize(x, (2 * x.shape[1], 2 * x.shape[2]), quantization=x.type.quantization))
    if x.type.is_float:
        cases.output(net.mean(x, (1, 2)))
        cases.output(net.softmax(x, axis=cases.pick(1, 2, 3)))
    return cases


def mixed(seed, dtype):
    return add_images(add_chains(layers.add_layers(OpenCases(seed, dtype), 1), 3))


def session(network, threads=1, **options):
    return lf.Session(lf.compile(network, threads=threads, cache=False, **options), threads)


def ones(*shape):
    return np.ones(shape, np.float32)
