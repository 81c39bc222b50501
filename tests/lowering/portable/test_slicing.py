def test_slice_and_splitter(any_cases):
    cases = any_cases
    for _ in range(4):
        x = cases.input(cases.shape())
        origins = [[cases.integer(0, size - 1) for size in x.shape] for _ in range(3)]
        room = [[size - start for size, start in zip(x.shape, o, strict=True)] for o in origins]
        sizes = [[cases.integer(1, most) for most in each] for each in room]
        cases.output(cases.network.slice(x, origins[0], sizes[0]))
        cases.output(cases.network.splitter(x, origins, sizes)[cases.pick(1, 2)])
    cases.check()


def test_strided_slice(any_cases):
    cases = any_cases
    for _ in range(16):
        x = cases.input(cases.shape(cases.integer(2, 4), largest=9))
        stride = [cases.pick(1, 1, 2, 3, -1, -2) for _ in range(cases.integer(1, x.rank))]
        begin = [cases.pick(0, 1) if step > 0 else cases.pick(-1, 20) for step in stride]
        end = [cases.pick(-1, 5, 20) if step > 0 else cases.pick(0, -20) for step in stride]
        masks = {mask: cases.integer(0, 15) for mask in ("begin_mask", "end_mask")}
        masks[cases.pick("ellipsis_mask", "new_axis_mask")] = cases.pick(0, 1, 2)
        cases.output(cases.network.strided_slice(x, begin, end, stride, **masks))
    last = cases.network.strided_slice(cases.input((5,)), (-1,), (0,), (1,), shrink_axis_mask=1)
    cases.output(last)
    cases.check()
