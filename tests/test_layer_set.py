"""Each of Arm NN's 78 layers is built, verified, saved, reloaded, evaluated and compiled."""

import re

import numpy as np
import pytest

import layerfold as lf
from layerfold.dialect import OPS, add_mul_add
from tests.support import recurrent
from tests.support.networks import Cases

ARM_NN = """
Activation Addition ArgMinMax BatchMatMul BatchNormalization BatchToSpaceNd BroadcastTo Cast
ChannelShuffle Comparison Concat Constant ConvertFp16ToFp32 ConvertFp32ToFp16 Convolution2d
Convolution3d Debug DepthToSpace DepthwiseConvolution2d Dequantize DetectionPostProcess Division
ElementwiseBinary ElementwiseUnary FakeQuantization Fill Floor FullyConnected Fused Gather GatherNd
Input InstanceNormalization L2Normalization LogicalBinary LogSoftmax Lstm Map Maximum Mean MemCopy
MemImport Merge Minimum Multiplication Normalization Output Pad Permute Pooling2d Pooling3d
PreCompiled Prelu QLstm Quantize QuantizedLstm Rank Reduce Reshape Resize ReverseV2 ScatterNd Shape
Slice Softmax SpaceToBatchNd SpaceToDepth Splitter Stack StandIn StridedSlice Subtraction Switch
Tile Transpose TransposeConvolution2d UnidirectionalSequenceLstm Unmap
""".split()  # noqa: SIM905
NAMES = [re.sub(r"(?<=.)([A-Z])", r"_\1", name).lower() for name in ARM_NN]
OURS = [
    "append",
    "assertion",
    "attention",
    "bitwise",
    "blockwise_dequantize",
    "blockwise_fully_connected",
    "cache_update",
    "conditional",
    "cumulative_sum",
    "define_size",
    "iota",
    "layer_normalization",
    "non_max_suppression",
    "random",
    "recurrence",
    "rfft2d",
    "rms_normalization",
    "roi_align",
    "roi_pool",
    "rotary_embedding",
    "same_shape",
    "select",
    "sizes",
    "soft_suppression",
    "svdf",
    "threefry",
    "top_k",
    "true_places",
    "while_loop",
]

# What follows an image of 4x4x4x4, for the layers that take one.
FIELDS = {
    "activation": ["gelu"],
    "arg_min_max": ["min"],
    "batch_to_space_nd": [(2, 2)],
    "broadcast_to": [(2, 4, 4, 4, 4)],
    "channel_shuffle": [2],
    "depth_to_space": [2],
    "elementwise_unary": ["exp"],
    "mean": [(1,)],
    "normalization": [3],
    "pad": [[(1, 0)] * 4],
    "permute": [(0, 2, 3, 1)],
    "pooling2d": ["l2", (2, 2)],
    "reduce": [(1,)],
    "reshape": [(16, 16)],
    "resize": [(3, 7)],
    "reverse_v2": [(-1,)],
    "rfft2d": [(4, 4)],
    "same_shape": [(4,) * 4],
    "slice": [(1,) * 4, (2,) * 4],
    "space_to_batch_nd": [(2, 2)],
    "space_to_depth": [2],
    "splitter": [[(0,) * 4, (1,) * 4], [(2,) * 4] * 2],
    "strided_slice": [(0,), (4,), (2,)],
    "tile": [(1, 2, 1, 2)],
    "top_k": [2],
    "transpose": [(0, 2, 3, 1)],
}


