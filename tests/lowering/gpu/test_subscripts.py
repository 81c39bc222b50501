import itertools

import numpy as np
from hypothesis import given, strategies as st

from layerfold.lowering.gpu.subscripts import Subscript, flattened, unflattened


def value(subscript):
    return sum(x * factor for x, _, factor in subscript.terms) + subscript.offset


def places(shape):
    """Each element's indices, and subscripts whose variables are those numbers."""
    for indices in itertools.product(*map(range, shape)):
        yield indices, [Subscript(((i, size, 1),)) for i, size in zip(indices, shape, strict=True)]


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.data())
def test_a_reshape_finds_the_same_element(shape, data):
    other = data.draw(st.permutations(shape))
    for indices, place in places(shape):
        found = tuple(map(value, unflattened(flattened(place, shape), other)))
        assert found == np.unravel_index(np.ravel_multi_index(indices, shape), other)


def test_splitting_whole_axes_needs_no_division():
    *_, (_, place) = places((3, 4, 5))
    rows, columns = unflattened(flattened(place, (3, 4, 5)), (12, 5))
    assert (rows.terms, columns.terms) == (((2, 3, 4), (3, 4, 1)), ((4, 5, 1),))
