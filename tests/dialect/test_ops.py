"""Result types, and the rules that each op's `infer` enforces."""

import inspect

import numpy as np
import pytest

import layerfold as lf
from layerfold.dialect import OPS, Op, Operand

Q = lf.Quantization(0.5, 1)


class Builder:
    def __init__(self):
        self.network = lf.Network()

    def __getattr__(self, name):
        return getattr(self.network, name)

    def f(self, *shape, dtype="float32", quantization=None):
        type = lf.TensorType(shape, dtype, quantization)
        return self.network.input(f"x{len(self.network.inputs)}", type)

    def q(self, *shape, quantization=Q):
        return self.f(*shape, dtype="int8", quantization=quantization)


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda n: n.convolution2d(n.f(1, 9, 9, 3), n.f(4, 3, 3, 3), stride=(2, 1)), (1, 4, 7, 4)),
        (lambda n: n.convolution2d(n.f(1, 9, 9, 4), n.f(6, 1, 1, 2), groups=2), (1, 9, 9, 6)),
        (
            lambda n: n.depthwise_convolution2d(n.f(1, 9, 9, 3), n.f(1, 3, 3, 6), dilation=(2, 4)),
            (1, 5, 1, 6),
        ),
        (lambda n: n.fully_connected(n.f(2, 5, 3), n.f(4, 3), n.f(4)), (2, 5, 4)),
        (lambda n: n.pooling2d(n.f(1, 5, 4, 2), "max", (2, 1), (2, 2), ceil=True), (1, 3, 2, 2)),
        (lambda n: n.elementwise_binary(n.f(3, 1), n.f(2, 1, 4), "sub"), (2, 3, 4)),
        (lambda n: n.mean(n.f(2, 3, 4), (-1, 0, 2)), (3,)),
        (lambda n: n.mean(n.f(2, 3), (0, 1)), ()),
        (lambda n: n.concat([n.f(2, 3), n.f(2, 1)], -1), (2, 4)),
        (lambda n: n.pad(n.f(2, 3), [(1, 0), (2, 2)]), (3, 7)),
        (lambda n: n.transpose(n.f(2, 3, 4), (1, 2, 0)), (3, 4, 2)),
        (lambda n: n.permute(n.f(2, 3, 4), (1, 2, 0)), (4, 2, 3)),
    ],
)
def test_result_shapes(build, shape):
    builder = Builder()
    assert build(builder).shape == shape
    builder.network.verify()


