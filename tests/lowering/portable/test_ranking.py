from layerfold.dialect import Extreme


def with_ties(cases, shape):
    return cases.feed(cases.random.choice(cases.data(5), shape), cases.quantization())


def test_arg_min_max(any_cases):
    cases = any_cases
    for function in [*Extreme] * 3:
        x = with_ties(cases, (*cases.shape(cases.integer(0, 3)), cases.pick(1, 2, 21, 300)))
        axis, dtype = cases.integer(-x.rank, x.rank - 1), cases.pick("int32", "int64")
        cases.output(cases.network.arg_min_max(x, function, axis, dtype=dtype))
    cases.check()


def test_top_k(any_cases):
    cases = any_cases
    for count in 1, 2, 16, 17, 300:
        x = with_ties(cases, (*cases.shape(cases.integer(0, 2), 3), count))
        cases.output(cases.network.top_k(x, cases.pick(count, cases.integer(0, count))))
    cases.check()
