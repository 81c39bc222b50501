def test_between_space_and_depth(cases):
    for block in 1, 2, 3:
        n, h, w, c = cases.shape(4)
        cases.output(cases.network.space_to_depth(cases.input((n, h * block, w * block, c)), block))
        cases.output(cases.network.depth_to_space(cases.input((n, h, w, c * block**2)), block))
    cases.check()


def test_between_space_and_batch(cases):
    for block in (1, 2), (2, 3), (3, 3):
        n, h, w, c = cases.shape(4)
        margins = [(1, -(h + 1) % block[0]), (-w % block[1], 0)]
        cases.output(cases.network.space_to_batch_nd(cases.input((n, h, w, c)), block, margins))
        deep = cases.input((n * block[0] * block[1], h + 1, w, c))
        cases.output(cases.network.batch_to_space_nd(deep, block, [(1, 0), (0, 1)]))
    cases.check()
