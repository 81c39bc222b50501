import numpy as np
import pytest

import layerfold as lf
from layerfold.dialect import Activation, FullyConnected
from layerfold.kernels import Family, ShaderFamily, each_vector, loop, summing
from tests.support import shaders
from tests.support.machine import ROOT
from tests.support.networks import Cases

EXAMPLE = ROOT / "examples/kernel.py"


def test_the_example_is_fused_scheduled_and_profiled_by_its_name():
    cases = Cases(0)
    network, x = cases.network, cases.input((1, 40, 37, 24))
    x = network.convolution2d(x, cases.weights((32, 1, 1, 24), 0), cases.bias(32), name="mine")
    x = network.activation(x, "hard_swish")
    cases.output(network.depthwise_convolution2d(x, cases.weights((1, 3, 3, 32), 3), name="ours"))
    options = {"plugins": EXAMPLE, "schedule": {"mine": {"pixels": 12}, "ours": {"fuse": True}}}
    cases.check(cases.compiled(**options))
    assert [x.kernel for x in lf.profile(network, **options)] == ["my pointwise + depthwise"]
    kernels = lf.plans(network, plugins=EXAMPLE)["mine"].alternatives["kernel"]
    assert kernels == ["my pointwise", "gemm", "portable"]


def test_a_product_whose_weights_are_an_embedding_too():
    channels, depth = 4096, 64

    class Dot(Family):
        @classmethod
        def takes(cls, op, isa):
            return isinstance(op, FullyConnected)

        def whole(self):
            weights = self.dispatch.constant(self.op.weights.producer.value)
            with loop(0, channels) as channel:
                row = weights + channel * depth
                sums = [self.x.at(0).load(1) * row.load(1)]
                with summing(1, depth, sums) as k:
                    sums[0] += (self.x.at(0) + k).load(1) * (row + k).load(1)
                self.post_ops.store(sums[0], 0, channel)

    cases = Cases(0)
    table, token = cases.weights((channels, depth), 0), cases.feed(np.array([7], np.int32))
    cases.output(cases.network.fully_connected(cases.network.gather(table, token, axis=0), table))
    cases.check(cases.compiled(plugins=Dot))


def squares():
    cases = Cases(0)
    square = cases.network.activation(cases.input((5, 11)), "square", name="energy")
    cases.output(cases.network.softmax(square))
    return cases


class Squaring:
    @classmethod
    def takes(cls, op, isa):
        return isinstance(op, Activation) and op.function == "square"


def test_a_shader(tmp_path):
    class Square(Squaring, ShaderFamily):
        def emit(self):
            with each_vector(self.shader, self.op.result.shape) as (pixel, channel, lanes):
                x = (self.x.at(pixel) + channel).load(lanes)
                (self.post_ops.target.at(pixel) + channel).store(x * x)

    cases = squares()
    assert lf.plans(cases.network, "vulkan", plugins=Square)["energy"].choices["kernel"] == "Square"
    cases.check(shaders.results(cases, "vulkan", tmp_path, plugins=Square))


def test_a_fault_gets_the_names_of_the_kernel_and_the_layer():
    class Broken(Squaring, Family):
        def whole(self):
            return 1 / 0

    with pytest.raises(lf.PluginError, match=r'kernel Broken on layer "energy".*ZeroDivisionError'):
        lf.compile(squares().network, plugins=Broken)
