import numpy as np

from layerfold.dialect import ScatterFunction


def indices(cases, shape, extents):
    """Mostly in range, from either end; some just outside, and some far."""
    dtype = np.dtype(cases.pick("int32", "int64"))
    near = cases.random.integers(-np.array(extents) - 1, np.array(extents) + 1, shape)
    far = cases.random.choice(
        [np.iinfo(dtype).min, np.iinfo(dtype).max, 2 ** (4 * dtype.itemsize)], shape
    )
    return cases.feed(np.where(cases.random.random(shape) < 0.1, far, near).astype(dtype))


def test_gathers(any_cases):
    cases, network = any_cases, any_cases.network
    for _ in range(6):
        x = cases.input((*cases.shape(cases.integer(0, 3)), cases.pick(1, 3, 16, 37)))
        axis = cases.integer(0, x.rank - 1)
        batch = cases.integer(0, axis)
        shape = (*x.shape[:batch], *cases.shape(cases.integer(0, 2), 9))
        picks = indices(cases, shape, x.shape[axis])
        cases.output(network.gather(x, picks, cases.pick(axis, axis - x.rank), batch, "lenient"))
        shape = (*cases.shape(cases.integer(0, 2), 9), axis + 1)
        cases.output(network.gather_nd(x, indices(cases, shape, x.shape[: axis + 1]), "lenient"))
    cases.check()


def test_scatter(any_cases):
    cases, network = any_cases, any_cases.network
    for function in ["update", "maximum"] if cases.dtype == bool else ScatterFunction:
        x = cases.input((*cases.shape(cases.integer(0, 2), 3), cases.pick(1, 3, 37)))
        depth, count = cases.integer(1, x.rank), cases.pick((), (0,), (7,), (2, 5), (9,))
        places = indices(cases, (*count, depth), x.shape[:depth])
        updates = cases.input((*count, *x.shape[depth:]), x.type.quantization)
        cases.output(network.scatter_nd(places, updates, x, function, bounds="lenient"))
        cases.output(network.scatter_nd(places, updates, None, function, x.shape, "lenient"))
    cases.check()
