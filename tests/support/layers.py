"""Random multiply-accumulate layers, with what kernels fuse after them."""

CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 31, 32, 33, 40, 67)


def window(cases):
    """An input's height and width, a window's, and the fields of a convolution between them."""
    size = [cases.pick(1, 2, 3, 3, 3, 4, 5) for _ in "hw"]
    dilation = [cases.pick(1, 1, 1, 2, 3) for _ in "hw"]
    padding = [cases.pick((0, 0), (1, 1), (0, 1), (cases.integer(0, 5), 3)) for _ in "hw"]
    least = [(k - 1) * d + 1 - sum(p) for k, d, p in zip(size, dilation, padding, strict=True)]
    extent = [max(n, 1) + cases.pick(0, 1, 4, cases.integer(0, 30)) for n in least]
    stride = [cases.pick(1, 1, 2, 3) for _ in "hw"]
    return extent, size, {"stride": stride, "dilation": dilation, "padding": padding}


def _layer(cases, kind, input_shape, weight_shape, axis, **fields):
    x, weights = cases.input(input_shape), cases.weights(weight_shape, axis)
    fields |= {"quantization": cases.quantization(0.03)}
    return kind(x, weights, cases.bias(weight_shape[axis]), **fields)


def dense(cases, groups=1):
    (extent, size, fields), depth = window(cases), cases.pick(*CHANNELS)
    shapes = (
        (cases.pick(1, 1, 2), *extent, depth * groups),
        (cases.pick(*CHANNELS) * groups, *size, depth),
    )
    return _layer(cases, cases.network.convolution2d, *shapes, 0, groups=groups, **fields)


def pointwise(cases):
    depth = cases.pick(*CHANNELS, 301)
    shapes = (
        (cases.pick(1, 2), *cases.shape(2, 19), depth),
        (cases.pick(*CHANNELS, 130), 1, 1, depth),
    )
    return _layer(cases, cases.network.convolution2d, *shapes, 0)


def depthwise(cases):
    (extent, size, fields), depth = window(cases), cases.pick(*CHANNELS)
    shapes = (cases.pick(1, 1, 2), *extent, depth), (1, *size, depth * cases.pick(1, 1, 1, 2, 3))
    return _layer(cases, cases.network.depthwise_convolution2d, *shapes, 3, **fields)


def fully_connected(cases):
    depth = cases.pick(*CHANNELS, 1030)
    shapes = (*cases.shape(cases.integer(0, 2), 5), depth), (cases.pick(*CHANNELS, 301), depth)
    return _layer(cases, cases.network.fully_connected, *shapes, 0)


def with_epilogue(cases, x):
    network = cases.network

    def clamp(x):
        if cases.pick(True, False):
            return x
        low = cases.pick(0, -1, -float("inf"))
        fields = {"min": low, "max": cases.pick(0.5, 6), "quantization": x.type.quantization}
        return network.activation(x, "clamp", **fields)

    x = clamp(x)
    if cases.pick(True, False):
        operands = cases.pick(list, reversed)([x, cases.input(x.shape)])
        x = clamp(
            network.elementwise_binary(*operands, "add", quantization=cases.quantization(0.05))
        )
    return x


def add_layers(cases, count):
    """`count` layers of each kind that has a kernel."""
    for _ in range(count):
        for layer in dense, pointwise, depthwise, fully_connected:
            cases.output(with_epilogue(cases, layer(cases)))
    return cases
