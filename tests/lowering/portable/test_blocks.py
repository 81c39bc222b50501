def test_between_space_and_depth(any_cases):
    cases = any_cases
    for block in 1, 2, 3:
        n, h, w, c = cases.shape(4)
        cases.output(cases.network.space_to_depth(cases.input((n, h * block, w * block, c)), block))
        cases.output(cases.network.depth_to_space(cases.input((n, h, w, c * block**2)), block))
    cases.check()


def test_between_space_and_batch(any_cases):
    cases = any_cases
    for block in (1, 2), (2, 3), (3, 3):
        n, h, w, c = cases.shape(4)
        margins = [(1, -(h + 1) % block[0]), (-w % block[1], 0)]
        cases.output(cases.network.space_to_batch_nd(cases.input((n, h, w, c)), block, margins))
        deep = cases.input((n * block[0] * block[1], h + 1, w, c))
        cases.output(cases.network.batch_to_space_nd(deep, block, [(1, 0), (0, 1)]))
    cases.check()


def test_channels_first(few_cases):
    cases, network = few_cases, few_cases.network
    x = cases.input((4, 8, 2, 6))
    for kind in network.space_to_depth, network.depth_to_space:
        cases.output(kind(x, 2, "nchw"))
    for kind in network.space_to_batch_nd, network.batch_to_space_nd:
        cases.output(kind(x, (2, 2), [(1, 1), (0, 2)], "nchw"))
    cases.output(network.resize(x, (5, 3), layout="nchw"))
    cases.check()
