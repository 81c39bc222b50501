import pytest
from hypothesis import given, strategies as st

from layerfold.support.dimensions import greatest, is_at_least, least, parse, substituted

LEAVES = st.sampled_from("ab") | st.integers(-4, 9)
TREES = st.recursive(
    LEAVES,
    lambda inner: (
        st.tuples(st.sampled_from(["+", "-", "*", "max", "min"]), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, st.integers(1, 6))
    ),
    max_leaves=7,
)
VALUES = st.fixed_dictionaries({name: st.integers(0, 40) for name in "ab"})
SYMBOLS = {name: parse(name) for name in "ab"}


def computed(tree, names):
    if not isinstance(tree, tuple):
        return names.get(tree, tree)
    x, y = (computed(each, names) for each in tree[1:])
    return {
        "+": lambda: x + y,
        "-": lambda: x - y,
        "*": lambda: x * y,
        "//": lambda: x // y,
        "%": lambda: x % y,
        "max": lambda: greatest(x, y),
        "min": lambda: least(x, y),
    }[tree[0]]()


@given(TREES, VALUES)
def test_simplifying_keeps_the_value_and_text_keeps_the_form(tree, values):
    size = computed(tree, SYMBOLS)
    assert substituted(size, values) == computed(tree, values)
    assert parse(str(size)) == size


@given(TREES, TREES, VALUES)
def test_what_is_proved_is_true(first, second, values):
    is_proved = is_at_least(computed(first, SYMBOLS), computed(second, SYMBOLS))
    assert not is_proved or computed(first, values) >= computed(second, values)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a + b", "b + a"),
        ("(2 * a + 1) // 2", "a"),
        ("a // 2 // 2", "a // 4"),
        ("a * b * 6 // b", "6 * a"),
    ],
)
def test_equal_sizes_compare_equal(first, second):
    assert parse(first) == parse(second)
