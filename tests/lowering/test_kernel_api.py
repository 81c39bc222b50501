"""A user's kernels of 8 bits and of elementwise layers, and the mistakes made in writing one."""

import numpy as np
import pytest

import layerfold as lf
from layerfold.dialect import Activation
from layerfold.kernels import Family, ShaderFamily, constant, each_vector, intrinsic, loop
from tests.support.machine import ROOT, needs_cpu, run_on_arm
from tests.support.networks import Cases

EXAMPLE = ROOT / "examples/kernel_int8.py"


def pointwise_codes(dtype):
    cases = Cases(0, dtype)
    network, x = cases.network, cases.input((1, 5, 7, 32))
    scales = lf.Quantization(np.linspace(0.001, 0.002, 32), axis=0)
    weights = network.constant(cases.data((32, 1, 1, 32), "int8"), quantization=scales)
    same = {"quantization": lf.Quantization(0.03, 20)}
    y = network.convolution2d(x, weights, cases.bias(32), name="mine", **same)
    cases.output(
        network.elementwise_binary(x, network.activation(y, "relu", **same), "add", **same)
    )
    return cases


@pytest.mark.parametrize(
    "target", ["x86-64", "x86-64-v3", "host", "cortex-a53", "cortex-a76", "cortex-a710"]
)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_the_example_of_8_bits(target, dtype, tmp_path):
    cases, options = pointwise_codes(dtype), {"plugins": EXAMPLE}
    assert (
        lf.plans(cases.network, target, **options)["mine"].choices["kernel"] == "my int8 pointwise"
    )
    if target.startswith("cortex"):
        cases.check(run_on_arm(cases.network, cases.inputs, target, tmp_path, **options))
    else:
        needs_cpu(target)
        cases.check(cases.compiled(target, **options))


class Squaring:
    @classmethod
    def takes(cls, op, isa):
        return isinstance(op, Activation) and op.function == "square"


def storing(compute):
    """A family that gives what `compute` makes of each four elements, unless that is None."""

    class Mine(Squaring, Family):
        def whole(self):
            with loop(*self.dispatch.share(5)) as pixel:
                if (y := compute(self, self.x.at(pixel).load(4))) is not None:
                    self.post_ops.store(y, pixel, 0)

    return Mine


def clamped_squares():
    cases = Cases(0)
    square = cases.network.activation(cases.input((5, 4)), "square", name="energy")
    cases.output(cases.network.activation(square, "clamp", min=0, max=2))
    return cases


def test_an_elementwise_layer_gets_what_the_kernel_computes_and_not_its_own_formula():
    def compute(family, x):
        (memory := family.dispatch.scratch(4, "float32")).store(x + constant(1, "float32", 4))
        return intrinsic("llvm.fabs", [memory.load(4)], "float32", 4)

    class Shader(Squaring, ShaderFamily):
        def emit(self):
            with each_vector(self.shader, self.op.result.shape) as (pixel, channel, lanes):
                self.post_ops.store(abs(self.x.at(pixel).load(lanes) + 1), pixel, channel)

    cases = clamped_squares()
    expected = np.minimum(abs(cases.inputs[0] + 1), 2)
    np.testing.assert_array_equal(cases.compiled(plugins=storing(compute))[0], expected)
    assert "math.absf" in lf.emit(cases.network, "lowered", "mali-g610", plugins=Shader)


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda _, x: None, "it stores no result"),
        (lambda _, x: x.to("float16"), "memory of float32 cannot hold 4 lanes of float16"),
        (lambda _, x: x * x.to("int32"), "4 lanes of float32 and 4 lanes of int32 differ"),
        (lambda _, x: x.sum(), "a scalar float32 is no vector"),
    ],
)
def test_mistakes_in_its_code(compute, message):
    with pytest.raises(lf.PluginError, match=f'kernel Mine on layer "energy".*{message}'):
        lf.compile(clamped_squares().network, plugins=storing(compute))


@pytest.mark.parametrize(
    ("bases", "members", "message"),
    [
        ((Family,), {"row": id}, "it needs a method `takes`"),
        ((Squaring, Family), {"emit": id}, "it needs a method `whole` or `row`"),
        ((Squaring, ShaderFamily), {"row": id}, "it needs a method `emit`"),
        ((Family,), {"row": id, "takes": lambda *_: True}, "its `takes` must be a @classmethod"),
        ((Squaring, Family), {"row": id, "name": 3}, "its name must be some text"),
    ],
)
def test_mistakes_in_its_class(bases, members, message):
    with pytest.raises(lf.PluginError, match=f"kernel Mine: {message}"):
        lf.plans(clamped_squares().network, plugins=type("Mine", bases, members))


def test_a_quantized_product_cannot_leave_out_its_clamp_and_its_add():
    class Mine(Family):
        takes = classmethod(lambda cls, op, isa: op.name == "mine")

        def whole(self):
            self.post_ops.store(self.x.at(0).load(4), 0, 0)

    with pytest.raises(lf.PluginError, match="stores through an Epilogue"):
        lf.compile(pointwise_codes("int8").network, plugins=Mine)


def test_a_plan_is_a_kernel_plan():
    family = storing(lambda _, x: x)
    family.planned = classmethod(lambda cls, op, site: None)
    with pytest.raises(lf.PluginError, match="must return a KernelPlan, not None"):
        lf.compile(clamped_squares().network, plugins=family)