def conv(n, x, weights, bias=None, **fields):
    return n.convolution2d(x, weights, bias, **fields)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda n: conv(n, n.f(1, 4, 4, 3), n.f(2, 1, 1, 5)), "read 5 channels.*has 3"),
        (lambda n: conv(n, n.f(4, 4, 3), n.f(2, 1, 1, 3)), "must be NHWC"),
        (lambda n: conv(n, n.f(1, 2, 2, 3), n.f(2, 3, 3, 3)), "does not fit"),
        (lambda n: conv(n, n.f(1, 4, 4, 3), n.f(2, 1, 1, 3), stride=(0, 1)), "must be positive"),
        (lambda n: conv(n, n.f(1, 4, 4, 3), n.f(2, 1, 1, 3), stride=2), "array of integers"),
        (lambda n: conv(n, n.f(1, 4, 4, 3), n.f(2, 1, 1, 3), padding=[(1, 1, 1)]), "pairs"),
        (lambda n: conv(n, n.f(1, 4, 4, 3), n.f(2, 1, 1, 3), n.f(3)), r"bias must be float32\[2\]"),
        (
            lambda n: conv(n, n.f(1, 4, 4, 3), n.f(2, 1, 1, 3, dtype="float16")),
            "needs float32 weights",
        ),
        (lambda n: conv(n, n.q(1, 4, 4, 3), n.q(2, 1, 1, 3)), "give its quantization"),
        (lambda n: conv(n, n.q(1, 4, 4, 3), n.f(2, 1, 1, 3), quantization=Q), "quantized weights"),
        (lambda n: n.depthwise_convolution2d(n.f(1, 4, 4, 3), n.f(1, 1, 1, 4)), r"3 \* M"),
        (lambda n: n.fully_connected(n.f(2, 3), n.f(3, 4)), r"\[\.\.\., 4\]"),
        (lambda n: n.activation(n.f(2), "swish"), "must be one of abs, clamp"),
        (lambda n: n.activation(n.f(2), "clamp", min=2, max=1), "must not exceed"),
        (lambda n: n.activation(n.f(2), "relu", max=6), "relu has no parameter max"),
        (lambda n: n.activation(n.f(2), "relu", quantization=Q), r"its result is float32\[2\]"),
        (lambda n: n.activation(n.f(2, dtype="int8"), "elu"), "computes in one float type, or"),
        (lambda n: n.elementwise_binary(n.f(2), n.f(3), "add"), "do not broadcast"),
        (lambda n: n.elementwise_binary(n.f(2), n.q(2), "add"), "one float or integer type, or"),
        (lambda n: n.prelu(n.f(2, 3), n.f(2)), "do not broadcast"),
        (lambda n: n.resize(n.f(1, 2, 2, 1), (0, 4)), "a height and a width"),
        (lambda n: n.resize(n.f(1, 2, 2, 1), (4, 4), "nearest", True, True), "exclude each other"),
        (lambda n: n.slice(n.f(4), (3,), (2,)), "does not lie within"),
        (lambda n: n.splitter(n.f(4), [(0,)], []), "an origin and a size"),
        (lambda n: n.strided_slice(n.f(4), (0,), (4,), (0,)), "cannot be 0"),
        (
            lambda n: n.strided_slice(n.f(4), (4,), (5,), (1,), shrink_axis_mask=1),
            "outside an axis",
        ),
        (lambda n: n.strided_slice(n.f(4), (0, 0), (1, 1), (1, 1)), "more subscripts"),
        (lambda n: n.stack([n.f(2), n.f(3)], 0), "the inputs differ"),
        (lambda n: n.space_to_depth(n.f(1, 3, 4, 1), 2), "do not tile"),
        (lambda n: n.batch_to_space_nd(n.f(3, 1, 1, 1), (2, 1)), "do not make blocks"),
        (lambda n: n.mean(n.f(2), (1,)), "no axis 1"),
        (lambda n: n.softmax(n.f(2), -2), "no axis -2"),
        (lambda n: n.dequantize(n.f(2)), "not quantized"),
        (lambda n: n.reshape(n.f(2, 3), (5,)), "cannot become"),
        (lambda n: n.reshape(n.f(2, 3), (-2, -3)), "negative size"),
        (lambda n: n.transpose(n.f(2, 3), (0, 0)), "must permute"),
        (lambda n: n.permute(n.f(2, 3), (0, 2)), "must permute"),
        (lambda n: n.concat([n.f(2, 3), n.f(3, 3)], 1), "differ only"),
        (lambda n: n.concat([n.q(2), n.q(2, quantization=lf.Quantization(1))], 0), "`quantize`"),
        (lambda n: n.concat([], 0), "needs 1 operand"),
        (lambda n: n.pad(n.f(2), [(2, 0)], mode="reflect"), "too short"),
        (lambda n: n.concat([n.f(2), n.f(2)], origins=[(0,), (1,)]), "fill a box"),
        (lambda n: n.channel_shuffle(n.f(6), 4), "groups must divide"),
        (lambda n: n.reverse_v2(n.f(2, 3), (1, -1)), "given twice"),
        (lambda n: n.broadcast_to(n.f(2, 3), (3,)), "cannot be broadcast"),
        (lambda n: n.tile(n.f(2, 3), (2,)), "a count for each axis"),
        (lambda n: n.gather(n.f(2), n.f(2)), "must be int32 or int64"),
        (lambda n: n.gather_nd(n.f(2), n.f(2, dtype="int32")), "2 subscripts cannot index"),
        (lambda n: n.scatter_nd(n.f(1, dtype="int32"), n.f(3), n.f(2, 2)), "updates must be"),
        (lambda n: n.batch_mat_mul(n.f(2, 3), n.f(2, 3)), "rows of 3 cannot meet columns of 2"),
        (lambda n: n.batch_mat_mul(n.f(2, 3), n.f(3, 3), adjoint_left=True), "float square"),
        (lambda n: n.comparison(n.f(2), n.q(2), "less"), "cannot be compared"),
        (lambda n: n.logical_binary(n.f(2), n.f(2), "or"), "needs bools"),
        (lambda n: n.arg_min_max(n.f(2), "max", dtype="int8"), "int32 or int64"),
        (lambda n: n.top_k(n.f(2), 3), "has no top 3"),
        (lambda n: n.pooling3d(n.f(1, 2, 2, 2), "max", (1, 1, 1)), "must be NDHWC"),
        (
            lambda n: n.pooling2d(n.f(1, 2, 2, 2), "max", (1, 1), layout="ncdhw"),
            "not a layout of 2",
        ),
        (lambda n: n.l2_normalization(n.q(2)), "give its quantization"),
        (lambda n: n.switch(n.f(2), n.f(1)), "must be one bool"),
        (lambda n: n.lstm(n.f(1, 2), n.f(1, 3), n.f(1, 3), [], [], []), "weights for 4 gates"),
        (lambda n: n.fused([n.f(2)], lf.Network()), r"body takes \(\), but is given"),
        (lambda n: n.softmax(n.f(2), result=lf.TensorType((1, 2))), "but is declared as"),
        (lambda n: n.constant(np.zeros(2)), "not float64"),
        (lambda n: n.softmax(np.zeros(2)), "expected a value"),
        (lambda n: n.softmax(Builder().f(2)), "another network"),
        (lambda n: n.softmax(n.f(2), axes=1), "unexpected keyword"),
    ],
)
def test_an_ill_typed_layer_is_named_and_not_added(build, message):
    builder = Builder()
    with pytest.raises(lf.NetworkError, match=rf'^layer "\w+_0" \(nn\.\w+\): .*{message}'):
        build(builder)
    assert builder.network.ops == []