def add_layer(cases, name):
    n, f, x = cases.network, cases.input, cases.input((4, 4, 4, 4))

    def flag():
        return cases.feed(np.array(True))

    def body(build):
        network = lf.Network()
        network.output("y", build(network, network.input("x", x.type)))
        return network

    def in_int8(build):
        cases.dtype, cases.quantized = np.dtype("int8"), True
        results = build()
        cases.dtype, cases.quantized = np.dtype("float32"), False
        return results

    def small(n, x):
        return n.comparison(n.reduce(x, range(4), False, "max"), x.like(99), "less")

    double, places = body(lambda n, x: x * 2), lambda: cases.feed(np.int32([[1], [3]]))
    codes = np.arange(6, dtype=np.uint8).reshape(3, 2) * 41
    arguments = {
        "assertion": lambda: [flag(), "it must hold"],
        "cache_update": lambda: [x, f((4, 4, 1, 4)), cases.feed(np.int32([2])), 5],
        "rotary_embedding": lambda: [x, f((4, 2)), f((4, 2))],
        "batch_normalization": lambda: [x, *(cases.feed(np.float32([1, 2, 3, 4])) for _ in "mvbg")],
        "bitwise": lambda: [places(), places(), "xor"],
        "comparison": lambda: [x, f([4]), "less"],
        "concat": lambda: [[x, x]],
        "conditional": lambda: [flag(), [x], double, body(lambda n, x: x)],
        "constant": lambda: [np.float32([1, 2])],
        "convert_fp16_to_fp32": lambda: [cases.feed(np.float16([1.5]))],
        "convolution3d": lambda: [f((1, 3, 3, 3, 2)), f((2, 2, 2, 2, 3))],
        "depthwise_convolution2d": lambda: [x, f((1, 2, 2, 4))],
        "define_size": lambda: [cases.feed(np.int64(3)), "count"],
        "dequantize": lambda: [cases.feed(np.int8([3]), lf.Quantization(0.5))],
        "detection_post_process": lambda: [f((1, 5, 4)), f((1, 5, 3)), f((5, 4)), 2, 3, 0, 0.5],
        "elementwise_binary": lambda: [x, f([4]), "sub"],
        "fill": lambda: [(2, 3), 1.5],
        "fully_connected": lambda: [x, f((3, 4))],
        "gather": lambda: [x, places()],
        "gather_nd": lambda: [x, places()],
        "iota": lambda: [5],
        "logical_binary": lambda: [flag(), flag(), "and"],
        "merge": lambda: n.switch(x, flag()),
        "non_max_suppression": lambda: [f((5, 4)), f((2, 5)), 3, 0.5],
        "pooling3d": lambda: [f((1, 3, 3, 3, 2)), "max", (2, 2, 2)],
        "random": lambda: [(2, 3), "normal", 7],
        "recurrence": lambda: [f((3, 2, 8)), f((2, 8)), [f((2, 2)), f((2, 2))]],
        "roi_align": lambda: [x, f((2, 4)) * 3, cases.feed(np.int32([3, 0])), (2, 3)],
        "roi_pool": lambda: [x, f((2, 4)) * 3, cases.feed(np.int32([3, 0])), (2, 3)],
        "soft_suppression": lambda: [f((2, 3, 4)), f((2, 3)), cases.feed(np.int32([0, 0]))],
        "scatter_nd": lambda: [places(), f((2, 4, 4, 4)), x],
        "select": lambda: [flag(), x, f([4])],
        "sizes": lambda: [(3, 4), (2,)],
        "true_places": lambda: [cases.feed(np.bool([0, 1, 1]))],
        "stack": lambda: [[x, x], 1],
        "stand_in": lambda: [[x], "Unknown", [x.type]],
        "threefry": lambda: [cases.feed(np.int32([1, -2, 3, 4])), 37],
        "while_loop": lambda: [[x], body(small), double],
    }
    whole = {
        "blockwise_dequantize": lambda: n.blockwise_dequantize(
            cases.feed(codes), f((3, 1)), bits=4, block_size=4
        ),
        "blockwise_fully_connected": lambda: n.blockwise_fully_connected(
            x, cases.feed(codes), f((3, 1)), bits=4, block_size=4
        ),
        "cast": lambda: n.cast(x, dtype="int32"),
        "fused": lambda: add_mul_add(x, x, f([4]), f([4])),
        "input": lambda: x,
        "lstm": lambda: n.lstm(**recurrent.lstm_fields(cases)),
        "output": lambda: x,
        "pre_compiled": lambda: lf.precompile(double, [x]),
        "q_lstm": lambda: in_int8(lambda: n.q_lstm(**recurrent.lstm_fields(cases))),
        "quantize": lambda: n.quantize(x, quantization=lf.Quantization(0.1)),
        "quantized_lstm": lambda: recurrent.quantized_lstm(cases),
        "svdf": lambda: recurrent.svdf(cases),
        "switch": lambda: n.merge(*n.switch(x, flag())),
        "unidirectional_sequence_lstm": lambda: n.unidirectional_sequence_lstm(
            **recurrent.lstm_fields(cases, (3,))
        ),
    }
    if name in whole:
        return cases.output(whole[name]())
    if name in arguments:
        return cases.output(getattr(n, name)(*arguments[name]()))
    operands = [x, *(f(x.shape) for field in OPS[name].operand_fields[1:] if field.is_single)]
    return cases.output(getattr(n, name)(*operands, *FIELDS.get(name, ())))


def test_the_dialect_is_these_layers_and_a_few_more():
    """Input and Output are the arguments and the results of a network's function."""
    assert len(set(NAMES)) == 78
    assert {*NAMES, *OURS} == {*OPS, "input", "output"}
    assert all(kind.__doc__ for kind in OPS.values())


@pytest.mark.parametrize("first", range(6))
def test_each_layer(first, tmp_path):
    """Several are compiled together, which is much faster."""
    cases, names = Cases(first), [name for name in [*NAMES, *OURS][first::6] if name != "stand_in"]
    for name in names:
        add_layer(cases, name)
    assert {op.mnemonic for op in cases.network.ops} >= set(names) - {"input", "output"}
    cases.network.verify()
    for suffix in ".mlir", ".mlirbc":
        cases.network.save(path := tmp_path / f"layers{suffix}")
        assert str(lf.load(path)) == str(cases.network)
    cases.check(lf.Session(lf.compile(path)).run(cases.inputs))


def test_a_stand_in_is_saved_and_reloaded_but_not_run():
    add_layer(cases := Cases(0), "stand_in")
    network = lf.Network.parse(cases.network.text())
    assert network.ops[0].operator == "Unknown"
    for stage in lf.compile, lambda network: lf.evaluate(network, cases.inputs):
        with pytest.raises(lf.UnsupportedError, match=r"only stand in for\n  Unknown: layer"):
            stage(network)
