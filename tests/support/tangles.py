"""Seeded random graphs for the optimizer: much movement, fan-out, and axes of equal size."""

import math

import numpy as np

import layerfold as lf
from layerfold.dialect import ChannelShuffle, DepthToSpace, Permutation, SpaceToDepth
from tests.support.networks import Cases

LARGEST = 1500


class Tangle(Cases):
    """Each `add_` method gives a new value made from `x`, or None if it does not suit."""

    def __init__(self, seed, steps=None):
        super().__init__(seed, "int8" if seed % 4 == 3 else "float32")
        self.layouts = self.pick(["nhwc"], ["nhwc"], ["nhwc", "nchw"])
        sizes = self.pick((2, 2, 2), (1, 2, 3), (1, 2, 2, 4), (2, 3, 4))
        self.values = [self.input([self.pick(*sizes) for _ in range(self.pick(2, 3, 4, 4, 4, 5))])]
        kinds = [name for name in dir(self) if name.startswith("add_")]
        kinds = [self.pick(*kinds) for _ in range(self.pick(2, 6, 30))]
        kinds += ["add_transpose", "add_transpose", "add_regroup", "add_join"] * (
            len(kinds) // 5 + 1
        )
        for _ in range(steps or self.integer(3, 30)):
            y = getattr(self, self.pick(*kinds))(self.pick(self.values[-1], *self.values[-3:]))
            if y and y.rank and 0 < y.type.size < LARGEST and y.rank < 7:
                self.values.append(y)
        for y in [y for y in self.values if not y.is_used or self.random.random() < 0.08]:
            self.output(y)

    def axis(self, x):
        return self.integer(-x.rank, x.rank - 1)

    def order(self, x):
        usual = [(0, 3, 1, 2), (0, 2, 3, 1)] if x.rank == 4 else []
        return self.pick(self.random.permutation(x.rank).tolist(), *usual)

    def rescaled(self, x):
        return {"quantization": self.pick(x.type.quantization, self.quantization())}

    def constant(self, shape):
        shared = [op.result for op in self.network.ops if op.mnemonic == "constant"]
        shared = [c for c in shared if c.shape == tuple(shape) and c.type.dtype == self.dtype]
        shared = [c for c in shared if c.type.axis is None]
        if shared and self.pick(True, False):
            return shared[0]
        return self.network.constant(self.data(shape), quantization=self.quantization())

    def sibling(self, x, same_type=False):
        """An earlier value, transposed to the shape of `x` in any of the ways that fit."""
        like = [y for y in self.values if sorted(y.shape) == sorted(x.shape)]
        y = self.pick(*[y for y in like if not same_type or y.type.scale == x.type.scale])
        axes = self.random.permutation(y.rank).tolist()
        perm = [axes.pop([y.shape[a] for a in axes].index(size)) for size in x.shape]
        return (
            y if y.shape == x.shape and self.pick(True, False) else self.network.transpose(y, perm)
        )

    def add_transpose(self, x):
        return self.pick(self.network.transpose, self.network.permute)(x, self.order(x))

    def add_regroup(self, x):
        shape, axis = list(x.shape), self.axis(x) % x.rank
        match self.pick("join", "split", "unit", "any"):
            case "join":
                shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
            case "split":
                factor = self.pick(*[n for n in (1, 2, 3, 4) if shape[axis] % n == 0][-2:])
                shape[axis : axis + 1] = [factor, shape[axis] // factor]
            case "unit":
                shape = [size for size in shape if size != 1]
                shape.insert(axis, 1)
            case "any":
                shape = self.random.permutation(shape).tolist()
        return self.network.reshape(x, shape)

    def add_join(self, x):
        operation = self.pick("add", "sub", "maximum")
        return self.network.elementwise_binary(x, self.sibling(x), operation, **self.rescaled(x))

    def add_broadcast(self, x):
        shape = [self.pick(1, 1, size) for size in x.shape][self.integer(0, x.rank) :]
        other = self.pick(self.constant, self.constant, self.input)(shape)
        if self.pick(False, False, True):
            other = self.network.broadcast_to(other, x.shape)
        pair = self.pick((x, other), (other, x))
        operation = self.pick("add", "sub", "mul", "minimum", "maximum")
        return self.network.elementwise_binary(*pair, operation, **self.rescaled(x))

    def add_activation(self, x):
        limits = {"min": self.pick(-1, 0, 0.5), "max": self.pick(0.5, 1, 6)}
        function, fields = self.pick(("tanh", {}), ("relu", {}), ("clamp", limits))
        return self.network.activation(x, function, **fields, **self.rescaled(x))

    def add_select(self, x):
        flags = self.feed(self.data(x.shape[self.integer(0, x.rank) :], bool))
        return self.network.select(flags, x, self.sibling(x, same_type=True))

    def add_concat(self, x):
        join = self.pick(self.network.concat, self.network.concat, self.network.stack)
        return join([x, self.sibling(x, same_type=True)], self.axis(x))

    def add_split(self, x):
        axis = self.axis(x) % x.rank
        cut = x.shape[axis] // 2

        def along(entry, others):
            return [entry if each == axis else other for each, other in enumerate(others)]

        if not cut:
            return None
        origins = [[0] * x.rank, along(cut, [0] * x.rank)]
        sizes = [along(cut, x.shape), along(x.shape[axis] - cut, x.shape)]
        first, second = self.network.splitter(x, origins, sizes)
        self.values.append(first)
        return second

    def add_pad(self, x):
        padding = [(self.pick(0, 0, 1), self.pick(0, 0, 1)) if n > 1 else (0, 0) for n in x.shape]
        return self.network.pad(x, padding, mode=self.pick("constant", "constant", "reflect"))

    def add_slice(self, x):
        begin = [self.pick(0, 0, size // 2) for size in x.shape]
        if self.pick(True, False):
            return self.network.slice(x, begin, np.subtract(x.shape, begin).tolist())
        stride, bit = [self.pick(1, 1, 2, -1) for _ in x.shape], 1 << self.axis(x) % x.rank
        masks = {"end_mask": 127, self.pick("shrink_axis_mask", "begin_mask", "new_axis_mask"): bit}
        stride[bit.bit_length() - 1] = 1
        if "new_axis_mask" in masks:
            begin = [0] * x.rank
        return self.network.strided_slice(x, begin, begin, stride, **masks)

    def add_movement(self, x):
        return self.pick(
            lambda: self.network.reverse_v2(x, [self.axis(x)]),
            lambda: self.network.tile(x, [self.pick(1, 1, 2) for _ in x.shape]),
            lambda: self.network.broadcast_to(x, (2, *(max(size, 2) for size in x.shape))),
            lambda: self.network.channel_shuffle(x, 2 - x.shape[-1] % 2),
            lambda: self.network.gather(x, self.network.constant(np.int32([0, 0])), self.axis(x)),
            lambda: self.network.mem_copy(x),
        )()

    def add_reduce(self, x):
        axes = {self.axis(x) % x.rank for _ in range(self.pick(1, 2))}
        reduce = self.pick(self.network.mean, self.network.reduce)
        return reduce(x, sorted(axes), self.pick(True, False), **self.rescaled(x))

    def add_softmax(self, x):
        return self.network.softmax(x, self.axis(x), **self.rescaled(x))

    def add_arg_max(self, x):
        if self.quantized:  # Among floats, rounding may choose another.
            self.output(self.network.arg_min_max(x, "max", self.axis(x)))

    def add_quantize(self, x):
        if self.quantized:
            return self.network.quantize(self.network.dequantize(x), **self.rescaled(x))
        # Of the input, which no earlier rounding can move across a step.
        x = self.add_transpose(self.values[0])
        axis = self.axis(x) % x.rank
        quantization = lf.Quantization(self.random.uniform(0.01, 0.1, x.shape[axis]), 3, axis)
        codes = self.network.quantize(x, dtype="int8", quantization=quantization)
        return self.network.dequantize(self.add_transpose(codes))

    def add_dense(self, x):
        size = math.prod(x.shape[self.axis(x) :])
        flat, flag = self.network.reshape(x, (x.type.size // size, size)), self.pick(True, False)
        weights = self.weights((4, size) if flag else (size, 4), 1 - flag)
        return self.network.fully_connected(flat, weights, self.bias(4), flag, **self.rescaled(x))

    def add_product(self, x):
        if x.rank < 2 or (y := self.pick(self.sibling(x), self.constant(x.shape))) is None:
            return None
        flag = self.pick("transpose_left", "transpose_right")
        y = self.network.batch_mat_mul(x, y, **{flag: True}, **self.rescaled(x))
        return self.network.activation(y, "tanh", **self.rescaled(y))

    def add_image(self, x):
        if x.rank != 4:
            return None
        network, layout = self.network, self.pick("nhwc", "nchw")
        if self.quantized or self.pick(True, False):
            return network.resize(x, (2, 3), layout=layout)
        size = x.shape[layout.index("c")]
        variance = network.constant(np.abs(self.data([size])) + 0.5)
        mean, beta, gamma = (self.constant([size]) for _ in range(3))
        return network.batch_normalization(x, mean, variance, beta, gamma, layout=layout)

    def add_window(self, x):
        if x.rank != 4:
            return None
        network, layout = self.network, self.pick(*self.layouts)
        size = x.shape[layout.index("c")]
        padding = [(0, 0) if axis in "nc" else (1, self.pick(0, 1)) for axis in layout]
        x = network.pad(x, padding, self.pick(0, 0, -math.inf if self.quantized else 1))
        fields = {"layout": layout, "padding": [(0, self.pick(0, 1))] * 2, **self.rescaled(x)}
        shape = (2, 2, 2, size) if layout == "nhwc" else (2, size, 2, 2)
        return self.pick(
            lambda: network.convolution2d(x, self.weights(shape, 0), self.bias(2), **fields),
            lambda: network.depthwise_convolution2d(x, self.weights((1, 2, 2, size), 3), **fields),
            lambda: network.pooling2d(
                x,
                self.pick("max", "average"),
                (2, 2),
                (self.pick(1, 2), 1),
                count_padding=self.pick(True, False),
                ceil=self.pick(True, False),
                **fields,
            ),
        )()


def bytes_moved(network):
    """By transposes, and by the layers that one can be recognized as. Unit axes move for free."""

    def moves(op):
        if isinstance(op, Permutation):
            axes = [axis for axis in op.order if op.input.shape[axis] != 1]
            return axes != sorted(axes) or op.input.type.axis is not None
        return isinstance(op, ChannelShuffle | DepthToSpace | SpaceToDepth)

    return sum(op.result.type.bytes for op in network.ops if moves(op))