@pytest.fixture
def scale_op():
    class Scale(Op, name="scale"):
        """`input` times `factor`."""

        input: Operand
        factor: float = 2.0

        def infer(self):
            return self.computed(self.input.shape, self.input)

    yield Scale
    del OPS["scale"]


def test_one_class_gives_a_builder_method_and_a_verifier(scale_op):
    builder = Builder()
    assert list(inspect.signature(builder.scale).parameters)[:3] == ["input", "factor", "name"]
    builder.output("y", builder.scale(builder.f(3), 0.5, name="half"))
    (op,) = lf.Network.parse(builder.text()).ops
    assert (type(op), op.name, op.factor) == (scale_op, "half", 0.5)
    for stage in lambda n: lf.evaluate(n, [np.zeros(3, "f")]), lf.compile:
        with pytest.raises(lf.UnsupportedError, match=r'layer "half" \(nn.scale\).* has no'):
            stage(builder.network)


def test_a_declared_shape_may_differ_in_axes_of_size_1_if_that_is_allowed():
    network = lf.Network(allow_expanded_dims=True)
    x = network.input("x", lf.TensorType((2, 1, 3)))
    assert network.softmax(x, result=lf.TensorType((1, 2, 3))).shape == (1, 2, 3)
    with pytest.raises(lf.NetworkError, match=r"declared as float32\[3x2\]"):
        network.softmax(x, result=lf.TensorType((3, 2)))
    text = """func.func @main(%x: tensor<2xf32>) -> tensor<1x2xf32> {
      %0 = "nn.softmax"(%x) : (tensor<2xf32>) -> tensor<1x2xf32>
      return %0 : tensor<1x2xf32>
    }"""
    with pytest.raises(lf.NetworkError, match="but is written as"):
        lf.Network.parse(text)
    assert [op.mnemonic for op in lf.Network.parse(text, True).ops] == ["softmax", "reshape"]


def test_operators_on_values_build_layers():
    builder = Builder()
    builder.output("y", (1 - np.float32([2, 4]) * builder.f(2)) / 2 + 1)
    assert lf.evaluate(builder.network, [np.float32([1, 2])])[0].tolist() == [0.5, -2.5]
    with pytest.raises(lf.NetworkError, match="int32 cannot hold that constant"):
        builder.f(2, dtype="int32") * 0.5


def test_a_tensor_pairs_data_with_its_type():
    type = lf.TensorType([2], "int8", Q)
    for data in np.uint8([1, 2]), np.int8([[1, 2]]), [1, 2]:
        with pytest.raises(lf.InputError, match=r"cannot hold|pairs a numpy array"):
            lf.Tensor(data, type)
    builder, tensor = Builder(), lf.Tensor(np.int8([3, 5]), type)
    builder.output("y", builder.concat([builder.q(2), builder.constant(tensor)]))
    assert tensor.dequantize().tolist() == [1, 2]
    assert lf.evaluate(builder.network, [tensor])[0].tolist() == [3, 5, 3, 5]
    with pytest.raises(lf.InputError, match=r"scale 0\.5, zero point 1\), not"):
        lf.evaluate(builder.network, [lf.Tensor(tensor.data, lf.TensorType([2], "int8"))])
