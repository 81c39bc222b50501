"""Random multiply-accumulate layers, with what kernels fuse after them."""

CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 31, 32, 33, 40, 67)
WIDE = 16, 17, 21, 40, 67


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


def followed(cases, x):
    """By elementwise layers, whose other operands broadcast in every way."""
    network, rescaled = cases.network, {"quantization": cases.quantization(0.05)}
    for _ in range(cases.integer(0, 2)):
        shape = [cases.pick(size, size, 1) for size in x.shape][cases.integer(0, x.rank) :]
        known = network.constant(cases.data(shape), quantization=cases.quantization())
        other, step = cases.pick(known, cases.input(shape)), cases.integer(0, 2)
        if step == 0:
            x = network.activation(x, cases.pick("hard_swish", "sigmoid", "relu"), **rescaled)
        elif step == 1:
            x = network.prelu(x, other, **rescaled)
        else:
            x = network.elementwise_binary(other, x, cases.pick("mul", "sub"), **rescaled)
    return x


def pooled(cases, x, function):
    size = [cases.integer(1, min(n, 4)) for n in x.shape[1:3]]
    fields = {"stride": cases.pick((1, 1), (2, 1)), "padding": [(n // 2, n - 1) for n in size]}
    rescaled = cases.pick(x.type.quantization, cases.quantization())
    return cases.network.pooling2d(x, function, size, **fields, quantization=rescaled)


def add_exact_layers(cases):
    network, rescaled = cases.network, {"quantization": cases.quantization(0.1)}

    def image():
        return cases.input((cases.pick(1, 2), *cases.shape(2, 9), cases.pick(3, 8, *WIDE)))

    made = [
        *(pooled(cases, image(), function) for function in ("max", "average")),
        network.resize(image(), cases.shape(2, 12)),
        network.reduce(image(), (1, 2), True, "mean", **rescaled),
        network.reduce(cases.input((3, 2, cases.pick(*WIDE))), (1, 2), False, "max", **rescaled),
        network.batch_mat_mul(
            cases.input((2, 1, 9, 13)), cases.input((3, 21, 9)), True, True, **rescaled
        ),
        network.activation(image(), "tanh", **rescaled),
        dense(cases, groups=cases.pick(2, 3, 4)),
        network.convolution2d(
            cases.input((1, 9, 1, 6)), cases.weights((32, 3, 1, 3), 0), groups=2, **rescaled
        ),
    ]
    for y in made:
        cases.output(followed(cases, y))
    return cases


def add_rounding_layers(cases):
    network, rescaled = cases.network, {"quantization": cases.quantization()}
    for depth in cases.pick(1, 3, 5), cases.pick(*WIDE):
        x, flags = cases.input((2, 5, 4, depth)), cases.pick((0, 0), (0, 1), (1, 0))
        cases.output(network.resize(x, cases.shape(2, 12), "bilinear", *map(bool, flags)))
        cases.output(network.softmax(x, beta=0.7, **rescaled))
        cases.output(network.layer_normalization(x, **rescaled))
    return cases


def add_groups_and_large_windows(cases):
    network, rescaled = cases.network, {"quantization": cases.quantization(0.1)}
    for groups, size in (
        (7, 8),
        (3, 24),
        (5, 3),
        (2, 3),
        (cases.integer(2, 9), cases.integer(1, 20)),
    ):
        depth, taps = cases.integer(1, 9), cases.pick(1, 3)
        x, weights = (
            cases.input((1, 4, 5, groups * depth)),
            cases.weights((groups * size, taps, taps, depth), 0),
        )
        fields = {"groups": groups, "padding": [(cases.pick(0, taps // 2),) * 2] * 2}
        cases.output(
            network.convolution2d(x, weights, cases.bias(groups * size), **fields, **rescaled)
        )
    for taps in (5, 5), cases.pick((7, 7), (9, 3), (4, 6)):
        channels, dilation = cases.pick(3, *WIDE), cases.shape(2, 2)
        x, weights = (
            cases.input((2, *(n + 1 for n in cases.shape(2, 20)), channels)),
            cases.weights((1, *taps, channels), 3),
        )
        padding = [
            (n * d // 2 + cases.pick(0, n), n * d // 2) for n, d in zip(taps, dilation, strict=True)
        ]
        fields = {"stride": cases.shape(2, 2), "dilation": dilation, "padding": padding}
        cases.output(
            network.depthwise_convolution2d(x, weights, cases.bias(channels), **fields, **rescaled)
        )
    return cases
