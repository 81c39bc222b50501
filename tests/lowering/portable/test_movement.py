def test_reshape_transpose_and_permute(cases):
    network = cases.network
    for _ in range(4):
        x = cases.input(cases.shape())
        cases.output(network.transpose(x, cases.random.permutation(x.rank)))
        moved = network.permute(x, cases.random.permutation(x.rank))
        cases.output(network.reshape(moved, [1, *reversed(x.shape)]))
    cases.check()


def test_concat(cases):
    for _ in range(6):
        shape, quantization = cases.shape(cases.integer(1, 4)), cases.quantization()
        axis = cases.integer(0, len(shape) - 1)
        sizes = [cases.integer(0, 5) for _ in range(cases.integer(1, 4))]
        parts = [cases.input((*shape[:axis], n, *shape[axis + 1 :]), quantization) for n in sizes]
        cases.output(cases.network.concat(parts, cases.pick(axis, axis - len(shape))))
    cases.check()


def test_stack(cases):
    for count in 1, 2, 3:
        shape, quantization = cases.shape(count - 1), cases.quantization()
        parts = [cases.input(shape, quantization) for _ in range(count)]
        cases.output(cases.network.stack(parts, cases.integer(-count, count - 1)))
    cases.check()


def test_pad(cases):
    for mode in ["constant", "reflect", "symmetric"] * 3:
        x = cases.input(cases.shape(cases.integer(0, 4)))
        limits = [size - (mode == "reflect") for size in x.shape]
        padding = [(cases.integer(0, limit), cases.integer(0, limit)) for limit in limits]
        cases.output(cases.network.pad(x, padding, cases.pick(0, 0.4, -float("inf")), mode))
    cases.output(cases.network.pad(cases.input((0, 3)), [(1, 1), (0, 2)], 0.5))
    cases.check()
