def test_reshape_transpose_and_permute(any_cases):
    cases = any_cases
    network = cases.network
    for _ in range(4):
        x = cases.input(cases.shape())
        cases.output(network.transpose(x, cases.random.permutation(x.rank)))
        moved = network.permute(x, cases.random.permutation(x.rank))
        cases.output(network.reshape(moved, [1, *reversed(x.shape)]))
    cases.check()


def test_concat(any_cases):
    cases = any_cases
    for _ in range(6):
        shape, quantization = cases.shape(cases.integer(1, 4)), cases.quantization()
        axis = cases.integer(0, len(shape) - 1)
        sizes = [cases.integer(0, 5) for _ in range(cases.integer(1, 4))]
        parts = [cases.input((*shape[:axis], n, *shape[axis + 1 :]), quantization) for n in sizes]
        cases.output(cases.network.concat(parts, cases.pick(axis, axis - len(shape))))
    cases.check()


def test_stack(any_cases):
    cases = any_cases
    for count in 1, 2, 3:
        shape, quantization = cases.shape(count - 1), cases.quantization()
        parts = [cases.input(shape, quantization) for _ in range(count)]
        cases.output(cases.network.stack(parts, cases.integer(-count, count - 1)))
    cases.check()


def test_pad(any_cases):
    cases = any_cases
    for mode in ["constant", "reflect", "symmetric"] * 3:
        x = cases.input(cases.shape(cases.integer(0, 4)))
        limits = [size - (mode == "reflect") for size in x.shape]
        padding = [(cases.integer(0, limit), cases.integer(0, limit)) for limit in limits]
        real = x.type.is_float or cases.quantized
        value = cases.pick(0, 0.4, -float("inf")) if real else cases.pick(0, 1)
        cases.output(cases.network.pad(x, padding, value, mode))
    cases.output(cases.network.pad(cases.input((0, 3)), [(1, 1), (0, 2)], 1))
    cases.check()


def test_shuffles_reversals_and_repeats(any_cases):
    cases, network = any_cases, any_cases.network
    for rank in 1, 2, 4:
        x, axis = (
            cases.input([2 * size for size in cases.shape(rank, 3)]),
            cases.integer(-rank, rank - 1),
        )
        cases.output(network.channel_shuffle(x, cases.pick(2, x.shape[axis] // 2), axis))
        cases.output(network.reverse_v2(x, [-each for each in range(rank) if cases.pick(0, 1, 1)]))
        cases.output(network.tile(x, [cases.integer(1, 3) for _ in range(rank)]))
        narrow = cases.input([cases.pick(1, size) for size in x.shape])
        cases.output(network.broadcast_to(narrow, (2, *x.shape)))
    cases.output(network.tile(x, (1, 0, 1, 2)))
    parts = [cases.input(shape, x.type.quantization) for shape in ((2, 3), (1, 5), (2, 2))]
    cases.output(network.concat(parts, origins=[(1, 2), (0, 0), (1, 0)]))
    cases.output(network.fill((3, 700), 1, result=x.type.with_shape((3, 700))))
    cases.output((network.shape(x), network.rank(x, dtype="int64")))
    cases.check()
